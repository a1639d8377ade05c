//! The gate as a Rust program uses it: async, with ids, for one tenant, and under contention.

use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::time::Duration;

use seamgate::{
    Admission, Budget, BudgetScope, CallRequest, CallStatus, ErrorKind, Finding, Gate, HaltTarget,
    HarnessBuilder, Message, ModelCall, ModelOutcome, ModelPrompt, Permit, Principal, Reply, Resolution,
    Seam, Ticket, Tool, ToolError, Usage,
};
use serde_json::{Value, json};

use crate::support::scripted::{Native, Spy, alice, manager, permissive, rego};

fn pay() -> Tool {
    Tool::new("pay", "", |_: Value, _| async { Ok("paid") }).key(["invoice"])
}

fn invoice(who: Principal, number: u32) -> CallRequest {
    CallRequest::new(who, "pay", json!({"invoice": number}))
}

fn zed() -> Principal {
    Principal::new("zed").tenant("other")
}

#[track_caller]
fn permitted(admission: Admission) -> (Permit, Box<Ticket>) {
    match admission {
        Admission::Permitted(permit, ticket) => (permit, ticket),
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn answered(admission: Admission) -> seamgate::CallResult {
    match admission {
        Admission::Answered(result) => result,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn an_id_makes_a_retry_the_same_call_for_its_own_principal_and_arguments_only() {
    let spy = Spy::default();
    let harness = permissive().store_in_memory().tool(spy.tool()).build().unwrap();
    let (gate, echo) =
        (harness.gate(), |who, n: u32| CallRequest::new(who, "echo", json!({"n": n})).id("job-1"));
    let (permit, ticket) = permitted(gate.admit_async(echo(alice(), 1)).await);
    assert_eq!(permit.dispatch().attempt, 1);
    assert!(matches!(gate.admit_async(echo(alice(), 1)).await, Admission::InFlight(_)));
    let first = gate.settle_async(ticket, spy.tool().call(permit).await).await;

    let again = harness.call(echo(alice(), 1)).await;
    assert_eq!((&again.message, &again.call, spy.seen().len()), (&first.message, &first.call, 1));
    for other in
        [echo(alice(), 2), echo(zed(), 1), echo(alice(), 1).session("s"), echo(alice(), 1).id("job-2")]
    {
        assert_ne!(harness.call(other).await.call, first.call);
    }
    assert_eq!(spy.seen().len(), 5);
}

#[tokio::test]
async fn a_permit_ends_with_its_settlement_and_a_running_tool_keeps_its_key() {
    let (started, mut has_started) = tokio::sync::mpsc::unbounded_channel();
    let hangs = Tool::new("pay", "", move |_: Value, _| {
        started.send(()).unwrap();
        std::future::pending::<Result<String, ToolError>>()
    });
    let harness = permissive().store_in_memory().tool(pay()).build().unwrap();
    let (gate, refused) = (harness.gate(), || Err(ToolError::did_not_happen("refused")));

    let (permit, ticket) = permitted(gate.admit(invoice(alice(), 1)));
    assert_eq!(gate.settle(ticket, refused()).status, CallStatus::Failed);
    assert!(hangs.call(permit).await.is_err() && has_started.try_recv().is_err());

    let (permit, ticket) = permitted(gate.admit(invoice(alice(), 1)));
    let _running = tokio::spawn(async move { hangs.call(permit).await });
    has_started.recv().await.unwrap();
    assert_eq!(gate.settle(ticket, refused()).status, CallStatus::Unknown);
    assert_eq!(answered(gate.admit(invoice(alice(), 1))).status, CallStatus::Unknown);
}

#[test]
fn a_tenants_handle_reaches_nothing_of_another_tenant() {
    let pauses =
        rego(permissive(), "before_tool", "large", r#"pause contains "large" if input.args.invoice > 9"#);
    let each = Budget::new(9).unwrap().scope(BudgetScope::Tenant).counting_calls(["pay"]);
    let harness = pauses.store_in_memory().tool(pay()).budget("each", each).build().unwrap();
    let (gate, theirs) = (harness.gate(), harness.gate().tenant("other"));
    drop(permitted(gate.admit(invoice(alice(), 1))));
    let (call, request) = (
        gate.unknown_effects().unwrap().remove(0).id,
        answered(gate.admit(invoice(alice(), 10))).approval.unwrap(),
    );
    let records = harness.verify().unwrap().records;

    // Naming another tenant does not widen it.
    for theirs in [theirs.clone(), theirs.tenant("default")] {
        assert!(
            theirs.unknown_effects().unwrap().is_empty() && theirs.pending_approvals().unwrap().is_empty()
        );
        assert_eq!(theirs.budgets().unwrap()[0].used, "0");
        assert_eq!(theirs.approval(&request).unwrap_err().kind(), ErrorKind::Usage);
        for by in [manager(), manager().tenant("other")] {
            assert!(theirs.approve(&request, &by).is_err() && theirs.reject(&request, &by, "").is_err());
            assert!(theirs.resolve(&call, Resolution::DidNotHappen, &by).is_err());
            assert_eq!(theirs.halt(HaltTarget::All, &by, "").unwrap_err().kind(), ErrorKind::Forbidden);
        }
        let denied = answered(theirs.admit(invoice(alice(), 2)));
        assert!(denied.status == CallStatus::Denied && denied.outage().is_none(), "{denied:?}");
        assert!(theirs.preview(&invoice(alice(), 2)).is_err() && theirs.halts().is_err());
        assert!(theirs.check_reply(&ModelCall::new(alice(), "m"), Reply::new("hi")).is_err());
    }
    assert_eq!(harness.verify().unwrap().records, records);

    let (_, ticket) = permitted(theirs.admit(invoice(zed(), 1)));
    assert_eq!(theirs.settle(ticket, Ok("paid".into())).status, CallStatus::Done);
    let ours = gate.tenant("default");
    ours.approve(&request, &manager()).unwrap();
    ours.resolve(&call, Resolution::DidNotHappen, &manager()).unwrap();
}

#[test]
fn an_outage_is_told_from_a_denial() {
    let folder = tempfile::tempdir().unwrap();
    let denies =
        rego(permissive(), "before_tool", "large", r#"deny contains "large" if input.args.invoice > 9"#);
    let harness = denies.store(folder.path().join("store.db")).tool(pay()).build().unwrap();
    let gate = harness.gate();
    assert_eq!(answered(gate.admit(invoice(alice(), 10))).outage(), None);
    assert!(!gate.approve("apr_0", &manager()).unwrap_err().is_outage());

    let (_, ticket) = permitted(gate.admit(invoice(alice(), 1)));
    let full = "CREATE TRIGGER full BEFORE INSERT ON records BEGIN SELECT RAISE(ABORT, 'no room'); END";
    rusqlite::Connection::open(folder.path().join("store.db")).unwrap().execute_batch(full).unwrap();
    let (refused, unsettled) =
        (answered(gate.admit(invoice(alice(), 2))), gate.settle(ticket, Ok("paid".into())));
    assert_eq!((refused.status, unsettled.status), (CallStatus::Denied, CallStatus::Unknown));
    assert!([refused, unsettled].iter().all(|result| result.outage().unwrap().contains("no room")));
    assert!(gate.halt(HaltTarget::All, &manager(), "").unwrap_err().is_outage());
}

#[tokio::test]
async fn the_model_seams_edit_pause_charge_once_and_feed_the_session() {
    let builder = rego(
        permissive(),
        "before_model",
        "masks",
        r#"mask contains {"path": "request.messages.*.text", "text": "1234"}"#,
    );
    let builder = rego(
        builder,
        "after_model",
        "holds",
        r#"pause contains "a promise" if contains(input.response.text, "promise")"#,
    );
    let builder = rego(
        builder,
        "before_tool",
        "asked",
        r#"deny contains "nobody asked" if count(input.session.user_messages) == 0"#,
    );
    let harness = builder
        .store_in_memory()
        .tool(pay())
        .budget("tokens", Budget::new(99).unwrap().counting_tokens())
        .build()
        .unwrap();
    let (gate, call) = (harness.gate(), ModelCall::new(alice(), "m").session("s"));

    assert_eq!(harness.call(invoice(alice(), 1).session("s")).await.status, CallStatus::Denied);
    let checked =
        gate.check_prompt_async(&call, ModelPrompt::new([Message::user("PIN 1234")])).await.unwrap();
    assert_eq!(checked.outcome, ModelOutcome::Allowed(ModelPrompt::new([Message::user("PIN [masked]")])));
    assert_eq!(harness.call(invoice(alice(), 1).session("s")).await.status, CallStatus::Done);

    let mut reply = Reply::new("I promise");
    reply.usage = Usage::new(3, 4);
    let ModelOutcome::Paused { approval, .. } =
        gate.check_reply_async(&call, reply.clone()).await.unwrap().outcome
    else {
        panic!("it was not held");
    };
    gate.approve(&approval, &manager()).unwrap();
    assert_eq!(gate.check_reply(&call, reply.clone()).unwrap().outcome, ModelOutcome::Allowed(reply));
    assert_eq!(gate.budgets().unwrap()[0].used, "7");
}

/// Takes a principal through every seam, and says whether each step was allowed.
fn through_every_seam(gate: &Gate, who: Principal, number: u32) -> bool {
    let call = ModelCall::new(who.clone(), "m").session("s");
    let prompt = gate.check_prompt(&call, ModelPrompt::new([Message::user("pay")])).unwrap();
    let reply = gate.check_reply(&call, Reply::new("paying")).unwrap();
    let (_, ticket) = permitted(gate.admit(invoice(who, number).session("s")));
    matches!((prompt.outcome, reply.outcome), (ModelOutcome::Allowed(_), ModelOutcome::Allowed(_)))
        && gate.settle(ticket, Ok("paid".into())).status == CallStatus::Done
}

#[test]
fn no_policy_holds_the_lock_at_any_seam() {
    for seam in [Seam::BeforeModel, Seam::AfterModel, Seam::BeforeTool, Seam::AfterTool, Seam::OnEvent] {
        let folder = tempfile::tempdir().unwrap();
        let ((entered, has_entered), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel::<()>());
        let may_go_on = Mutex::new(may_go_on);
        // Every time that it is asked about alice, it waits until another tenant has made a whole call.
        let waits = Native::at(seam, move |input| {
            if input.principal().id == "alice" {
                input.get("/session");
                entered.send(true)?;
                may_go_on.lock().unwrap().recv()?;
            }
            Ok(Vec::new())
        });
        let builder = permissive().store(folder.path().join("store.db")).tool(pay()).policy(waits);
        let harness = builder.policy_time_limit(Duration::from_secs(600)).build().unwrap();
        let gate = harness.gate().clone();
        let slow = std::thread::spawn(move || through_every_seam(&gate, alice(), 0));
        let mut calls = 0;
        while !slow.is_finished() {
            if has_entered.recv_timeout(Duration::from_millis(5)).is_ok() {
                calls += 1;
                assert!(through_every_seam(harness.gate(), zed(), calls), "{seam}");
                go_on.send(()).unwrap();
            }
        }
        assert!(slow.join().unwrap() && calls > 0, "{seam}");
    }
}

/// Has `callers` threads each admit one call at the same moment, and counts the permits.
fn race(builder: HarnessBuilder, callers: u32, request: impl Fn(u32) -> CallRequest + Sync) -> usize {
    let folder = tempfile::tempdir().unwrap();
    let harness = builder.store(folder.path().join("store.db")).tool(pay()).build().unwrap();
    let (gate, start) = (harness.gate(), Barrier::new(callers as usize));
    let admit = |number| {
        start.wait();
        gate.admit(request(number))
    };
    let admissions: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..callers).map(|number| scope.spawn(move || admit(number))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(
        !admissions.iter().any(|one| matches!(one, Admission::Answered(result) if result.outage().is_some()))
    );
    assert!(harness.verify_with_replay().unwrap().ok);
    admissions.iter().filter(|admission| matches!(admission, Admission::Permitted(..))).count()
}

#[test]
fn callers_that_share_a_batch_see_each_others_keys_and_charges() {
    assert_eq!(race(permissive(), 48, |number| invoice(alice(), number % 3)), 3);
    let capped = permissive().budget("calls", Budget::new(7).unwrap().counting_calls(["pay"]));
    assert_eq!(race(capped, 48, |number| invoice(alice(), number)), 7);
}

#[test]
fn racing_calls_never_act_on_the_same_remembered_value() {
    let counts = Native::at(Seam::BeforeTool, |input| {
        let count = input.recall("paid", "count").and_then(Value::as_u64).unwrap_or(0);
        Ok(vec![if count < 30 {
            Finding::remember("paid", "count", count + 1)
        } else {
            Finding::deny("enough")
        }])
    });
    assert_eq!(race(permissive().policy(counts), 48, |number| invoice(alice(), number).session("s")), 30);
}

#[tokio::test]
async fn a_long_session_still_knows_where_its_first_values_came_from() {
    let folder = tempfile::tempdir().unwrap();
    let sources = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&sources);
    let notes = Native::at(Seam::BeforeTool, move |input| {
        if input.tool() == "pay" {
            seen.lock().unwrap().push(input.get("/provenance/values/0").clone());
        }
        Ok(Vec::new())
    });
    let builder = permissive().store(folder.path().join("store.db")).policy(notes);
    let harness =
        builder.tool(Spy::default().tool().outside_content(true).private(true)).tool(pay()).build().unwrap();
    let mut reads = Vec::new();
    for page in 0..150 {
        let read =
            CallRequest::new(alice(), "echo", json!({"text": format!("account-{page} and account-0")}));
        reads.push(harness.call(read.session("s")).await.call.unwrap());
    }
    for page in [0, 70, 149, 150] {
        let _ = harness
            .call(
                CallRequest::new(alice(), "pay", json!({"invoice": format!("account-{page}")})).session("s"),
            )
            .await;
        let traced = sources.lock().unwrap().pop().unwrap();
        let expected = reads.get(page).map_or(("nowhere", ""), |call| ("untrusted", call));
        assert_eq!((traced["source"].as_str().unwrap(), traced["call"].as_str().unwrap()), expected);
    }
    // The oldest marks have moved to indexed rows, so that a look-up need not read them all.
    let store = rusqlite::Connection::open(folder.path().join("store.db")).unwrap();
    let sets: i64 = store.query_row("SELECT count(*) FROM mark_sets", [], |row| row.get(0)).unwrap();
    assert!((1..=70).contains(&sets), "{sets}");
}

/// Pays in a session, under an `after_tool` policy that reads the session and then calls `meanwhile`.
fn settle_while(
    store: &std::path::Path,
    meanwhile: impl Fn(&Gate) + Send + Sync + 'static,
) -> seamgate::CallResult {
    let own_gate = Arc::new(Mutex::new(None::<Gate>));
    let shared = Arc::clone(&own_gate);
    let reads = Native::at(Seam::AfterTool, move |input| {
        if input.tool() == "pay" && input.get("/session/tools/pay") == 1 {
            let gate = shared.lock().unwrap().clone();
            meanwhile(&gate.unwrap());
        }
        Ok(Vec::new())
    });
    let builder = permissive().store(store).tool(pay()).tool(Spy::default().tool()).policy(reads);
    let harness = builder.policy_time_limit(Duration::from_secs(600)).build().unwrap();
    *own_gate.lock().unwrap() = Some(harness.gate().clone());
    let (_, ticket) = permitted(harness.gate().admit(invoice(alice(), 1).session("s")));
    let result = harness.gate().settle(ticket, Ok("paid".into()));
    own_gate.lock().unwrap().take();
    result
}

fn echo_in_the_session(gate: &Gate) {
    let (_, ticket) = permitted(gate.admit(CallRequest::new(alice(), "echo", json!({})).session("s")));
    assert_eq!(gate.settle(ticket, Ok("echoed".into())).status, CallStatus::Done);
}

#[test]
fn quick_calls_of_its_session_do_not_starve_a_slow_settlement() {
    let (folder, (started, rivals)) = (tempfile::tempdir().unwrap(), mpsc::channel());
    let result = settle_while(&folder.path().join("store.db"), move |gate| {
        let (gate, (ended, has_ended)) = (gate.clone(), mpsc::channel::<()>());
        started
            .send(std::thread::spawn(move || {
                echo_in_the_session(&gate);
                drop(ended);
            }))
            .unwrap();
        // The rival either overtakes this settlement, or waits for its turn.
        let _ = has_ended.recv_timeout(Duration::from_secs(1));
    });
    assert_eq!((result.status, result.message.as_str()), (CallStatus::Done, "paid"));
    rivals.try_iter().for_each(|rival| rival.join().unwrap());
}

#[test]
fn an_outcome_is_recorded_even_if_another_process_keeps_changing_its_session() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("store.db");
    let other = permissive().store(&store).tool(pay()).tool(Spy::default().tool()).build().unwrap();
    let rival = other.gate().clone();
    let result = settle_while(&store, move |_| echo_in_the_session(&rival));
    assert!(
        result.message.contains("kept changing") && result.message.contains("The tool ran"),
        "{result:?}"
    );
    assert_eq!(answered(other.gate().admit(invoice(alice(), 1))).message, "paid");
}

#[test]
fn a_settlement_commits_although_on_event_takes_longer_than_findings_are_valid() {
    let asked = Spy::default();
    let notes = asked.clone();
    let slow = Native::at(Seam::OnEvent, move |input| {
        if input.get("/event/kind") == "outcome" {
            notes.note(Value::Null);
            std::thread::sleep(Duration::from_millis(5_100));
        }
        Ok(Vec::new())
    });
    let harness =
        permissive().tool(pay()).policy(slow).policy_time_limit(Duration::from_secs(600)).build().unwrap();
    let (_, ticket) = permitted(harness.gate().admit(invoice(alice(), 1)));
    assert_eq!(harness.gate().settle(ticket, Ok("paid".into())).status, CallStatus::Done);
    assert_eq!(asked.seen().len(), 1);
}

#[test]
fn a_retry_finds_its_call_after_the_tool_has_been_removed() {
    let folder = tempfile::tempdir().unwrap();
    let (store, request) = (folder.path().join("store.db"), || invoice(alice(), 1).id("job-1"));
    let before = permissive().store(&store).tool(pay()).build().unwrap();
    let (_, ticket) = permitted(before.gate().admit(request()));
    let paid = before.gate().settle(ticket, Ok("paid".into()));

    let after = permissive().store(&store).build().unwrap();
    let retried = answered(after.gate().admit(request()));
    assert_eq!((retried.status, retried.call), (CallStatus::Done, paid.call));
    assert_eq!(answered(after.gate().admit(request().id("job-2"))).status, CallStatus::Denied);
}

#[test]
fn an_approvers_edit_is_still_told_after_someone_else_has_resent_the_call() {
    let pauses =
        rego(permissive(), "before_tool", "large", r#"pause contains "large" if input.args.amount > 9"#);
    let harness = pauses.tool(pay().effect(seamgate::Effect::Idempotent)).build().unwrap();
    let (gate, args) = (harness.gate(), |amount: u32| json!({"invoice": 1, "amount": amount}));
    let hers = || CallRequest::new(alice(), "pay", args(50)).id("job-1");
    let approval = answered(gate.admit(hers())).approval.unwrap();
    gate.approve_edited(&approval, &manager(), args(5)).unwrap();
    drop(permitted(gate.admit(hers())));

    let (_, ticket) = permitted(gate.admit(CallRequest::new(Principal::new("bob"), "pay", args(5))));
    assert_eq!(gate.settle(ticket, Ok("paid".into())).status, CallStatus::Done);
    assert!(answered(gate.admit(hers())).message.starts_with("An approver changed the arguments"));
}
