//! What a request's page says of the call that used its approval.

use serde_json::json;

use crate::console::pages::{APPROVE, open, page_of};
use crate::support::shop::{amount, shop, text, wait_until};

#[test]
fn only_a_call_that_succeeded_looks_like_a_success() {
    let shop = shop();
    let (served, maria) = open(&shop);
    let token = shop.token("alice");
    let alice = served.with(&token);
    for (sum, tool, settlement, expected) in [
        (200, "pay", json!({"outcome": "done"}), "Done"),
        (201, "pay", json!({"outcome": "error"}), "Failed"),
        (202, "read", json!({"outcome": "unknown"}), "Failed"),
        (203, "pay", json!({"outcome": "unknown"}), "Outcome unknown"),
        (204, "pay", json!({"outcome": "did_not_happen"}), "Did not happen"),
    ] {
        let path = page_of(&text(&alice.call(tool, &amount(sum))["approval"]));
        maria.submit(&path, &[APPROVE]).is(303);
        let call = text(&alice.call(tool, &amount(sum))["call"]);
        maria.get(&path).reads("Running.");
        alice.post(&format!("/v1/calls/{call}/settle"), settlement).ok();
        for page in [path, format!("/console/answered?search=%3A{sum}")] {
            let shown = maria.get(&page).reads(expected);
            assert_eq!(shown.body.contains(" good\""), expected == "Done", "{page}");
        }
    }
}

#[test]
fn a_call_whose_process_died_is_unknown_until_it_is_resolved() {
    let shop = shop();
    let id = shop.ask("pay", &amount(400));
    shop.approve(&id, "mo").exits(0);
    shop.crash("after").call_as("alice", "pay", &amount(400));
    let (_served, maria) = open(&shop);
    wait_until(|| maria.get(&page_of(&id)).words().contains("Outcome unknown."));
    shop.run(&["effects", "resolve", &shop.orphan(), "--happened"]).exits(0);
    maria.get(&page_of(&id)).reads("Done.");
}

#[test]
fn the_page_shows_what_ran_when_a_rule_rewrote_an_edit() {
    let shop = shop();
    let rules = r#"cap contains {"path": "args.amount", "max": 500}
set contains {"path": "args.to", "value": "acme"}"#;
    shop.policy("before_tool", "rewrite", rules);
    let asked = json!({"amount": 400, "to": "acme"});
    let path = page_of(&shop.ask("pay", &asked));
    let (_served, maria) = open(&shop);
    maria.submit(&path, &[APPROVE, ("value-0", "900"), ("value-1", "eve")]).is(303);
    maria.get(&path).reads("A rule may still cap or set these values");
    shop.call_as("alice", "pay", &asked).exits(0);
    assert_eq!(shop.sent()[0].args, json!({"amount": 500, "to": "acme"}));

    let page = maria.get(&path).reads("What was sent");
    page.reads("500Changed by a rule, from 900Changed by an approver, from 400")
        .reads("acmeChanged by a rule, from eve");
    maria.get("/console/answered").reads("amount 500").lacks("900");
}
