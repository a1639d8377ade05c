//! The retrieval control's settings. Its example's scenarios cover the labels and the citations.

use seamgate::{CallRequest, Event, Principal, Redaction, Sensitive, Task};
use serde_json::{Value, json};

use crate::support::scripted::{Spy, alice, permissive, script, watch};

#[tokio::test]
async fn labels_are_read_from_the_configured_fields_before_they_are_masked() {
    let settings = json!({"tools": ["echo"], "documents_field": "hits.hits", "users_field": "acl.read", "tenant_field": ""});
    let builder = permissive().tool(Spy::default().tool()).control("retrieval", settings);
    let harness = builder.redact(Redaction::new([Sensitive::Emails])).build().unwrap();
    let document = |id: u8, reader: &str| json!({"id": id, "tenant": "acme", "acl": {"read": [reader]}});
    let found = json!({"hits": {"hits": [document(1, "bo@example.org"), document(2, "al@example.org")]}});
    let result = harness.call(CallRequest::new(Principal::new("al@example.org"), "echo", found)).await;
    let left = json!({"hits": {"hits": [document(2, "[masked:email]")]}});
    assert_eq!(serde_json::from_str::<Value>(&result.message).ok(), Some(left), "{result:?}");
}

#[tokio::test]
async fn text_streams_unless_citations_are_checked() {
    for citations in [false, true] {
        let builder = permissive().control("retrieval", json!({"citations": citations}));
        let harness = builder.model(script(json!([{"say": "one two three"}]))).build().unwrap();
        let (events, _) = watch(harness.run(Task::new(alice(), "go")).unwrap()).await;
        let shown = events.iter().position(|event| matches!(event, Event::TextDelta { .. })).unwrap();
        let judged = events.iter().rposition(|event| matches!(event, Event::Decision { .. })).unwrap();
        assert_eq!(shown > judged, citations);
    }
}

#[test]
fn a_misspelt_tool_is_an_error() {
    let builder = permissive().tool(Spy::default().tool()).control("retrieval", json!({"tools": ["ecoh"]}));
    assert!(builder.build().err().unwrap().to_string().contains("`ecoh`, which is not a tool"));
}
