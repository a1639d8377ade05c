//! Runs of Seamgate's own agent over HTTP, with a scripted model.

use std::io::Read;

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::served::Client;
use crate::support::shop::{OVER_100, amount, shop, text, wait_until};

/// Each event's id, type and data, until the run stops.
fn events(client: Client, run: &str, header: &str) -> Vec<(u64, String, Value)> {
    let mut stream = String::new();
    client.start("GET", &format!("{run}/events"), header, "").read_to_string(&mut stream).unwrap();
    assert!(stream.contains("content-type: text/event-stream"), "{stream}");
    let field = |name: &'static str| stream.lines().filter_map(move |line| line.strip_prefix(name));
    let events = field("id: ").zip(field("event: ")).zip(field("data: "));
    events.map(|((id, kind), data)| (id.parse().unwrap(), kind.into(), data.parse().unwrap())).collect()
}

fn start(client: Client, request: Value) -> String {
    format!("/v1/runs/{}", text(&client.post("/v1/runs", request).ok()["run"]))
}

#[test]
fn a_run_pauses_and_is_resumed_once_approved_even_by_another_server() {
    let shop = shop();
    shop.policy("before_tool", "large", OVER_100).script(&[&[("pay", amount(400))]]);
    let token = shop.token("alice --scope agent,run");
    let served = shop.serve();
    let alice = served.with(&token);
    let run = start(alice, json!({"task": "Pay"}));

    let all = events(alice, &run, "Accept: text/event-stream");
    assert!(all.iter().map(|(id, ..)| *id).eq(1..=all.len() as u64), "{all:?}");
    let (_, kind, end) = all.last().unwrap();
    assert_eq!((kind.as_str(), &end["stop_reason"]), ("run_end", &json!("paused")));
    assert_eq!(events(alice, &run, "Last-Event-ID: 2"), all[2..]);

    alice.post(&format!("{run}/resume"), json!({})).ok();
    assert_eq!(events(alice, &run, "Accept: */*").last().unwrap().2["stop_reason"], "paused");
    assert_eq!(shop.effects(), [""; 0]);

    drop(served);
    shop.approve(&text(&shop.run(&["--json", "approvals", "list"]).last()["id"]), "maria").exits(0);
    let served = shop.serve();
    let alice = served.with(&token);
    alice.post(&format!("{run}/resume"), json!({})).ok();
    assert_eq!(events(alice, &run, "Accept: */*").last().unwrap().2["answer"], "Told: pay ok");
    assert_eq!(alice.get(&run).ok()["answer"], "Told: pay ok");
    assert_eq!(shop.effects().len(), 1);
    shop.replays();
}

#[test]
fn a_run_is_aborted_by_its_owner_and_is_hidden_from_everyone_else() {
    let shop = shop();
    shop.script(&[&[("read", json!({}))], &[("pay", amount(5))]]).once("before", ": > begun; sleep 60");
    let tokens = ["alice", "bob", "zed"].map(|who| shop.token(&format!("{who} --scope agent,run")));
    let served = shop.serve();
    let alice = served.with(&tokens[0]);
    let run = start(alice, json!({"task": "Pay", "session": "s"}));
    wait_until(|| shop.path("begun").exists());
    assert_eq!(alice.get(&run).ok()["status"], "running");
    alice.post(&format!("{run}/resume"), json!({})).fails(409, "already running");

    for other in tokens[1..].iter().map(|token| served.with(token)) {
        other.get(&run).fails(404, "has no run");
        other.get(&format!("{run}/events")).fails(404, "has no run");
        other.post(&format!("{run}/abort"), json!({})).fails(404, "has no run");
        other.post(&format!("{run}/resume"), json!({})).fails(404, "has no run");
    }
    assert_eq!(alice.post(&format!("{run}/abort"), json!({})).ok()["stop_reason"], "aborted");
    assert_eq!(shop.effects(), [""; 0]);
}

#[test]
fn plan_mode_allows_no_write_until_a_request_ends_it() {
    let shop = shop();
    shop.script(&[&[("pay", amount(5))]]);
    let token = shop.token("alice --scope agent,run");
    let served = shop.serve();
    for (plan_mode, effects) in [(json!(true), 0), (Value::Null, 0), (json!(false), 1)] {
        let run = start(served.with(&token), json!({"task": "Pay", "session": "s", "plan_mode": plan_mode}));
        let seen = events(served.with(&token), &run, "Accept: */*");
        assert_eq!(shop.effects().len(), effects, "{seen:?}");
    }
}

#[test]
fn a_server_with_no_model_says_so() {
    let project = Project::new("");
    project.policy("before_tool", "all", "allow := true");
    project
        .serve()
        .with(&project.token("alice"))
        .post("/v1/runs", json!({"task": "Pay"}))
        .fails(403, "`run`");
    let token = project.token("alice --scope agent,run");
    project.serve().with(&token).post("/v1/runs", json!({"task": "Pay"})).fails(409, "no `[model]`");
}

#[test]
fn an_erased_run_is_no_longer_served() {
    let shop = shop();
    shop.script(&[]);
    let token = shop.token("alice --scope agent,run");
    let served = shop.serve();
    let alice = served.with(&token);
    let run = start(alice, json!({"task": "Hello"}));
    events(alice, &run, "Accept: */*");
    shop.run(&["audit", "erase", "--run", run.trim_start_matches("/v1/runs/"), "--reason", "asked"]).exits(0);
    alice.get(&run).fails(404, "has no run");
    alice.get(&format!("{run}/events")).fails(404, "has no run");
}

#[test]
fn a_token_for_an_agent_neither_takes_anothers_session_nor_escapes_a_halt() {
    let shop = shop();
    shop.policy("before_tool", "large", OVER_100).script(&[&[("pay", amount(400))]]);
    let [web, other] =
        ["web", "other"].map(|agent| shop.token(&format!("alice --scope agent,run --agent {agent}")));
    let served = shop.serve();
    let outcome = |token: &str, session: &str| {
        let run = start(served.with(token), json!({"task": "Pay", "session": session}));
        (events(served.with(token), &run, "Accept: */*").pop().unwrap().2, run)
    };
    let (_, paused) = outcome(&web, "s");
    assert!(text(&outcome(&other, "s").0["message"]).contains("another agent's"));
    assert_eq!(served.with(&web).get(&paused).ok()["stop_reason"], "paused");

    shop.run(&["halt", "--agent", "shop"]).exits(0);
    assert!(text(&outcome(&web, "t").0["message"]).contains("halted"));
}
