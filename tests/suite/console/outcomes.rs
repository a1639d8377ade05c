//! Resolving a call whose outcome is unknown, in the console and beside it.

use serde_json::{Value, json};

use crate::console::pages::open;
use crate::support::served::Client;
use crate::support::shop::{amount, order, shop, text};

const PAGE: &str = "/console/outcomes";

/// Asks for one and the same refund.
fn refund(alice: Client<'_>) -> Value {
    alice.post("/v1/calls", json!({"tool": "refund", "args": order("A", 40), "id": "x"})).ok()
}

/// Makes an attempt of it, which ends unknown, and gives the call's id.
fn lose_a_refund(alice: Client<'_>) -> String {
    let permitted = refund(alice);
    let id = text(&permitted["call"]);
    let lost = json!({"attempt": permitted["attempt"], "outcome": "unknown", "result": "timed out"});
    alice.post(&format!("/v1/calls/{id}/settle"), lost).ok();
    id
}

#[test]
fn an_answer_about_one_attempt_is_refused_for_the_next() {
    let shop = shop();
    let (served, maria) = open(&shop);
    let [agent, operator] = ["alice", "mo --scope operate"].map(|words| shop.token(words));
    let alice = served.with(&agent);
    let id = lose_a_refund(alice);
    let path = format!("{PAGE}/{id}");
    let attempt = maria.get(PAGE).reads("It will not be sent again").field("attempt");
    let old_form = [("happened", "no"), ("attempt", attempt.as_str())];
    maria.submit(&path, &old_form[..1]).is(400).reads("names no attempt");
    // The second is a double click.
    for _ in 0..2 {
        maria.submit(&path, &old_form).is(303);
    }
    maria.get("/console/budgets").reads("5,000 left");

    assert_eq!(lose_a_refund(alice), id);
    let refused =
        maria.submit(&path, &old_form).is(409).reads(&format!("{id} has been sent again since attempt 1"));
    assert!(refused.field("attempt") == "2" && !refused.body.contains(" checked"));
    let by_api = |attempt| json!({"happened": false, "attempt": attempt});
    let route = format!("/v1/effects/{id}/resolve");
    served.with(&operator).post(&route, by_api(1)).fails(409, "answer for attempt 2");
    served.with(&operator).post(&route, by_api(3)).fails(409, "has no attempt 3");
    shop.run(&["effects", "resolve", &id, "--did-not-happen", "--attempt", "1"]).exits(1).says("sent again");
    assert_eq!(refund(alice)["status"], "unknown");

    assert_eq!(shop.unknown()[0]["attempt"], 2);
    shop.run(&["effects", "list"]).says("--attempt 2");
    shop.run(&["effects", "resolve", &id, "--happened", "--attempt", "2"]).exits(0);
    maria.submit(&path, &[("happened", "no"), ("attempt", "2")]).is(409).reads("was not recorded");
    assert_eq!(shop.used("refunds"), "40");
}

#[test]
fn what_a_person_typed_is_logged_masked_and_erased_with_the_call() {
    let shop = shop();
    shop.set("redact", "patterns = { badge = 'EMP-[0-9]+' }");
    let (served, maria) = open(&shop);
    let id = lose_a_refund(served.with(&shop.token("alice")));
    let path = format!("{PAGE}/{id}");
    let typed = [("attempt", "1"), ("reason", "on the statement"), ("result", "ref 881 to EMP-204")];
    let answer = |happened| maria.submit(&path, &[&typed[..], &[("happened", happened)]].concat());
    assert_eq!(answer("no").is(400).field("reason"), "on the statement");
    answer("yes").is(303);

    let log = || shop.run(&["audit", "show"]).exits(0).stdout;
    assert!(log().contains("says maria · on the statement · ref 881 to") && !log().contains("EMP-204"));
    shop.run(&["audit", "erase", "--principal", "alice"]).exits(0);
    assert!(!log().contains("ref 881"));
}

#[test]
fn the_page_promises_nothing_of_a_call_with_no_key_or_one_that_is_running() {
    let shop = shop();
    let (served, maria) = open(&shop);
    let token = shop.token("alice");
    let permitted = served.with(&token).call("pay", &amount(40));
    maria.get(PAGE).reads("Still running, with no outcome yet: 1 call.");
    served.with(&token).settle(&permitted, "unknown", "timed out").ok();
    maria
        .get(PAGE)
        .reads("a new call like it would run again")
        .lacks("not be sent again")
        .lacks("Still running");
}
