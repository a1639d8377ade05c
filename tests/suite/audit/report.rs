//! `audit report`.

use regex::Regex;
use serde_json::json;

use crate::audit::search::{auditors_copy, quarter};
use crate::support::Project;
use crate::support::shop::{amount, order};

/// The page's words, without its markup and style.
fn words(desk: &Project) -> String {
    let markup = Regex::new(r"(?s)<style>.*?</style>|<[^>]*>").unwrap();
    markup.replace_all(&desk.read("q1.html"), " ").split_whitespace().collect::<Vec<_>>().join(" ")
}

const REPORT: [&str; 7] = ["audit", "report", "q1", "--key", "log.vkey", "--out", "q1.html"];

#[test]
fn a_report_has_the_approved_calls_their_rules_and_every_exception() {
    let shop = quarter();
    shop.call_as("bob", "pay", &json!({"amount": 99, "memo": "<script>alert(1)</script>"})).exits(0);
    shop.ask("pay", &amount(1234));
    shop.crash("after").call_as("bob", "refund", &order("A-5", 55));
    shop.orphan();
    shop.run(&["halt", "--tool", "mail", "--as", "mo", "--reason", "spam wave"]).exits(0);
    shop.call_as("zed", "pay", &amount(1)).exits(0);
    shop.run(&["audit", "erase", "--principal", "zed", "--as", "mo", "--reason", "request 17"]).exits(0);
    shop.policy("before_tool", "later", r#"deny contains "closed" if input.tool.name == "upsert""#);
    shop.replace("policies/limit.rego", "> 100", "> 250");
    shop.call_as("bob", "upsert", &json!({})).exits(3);

    let desk = auditors_copy(&shop);
    desk.run(&[&REPORT[..], &["--large", "90"]].concat()).exits(0);
    let (page, said) = (desk.read("q1.html"), words(&desk));
    for part in [
        "maria",
        "A-2",
        "800",
        "600",
        "over $100",
        "object.get(input.args",
        "asserted",
        "A-5",
        "1234",
        "spam wave",
        "request 17",
        "too much",
    ] {
        assert!(said.replace(',', "").contains(part), "no {part} in {said}");
    }
    assert!(Regex::new("Before: pause .* 100 Now: pause .* 250").unwrap().is_match(&said), "{said}");
    assert!(!said.contains("A-1"), "a small call that nobody approved is listed: {said}");
    assert!(page.contains("<svg") && page.contains("&lt;script&gt;"));
    assert!(!Regex::new(r#"<script|<link|src=|href="[^#]|url\("#).unwrap().is_match(&page), "{page}");

    desk.run(&[&REPORT[..], &["--until", "1h"]].concat()).exits(0);
    assert!(!words(&desk).contains("A-2"));
    desk.run(&[&REPORT[..], &["--until", "2999-01-01"]].concat())
        .exits(0)
        .says("does not cover the whole period");
    desk.run(&[&REPORT[..], &["--amount", "args.amt"]].concat())
        .exits(0)
        .says("No call here has a value at args.amt");
}

#[test]
fn a_report_of_a_damaged_export_says_so_and_lists_no_call() {
    let desk = auditors_copy(&quarter());
    desk.write("q1/payloads.jsonl", desk.read("q1/payloads.jsonl").replace("maria", "mario"));
    desk.run(&REPORT).exits(1);
    let said = words(&desk);
    assert!(said.contains("payload") && !said.contains("mario") && !said.contains("A-2"), "{said}");
}
