//! Separation of duty: named, excluded and distinct approvers, escalation, and limits on edits.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::shop::{amount, count, order, shop, text, wait_until};

/// A shop in which every call pauses once for each of `terms`.
pub(crate) fn pausing(terms: &[&str]) -> Project {
    let shop = shop();
    let rule =
        |(number, terms)| format!("pause contains {{\"reason\": \"rule {number}\", {terms}}} if true\n");
    shop.policy("before_tool", "limit", &terms.iter().enumerate().map(rule).collect::<String>());
    shop
}

/// Paying needs the vendor's sponsor, and never whoever created the vendor.
fn with_vendors() -> Project {
    let shop = pausing(&[
        r#""approvers": input.lookups.vendor.sponsors, "exclude": [input.lookups.vendor.creator]"#,
    ]);
    shop.replace("policies/limit.rego", "if true", r#"if input.tool.name == "pay""#)
        .set("tools.vendor", "command = ['cat', 'vendor.json']\neffect = 'read'")
        .set("tools.pay", "lookups.vendor = { tool = 'vendor' }");
    shop
}

fn vendor(shop: &Project, sponsors: Value, creator: Value) -> &Project {
    shop.write("vendor.json", json!({"sponsors": sponsors, "creator": creator}).to_string())
}

#[test]
fn a_look_up_names_and_excludes_the_approvers() {
    let shop = with_vendors();
    let id = vendor(&shop, json!(["bob", "mo"]), json!("MO")).ask("pay", &amount(5));
    shop.approve(&id, "mo").exits(3).says("its rules exclude mo");
    shop.reject(&id, "mo").exits(3);
    shop.approve(&id, "maria").exits(3).says("maria is not one of the people");
    shop.approve(&id, "bob").exits(0);

    let again = vendor(&shop, json!(["bob", "mo"]), json!("bob")).ask("pay", &amount(5));
    assert_eq!(shop.status_of(&id), "closed");
    shop.approve(&again, "bob").exits(3).says("needs mo");
    shop.approve(&again, "mo").exits(0);
    shop.call_as("alice", "pay", &amount(5)).exits(0);
    shop.replays();
}

#[test]
fn a_missing_name_denies_and_never_means_anyone() {
    let shop = with_vendors();
    for (sponsors, creator) in [
        (json!(null), json!("x")),
        (json!([]), json!("x")),
        (json!(["mo"]), json!(null)),
        (json!(["mo"]), json!("mo")),
    ] {
        vendor(&shop, sponsors, creator).call_as("alice", "pay", &amount(5)).exits(3).says("policy error");
    }
}

#[test]
fn distinct_pauses_need_different_people_in_any_order() {
    for people in [["maria", "bob"], ["bob", "maria"], ["maria", "mo"], ["mo", "maria"]] {
        let shop = pausing(&[r#""roles": ["manager"], "distinct": true"#, r#""roles": ["support"]"#]);
        let id = shop.ask("pay", &amount(5));
        shop.approve(&id, people[0]).exits(0);
        shop.approve(&id, people[0]).exits(3).says("already approved");
        assert_eq!(shop.ask("pay", &amount(5)), id);
        shop.approve(&id, people[1]).exits(0);
        shop.call_as("alice", "pay", &amount(5)).exits(0);
        shop.replays();
    }
}

#[test]
fn too_many_distinct_pauses_deny() {
    pausing(&[r#""distinct": true"#; 10]).ask("pay", &amount(5));
    pausing(&[r#""distinct": true"#; 11])
        .call_as("alice", "pay", &amount(5))
        .exits(3)
        .says("different people");
}

#[test]
fn an_escalation_lets_others_answer_but_not_the_excluded() {
    let terms =
        r#""approvers": ["fin"], "exclude": ["mo"], "escalate": {"after": "1h", "roles": ["manager"]}"#;
    let shop = pausing(&[terms]);
    shop.approve(&shop.ask("pay", &amount(5)), "maria").exits(3);

    let id = shop.replace("policies/limit.rego", "1h", "1s").ask("pay", &amount(6));
    wait_until(|| {
        shop.run(&["approvals", "show", &id]).stdout.contains("or now someone with the role manager")
    });
    shop.approve(&id, "mo").exits(3).says("exclude");
    shop.approve(&id, "maria").exits(0);
    shop.call_as("alice", "pay", &amount(6)).exits(0);
    assert_eq!(count(&shop.log(), "approval", "escalated"), 1);
    shop.replays();
}

#[test]
fn the_strictest_limit_on_edits_applies() {
    let shop = pausing(&[r#""edits": "lower""#, r#""edits": "any""#]);
    let pay = |to: &str, amount: f64| json!({"to": to, "amount": amount});
    let id = shop.ask("pay", &pay("acme", 1500.0));
    shop.edit(&id, "maria", &pay("acme", 1500.01)).exits(3).says("`amount`");
    shop.edit(&id, "maria", &pay("maria", 10.0)).exits(3).says("`to`");
    shop.edit(&id, "maria", &pay("acme", 999.5)).exits(0);
    shop.call_as("alice", "pay", &pay("acme", 1500.0)).exits(0);
    assert_eq!(shop.effects(), ["pay 999.5"]);

    let keyed = shop.ask("refund", &json!({"order": 9, "amount": 5}));
    shop.edit(&keyed, "maria", &json!({"order": 8, "amount": 5})).exits(3).says("which call this is");

    let fixed = shop.replace("policies/limit.rego", "any", "none").ask("pay", &amount(7));
    shop.edit(&fixed, "maria", &amount(6)).exits(3).says("no edits");
    shop.edit(&fixed, "maria", &amount(7)).exits(0);
    shop.replays();
}

#[test]
fn an_edit_that_would_be_denied_is_refused_and_leaves_the_request_as_it_was() {
    let shop = shop();
    shop.policy("before_tool", "cap", r#"deny contains "not that order" if input.args.order == "X""#);
    let id = shop.ask("refund", &order("A", 600));
    shop.edit(&id, "maria", &order("X", 600)).exits(3).says("would be denied: not that order");
    shop.edit(&id, "maria", &order("A", 6000)).exits(3).says("the budget refunds");
    assert_eq!(shop.status_of(&id), "pending");
    // A halt is no fault of the edit.
    shop.run(&["halt"]).exits(0);
    shop.edit(&id, "maria", &order("A", 500)).exits(0);
}

#[test]
fn mistakes_in_the_terms_are_found_at_load() {
    for (terms, message) in [
        (r#""edits": "lowr""#, "`any`, `lower` or `none`"),
        (r#""standing": "8 hrs or so""#, "not a length of time"),
        (r#""escalate": {"after": "1h"}"#, "write `escalate` as"),
        (r#""exlude": ["mo"]"#, "did you mean `exclude`"),
        (r#""exclude": "mo""#, "is a list"),
    ] {
        let checked = pausing(&[terms]).run(&["policy", "check", "--strict"]).says(message);
        assert_ne!(checked.code, 0);
    }
}

#[cfg(feature = "server")]
#[test]
fn people_can_be_shown_only_the_requests_that_concern_them() {
    let shop = pausing(&[r#""approvers": ["mo"]"#]);
    let id = shop.set("approvals", "visible_to = 'concerned'").ask("pay", &amount(5));
    let served = shop.serve();
    for (token, sees) in [
        ("mo --scope approve", true),
        ("alice --scope approve", true),
        ("maria --scope approve", false),
        ("fin --scope audit", true),
    ] {
        let token = shop.token(token);
        let client = served.with(&token);
        let listed = client.get("/v1/approvals?all=true").ok()["approvals"].clone();
        let listed: Vec<_> = listed.as_array().unwrap().iter().map(|request| text(&request["id"])).collect();
        assert_eq!(listed.contains(&id), sees);
        assert_eq!(client.get(&format!("/v1/approvals/{id}")).status, if sees { 200 } else { 404 });
    }
}

#[test]
fn an_edit_obeys_the_rules_that_a_standing_approval_passes_and_those_that_it_brings_on() {
    let shop = shop();
    let rules = r#"pause contains {"reason": "a", "edits": "lower", "exclude": ["mo"], "standing": "1h"} if input.args.amount > 100
        pause contains {"reason": "b"} if input.args.amount > 1000
        pause contains {"reason": "c"} if input.args.amount == 50
        pause contains {"reason": "d", "edits": "none"} if input.args.amount == 60"#;
    shop.policy("before_tool", "limit", rules);
    shop.run(&["approvals", "approve", &shop.ask("pay", &amount(200)), "--as", "maria", "--for", "1h"])
        .exits(0);
    let id = shop.ask("pay", &amount(1500));
    shop.edit(&id, "maria", &amount(4000)).exits(3).says("only allow numbers to be lowered");
    shop.edit(&id, "mo", &amount(1200)).exits(3).says("exclude mo");
    shop.edit(&shop.ask("pay", &amount(50)), "maria", &amount(60)).exits(3).says("allow no edits");
    shop.edit(&id, "maria", &amount(1200)).exits(0);
}

#[test]
fn an_edit_is_refused_if_its_business_key_is_taken_or_the_rules_cannot_be_asked() {
    let shop = shop();
    shop.call_as("alice", "refund", &order("paid", 5)).exits(0);
    let id = shop.ask("refund", &order("open", 500));
    shop.edit(&id, "maria", &order("paid", 500)).exits(3).says("already called with this order");

    let shop = with_vendors();
    shop.write("vendor.json", r#"{"sponsors": ["maria"], "creator": "mo"}"#);
    let id = shop.ask("pay", &amount(500));
    shop.run(&["halt", "--tool", "pay", "--as", "mo"]).exits(0);
    shop.edit(&id, "maria", &amount(9000)).exits(3).says("halted");
}

#[test]
fn a_pause_that_only_the_requester_or_the_excluded_could_meet_is_a_denial() {
    for terms in [r#""approvers": ["alice"]"#, r#""approvers": ["Mo"], "exclude": ["mo"]"#] {
        pausing(&[terms]).call_as("alice", "pay", &amount(5)).exits(3).says("nobody could");
    }
}

#[test]
fn whoever_one_rule_excludes_cannot_answer_for_another() {
    let shop = pausing(&[
        r#""roles": ["manager"], "exclude": ["fin"]"#,
        r#""roles": ["finance", "manager"], "distinct": true"#,
    ]);
    let id = shop.ask("pay", &amount(5));
    shop.approve(&id, "fin").exits(3).says("exclude fin");
}

#[test]
fn a_named_approver_who_has_answered_is_not_asked_for_again() {
    let (named, by_role) = (r#""approvers": ["maria"]"#, r#""roles": ["manager"], "distinct": true"#);
    for terms in [[named, by_role], [by_role, named]] {
        let shop = pausing(&terms);
        shop.approve(&shop.ask("pay", &amount(5)), "maria").says("someone else with the role manager");
    }
}
