//! Waking an agent: waiting on a request, and the events that are sent about it.

use std::process::Command;

use serde_json::{Value, json};

use crate::approvals::duties::pausing;
use crate::support::model_provider::{Mock, status};
use crate::support::served::Answer;
use crate::support::shop::{amount, count, shop, text, wait_until};
use crate::support::{Project, Ran};

const EVERY_EVENT: &str = r#"notify = { command = ["sh", "-c", "cat >> events"], events = ["requested", "answered", "escalated", "expired", "closed", "executed"] }"#;

fn events(shop: &Project) -> Vec<Value> {
    shop.read("events").lines().filter_map(|line| line.parse().ok()).collect()
}

fn types(shop: &Project) -> Vec<String> {
    events(shop).iter().map(|event| text(&event["type"]).replace("approval_", "")).collect()
}

#[test]
fn a_waiting_agent_hears_of_an_answer_from_any_process() {
    let shop = shop();
    let [agent, maria, bob] = ["alice", "maria --scope approve", "bob"].map(|words| shop.token(words));
    let (mut served, other_node) = (shop.serve(), shop.serve());
    let ask = |number| text(&served.with(&agent).call("pay", &amount(number))["approval"]);
    let wait =
        |id: &str| served.with(&agent).start("GET", &format!("/v1/approvals/{id}?wait=5m"), "X-Test: 1", "");
    let [here, there, terminal, never] = [101, 102, 103, 104].map(ask);
    let waits = [&here, &there, &terminal, &never].map(|id| wait(id));

    let path = format!("/v1/approvals/{never}?wait=");
    assert_eq!(served.with(&agent).get(&format!("{path}600ms")).ok()["status"], "pending");
    served.with(&agent).get(&format!("{path}6m")).fails(400, "at most 5m");
    served.with(&agent).get(&format!("{path}30")).fails(400, "not a length of time");
    served.with(&bob).get(&format!("{path}5m")).fails(404, "there is no request");

    served.with(&maria).post(&format!("/v1/approvals/{here}/approve"), json!({})).ok();
    other_node.with(&maria).post(&format!("/v1/approvals/{there}/approve"), json!({})).ok();
    shop.reject(&terminal, "maria").exits(0);
    let [here, there, terminal, never] = waits;
    let heard = [here, there, terminal].map(|stream| text(&Answer::read(stream).ok()["status"]));
    assert_eq!(heard, ["approved", "approved", "rejected"]);

    served.terminate();
    assert_eq!(Answer::read(never).ok()["status"], "pending");
    assert_eq!(served.wait(), Some(0));
}

#[test]
fn servers_log_an_escalation_and_an_expiry_once_and_unasked() {
    let shop = pausing(&[r#""escalate": {"after": "1s", "roles": ["finance"]}"#]);
    shop.set("approvals", &format!("expires_after = '8s'\n{EVERY_EVENT}"));
    shop.policy(
        "on_event",
        "late",
        r#"alert contains input.principal.id if input.event.status == "expired""#,
    );
    let agent = shop.token("alice");
    let (served, _other_node) = (shop.serve(), shop.serve());
    let id = text(&served.with(&agent).call("pay", &amount(5))["approval"]);
    assert_eq!(served.with(&agent).get(&format!("/v1/approvals/{id}?wait=5m")).ok()["status"], "expired");
    wait_until(|| types(&shop).len() == 3);
    assert_eq!(types(&shop), ["requested", "escalated", "expired"]);
    let log = shop.log();
    assert_eq!([count(&log, "approval", "escalated"), count(&log, "approval", "expired")], [1, 1]);
    let alert = shop.run(&["audit", "show", "--json", "--tail=1"]).last();
    assert_eq!(alert["body"]["message"], "alice");
    shop.replays();
}

#[test]
fn events_follow_a_request_from_its_answer_to_its_outcome() {
    let shop = shop();
    let id = shop.set("approvals", EVERY_EVENT).ask("pay", &amount(500));
    shop.approve(&id, "maria").exits(0);
    shop.once("after", "exit 1").call_as("alice", "pay", &amount(500)).exits(5);
    let call = shop.orphan();
    shop.run(&["effects", "resolve", &call, "--happened", "--as", "maria"]).exits(0);
    shop.reject(&shop.ask("pay", &amount(600)), "mo").exits(0);
    shop.call_as("alice", "pay", &amount(1)).exits(0);

    assert_eq!(types(&shop), ["requested", "answered", "executed", "executed", "requested", "answered"]);
    let sent = events(&shop);
    assert_eq!(
        [&sent[1]["answer"], &sent[2]["outcome"], &sent[3]["outcome"]],
        ["approved", "unknown", "done"]
    );
    assert_eq!([&sent[3]["id"], &sent[3]["call"], &sent[5]["answer"]], [&id, &call, "rejected"]);
}

#[test]
fn an_event_waits_for_its_receiver_and_an_erasure_reaches_it() {
    let shop = shop();
    shop.set(
        "approvals",
        r#"notify = { command = ["sh", "-c", "test -e up && cat >> events"], events = ["answered"] }"#,
    );
    let id = shop.ask("pay", &amount(777));
    shop.approve(&id, "maria").exits(0).says("will be sent again");
    shop.run(&["audit", "erase", "--principal", "alice"]).exits(0);
    shop.write("up", "").run(&["approvals", "announce"]).exits(0);
    let sent = events(&shop);
    assert_eq!((sent.len(), &sent[0]["id"], &sent[0]["args"]), (1, &json!(id), &Value::Null));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_new_requests_are_sent_by_default_and_with_one_content_type() {
    let hook = Mock::start([status(204, &[], "")]).await;
    let shop = shop();
    shop.set(
        "approvals",
        &format!("notify = {{ url = '{}', headers.content-Type = 'text/plain' }}", hook.url),
    );
    shop.approve(&shop.ask("pay", &amount(500)), "maria").exits(0);
    let seen = hook.seen();
    assert_eq!(seen.len(), 1);
    assert_eq!(Vec::from_iter(seen[0].headers.get_all("content-type")), ["text/plain"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_sent_unsigned_for_want_of_a_secret() {
    let hook = Mock::start([]).await;
    let shop = shop();
    shop.set("approvals", &format!("notify = {{ url = '{}', secret_env = 'HOOK_SECRET' }}", hook.url));
    shop.call_as("alice", "pay", &amount(500)).exits(4).says("HOOK_SECRET is not set");
    let announced: Ran =
        shop.command(&["approvals", "announce"]).env("HOOK_SECRET", "hunter2").output().unwrap().into();
    assert!(!announced.exits(1).says("base64").stderr.contains("hunter2") && hook.seen().is_empty());
}

#[test]
fn a_slack_app_is_configured_with_ids_and_known_people() {
    for (lines, message) in [
        ("channels.default = '#approvals'", "not one of Slack's ids"),
        ("channels = {}", "a channel for each tenant"),
        ("channels.default = 'C1'\nusers.U1 = 'marai'", "did you mean `maria`"),
    ] {
        let shop = shop();
        shop.set("approvals.slack", &format!("token_env = 'A'\nsigning_secret_env = 'B'\n{lines}"));
        shop.run(&["approvals", "list"]).exits(2).says(message);
    }
}

#[test]
#[ignore = "needs the slack-sdk and standardwebhooks that .ci/install.d/notifications installs"]
fn a_stand_in_for_slack_drives_the_buttons_and_standardwebhooks_verifies_the_events() {
    let mut pytest = Command::new("notifications-python");
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/notifications");
    pytest.args(["-B", "-m", "pytest", "--quiet", "-p", "no:cacheprovider", tests]);
    pytest.env("SEAMGATE_BIN", env!("CARGO_BIN_EXE_seamgate"));
    Ran::from(pytest.output().expect("notifications-python is not on PATH")).exits(0);
}

#[test]
fn an_error_from_the_tool_is_not_sent_as_a_success() {
    let shop = shop();
    shop.set("approvals", EVERY_EVENT);
    shop.approve(&shop.ask("pay", &amount(400)), "maria").exits(0);
    let (token, served) = (shop.token("alice"), shop.serve());
    let permitted = served.with(&token).call("pay", &amount(400));
    served.with(&token).settle(&permitted, "error", "card declined").ok();
    wait_until(|| types(&shop).contains(&"executed".into()));
    assert_eq!(events(&shop).pop().unwrap()["outcome"], "error");
}
