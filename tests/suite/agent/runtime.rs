//! The agent loop, with scripted models.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use seamgate::{
    Delta, DeltaSink, Effect, ErrorKind, Event, Finding, HarnessBuilder, Model, ModelError, ModelRequest,
    Principal, Reply, RunStatus, Seam, StopReason, Task, Tool, ToolError, async_trait,
};
use serde_json::{Value, json};
use tokio::sync::{Barrier, Notify, mpsc};

use crate::support::scripted::{
    Native, Spy, alice, finish, manager, one_call, permissive, rego, script, texts, watch,
};

enum Broken {
    Fails,
    Panics,
    Hangs,
}

#[async_trait]
impl Model for Broken {
    fn name(&self) -> &str {
        "broken"
    }

    async fn reply(&self, _: &ModelRequest<'_>, stream: &DeltaSink<'_>) -> Result<Reply, ModelError> {
        stream(Delta::Text("Well"));
        match self {
            Self::Fails => Err(ModelError::new("out of order")),
            Self::Panics => panic!("out of order"),
            Self::Hangs => std::future::pending().await,
        }
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Count {
    n: u8,
}

fn pausing(builder: HarnessBuilder, seam: &str) -> HarnessBuilder {
    rego(builder, seam, "wait", r#"pause contains "ask first""#)
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_tasks_each_have_a_fresh_context() {
    // No run gets past its tool until all of them are in theirs.
    let all = Arc::new(Barrier::new(8));
    let meet = Tool::new("meet", "", move |_: Value, call| {
        let all = all.clone();
        async move { Ok((all.wait().await, call.principal.id).1) }
    });
    let harness = permissive().tool(meet).model(script(one_call("meet", json!({})))).build().unwrap();
    let start = |n| harness.run(Task::new(Principal::new(format!("user{n}")), format!("task {n}"))).unwrap();
    for (n, result) in join_all((0..8).map(|n| start(n).finish())).await.iter().enumerate() {
        let user = format!("user{n}");
        assert_eq!(texts(&result.history), [&format!("task {n}"), "", &user, &user]);
    }
    assert!(harness.verify().unwrap().ok);
}

#[tokio::test]
async fn every_stop_has_its_reason() {
    use {RunStatus as Status, StopReason as Stop};
    let endless = || {
        let turns = vec![json!({"calls": [{"tool": "echo", "args": {}}]}); 30];
        permissive().tool(Spy::default().tool()).model(script(turns.into()))
    };
    let denying = |seam| rego(endless(), seam, "no", r#"deny contains "no""#);
    let brief = Duration::from_millis(50);
    for (builder, status, reason, steps, words) in [
        (permissive().model(script(json!([{"say": "hi"}]))), Status::Completed, Stop::Finished, 1, "hi"),
        (endless().max_repeats(99), Status::Failed, Stop::MaxSteps, 20, "20 steps"),
        (endless().max_steps(2), Status::Failed, Stop::MaxSteps, 2, "2 steps"),
        (endless().max_repeats(2), Status::Failed, Stop::Denied, 3, "max_repeats"),
        (denying("before_tool"), Status::Failed, Stop::Denied, 5, "max_denials"),
        (denying("before_model"), Status::Failed, Stop::Denied, 0, "DENIED by policy: no"),
        (denying("after_model"), Status::Failed, Stop::Denied, 1, "DENIED by policy: no"),
        (pausing(endless(), "before_tool"), Status::Paused, Stop::Paused, 1, "PAUSED for approval apr_"),
        (permissive().model(Broken::Hangs).timeout(brief), Status::Failed, Stop::Timeout, 0, "50ms"),
        (permissive().model(Broken::Fails), Status::Failed, Stop::Failed, 0, "out of order"),
        (permissive().model(Broken::Panics), Status::Failed, Stop::Failed, 0, "panicked"),
    ] {
        let harness = builder.build().unwrap();
        let (events, result) = watch(harness.run(Task::new(alice(), "go")).unwrap()).await;
        assert_eq!((result.status, result.stop_reason, result.steps), (status, reason, steps));
        assert_eq!(result.answer.is_some(), reason == Stop::Finished);
        assert_eq!(result.usage.total() > 0, steps > 0);
        assert!(result.answer.or(result.message).unwrap().contains(words), "{words}");
        assert!(matches!(events[..], [Event::RunStart { .. }, .., Event::RunEnd(_)]));
        assert!(harness.verify().unwrap().ok);
    }
}

#[tokio::test]
async fn a_pause_at_any_seam_resumes_without_repeating_work() {
    for seam in ["before_model", "after_model", "before_tool", "after_tool"] {
        let (tool, model) = (Spy::default(), Spy::default());
        let builder = permissive().tool(tool.tool()).model(model.model(one_call("echo", json!({"a": 1}))));
        let harness = pausing(builder, seam).build().unwrap();
        let first = finish(&harness, "go").await;
        let resume = async || harness.resume(&first.run, alice()).unwrap().finish().await;
        assert_eq!(harness.resume(&first.run, manager()).err().unwrap().kind(), ErrorKind::Forbidden);
        let mut result = resume().await;
        assert_eq!((result.stop_reason, &result.approvals), (StopReason::Paused, &first.approvals));
        // The model seams are each passed twice.
        for _ in 0..if seam.ends_with("model") { 2 } else { 1 } {
            harness.gate().approve(&result.approvals[0], &manager()).unwrap();
            result = resume().await;
        }
        assert_eq!(texts(&result.history), ["go", "", r#"{"a":1}"#, r#"{"a":1}"#], "{seam}");
        assert_eq!(resume().await.answer, result.answer);
        assert_eq!((tool.seen().len(), model.seen().len()), (1, 2), "{seam}");
    }
}

#[tokio::test]
async fn time_spent_paused_does_not_count() {
    let limit = Duration::from_secs(3);
    let builder = permissive().tool(Spy::default().tool()).model(script(one_call("echo", json!({}))));
    let harness = pausing(builder, "before_tool").timeout(limit).build().unwrap();
    let paused = finish(&harness, "go").await;
    tokio::time::sleep(limit).await;
    harness.gate().approve(&paused.approvals[0], &manager()).unwrap();
    assert_eq!(
        harness.resume(&paused.run, alice()).unwrap().finish().await.stop_reason,
        StopReason::Finished
    );
}

#[tokio::test]
async fn an_abort_interrupts_the_model() {
    let harness = permissive().model(Broken::Hangs).build().unwrap();
    let mut run = harness.run(Task::new(alice(), "go").name("nightly")).unwrap();
    assert_eq!(run.name(), "nightly");
    while !matches!(run.next_event().await.unwrap(), Event::TextDelta { .. }) {}
    run.abort_handle().abort();
    let result = run.finish().await;
    assert_eq!((result.status, result.stop_reason), (RunStatus::Aborted, StopReason::Aborted));
}

#[tokio::test]
async fn an_abort_or_the_timeout_interrupts_a_tool_and_answers_every_call() {
    for (reason, seconds) in [(StopReason::Aborted, 120), (StopReason::Timeout, 2)] {
        let (spy, (starts, mut started)) = (Spy::default(), mpsc::unbounded_channel());
        let hang = Tool::new("hang", "", move |_: Value, _| {
            let (alive, dropped) = tokio::sync::oneshot::channel::<()>();
            starts.send(dropped).unwrap();
            async move { Ok((std::future::pending::<&str>().await, alive).0) }
        });
        let model = script(json!([{"calls": [{"tool": "hang"}, {"tool": "echo"}]}]));
        let builder = permissive().tool(hang).tool(spy.tool()).model(model);
        let harness = builder.timeout(Duration::from_secs(seconds)).build().unwrap();
        let run = harness.run(Task::new(alice(), "go")).unwrap();
        let dropped = started.recv().await.unwrap();
        if reason == StopReason::Aborted {
            run.abort_handle().abort();
        }
        let result = run.finish().await;
        dropped.await.unwrap_err();
        assert_eq!((result.stop_reason, result.unknown.len()), (reason, 1));
        let results = texts(result.steps()[0].results);
        assert!(results.len() == 2 && results[0].starts_with("OUTCOME UNKNOWN"), "{results:?}");
        assert!(spy.seen().is_empty());
    }
}

#[tokio::test]
async fn calls_run_in_sequence_or_together_and_results_keep_their_order() {
    for (parallel, finished) in [(false, [0, 1]), (true, [1, 0])] {
        let (spy, second) = (Spy::default(), Arc::new(Notify::new()));
        let log = spy.clone();
        let work = Tool::new("work", "", move |Count { n }, _| {
            let (log, second) = (log.clone(), second.clone());
            async move {
                // The first waits for the second, which in sequence cannot come.
                if n == 0 {
                    let patience = Duration::from_millis(if parallel { 30_000 } else { 200 });
                    let _ = tokio::time::timeout(patience, second.notified()).await;
                }
                log.note(n.into());
                second.notify_one();
                Ok(n.to_string())
            }
        });
        let calls = [0, 1].map(|n| json!({"tool": "work", "args": {"n": n}}));
        let builder = permissive().tool(work).model(script(json!([{"calls": calls}, {"say": "done"}])));
        let result = finish(&builder.parallel_tools(parallel).build().unwrap(), "go").await;
        assert_eq!(spy.seen(), finished);
        assert_eq!(texts(result.steps()[0].results), ["0", "1"]);
    }
}

#[tokio::test]
async fn whatever_goes_wrong_with_a_call_is_a_result_in_its_place() {
    let count = Tool::new("count", "", |Count { n }, _| async move {
        match n {
            0 => Err(ToolError::did_not_happen("none left")),
            1 => Err(ToolError::unknown("it broke")),
            2 => panic!("it broke"),
            3 => std::future::pending().await,
            _ => Ok("counted"),
        }
    });
    let cases = [
        ("count", json!({"n": 9}), "DENIED by policy: too many"),
        ("count", json!({"n": 0}), "FAILED, with no effect: none left"),
        ("count", json!({"n": 1}), "FAILED: it broke"),
        ("count", json!({"n": 2}), "FAILED: it panicked"),
        ("count", json!({"n": 3}), "FAILED: it timed out after 1s"),
        ("count", json!({"n": "4"}), "DENIED by policy: invalid arguments for count: `n`"),
        ("count", json!([4]), "DENIED by policy: invalid arguments for count: they must be an object"),
        ("cuont", json!({}), "DENIED by policy: unknown tool cuont; did you mean `count`?"),
        ("count", json!({"n": 4}), "counted"),
    ];
    let calls: Vec<_> = cases.iter().map(|(tool, args, _)| json!({"tool": tool, "args": args})).collect();
    let builder = permissive().tool(count.effect(Effect::Read).timeout(Duration::from_secs(1)));
    let builder = builder.model(script(json!([{"calls": calls}, {"say": "done"}])));
    let rules = r#"deny contains "too many" if input.args.n == 9"#;
    let result = finish(&rego(builder, "before_tool", "few", rules).build().unwrap(), "go").await;
    assert_eq!((result.stop_reason, result.history.len()), (StopReason::Finished, cases.len() + 3));
    for (text, (.., expected)) in texts(result.steps()[0].results).iter().zip(&cases) {
        assert!(text.starts_with(expected), "{text}");
    }
}

#[tokio::test]
async fn text_streams_only_when_after_model_cannot_hold_it_back() {
    for (seam, findings, expected) in [
        (Seam::BeforeTool, vec![], &["one ", "two"][..]),
        (Seam::AfterModel, vec![], &["one two"]),
        (Seam::AfterModel, vec![Finding::deny("no")], &[]),
        (Seam::AfterModel, vec![Finding::pause("wait")], &[]),
    ] {
        let builder = permissive().policy(Native::at(seam, move |_| Ok(findings.clone())));
        let harness = builder.model(script(json!([{"say": "one two"}]))).build().unwrap();
        let (events, result) = watch(harness.run(Task::new(alice(), "go")).unwrap()).await;
        let deltas = events.iter().filter_map(|event| match event {
            Event::TextDelta { text, .. } => Some(text.as_str()),
            _ => None,
        });
        assert_eq!(deltas.collect::<Vec<_>>(), expected);
        assert_eq!(json!([events, result.history]).to_string().contains("two"), !expected.is_empty());
    }
}

#[tokio::test]
async fn a_session_is_one_principals_and_its_runs_take_turns() {
    let harness = permissive().model(script(json!([{"say": "ok"}]))).build().unwrap();
    let say = |who, text: &str| harness.run(Task::new(who, text).session("s")).unwrap().finish();
    join_all([say(alice(), "hi"), say(alice(), "hi")]).await;
    assert_eq!(texts(&say(alice(), "bye").await.history), ["hi", "ok", "hi", "ok", "bye", "ok"]);
    assert_eq!(texts(&say(manager(), "mine").await.history), ["mine", "ok"]);
    assert_eq!(texts(&say(alice().tenant("other"), "mine").await.history), ["mine", "ok"]);
}

#[tokio::test]
async fn a_new_message_ends_the_sessions_paused_run() {
    let spy = Spy::default();
    let turns = json!([{"if_task": "go", "then": one_call("echo", json!({}))}, {"say": "ok"}]);
    let harness = pausing(permissive().tool(spy.tool()).model(script(turns)), "before_tool").build().unwrap();
    let say = |text: &str| harness.run(Task::new(alice(), text).session("s")).unwrap().finish();
    let paused = say("go").await;
    let history = say("never mind").await.history;
    assert!(
        matches!(texts(&history)[..], ["go", "", closed, "never mind", "ok"] if closed.contains("new message"))
    );
    harness.gate().approve(&paused.approvals[0], &manager()).unwrap_err();
    assert_eq!(harness.resume(&paused.run, alice()).unwrap().finish().await.stop_reason, StopReason::Aborted);
    assert!(spy.seen().is_empty());
}

#[tokio::test]
async fn a_denied_task_stays_out_of_its_session() {
    let rules = r#"deny contains "no" if input.request.messages[_].text == "bad""#;
    let builder = permissive().model(script(json!([{"say": "ok"}])));
    let harness = rego(builder, "before_model", "no", rules).build().unwrap();
    let say = |text: &str| harness.run(Task::new(alice(), text).session("s")).unwrap().finish();
    assert_eq!(say("bad").await.stop_reason, StopReason::Denied);
    assert_eq!(texts(&say("good").await.history), ["good", "ok"]);
}

#[test]
fn a_run_outside_a_runtime_is_an_error() {
    let harness = permissive().model(Broken::Fails).build().unwrap();
    assert_eq!(harness.run(Task::new(alice(), "go")).err().unwrap().kind(), ErrorKind::Usage);
}

#[tokio::test]
async fn arguments_that_after_model_could_not_read_are_not_shown() {
    let turns = json!([{"calls": [{"tool": "echo", "args": r#"{"note": "hunter2""#}]}, {"say": "Sorry."}]);
    let builder = permissive().tool(Spy::default().tool()).model(script(turns));
    let rule = r#"deny contains "no" if contains(json.marshal(input.response), "hunter2")"#;
    let harness = rego(builder, "after_model", "words", rule).build().unwrap();
    let (events, result) = watch(harness.run(Task::new(alice(), "go")).unwrap()).await;
    assert_eq!(result.answer.as_deref(), Some("Sorry."));
    assert!(!format!("{events:?}").contains("hunter2"), "{events:?}");
}
