//! The kill switch with several operators, and with names that match nothing.

use serde_json::{Value, json};

use crate::console::pages::open;
use crate::support::Project;
use crate::support::shop::{amount, count, shop, text};

const PAGE: &str = "/console/halts";

fn in_force(shop: &Project) -> Vec<Value> {
    shop.run(&["halt", "--list", "--json"]).exits(0).lines()
}

fn halt_pay(shop: &Project, operator: &str, reason: &str) {
    shop.run(&["halt", "--tool", "pay", "--as", operator, "--reason", reason]).exits(0);
}

#[test]
fn each_operators_halt_is_kept_and_lifted_on_its_own() {
    let shop = shop();
    halt_pay(&shop, "maria", "first thought");
    let replaced = text(&in_force(&shop)[0]["id"]);
    halt_pay(&shop, "maria", "paying twice");
    halt_pay(&shop, "mo", "fraud");
    let halts = in_force(&shop);
    assert_eq!(Vec::from_iter(halts.iter().map(|halt| text(&halt["reason"]))), ["paying twice", "fraud"]);
    let denied = shop.call_as("alice", "pay", &amount(1)).exits(3).last();
    assert_eq!(text(&denied["message"]).matches("halted the tool pay").count(), 1);

    shop.run(&["unhalt", "--id", &replaced]).exits(1).says("there is no halt with the id");
    shop.run(&["unhalt", "--id", &text(&halts[0]["id"]), "--tool", "pay"]).exits(2);
    shop.run(&["unhalt", "--id", &text(&halts[0]["id"])]).exits(0).says("fraud");
    shop.call_as("alice", "pay", &amount(1)).exits(3);

    let served = shop.serve();
    let lift = format!("/v1/halts/{}/lift", text(&halts[1]["id"]));
    served.with(&shop.token("mo --scope operate")).post(&lift, json!({})).fails(403, "deployment");
    let token = shop.token("ops --scope operate,deployment");
    assert_eq!(served.with(&token).post(&lift, json!({})).ok()["halts"], json!([]));
    served.with(&token).post(&lift, json!({})).fails(409, "no halt");
    shop.call_as("alice", "pay", &amount(1)).exits(0);
}

#[test]
fn lifting_a_target_lifts_and_logs_every_halt_of_it() {
    let shop = shop();
    halt_pay(&shop, "maria", "");
    halt_pay(&shop, "mo", "");
    shop.run(&["halt", "--tool", "mail"]).exits(0);
    let lifted = shop.run(&["unhalt", "--tool", "pay"]).exits(0);
    assert!(lifted.stderr.contains("maria") && lifted.stderr.contains("`--id` lifts only one"));
    assert_eq!(Vec::from_iter(in_force(&shop).iter().map(|halt| text(&halt["name"]))), ["mail"]);
    assert_eq!(count(&shop.log(), "halt", "lifted"), 2);
}

#[test]
fn a_halt_that_was_stored_without_an_id_is_lifted_by_one() {
    let shop = shop();
    halt_pay(&shop, "mo", "new");
    let old =
        json!({"scope": "tool", "name": "pay", "by": "mo", "at": "2020-01-01T00:00:00Z", "reason": "old"});
    let store = rusqlite::Connection::open(shop.path(".seamgate/store.db")).unwrap();
    store
        .execute("INSERT INTO halts VALUES (?1, ?2)", ["0123456789abcdef".repeat(2), old.to_string()])
        .unwrap();
    assert_eq!(in_force(&shop)[0]["id"], "halt_0123456789abcdef");
    shop.run(&["unhalt", "--id", "halt_0123456789abcdef"]).exits(0);
    assert_eq!(Vec::from_iter(in_force(&shop).iter().map(|halt| text(&halt["reason"]))), ["new"]);
}

#[test]
fn a_second_click_on_lift_lifts_nothing_else() {
    let shop = shop();
    let (_served, maria) = open(&shop);
    maria.submit(PAGE, &[("scope", "tool")]).is(400).reads("Name the agent");
    maria.submit(PAGE, &[("scope", "tool"), ("name", "pay")]).is(303);
    halt_pay(&shop, "mo", "fraud");
    let first = maria.get(PAGE).reads("Stopped the tool pay").reads("Another operator").field("lift");
    for _ in 0..2 {
        maria.submit(PAGE, &[("lift", &first)]).is(303);
    }
    shop.call_as("alice", "pay", &amount(41)).exits(3);
    let second = maria.get(PAGE).reads("1 halt in force").reads("fraud").field("lift");
    maria.submit(PAGE, &[("lift", &second)]).is(303);
    maria.get(PAGE).reads("Nothing is stopped");
    shop.call_as("alice", "pay", &amount(41)).exits(0);
}

#[test]
fn every_door_says_when_a_name_matches_nothing() {
    let shop = shop();
    let (served, maria) = open(&shop);
    let token = shop.token("ops --scope operate,deployment");
    for (scope, name, hint) in [
        ("tool", "re-fund", "did you mean `refund`?"),
        ("principal", "other/zed", "without the tenant, as `zed`"),
        ("principal", "other", "the name of a tenant"),
        ("agent", "pay", "the name of a tool"),
    ] {
        let halted = shop.run(&["halt", &format!("--{scope}"), name, "--as", "ops"]).exits(0);
        assert!(
            halted.stderr.contains(hint) && halted.stdout.contains("may stop nothing"),
            "{}",
            halted.stderr
        );
        let switch = json!({"scope": scope, "name": name});
        let halts = served.with(&token).post("/v1/halts", switch.clone()).ok();
        assert!(text(&halts["halts"][0]["warning"]).contains(hint), "{halts}");
        maria.get(PAGE).reads("Unknown name").reads(&hint.replace('`', "")).lacks("Stopped");
        served.with(&token).post("/v1/halts/lift", switch).ok();
    }
}

#[test]
fn a_halt_of_an_unknown_name_stops_whoever_comes_to_use_it() {
    let shop = shop();
    shop.run(&["halt", "--principal", "newcomer"]).exits(0);
    assert!(in_force(&shop)[0]["warning"].is_string());
    shop.call_as("newcomer", "pay", &amount(1)).exits(3).says("halted the principal newcomer");
    assert!(in_force(&shop)[0].get("warning").is_none());
}
