//! The agent loop against a loopback mock of the providers' streams.

use std::path::Path;

use seamgate::{Harness, Model, StopReason};
use serde_json::{Value, json};

use crate::support::model_provider::{Mock, hi, sse, status};
use crate::support::scripted::{Spy, alice, finish, manager, permissive, rego};

fn chunk(call: Value, finish: Option<&str>) -> Value {
    json!({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": finish}]})
}

/// Pauses a run at its call, and approves and resumes it with nothing kept but the store's file.
async fn across_a_restart<M: Model>(model: impl Fn() -> M) {
    let (folder, spy) = (tempfile::tempdir().unwrap(), Spy::default());
    let open = |folder: &Path| -> Harness {
        let builder = permissive().store(folder.join("store.db")).tool(spy.tool()).model(model());
        rego(builder, "before_tool", "wait", r#"pause contains "ask first""#).build().unwrap()
    };
    let paused = finish(&open(folder.path()), "go").await;
    let harness = open(folder.path());
    harness.gate().approve(&paused.approvals[0], &manager()).unwrap();
    assert_eq!(harness.resume(&paused.run, alice()).unwrap().finish().await.answer.unwrap(), "hi");
    assert_eq!(spy.seen(), [json!({"x": 1})]);
}

#[tokio::test]
async fn an_opaque_signature_survives_pause_restart_and_resume() {
    let signature = json!({"google": {"thought_signature": "c2ln"}});
    let stream = sse(&[
        chunk(json!({"id": "a", "function": {"name": "echo", "arguments": "{\"x\": "}}), None),
        chunk(json!({"function": {"arguments": "1}"}}), None),
        chunk(json!({"extra_content": signature}), Some("stop")),
    ]);
    let mock = Mock::start([stream, hi()]).await;
    across_a_restart(|| mock.openai()).await;
    let function = json!({"name": "echo", "arguments": "{\"x\": 1}"});
    let sent = &mock.seen()[1].body["messages"];
    let call = json!({"id": "a", "type": "function", "function": function, "extra_content": signature});
    assert_eq!((&sent[1]["tool_calls"], &sent[2]["tool_call_id"]), (&json!([call]), &json!("a")));
}

#[tokio::test]
async fn thinking_blocks_survive_pause_restart_and_resume() {
    let blocks = [
        json!({"type": "thinking", "thinking": "hm", "signature": "s1"}),
        json!({"type": "redacted_thinking", "data": "d"}),
        json!({"type": "tool_use", "id": "a", "name": "echo", "input": {"x": 1}}),
    ];
    let start =
        |(index, block)| json!({"type": "content_block_start", "index": index, "content_block": block});
    let end = json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}});
    let events: Vec<_> = blocks.iter().enumerate().map(start).chain([end]).collect();
    let mock = Mock::start([sse(&events), hi()]).await;
    across_a_restart(|| mock.anthropic()).await;
    assert_eq!(mock.seen()[1].body["messages"][1]["content"], json!(blocks));
}

#[tokio::test]
async fn bent_calls_run_cut_ones_do_not_and_the_history_stays_valid() {
    let cut = r#"{"path":"a","text":"hel"#;
    for (id, arguments, ending, ran) in [
        ("a", json!(""), Some("tool_calls"), vec![json!({})]),
        ("", json!({"x": 1}), Some("tool_calls"), vec![json!({"x": 1})]),
        ("a", json!(cut), Some("tool_calls"), vec![]),
        ("a", json!(cut), Some("length"), vec![]),
        ("a", json!(cut), None, vec![]),
        ("a", json!(r#"{"x":1,"x":2}"#), Some("tool_calls"), vec![]),
    ] {
        let call = json!({"index": 0, "id": id, "function": {"name": "echo", "arguments": arguments}});
        let (mock, spy) = (Mock::start([sse(&[chunk(call, ending)]), hi()]).await, Spy::default());
        let harness = permissive().tool(spy.tool()).model(mock.openai()).build().unwrap();
        assert_eq!(finish(&harness, "go").await.answer.as_deref(), Some("hi"), "{arguments} {ending:?}");
        assert_eq!(spy.seen(), ran);
        let sent = &mock.seen()[1].body["messages"];
        let call = &sent[1]["tool_calls"][0];
        assert!(call["id"].as_str().is_some_and(|id| !id.is_empty() && sent[2]["tool_call_id"] == id));
        serde_json::from_str::<Value>(call["function"]["arguments"].as_str().unwrap()).unwrap();
    }
}

#[tokio::test]
async fn a_run_whose_provider_failed_can_be_resumed() {
    let mock = Mock::start([status(401, &[], "bad key"), hi()]).await;
    let harness = permissive().model(mock.openai()).build().unwrap();
    let failed = finish(&harness, "go").await;
    assert_eq!(failed.stop_reason, StopReason::Failed);
    assert_eq!(harness.resume(&failed.run, alice()).unwrap().finish().await.answer.unwrap(), "hi");
    assert_eq!(mock.seen()[0].body, mock.seen()[1].body);
}
