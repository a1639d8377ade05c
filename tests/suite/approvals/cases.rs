//! Small inputs that break other approval queues. Every command is a process of its own.

use seamgate::{HarnessBuilder, Message, Principal, Task};
use serde_json::json;

use crate::support::shop::{amount, count, finish, order, shop, text};

#[test]
fn an_allowed_and_a_paused_call_each_run_once_and_answer_in_call_order() {
    let shop = shop();
    shop.script(&[&[("refund", order("A", 500)), ("mail", json!({}))]]);
    let (run, ids) = shop.paused_task();
    shop.resume(&run).exits(4).says(&ids[0]);
    assert_eq!(shop.effects(), ["mail"]);
    shop.approve(&ids[0], "maria").exits(0).says(&format!("seamgate resume {run}"));
    for _ in 0..2 {
        assert_eq!(shop.resume(&run).exits(0).last()["answer"], "Told: refund ok\nmail ok");
    }
    assert_eq!(shop.effects(), ["mail", "refund 500"]);
}

#[test]
fn two_pauses_in_one_turn_are_answered_apart() {
    let shop = shop();
    shop.policy("before_tool", "limit", r#"pause contains "always" if true"#);
    let (run, ids) = shop.script(&[&[("pay", amount(10)), ("pay", amount(900))]]).paused_task();
    assert_ne!(ids[0], ids[1]);
    shop.reject(&ids[1], "maria").exits(0);
    shop.approve(&ids[0], "maria").exits(0);
    let told = "Told: pay ok\nDENIED by policy: a person rejected this request: too much";
    assert_eq!(shop.resume(&run).exits(0).last()["answer"], told);
    assert_eq!(shop.effects(), ["pay 10"]);
}

#[test]
fn the_order_of_calls_changes_no_verdict() {
    let calls = [("unknown_tool", "denied"), ("read", "done"), ("pay", "paused")];
    for positions in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let shop = shop();
        shop.policy("before_tool", "limit", r#"pause contains "gated" if input.tool.name == "pay""#);
        let events = shop.script(&[&positions.map(|at| (calls[at].0, json!({})))]).task().exits(4).lines();
        let results = events.iter().filter(|event| event["type"] == "tool_result");
        let statuses: Vec<_> = results.map(|event| text(&event["status"])).collect();
        assert_eq!(statuses, positions.map(|at| calls[at].1));
        assert_eq!(count(&shop.log(), "approval", "requested"), 1);
        assert_eq!(shop.effects(), ["read"]);
    }
}

#[test]
fn a_reused_provider_id_is_a_new_decision_and_a_new_execution() {
    let shop = shop();
    // The scripted model names the first call of every turn `call_0`.
    let (run, first) = shop.script(&[&[("pay", amount(500))], &[("pay", amount(500))]]).paused_task();
    shop.approve(&first[0], "maria").exits(0);
    let second = text(&shop.resume(&run).exits(4).last()["approvals"][0]);
    assert_ne!(first[0], second);
    shop.approve(&second, "maria").exits(0);
    shop.resume(&run).exits(0);
    let sent = shop.sent();
    assert_eq!(sent.len(), 2);
    assert_ne!(sent[0].key, sent[1].key);
}

#[test]
fn a_run_killed_after_its_charge_and_resumed_twice_at_once_does_not_charge_again() {
    let shop = shop();
    let killed = shop.script(&[&[("pay", amount(60))]]).crash("after").task().exits(-1);
    let run = text(&killed.lines()[0]["run"]);
    for resumed in [(); 2].map(|()| shop.command(&["resume", &run, "--json"]).spawn().unwrap()) {
        assert!(text(&finish(resumed).exits(5).last()["answer"]).starts_with("Told: OUTCOME UNKNOWN"));
    }
    assert_eq!(shop.effects(), ["pay 60"]);
    assert_eq!((shop.unknown().len(), shop.used("refunds")), (1, "60".into()));
}

#[test]
fn an_approval_survives_a_resume_that_fails_at_start_up() {
    let shop = shop();
    let (run, ids) = shop.script(&[&[("pay", amount(500))]]).paused_task();
    shop.approve(&ids[0], "maria").exits(0);
    shop.policy("before_tool", "broken", "allow if {").resume(&run).exits(2);
    shop.policy("before_tool", "broken", r#"deny contains "never" if input.args.never"#);
    shop.replace("seamgate.toml", "script.json", "missing.json").resume(&run).exits(2);
    assert_eq!(shop.status_of(&ids[0]), "approved");
    shop.replace("seamgate.toml", "missing.json", "script.json").resume(&run).exits(0);
    assert_eq!(shop.effects(), ["pay 500"]);
}

#[test]
fn a_model_that_repeats_a_rejected_call_is_told_why_and_stopped() {
    let shop = shop();
    let turn: &[_] = &[("pay", amount(500))];
    let (run, ids) = shop.script(&[turn; 15]).paused_task();
    shop.reject(&ids[0], "maria").exits(0);
    let events = shop.resume(&run).exits(3).says("agent.max_denials").lines();
    let told: Vec<_> = events
        .iter()
        .filter(|event| event["type"] == "tool_result")
        .map(|event| text(&event["text"]))
        .collect();
    assert_eq!(told, ["DENIED by policy: a person rejected this request: too much"; 5]);
    assert_eq!(count(&shop.log(), "approval", "requested"), 1);
    assert!(shop.effects().is_empty());
}

#[test]
fn an_edited_call_is_judged_again_runs_once_and_is_told_and_logged() {
    let shop = shop();
    let (run, ids) = shop.script(&[&[("refund", order("A", 500))]]).paused_task();
    shop.edit(&ids[0], "maria", &order("A", 50)).exits(0);
    let told = format!("Told: An approver changed the arguments to {}.\nrefund ok", order("A", 50));
    assert_eq!(shop.resume(&run).exits(0).last()["answer"], told);
    assert_eq!((shop.effects(), shop.used("refunds")), (vec!["refund 50".into()], "50".into()));
    shop.run(&["audit", "export", "out", "--payloads"]).exits(0);
    let judged = |line: &str| serde_json::from_str::<serde_json::Value>(line).unwrap()["body"].take();
    let bodies: Vec<_> = shop.read("out/payloads.jsonl").lines().map(judged).collect();
    assert!(bodies.iter().any(|body| body["args"]["amount"] == 500 && body["edited_args"]["amount"] == 50));
    assert!(bodies.iter().any(|body| body["input"]["args"]["amount"] == 50));
}

#[test]
fn a_rejection_holds_after_the_threshold_is_raised() {
    let shop = shop();
    let (run, ids) = shop.script(&[&[("pay", amount(500))]]).paused_task();
    let id = shop.ask("pay", &amount(500));
    shop.replace("policies/limit.rego", "> 100", "> 1000");
    shop.reject(&ids[0], "maria").exits(0);
    shop.reject(&id, "maria").exits(0);
    shop.resume(&run).exits(0).says("a person rejected");
    shop.call_as("alice", "pay", &amount(500)).exits(3);
    shop.approve(&id, "mo").exits(1).says("already rejected");
    assert!(shop.effects().is_empty());
}

#[test]
fn a_deny_rule_deployed_after_the_approval_wins() {
    let shop = shop();
    let (run, ids) = shop.script(&[&[("pay", amount(500))]]).paused_task();
    shop.approve(&ids[0], "maria").exits(0);
    shop.policy("before_tool", "freeze", r#"deny contains "frozen" if true"#);
    assert_eq!(shop.resume(&run).exits(0).last()["answer"], "Told: DENIED by policy: frozen");
    assert_eq!(shop.status_of(&ids[0]), "closed");
    assert!(shop.effects().is_empty());
}

#[tokio::test]
async fn a_new_message_closes_a_paused_call_as_not_run() {
    let shop = shop();
    shop.script(&[&[("pay", amount(500))]]);
    let paused = shop.run(&["run", "Pay", "--as", "alice", "--session", "s", "--json"]).exits(4).last();
    let harness =
        HarnessBuilder::from_config(shop.script(&[]).path("seamgate.toml")).unwrap().build().unwrap();
    let task = Task::new(Principal::new("alice"), "Never mind").session("s");
    let history = harness.run(task).unwrap().finish().await.history;
    let [_, Message::Assistant(asked), Message::Tool { call_id, text: result, .. }, next, _] = &history[..]
    else {
        panic!("{history:?}")
    };
    assert_eq!((call_id, next.text()), (&asked.calls[0].id, "Never mind"));
    assert_eq!(result, "NOT RUN: the user sent a new message first");
    shop.approve(&text(&paused["approvals"][0]), "maria").exits(1).says("already closed");
    shop.resume(&text(&paused["run"])).exits(1);
    assert!(shop.effects().is_empty());
}
