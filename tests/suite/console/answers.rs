//! What the console offers each approver, and what it tells them of their answers.

use regex::Regex;
use serde_json::json;

use crate::console::pages::{APPROVE, open, page_of};
use crate::support::Project;
use crate::support::browser::{Shown, Visitor};
use crate::support::shop::{amount, order, shop, text};

const REJECT: (&str, &str) = ("answer", "reject");

/// A payment over 1,000 needs someone in finance as well as a manager.
fn shop_with_finance() -> Project {
    let shop = shop();
    let rule = r#"pause contains {"reason": "large", "roles": ["finance"]} if input.args.amount > 1000"#;
    shop.policy("before_tool", "large", rule);
    shop
}

pub(crate) fn offers(page: &Shown, answer: &str) -> bool {
    page.body.contains(&format!(r#"name="answer" value="{answer}""#))
}

fn badge(person: &Visitor) -> String {
    let page = person.get("/console");
    Regex::new(r#"id="waiting"[^>]*>([^<]*)"#).unwrap().captures(&page.body).unwrap()[1].into()
}

#[test]
fn a_request_needs_only_those_whose_approval_would_count() {
    let shop = shop_with_finance();
    let (served, maria) = open(&shop);
    let [mo, fin, auditor] = ["mo --scope approve", "fin --scope approve", "mo --scope audit"]
        .map(|words| served.signed_in(&shop.token(words)));
    let large = shop.ask("pay", &amount(2000));
    let small = shop.ask("pay", &amount(200));
    assert_eq!([&maria, &mo, &fin, &auditor].map(badge), ["2", "2", "1", ""]);

    maria.submit(&page_of(&large), &[APPROVE]).is(303);
    maria.get(&page_of(&large)).reads("Your approval is recorded. It still needs");
    maria.get("/console").reads("You approved");
    assert_eq!([&maria, &mo, &fin].map(badge), ["1", "1", "1"]);
    assert!(!offers(&mo.get(&page_of(&large)).reads("would add nothing"), "approve"));
    let mine = mo.get("/console/mine").body;
    assert!(mine.contains(&small) && !mine.contains(&large));
    mo.get("/console").reads("Needs someone else");
}

#[test]
fn a_filter_finds_requests_on_any_page() {
    let shop = shop();
    let (served, maria) = open(&shop);
    let agent = shop.token("alice");
    for number in 0..110 {
        let tool = if number % 2 == 0 { "pay" } else { "refund" };
        served.with(&agent).call(tool, &order(&format!("Order-{number}."), 1000 + number));
    }
    let rows = |query: &str| maria.get(query).is(200).body.matches("/console/requests/").count();
    let searches = ["order-109.", "1,109+REFUND", "1,109+pay", "alice+over"];
    assert_eq!(searches.map(|words| rows(&format!("/console?search={words}"))), [1, 1, 0, 50]);
    let first = maria.get("/console/mine?search=refund").body;
    let next = &Regex::new(r#"/console/mine\?from=[^"]*"#)
        .unwrap()
        .find(&first)
        .unwrap()
        .as_str()
        .replace("&amp;", "&");
    assert_eq!(rows(next), 5);
    assert_eq!(badge(&maria), "99+");
}

#[test]
fn an_approval_can_be_taken_back_until_it_is_used() {
    let shop = shop();
    let (served, maria) = open(&shop);
    let alice = served.signed_in(&shop.token("alice --scope approve"));
    let [taken_back, withdrawn, used] = [400, 401, 402].map(|sum| {
        let path = page_of(&shop.ask("pay", &amount(sum)));
        maria.submit(&path, &[APPROVE]).is(303);
        path
    });
    assert!(offers(
        &maria.get(&taken_back).reads("not gone ahead yet").reads("Take back your approval"),
        "reject"
    ));
    maria.submit(&taken_back, &[REJECT]).is(303);
    shop.call_as("alice", "pay", &amount(400)).exits(3);

    alice.get(&withdrawn).reads("Withdraw the request");
    alice.submit(&withdrawn, &[REJECT]).is(303);
    maria.get(&withdrawn).reads("Withdrawn").reads("alice withdrew it").lacks("Rejected").lacks("rejected");
    maria.get("/console/answered").reads("Withdrawn");

    shop.call_as("alice", "pay", &amount(402)).exits(0);
    assert!(!offers(&maria.get(&used), "reject"));
    // An id keeps its case at the start of a sentence.
    maria.submit(&used, &[REJECT]).is(409).reads("already used").lacks("Apr_");
    assert_eq!(shop.effects(), ["pay 402"]);
}

#[test]
fn the_same_answer_twice_is_no_error_and_another_answer_is() {
    let shop = shop_with_finance();
    let (_served, maria) = open(&shop);
    let edit = [APPROVE, ("edit", "1"), ("value-0", "150")];
    for (sum, form) in [(400, &[APPROVE][..]), (2000, &[APPROVE]), (401, &[REJECT]), (402, &edit)] {
        let id = shop.ask("pay", &amount(sum));
        let seen = maria.get(&page_of(&id)).field("seen");
        let tap =
            |form: &[(&str, &str)]| maria.submit(&page_of(&id), &[form, &[("seen", seen.as_str())]].concat());
        tap(form).is(303);
        let records = shop.log().len();
        tap(form).is(303);
        assert_eq!(shop.log().len(), records);
        if sum == 402 {
            tap(&[APPROVE]).is(409);
            tap(&[APPROVE, ("edit", "1"), ("value-0", "120")]).is(409);
        }
    }
}

#[test]
fn an_identity_that_would_be_refused_is_offered_no_answer() {
    let shop = shop();
    shop.set("approvals", "allow_asserted = false");
    let path = page_of(&shop.ask("pay", &amount(400)));
    shop.once("after", "exit 1").call_as("alice", "pay", &amount(40)).exits(5);
    let served = shop.serve();
    let link = text(&served.hello["sign_in"]);
    let maria = served.visitor().enter(&[("link", link.split_once('#').unwrap().1), ("name", "maria")]);
    let page = maria.get(&path).reads("Nobody checked who you are");
    assert!(["approve", "reject", "edit"].iter().all(|answer| !offers(&page, answer)));
    assert_eq!(badge(&maria), "");
    maria.get("/console/outcomes").reads("Nobody checked who you are").lacks("Record this");
}

#[test]
fn the_tenant_is_named() {
    let shop = shop();
    let (served, maria) = open(&shop);
    let id = text(&shop.call_as("zed", "pay", &json!({"amount": 400})).exits(4).last()["approval"]);
    maria
        .get("/console")
        .reads("tenant default")
        .reads("sees all tenants")
        .reads("zed asks to run pay in other");
    maria.get(&page_of(&id)).reads("working for zed in other");
    served
        .signed_in(&shop.token("zed --scope approve"))
        .get("/console")
        .reads("tenant other")
        .lacks("sees all");
}
