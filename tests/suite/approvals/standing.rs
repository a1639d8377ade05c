//! Standing approvals: what they pass, what they never pass, and how they end.

use serde_json::{Value, json};

use crate::approvals::duties::pausing;
use crate::support::forger::Told;
use crate::support::shop::{amount, count, order, text, wait_until};
use crate::support::{Project, Ran};

const STANDING: &str = r#""standing": "8h""#;

fn give(shop: &Project, id: &str, who: &str, terms: &str) -> Ran {
    let words: Vec<_> =
        ["approvals", "approve", id, "--as", who].into_iter().chain(terms.split(' ')).collect();
    shop.run(&words)
}

fn in_force(shop: &Project) -> Vec<Value> {
    shop.run(&["approvals", "standing", "--json"]).exits(0).lines()
}

/// Maria has let alice pay up to 50 at a time, for an hour.
fn given(shop: Project) -> (Project, String) {
    let id = shop.ask("pay", &amount(40));
    give(&shop, &id, "maria", "--for 1h --max amount=50").exits(0).says("amount at most 50");
    (shop, id)
}

#[test]
fn fifty_like_calls_need_one_answer() {
    let shop = pausing(&[STANDING]);
    let waiting: Vec<_> = [1, 2, 3, 51].map(|number| shop.ask("pay", &amount(number))).into();
    give(&shop, &waiting[0], "maria", "--for 1h --max amount=50").exits(0).says("2 other requests");
    let statuses: Vec<_> = waiting.iter().map(|id| shop.status_of(id)).collect();
    assert_eq!(statuses, ["approved", "closed", "closed", "pending"]);

    (1..=50).for_each(|number| drop(shop.call_as("alice", "pay", &amount(number)).exits(0)));
    assert_eq!(shop.effects().len(), 50);
    let log = shop.log();
    assert_eq!((count(&log, "approval", "approved"), count(&log, "approval", "standing_used")), (1, 49));
    assert_eq!(in_force(&shop)[0]["standing"]["uses"], 49);
    shop.replays();
}

#[test]
fn it_passes_only_like_calls() {
    let (shop, _) = given(pausing(&[STANDING]));
    shop.call_in("another session", "pay", &amount(50)).exits(0);
    for args in [json!({"amount": 50.01}), json!({"sum": 1})] {
        shop.ask("pay", &args);
    }
    shop.ask("mail", &amount(1));
    shop.call_as("bob", "pay", &amount(1)).exits(4);
    shop.set("tools.pay", "description = 'changed'").ask("pay", &amount(1));
    shop.replace("seamgate.toml", "description = 'changed'\n", "")
        .call_as("alice", "pay", &amount(2))
        .exits(0);
    shop.replace("policies/limit.rego", "if true", "if input.args").ask("pay", &amount(3));
    shop.replays();
}

#[test]
fn it_never_passes_a_denial_a_budget_a_halt_or_another_pause() {
    let (shop, _) = given(pausing(&[STANDING]));
    shop.policy("before_tool", "no", r#"deny contains "unlucky" if input.args.amount == 13"#);
    shop.call_as("alice", "pay", &amount(13)).exits(3).says("unlucky");
    shop.replace("seamgate.toml", "limit = 5000", "limit = 30").call_as("alice", "pay", &amount(31)).exits(3);
    shop.run(&["halt"]).exits(0);
    shop.call_as("alice", "pay", &amount(1)).exits(3);
    shop.run(&["unhalt"]).exits(0);
    assert_eq!(count(&shop.log(), "approval", "standing_used"), 0);

    shop.policy(
        "before_tool",
        "books",
        r#"pause contains {"reason": "books", "roles": ["finance"]} if true"#,
    );
    let id = shop.ask("pay", &amount(7));
    shop.approve(&id, "mo").exits(3).says("finance");
    shop.approve(&id, "fin").exits(0);
    shop.call_as("alice", "pay", &amount(7)).exits(0);
    assert_eq!(count(&shop.log(), "approval", "standing_used"), 1);

    // Otherwise maria could meet both.
    shop.policy("before_tool", "books", r#"pause contains {"reason": "books", "distinct": true} if true"#);
    let id = shop.ask("pay", &amount(8));
    shop.approve(&id, "maria").exits(0);
    assert_eq!(shop.ask("pay", &amount(8)), id);
    shop.replays();
}

#[test]
fn it_exists_only_as_far_as_the_rule_allows() {
    let shop = pausing(&[r#""quorum": 1"#]);
    give(&shop, &shop.ask("pay", &amount(5)), "maria", "--for 1m").exits(3).says("has `standing`");
    let shop = pausing(&[STANDING]);
    let id = shop.ask("pay", &amount(5));
    give(&shop, &id, "maria", "--for 9h").exits(3).says("up to 8h");
    give(&shop, &id, "maria", "--for 1h --max amout=5").exits(2).says("no argument `amout`");
    give(&shop, &id, "maria", "--for 1h --max amount=-5").exits(2).says("negative");
    give(&shop, &id, "maria", "--max amount=5").exits(2).says("--for");
    give(&shop, &id, "alice", "--for 1h").exits(3);
    assert_eq!(shop.status_of(&id), "pending");
}

#[test]
fn it_needs_the_full_quorum_and_takes_the_narrowest_terms() {
    let shop = pausing(&[r#""standing": "8h", "quorum": 2"#]);
    let id = shop.ask("pay", &amount(5));
    give(&shop, &id, "maria", "--for 1h").exits(0);
    shop.ask("pay", &amount(6));
    shop.approve(&id, "mo").exits(0).says("needs the full quorum");
    assert!(in_force(&shop).is_empty());

    let id = shop.ask("pay", &amount(7));
    give(&shop, &id, "maria", "--for 1h --max amount=20").exits(0);
    give(&shop, &id, "mo", "--for 2h --max amount=30").exits(0);
    shop.call_as("alice", "pay", &amount(20)).exits(0);
    shop.ask("pay", &amount(21));
    shop.replays();
}

#[test]
fn it_ends_by_revocation_rejection_erasure_or_time() {
    type End = fn(&Project, &str) -> Ran;
    let ends: [End; 4] = [
        |shop, id| shop.run(&["approvals", "revoke", id, "--as", "mo"]),
        |shop, id| shop.run(&["approvals", "revoke", id, "--as", "alice"]),
        |shop, id| shop.reject(id, "maria"),
        |shop, _| shop.run(&["audit", "erase", "--principal", "maria"]),
    ];
    for end in ends {
        let (shop, id) = given(pausing(&[STANDING]));
        shop.run(&["approvals", "revoke", &id, "--as", "bob"]).exits(3);
        shop.call_as("alice", "pay", &amount(1)).exits(0);
        end(&shop, &id).exits(0);
        assert!(in_force(&shop).is_empty());
        shop.ask("pay", &amount(2));
        shop.run(&["audit", "verify", "--replay", "--waive", "erased"]).exits(0);
    }
    let shop = pausing(&[STANDING]);
    give(&shop, &shop.ask("pay", &amount(1)), "maria", "--for 1s").exits(0);
    wait_until(|| in_force(&shop).is_empty());
    shop.ask("pay", &amount(2));
}

#[test]
fn a_requesters_own_holds_only_in_that_session() {
    let shop = pausing(&[r#""standing": "8h", "confirm": true"#]);
    give(&shop, &shop.ask("pay", &amount(1)), "alice", "--for 1h").exits(3).says("within a session");
    let id = text(&shop.call_in("one", "pay", &amount(1)).exits(4).last()["approval"]);
    give(&shop, &id, "alice", "--for 1h").exits(0).says("in the session one");
    shop.call_in("one", "pay", &amount(2)).exits(0);
    shop.call_in("two", "pay", &amount(2)).exits(4);
    shop.ask("pay", &amount(2));
    shop.replays();
}

#[test]
fn a_scenario_can_give_one() {
    let shop = pausing(&[STANDING]);
    let steps = "[{call: pay, args: {amount: 1}, expect: pause}, {approve: maria, for: 1h, max: {amount: 5}},
        {call: pay, args: {amount: 5}, expect: allow}, {call: pay, args: {amount: 6}, expect: pause},
        {wait: 1h}, {call: pay, args: {amount: 2}, expect: pause}]";
    shop.write("policies/a_test.yaml", format!("as: alice\nscenarios: [{{name: standing, steps: {steps}}}]"));
    shop.run(&["policy", "test"]).exits(0).says("1 test passed");
}

#[test]
fn replay_objects_to_a_use_that_the_votes_do_not_cover() {
    fn at(log: &[Told], status: &str) -> usize {
        log.iter().position(|(record, _)| record["status"] == status).unwrap()
    }
    let forgeries: [fn(&mut Vec<Told>); 6] = [
        |log| {
            let vote = at(log, "approved");
            log[vote].1["standing"].take();
        },
        |log| {
            let vote = at(log, "approved");
            log[vote].1["standing"]["for"] = json!("9h");
        },
        |log| {
            let allow = at(log, "dispatch");
            log[allow].1["input"]["args"]["amount"] = json!(51);
        },
        |log| {
            let allow = at(log, "dispatch");
            log[allow].1["input"]["principal"]["id"] = json!("bob");
        },
        |log| {
            let allow = at(log, "dispatch");
            log[allow].0["time"] = json!("2999-01-01T00:00:00Z");
        },
        |log| {
            let (revocation, allow) = (log.remove(at(log, "revoked")), at(log, "dispatch"));
            log.insert(allow, revocation);
        },
    ];
    for forgery in forgeries {
        let (shop, id) = given(pausing(&[STANDING]).ready_to_forge());
        shop.call_as("alice", "pay", &amount(1)).exits(0);
        shop.run(&["approvals", "revoke", &id, "--as", "mo"]).exits(0);
        shop.forge(forgery)
            .run(&["audit", "verify", "--replay"])
            .exits(1)
            .says("relies on a standing approval");
    }
}

#[test]
fn it_does_not_pass_what_was_rejected_in_another_session() {
    let shop = pausing(&[STANDING]);
    shop.reject(&shop.ask("pay", &amount(30)), "mo").exits(0);
    shop.reject(&shop.ask("refund", &order("A", 30)), "mo").exits(0);
    give(&shop, &shop.ask("refund", &order("B", 30)), "maria", "--for 1h").exits(0);
    shop.ask("refund", &order("A", 29));
    let (shop, _) = given(shop);
    shop.call_in("another session", "pay", &amount(30)).exits(4);
    shop.call_in("another session", "pay", &amount(31)).exits(0);
}

#[test]
fn a_request_that_it_covers_only_in_part_still_says_all_that_it_needs() {
    let shop = pausing(&[STANDING]);
    shop.policy(
        "before_tool",
        "large",
        r#"pause contains {"reason": "large", "roles": ["finance"]} if input.args.amount == 45"#,
    );
    let waiting = shop.ask("pay", &amount(45));
    let (shop, _) = given(shop);
    shop.approve(&waiting, "fin").exits(0);
    shop.call_as("alice", "pay", &amount(45)).exits(4).says("rule 0");
    shop.approve(&waiting, "mo").exits(0);
    shop.call_as("alice", "pay", &amount(45)).exits(0);
    shop.replays();
}
