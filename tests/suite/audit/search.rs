//! Finding records and calls, in the store and in an export, and a call's story.

use std::fs;

use serde_json::{Value, json};

use crate::support::shop::{order, shop, text};
use crate::support::{Project, Ran};

/// Refunds of 40 by bob, 900 that maria approved, 800 that mo lowered to 600, and 700 that maria rejected.
pub(crate) fn quarter() -> Project {
    let shop = shop();
    shop.call_as("bob", "refund", &order("A-1", 40)).exits(0);
    shop.approve(&shop.ask("refund", &order("A-2", 900)), "maria").exits(0);
    shop.call_as("alice", "refund", &order("A-2", 900)).exits(0);
    shop.edit(&shop.ask("refund", &order("A-3", 800)), "mo", &order("A-3", 600)).exits(0);
    shop.call_as("alice", "refund", &order("A-3", 800)).exits(0);
    shop.reject(&shop.ask("refund", &order("A-4", 700)), "maria").exits(0);
    shop
}

/// A folder with the export `q1` and its key, and no configuration.
pub(crate) fn auditors_copy(shop: &Project) -> Project {
    let desk = Project::empty();
    shop.run(&["audit", "export", desk.path("q1").to_str().unwrap(), "--payloads"]).exits(0);
    desk.write("log.vkey", shop.run(&["audit", "key"]).exits(0).stdout);
    desk
}

fn show(project: &Project, words: &[&str]) -> Ran {
    project.run(&[&["audit", "show"], words].concat())
}

fn found(project: &Project, words: &[&str]) -> Vec<Value> {
    show(project, &[words, &["--json"]].concat()).exits(0).lines()
}

#[test]
fn one_command_lists_the_large_refunds_of_an_export_with_who_approved_each() {
    let desk = auditors_copy(&quarter());
    let large = ["q1", "--key", "log.vkey", "--calls", "--tool", "refund", "--where", "args.amount>500"];
    let told = |call: &Value| {
        let answer = &call["requests"][0]["answers"][0];
        json!([
            call["args"]["amount"],
            call["requester"]["name"],
            answer["by"]["name"],
            answer["approves"],
            call["outcome"]
        ])
    };
    let calls = found(&desk, &[&large[..], &["--since", "1h"]].concat());
    assert_eq!(
        calls.iter().map(told).collect::<Vec<_>>(),
        [
            json!([900, "alice", "maria", true, "done"]),
            json!([600, "alice", "mo", true, "done"]),
            json!([700, "alice", "maria", false, "not_sent"]),
        ]
    );
    assert_eq!(calls[1]["requests"][0]["args"]["amount"], 800);
    assert!(found(&desk, &[&large[..], &["--until", "1h"]].concat()).is_empty());
    show(&desk, &large).exits(0).says("maria").says("A-3");
    assert_eq!(show(&desk, &[&large[..], &["--csv"]].concat()).exits(0).stdout.lines().count(), 4);
    show(&desk, &["q1", "--where", "amount"]).exits(2).says("args.amount>500");
    assert!(desk.read("q1/README.txt").contains("audit verify"));
}

#[test]
fn the_store_and_its_export_give_the_same_answers() {
    let shop = quarter();
    shop.call_in("chat-7", "mail", &json!({"to": ["Ada@example.com"], "copies": 2.50})).exits(0);
    shop.call_as("zed", "pay", &json!({"amount": 40})).exits(0);
    shop.run(&["halt", "--tool", "mail", "--as", "mo"]).exits(0);
    let (desk, log) = (auditors_copy(&shop), shop.log());
    let (call, approval) = (text(&log[0]["call"]), text(&log[3]["approval"]));
    for (words, kinds) in [
        (&["--value", "A-1"][..], "decision decision"),
        (&["--value", "A-"], ""),
        (&["--value", "2.5"], "decision decision"),
        (&["--value", "40.00", "--tenant", "other"], "decision decision"),
        (&["--find", "ADA@example"], "decision decision"),
        (&["--where", "args.amount>=900", "--verdict", "pause"], "decision"),
        (&["--value", &call], "decision outcome decision"),
        (&["--call", &call], "decision outcome decision"),
        (&["--approval", &approval, "--verdict", "allow"], "decision"),
        (&["--session", "chat-7", "--verdict", "allow"], "decision decision"),
        (&["--agent", "shop", "--value", "A-1"], "decision decision"),
        (&["--agent", "nobody"], ""),
        (&["--record", "1"], "outcome"),
        (&["--tool", "mail", "--tail", "1"], "halt"),
    ] {
        let stored = found(&shop, words);
        assert_eq!(
            stored.iter().map(|it| text(&it["kind"])).collect::<Vec<_>>().join(" "),
            kinds,
            "{words:?}"
        );
        assert_eq!(found(&desk, &[&["q1"], words].concat()), stored, "{words:?}");
    }
}

#[test]
fn a_calls_story_needs_no_run_and_is_not_told_from_a_damaged_export() {
    let shop = quarter();
    let sent = &found(&shop, &["--calls", "--value", "A-3"])[0];
    let (call, approval) = (text(&sent["call"]), text(&sent["requests"][0]["id"]));
    let desk = auditors_copy(&shop);
    for words in [["q1", "--call", &call], ["q1", "--approval", &approval]] {
        let story = show(&desk, &words).exits(0).stdout;
        let places = ["800", "over $100", "mo approved", "600", "tool done"].map(|part| story.find(part));
        assert!(places.is_sorted() && places[0].is_some(), "{story}");
    }

    let payloads = desk.read("q1/payloads.jsonl");
    desk.write("q1/payloads.jsonl", payloads.replace(r#""mo""#, r#""mi""#));
    for words in [&["q1", "--call", &call][..], &["q1", "--calls"], &["q1", "--limit", "1"]] {
        assert_eq!(show(&desk, words).exits(1).says("payload").stdout, "", "{words:?}");
    }
    fs::remove_file(desk.path("q1/manifest.json")).unwrap();
    show(&desk, &["q1"]).exits(1).says("manifest");
}

#[test]
fn verify_gives_the_dates_and_counts_approvals_by_asserted_names() {
    let (shop, today) = (quarter(), chrono::Utc::now().format("%Y-").to_string());
    let verified = shop.run(&["audit", "verify", "--json"]).exits(0).last();
    assert_eq!([&verified["approvals"], &verified["asserted_approvals"]], [2, 2]);
    assert!(text(&verified["first_time"]) < text(&verified["last_time"]));
    shop.run(&["audit", "verify"]).exits(0).says(&today).says("asserted");
}

#[test]
fn the_api_searches_and_tells_a_call_only_within_the_tokens_tenant() {
    let shop = quarter();
    shop.call_as("zed", "refund", &order("A-2", 7)).exits(0);
    let (served, call) = (shop.serve(), text(&shop.log()[0]["call"]));
    let (home, away) = (shop.token("maria --scope audit,deployment"), shop.token("zed --scope audit"));
    let amounts = |token: &str, query: &str| -> Vec<Value> {
        let records = served.with(token).get(&format!("/v1/audit/records?{query}")).ok()["records"].clone();
        let sent = records.as_array().unwrap().iter().filter(|record| record["status"] == "dispatch");
        sent.map(|record| record["body"]["input"]["args"]["amount"].clone()).collect()
    };
    assert_eq!(amounts(&away, "value=A-2"), [7]);
    assert_eq!(amounts(&away, "record=0"), [0; 0]);
    assert_eq!(amounts(&home, "tenant=default&where=args.amount%3E500%20and%20args.amount%3C900"), [600]);
    assert_eq!(amounts(&home, &format!("call={call}")), [40]);
    assert_eq!(served.with(&home).get("/v1/audit/records?where=nonsense").status, 400);
    let path = format!("/v1/audit/calls/{call}");
    assert_eq!(served.with(&home).get(&path).ok()["records"].as_array().unwrap().len(), 3);
    assert_eq!(served.with(&away).get(&path).status, 404);
}

#[test]
fn a_list_of_calls_says_how_each_was_approved_and_who_sent_it_again() {
    let shop = shop();
    shop.set("tools.upsert", "key = ['order']");
    shop.crash("after").call_as("alice", "upsert", &order("U", 1));
    shop.orphan();
    shop.call_as("bob", "upsert", &order("U", 1)).exits(0);
    show(&shop, &["--calls", "--principal", "bob"]).exits(0).says("sent again for bob").says("call_");

    shop.approve(&shop.ask("refund", &order("A-1", 900)), "maria").exits(0);
    shop.run(&["audit", "export", "before"]).exits(0);
    shop.call_as("alice", "refund", &order("A-1", 900)).exits(0);
    shop.run(&["audit", "export", "after", "--payloads", "--from", "before/checkpoint"]).exits(0);
    show(&shop, &["after", "--calls"]).exits(0).says("approved by someone before this export starts");
    show(&shop, &["before", "--calls", "--where", "args.amount>1"]).exits(0).says("could not be tested");
    show(&shop, &["--calls", "--where", "args.ammount>1"])
        .exits(0)
        .says("no call in the log has `args.ammount`");
    show(&shop, &["--calls", "--tool", "refunds"]).exits(0).says("did you mean");
}
