//! The chain, through the real gate and store.

use std::time::Duration;

use seamgate::{
    CallRequest, CallResult, CallStatus, Edit, Event, Finding, Findings, Harness, HarnessBuilder, Input,
    Seam, StopReason, Task, Tool,
};
use serde_json::{Value, json};

use crate::support::scripted::{
    Native, Spy, alice, finish, on_disk, one_call, permissive, rego, script, texts, watch,
};

const SECRET: &str = "sk-4f9a77c1d2";
const DECIDING: [Seam; 4] = [Seam::BeforeModel, Seam::AfterModel, Seam::BeforeTool, Seam::AfterTool];

async fn call(harness: &Harness, args: Value) -> CallResult {
    harness.call(CallRequest::new(alice(), "echo", args)).await
}

fn masking(builder: HarnessBuilder, seam: &str, path: &str, more: &str) -> HarnessBuilder {
    let mask = format!(r#"mask contains {{"path": "{path}", "pattern": `sk-\w+`}}"#);
    rego(builder, seam, "edits", &format!("{mask}\n{more}"))
}

#[tokio::test]
async fn with_no_policies_nothing_can_be_called() {
    let spy = Spy::default();
    let builder = Harness::builder().store_in_memory().tool(spy.tool());
    let harness = builder.model(script(one_call("echo", json!({})))).build().unwrap();
    assert_eq!(finish(&harness, "go").await.answer.unwrap(), "DENIED by policy: no policy allows echo");
    assert!(spy.seen().is_empty());
}

#[tokio::test]
async fn rego_and_rust_share_one_verdict() {
    let rules = "allow if input.args.rego == \"allow\"\n\
        deny contains \"rego objects\" if input.args.rego == \"deny\"\n\
        pause contains \"rego waits\" if input.args.rego == \"pause\"";
    let native = Native::at(Seam::BeforeTool, |input| {
        Ok(match input.args()["rust"].as_str() {
            Some("allow") => vec![Finding::allow()],
            Some("deny") => vec![Finding::deny("a crab objects")],
            Some("pause") => vec![Finding::pause("a crab waits")],
            _ => vec![],
        })
    });
    let spy = Spy::default();
    let builder = Harness::builder().store_in_memory().tool(spy.tool()).policy(native);
    let harness = rego(builder, "before_tool", "rules", rules).build().unwrap();
    for (rego, rust, status, ending) in [
        ("allow", "", CallStatus::Done, "}"),
        ("", "allow", CallStatus::Done, "}"),
        ("allow", "deny", CallStatus::Denied, "DENIED by policy: a crab objects"),
        ("deny", "allow", CallStatus::Denied, "DENIED by policy: rego objects"),
        ("deny", "deny", CallStatus::Denied, "DENIED by policy: a crab objects; rego objects"),
        ("deny", "pause", CallStatus::Denied, "DENIED by policy: rego objects"),
        ("allow", "pause", CallStatus::Paused, ": a crab waits"),
        ("pause", "allow", CallStatus::Paused, ": rego waits"),
        ("pause", "pause", CallStatus::Denied, "DENIED by policy: no policy allows echo"),
    ] {
        let result = call(&harness, json!({"rego": rego, "rust": rust})).await;
        assert!(result.status == status && result.message.ends_with(ending), "{rego}, {rust}: {result:?}");
    }
    assert_eq!(spy.seen().len(), 2);
    assert!(harness.verify().unwrap().ok);
}

#[tokio::test]
async fn a_faulty_policy_denies_and_only_the_operator_learns_why() {
    type Judge = fn(&Input) -> Findings;
    let faults: [(Judge, &str); 3] = [
        (|_| Err("the detail".into()), "the detail"),
        (|_| panic!("the detail"), "it panicked: the detail"),
        (|_| Ok(vec![Finding::alert("misplaced")]), "has no meaning"),
    ];
    for (seam, (fault, detail)) in DECIDING.into_iter().flat_map(|seam| faults.map(|fault| (seam, fault))) {
        let (tool, model) = (Spy::default(), Spy::default());
        let builder = permissive().tool(tool.tool()).policy(Native::at(seam, fault));
        let harness = builder.model(model.model(one_call("echo", json!({})))).build().unwrap();
        let (events, result) = watch(harness.run(Task::new(alice(), "go")).unwrap()).await;
        let told = result.answer.or(result.message).unwrap();
        assert!(told.starts_with("DENIED by policy: policy error in native"), "{seam:?}: {told}");
        assert_eq!(tool.seen().len(), usize::from(seam == Seam::AfterTool));
        assert!(json!(events).to_string().contains(detail));
        assert!(!json!([model.seen(), result.history, told]).to_string().contains(detail));
    }
}

#[tokio::test]
async fn faulty_rego_denies_and_names_its_package() {
    for rules in [
        "deny contains \"x\" if 1 / input.args.zero > 0",
        "deny contains \"x\" if to_number(input.args.word) > 0",
        "deny contains input.args.zero",
        "allow := input.args.word",
        "pause contains {\"reason\": input.args.word, \"quorum\": input.args.zero}",
        "set contains {\"path\": input.args.path, \"value\": \"root\"}",
        "mask contains {\"path\": \"args\", \"pattern\": input.args.word}",
        "deny contains \"x\" if { some a in numbers.range(1, 9000); some b in numbers.range(1, 9000); a + b < 0 }",
    ] {
        let spy = Spy::default();
        let harness = rego(permissive().tool(spy.tool()), "before_tool", "bad", rules).build().unwrap();
        let result = call(&harness, json!({"zero": 0, "word": "(", "path": "principal.id"})).await;
        assert_eq!(result.message, "DENIED by policy: policy error in seamgate.before_tool.bad", "{rules}");
        assert!(spy.seen().is_empty());
    }
}

#[tokio::test]
async fn a_policy_that_never_returns_does_not_keep_the_store_locked() {
    let (folder, spy) = (tempfile::tempdir().unwrap(), Spy::default());
    let builder = || permissive().store(folder.path().join("store.db")).tool(spy.tool());
    let stuck = Native::at(Seam::BeforeTool, |_| {
        loop {
            std::thread::park();
        }
    });
    let harness = builder().policy(stuck).policy_time_limit(Duration::from_secs(1)).build().unwrap();
    assert_eq!(call(&harness, json!({})).await.message, "DENIED by policy: policy error in native");
    assert!(spy.seen().is_empty());
    assert_eq!(call(&builder().build().unwrap(), json!({})).await.status, CallStatus::Done);
    assert!(harness.verify().unwrap().ok);
}

#[tokio::test]
async fn an_overrun_before_the_lock_is_a_denial_even_if_asking_again_would_be_quick() {
    let stalls_once = Native::at(Seam::BeforeTool, |input| {
        while input.args()["stall"] == true && input.get("/session/tools/echo").is_null() {
            std::thread::park();
        }
        Ok(vec![])
    });
    let builder = permissive().store_in_memory().tool(Spy::default().tool()).policy(stalls_once);
    let harness = builder.policy_time_limit(Duration::from_secs(1)).build().unwrap();
    let call = |args| harness.call(CallRequest::new(alice(), "echo", args).session("s"));
    assert_eq!(call(json!({})).await.status, CallStatus::Done);
    assert_eq!(call(json!({"stall": true})).await.message, "DENIED by policy: policy error in native");
}

#[tokio::test]
async fn before_model_edits_the_request() {
    let (folder, model) = (tempfile::tempdir().unwrap(), Spy::default());
    let builder = permissive().store(folder.path().join("store.db")).tool(Spy::default().tool());
    let builder = builder.model(model.model(json!([{"say": "ok"}]))).max_output_tokens(900);
    let more = r#"remove contains "request.tools.0"
        cap contains {"path": "request.max_output_tokens", "max": 50}"#;
    let harness = masking(builder, "before_model", "request.messages.*.text", more)
        .policy(Native::editing(Seam::BeforeModel, [Edit::set("request.system", "Be brief.")]))
        .build()
        .unwrap();
    let result = finish(&harness, &format!("my key is {SECRET}")).await;
    assert_eq!(texts(&result.history), ["my key is [masked]", "ok"]);
    let sent = json!({"system": "Be brief.", "messages": ["my key is [masked]"], "tools": [], "temperature": null, "max_output_tokens": 50});
    assert_eq!(model.seen(), [sent]);
    assert!(on_disk(folder.path(), "my key is") && !on_disk(folder.path(), SECRET));
}

#[tokio::test]
async fn after_model_edits_the_reply() {
    for (edit, expected) in [
        (Edit::cap("response.thinking", 3), Some("let")),
        (Edit::set("response.thinking", "hidden"), Some("hidden")),
        // A reply cannot do without the field.
        (Edit::remove("response.thinking"), None),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let model = script(json!([{"think": "let me see", "say": format!("the key is {SECRET}")}]));
        let builder = permissive().store(folder.path().join("store.db")).model(model);
        let builder = masking(builder, "after_model", "response.text", "");
        let harness = builder.policy(Native::editing(Seam::AfterModel, [edit])).build().unwrap();
        let (events, result) = watch(harness.run(Task::new(alice(), "go")).unwrap()).await;
        assert_eq!(result.steps().first().map(|step| step.reply.thinking.as_str()), expected);
        assert_eq!(result.answer.as_deref(), expected.map(|_| "the key is [masked]"));
        assert!(!json!(events).to_string().contains(SECRET));
        assert!(on_disk(folder.path(), "the key is") && !on_disk(folder.path(), SECRET));
    }
}

#[tokio::test]
async fn the_tool_seams_edit_arguments_and_results() {
    let raw = json!({"note": format!("uses {SECRET}"), "ssn": "078-05-1120", "limit": 900, "dry": false});
    for (seam, name, root) in
        [(Seam::BeforeTool, "before_tool", "args"), (Seam::AfterTool, "after_tool", "result.json")]
    {
        let (folder, spy, fixed) = (tempfile::tempdir().unwrap(), Spy::default(), raw.clone());
        let (tool, args) = match seam {
            Seam::BeforeTool => (spy.tool(), raw.clone()),
            _ => (Tool::new("echo", "", move |_: Value, _| std::future::ready(Ok(fixed.clone()))), json!({})),
        };
        let more = format!(
            r#"remove contains "{root}.ssn"
            cap contains {{"path": "{root}.limit", "max": 100}}
            deny contains "judged before the edits" if input.{root}.limit > 10"#
        );
        let edits = [Edit::cap(&format!("{root}.limit"), 10), Edit::set(&format!("{root}.dry"), true)];
        let builder = permissive().store(folder.path().join("store.db")).tool(tool);
        let harness =
            masking(builder, name, root, &more).policy(Native::editing(seam, edits)).build().unwrap();
        let edited = json!({"note": "uses [masked]", "limit": 10, "dry": true});
        assert_eq!(call(&harness, args).await.message, edited.to_string());
        assert!(on_disk(folder.path(), "uses [masked]"));
        assert!(!on_disk(folder.path(), SECRET) && !on_disk(folder.path(), "078-05-1120"), "{name}");
    }
}

#[tokio::test]
async fn edits_that_conflict_deny() {
    let spy = Spy::default();
    let builder = permissive().tool(spy.tool());
    let builder = builder.policy(Native::editing(Seam::BeforeTool, [Edit::set("args.to", "a")]));
    let rules = r#"set contains {"path": "args.to", "value": "b"}"#;
    let harness = rego(builder, "before_tool", "other", rules).build().unwrap();
    assert_eq!(call(&harness, json!({"to": "c"})).await.status, CallStatus::Denied);
    assert!(spy.seen().is_empty());
}

#[tokio::test]
async fn on_event_alerts_and_has_no_vote() {
    let builder = permissive().tool(Spy::default().tool()).model(script(one_call("echo", json!({"a": 1}))));
    let rules = r#"alert contains sprintf("%s ran", [input.event.tool]) if input.event.kind == "outcome""#;
    let meddler = Native::at(Seam::OnEvent, |_| Ok(vec![Finding::deny("no")]));
    let harness = rego(builder, "on_event", "watch", rules).policy(meddler).build().unwrap();
    let (events, result) = watch(harness.run(Task::new(alice(), "go")).unwrap()).await;
    assert_eq!(result.answer.unwrap(), r#"{"a":1}"#);
    let alerts = |text: &str| {
        events
            .iter()
            .filter(|event| matches!(event, Event::Alert(alert) if alert.message.contains(text)))
            .count()
    };
    assert_eq!(alerts("echo ran"), 1);
    assert!(alerts("policy error in native") > 0);
}

#[tokio::test]
async fn a_call_whose_record_cannot_be_written_does_not_run() {
    let (folder, spy) = (tempfile::tempdir().unwrap(), Spy::default());
    let path = folder.path().join("store.db");
    let builder = permissive().store(&path).tool(spy.tool());
    let harness = builder.model(script(one_call("echo", json!({})))).build().unwrap();
    let store = rusqlite::Connection::open(&path).unwrap();
    let trigger = "CREATE TRIGGER broken BEFORE INSERT ON records
        WHEN CAST(new.line AS TEXT) LIKE '%before_tool%' BEGIN SELECT RAISE(ABORT, 'no room'); END";
    store.execute_batch(trigger).unwrap();

    let denial = "DENIED by policy: the audit record could not be written";
    assert_eq!(call(&harness, json!({})).await.message, denial);
    let failed = finish(&harness, "go").await;
    assert_eq!(failed.stop_reason, StopReason::Failed);
    assert!(spy.seen().is_empty());

    store.execute_batch("DROP TRIGGER broken").unwrap();
    let resumed = harness.resume(&failed.run, alice()).unwrap().finish().await;
    assert_eq!((resumed.stop_reason, spy.seen().len()), (StopReason::Finished, 1));
    assert!(harness.verify().unwrap().ok);
}
