//! Recovery by kind of effect, idempotency keys, business keys, probes and `effects`.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use seamgate::{
    Admission, CallRequest, CallStatus, Finding, Findings, Harness, HarnessBuilder, Input, Policy, Principal,
    Resolution, Tool,
};
use serde_json::{Value, json};

use crate::support::model_provider::{Mock, status};
use crate::support::shop::{WITH_PROBE, amount, count, finish, order, shop, text, wait_until};

#[test]
fn after_a_kill_a_read_or_idempotent_call_is_sent_again_and_a_write_is_not() {
    for (tool, code, sends) in [("read", 0, 2), ("upsert", 0, 2), ("pay", 5, 1)] {
        let shop = shop();
        let killed = shop.script(&[&[(tool, amount(60))]]).crash("after").task().exits(-1);
        shop.resume(&text(&killed.lines()[0]["run"])).exits(code);
        let sent = shop.sent();
        assert_eq!((sent.len(), shop.used("refunds")), (sends, "60".into()), "{tool}");
        assert!(sent.iter().all(|again| again.key == sent[0].key));
    }
}

#[test]
fn only_a_declared_failure_did_not_happen() {
    for (action, code, used) in
        [("exit 7", 1, "0"), ("exit 1", 5, "60"), ("kill -s KILL $$", 5, "60"), ("sleep 60", 5, "60")]
    {
        let shop = shop();
        let timeout = if action == "sleep 60" { "1s" } else { "60s" };
        shop.set("tools.pay", &format!("did_not_happen = [7]\ntimeout = '{timeout}'")).once("before", action);
        shop.call_as("alice", "pay", &amount(60)).exits(code);
        assert_eq!(shop.used("refunds"), used, "{action}");
        shop.call_as("alice", "pay", &amount(60)).exits(if code == 5 { 5 } else { 0 });
        assert_eq!(shop.sent().len(), usize::from(code != 5), "{action}");
    }
}

#[test]
fn a_failed_resend_says_nothing_about_the_first_attempt() {
    let shop = shop();
    shop.set("tools.upsert", "did_not_happen = [7]");
    shop.once("after", "exit 1").call_as("alice", "upsert", &amount(60)).exits(5);
    shop.once("before", "exit 7").call_as("alice", "upsert", &amount(60)).exits(5);
    assert_eq!(shop.used("refunds"), "60");
}

/// Allows no mail in a session that has asked for an upsert, or has paid.
struct NoMailAfter;

impl Policy for NoMailAfter {
    fn name(&self) -> &str {
        "no_mail_after"
    }

    fn before_tool(&self, input: &Input) -> Findings {
        let tainted = input.recall("seen", "upsert").is_some() || input.get("/session/tools/pay") == 1;
        Ok(match input.tool() {
            "upsert" => vec![Finding::remember("seen", "upsert", true)],
            "mail" if tainted => vec![Finding::deny("tainted")],
            _ => vec![],
        })
    }
}

#[tokio::test]
async fn a_session_knows_of_a_call_that_it_sent_again_or_that_a_probe_found() {
    let shop = shop();
    let builder = HarnessBuilder::from_config(shop.set("tools.pay", WITH_PROBE).path("seamgate.toml"));
    let harness = builder.unwrap().policy(NoMailAfter).build().unwrap();
    for (session, tool, fails, status) in [
        ("first", "upsert", true, CallStatus::Unknown),
        ("second", "upsert", false, CallStatus::Done),
        ("second", "mail", false, CallStatus::Denied),
        ("third", "mail", false, CallStatus::Done),
        ("third", "pay", true, CallStatus::Done),
        ("third", "mail", false, CallStatus::Denied),
    ] {
        shop.once("after", if fails { "exit 1" } else { "" });
        let request = CallRequest::new(Principal::new("alice").role("support"), tool, "{}").session(session);
        assert_eq!(harness.call(request).await.status, status, "{tool} in {session}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_header_has_the_same_key_on_a_resend_and_a_new_one_on_a_new_call() {
    let api = Mock::start([500, 200, 200].map(|code| status(code, &[], "ok"))).await;
    let shop = shop();
    shop.set("tools.put", &format!("effect = 'idempotent'\nhttp.url = '{}'", api.url));
    for code in [5, 0, 0] {
        shop.call_as("alice", "put", &amount(1)).exits(code);
    }
    let keys: Vec<_> = api.seen().iter().map(|seen| seen.headers["idempotency-key"].clone()).collect();
    assert!(keys[0] == keys[1] && keys[1] != keys[2], "{keys:?}");
}

#[test]
fn a_dropped_permit_is_unknown_and_the_next_has_its_key() {
    let shop = shop();
    let harness = HarnessBuilder::from_config(shop.path("seamgate.toml")).unwrap().build().unwrap();
    let key = || {
        let request = CallRequest::new(Principal::new("alice").role("support"), "upsert", amount(1));
        let Admission::Permitted(permit, _) = harness.gate().admit(request) else { panic!("not permitted") };
        permit.dispatch().idempotency_key.clone()
    };
    assert_eq!(key(), key());
    assert_eq!(harness.gate().unknown_effects().unwrap()[0].idempotency_key, key());
}

/// A tool outlives its killed harness by a moment. A permit without its ticket is the same state.
#[test]
fn a_retry_is_no_new_call_while_an_orphaned_tool_is_still_stopping() {
    let shop = shop();
    let harness = HarnessBuilder::from_config(shop.path("seamgate.toml")).unwrap().build().unwrap();
    let request = || CallRequest::new(Principal::new("alice").role("support"), "pay", amount(1));
    let admit = || harness.gate().admit(request());
    let Admission::Permitted(permit, ticket) = admit() else { panic!("not permitted") };
    let Admission::Permitted(_, beside) = admit() else { panic!("equal calls are both meant") };
    assert_eq!(harness.gate().settle(beside, Ok("ok".into())).status, CallStatus::Done);
    drop(ticket);
    assert!(matches!(admit(), Admission::InFlight(_)));
    drop(permit);
    assert!(matches!(admit(), Admission::Answered(result) if result.status == CallStatus::Unknown));
}

#[test]
fn a_business_key_has_one_effect_across_runs_sessions_and_principals_but_not_tenants() {
    let shop = shop();
    let refund = order("7", 500);
    shop.approve(&shop.ask("refund", &refund), "maria").exits(0);
    assert_eq!(shop.call_as("alice", "refund", &refund).exits(0).last()["repeat"], false);
    assert_eq!(shop.call_in("other", "refund", &refund).exits(0).last()["repeat"], true);
    assert_eq!(shop.call_as("bob", "refund", &refund).exits(0).last()["message"], "refund ok");
    assert_eq!(
        shop.script(&[&[("refund", refund.clone())]]).task().exits(0).last()["answer"],
        "Told: refund ok"
    );
    shop.call_as("fin", "refund", &refund).exits(3).says("no policy allows refund");
    shop.call_as("alice", "refund", &json!({"order": 7, "amount": 5})).exits(3).says("other arguments");
    assert_eq!((shop.sent().len(), shop.used("refunds")), (1, "500".into()));
    shop.call_as("zed", "refund", &order("7", 5)).exits(0);
    assert_eq!(shop.effects(), ["refund 500", "refund 5"]);
    shop.policy("after_tool", "hide", r#"deny contains "hidden" if true"#);
    assert!(!shop.call_as("bob", "refund", &refund).exits(3).stdout.contains("refund ok"));
}

#[test]
fn a_call_in_flight_is_waited_for_and_cannot_be_resolved() {
    let shop = shop();
    shop.once("after", "until [ -f go ]; do sleep 0.05; done");
    let mut calls = vec![shop.start_call("alice", "refund", &order("A", 60))];
    wait_until(|| shop.sent().len() == 1);
    calls.extend((0..5).map(|_| shop.start_call("bob", "refund", &order("A", 60))));
    wait_until(|| count(&shop.log(), "decision", "in_flight") == 5);
    assert!(shop.unknown().is_empty());
    shop.run(&["effects", "resolve", &shop.sent()[0].call, "--did-not-happen"]).exits(1).says("in flight");
    shop.write("go", "");
    calls.into_iter().for_each(|call| assert_eq!(finish(call).exits(0).last()["message"], "refund ok"));
    assert_eq!(shop.sent().len(), 1);
}

#[test]
fn a_probe_settles_a_killed_call_either_way() {
    for (when, message) in [("after", "found it"), ("before", "refund ok")] {
        let shop = shop();
        shop.set("tools.refund", WITH_PROBE).approve(&shop.ask("refund", &order("A", 500)), "maria").exits(0);
        shop.crash(when).call_as("alice", "refund", &order("A", 500)).exits(-1);
        assert_eq!(shop.call_as("alice", "refund", &order("A", 500)).exits(0).last()["message"], message);
        assert_eq!((shop.sent().len(), shop.used("refunds"), shop.unknown().len()), (1, "500".into(), 0));
    }
}

#[test]
fn a_call_that_was_sent_is_not_called_denied_when_the_store_then_fails() {
    let shop = shop();
    shop.set("tools.pay", WITH_PROBE).call_as("alice", "read", &json!({})).exits(0);
    // The log takes the probe's answer, and no record after it.
    let full = r#"CREATE TRIGGER disk_full BEFORE INSERT ON records
        WHEN (SELECT count(*) FROM records WHERE CAST(line AS TEXT) LIKE '%"status":"done"%') > 1
        BEGIN SELECT RAISE(ABORT, 'full'); END"#;
    rusqlite::Connection::open(shop.path(".seamgate/store.db")).unwrap().execute_batch(full).unwrap();
    shop.once("after", "exit 1").call_as("alice", "pay", &amount(1)).exits(5);
    shop.call_as("alice", "pay", &amount(2)).exits(3).says("the audit record could not be written");
    assert_eq!(shop.effects(), ["read", "pay 1"]);
}

#[test]
fn a_probe_that_is_broken_or_too_early_leaves_the_outcome_unknown() {
    let shop = shop();
    shop.set("tools.pay", WITH_PROBE).once("before", "exit 1");
    shop.call_as("alice", "pay", &amount(60)).exits(5);
    let sound = shop.read("probe.sh");
    for probe in
        [r#"echo '{"happened": false}'; exit 1"#, "echo no", "echo '{}'", r#"echo '{"happened": 0}'"#]
    {
        shop.write("probe.sh", probe).call_as("alice", "pay", &amount(60)).exits(5).says("could not tell");
    }
    shop.write("probe.sh", sound).set("tools.pay", "reconcile_after = '1h'");
    shop.call_as("alice", "pay", &amount(60)).exits(5);
    assert!(shop.sent().is_empty());
}

/// The tool outlives its timeout, and takes effect between the probe's look and its answer.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_probe_is_not_believed_if_the_tool_was_running_when_it_looked() {
    let (effects, asked) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (go, wait) = std::sync::mpsc::channel::<()>();
    let (counter, wait) = (effects.clone(), Arc::new(Mutex::new(wait)));
    let slow = Tool::new("pay", "", move |_: Value, _| {
        let (counter, wait) = (counter.clone(), wait.clone());
        async move {
            let _ =
                tokio::task::block_in_place(|| wait.lock().unwrap().recv_timeout(Duration::from_secs(20)));
            Ok(counter.fetch_add(1, SeqCst).to_string())
        }
    });
    let seen = effects.clone();
    let tool = slow.timeout(Duration::from_secs(1)).reconcile(move |_| {
        let happened = seen.load(SeqCst) > 0;
        if asked.fetch_add(1, SeqCst) == 1 {
            (0..2).for_each(|_| go.send(()).unwrap());
        }
        async move {
            tokio::time::sleep(Duration::from_millis(200)).await;
            Ok(if happened { Resolution::Happened("found".into()) } else { Resolution::DidNotHappen })
        }
    });
    let builder = Harness::builder().tool(tool).store_in_memory();
    let harness =
        builder.rego("all.rego", "package seamgate.before_tool.all\nallow if true").build().unwrap();
    let call = || harness.call(CallRequest::new(Principal::new("alice"), "pay", "{}"));
    assert_eq!(call().await.status, CallStatus::Unknown);
    assert_eq!(call().await.status, CallStatus::Unknown);
    wait_until(|| effects.load(SeqCst) > 0);
    assert_eq!((call().await.message.as_str(), effects.load(SeqCst)), ("found", 1));
}

#[test]
fn a_person_resolves_an_unknown_outcome_once() {
    let shop = shop();
    shop.crash("after").call_as("alice", "refund", &order("A", 60)).exits(-1);
    let id = shop.orphan();
    shop.run(&["effects", "list"]).says(&id).says("its process died").says(&shop.sent()[0].key);
    shop.call_as("bob", "refund", &order("A", 60)).exits(5).says("may or may not have taken effect");
    shop.run(&["effects", "resolve", &id]).exits(2);
    shop.run(&["effects", "resolve", "call_0", "--happened"]).exits(2).says("there is no call");
    shop.run(&["effects", "resolve", &id, "--happened", "--result", "R-1"])
        .exits(0)
        .says("not be sent again");
    shop.run(&["effects", "resolve", &id, "--did-not-happen"]).exits(1);
    assert_eq!(shop.call_as("alice", "refund", &order("A", 60)).exits(0).last()["message"], "R-1");

    shop.crash("before").call_as("alice", "refund", &order("B", 30)).exits(-1);
    assert_eq!(shop.used("refunds"), "90");
    shop.run(&["effects", "resolve", &shop.orphan(), "--did-not-happen"]).exits(0);
    assert_eq!(shop.used("refunds"), "60");
    shop.call_as("alice", "refund", &order("B", 20)).exits(0);
    assert_eq!(shop.effects(), ["refund 60", "refund 20"]);
}

#[test]
fn resolving_promises_nothing_for_a_tool_without_a_business_key() {
    let shop = shop();
    shop.crash("after").call_as("alice", "pay", &amount(60)).exits(-1);
    shop.run(&["effects", "resolve", &shop.orphan(), "--happened"]).exits(0).says("no business key");
}
