//! A provider's response gives one result however it is cut up, and only whole calls may run.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::json;

use super::decode::{Assembler, Decoder};
use super::endpoint::Api;
use super::fault::Fault;
use super::{Anthropic, Delta, OpenAi, OpenAiResponses, calls};
use crate::contract::Reply;
use crate::fuzzing::Target;

const SOURCES: &[&str] =
    &["src/model/decode_tests.rs", "src/model/openai", "src/model/anthropic", "src/model/responses"];

pub(crate) const TARGETS: &[Target] = &[
    Target { name: "openai", check: check::<<OpenAi as Api>::Assembler>, seeds: chunks, sources: SOURCES },
    Target {
        name: "anthropic",
        check: check::<<Anthropic as Api>::Assembler>,
        seeds: events,
        sources: SOURCES,
    },
    Target {
        name: "responses",
        check: check::<<OpenAiResponses as Api>::Assembler>,
        seeds: items,
        sources: SOURCES,
    },
];

fn decode<'a, A: Assembler>(mut pieces: impl Iterator<Item = &'a [u8]>) -> Result<Reply, Fault> {
    let shown = Mutex::new((String::new(), String::new()));
    let sink = |delta: Delta<'_>| match delta {
        Delta::Text(text) => shown.lock().unwrap().0.push_str(text),
        Delta::Thinking(text) => shown.lock().unwrap().1.push_str(text),
    };
    let mut decoder = Decoder::<A>::default();
    pieces.try_for_each(|piece| decoder.feed(piece, &sink))?;
    let reply = decoder.finish(&sink)?;
    assert_eq!(*shown.lock().unwrap(), (reply.text.clone(), reply.thinking.clone()));
    Ok(reply)
}

fn check<A: Assembler>(input: &[u8]) {
    let whole = decode::<A>([input].into_iter());
    for size in [1, 2 + input.len() % 61] {
        assert_eq!(decode::<A>(input.chunks(size)), whole, "in pieces of {size}");
    }
    let Ok(reply) = whole else { return };
    let mut ids = BTreeSet::new();
    for call in &reply.calls {
        assert!(!call.id.is_empty() && ids.insert(&call.id), "{reply:?}");
        let is_whole = !call.name.is_empty() && calls::is_json(&call.arguments);
        assert!(if call.incomplete { reply.truncated } else { is_whole }, "{reply:?}");
    }
    // The session keeps it as JSON.
    let stored = serde_json::to_string(&reply).unwrap();
    assert_eq!(serde_json::from_str::<Reply>(&stored).unwrap().calls.len(), reply.calls.len());
}

/// The stream with each kind of line ending, and the body that is not streamed.
fn framed(events: &[serde_json::Value], end: &str, plain: serde_json::Value) -> Vec<Vec<u8>> {
    let stream = events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>() + end;
    let error = "event: error\ndata: {\"error\":{\"code\":503}}\n\n".into();
    [stream.replace('\n', "\r\n"), stream.replace("\n\n", "\r"), stream, plain.to_string(), error]
        .map(String::into_bytes)
        .into()
}

fn chunks() -> Vec<Vec<u8>> {
    let delta = |delta| json!({"choices": [{"delta": delta}]});
    let call = |index: u8, id: &str, name: &str, arguments: &str| json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]});
    let details = json!([{"type": "reasoning.text", "text": "x"}, {"type": "reasoning.text", "text": "y"}]);
    let events = [
        delta(json!({"content": "né", "reasoning": "hm", "reasoning_details": details})),
        delta(json!({"content": [{"type": "thinking", "thinking": [{"text": "!"}]}]})),
        delta(call(0, "a", "f", "{\"x\":")),
        delta(call(1, "b", "f", "{}")),
        delta(call(0, "", "", "1}")),
        json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 7}}),
    ];
    let plain = json!({"choices": [{"message": call(0, "a", "f", "{}"), "finish_reason": "stop"}]});
    framed(&events, "data: [DONE]\n\n", plain)
}

fn events() -> Vec<Vec<u8>> {
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let more = |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let call = json!({"type": "tool_use", "id": "a", "name": "f", "input": {}});
    let events = [
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 3}}}),
        start(0, json!({"type": "thinking", "thinking": ""})),
        more(0, json!({"thinking": "hm", "signature": "s"})),
        start(1, json!({"type": "text", "text": "é"})),
        start(2, call.clone()),
        more(2, json!({"partial_json": "{\"x\":1}"})),
        json!({"type": "content_block_stop", "index": 2}),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}}),
    ];
    let plain = json!({"content": [call, {"type": "redacted_thinking"}], "stop_reason": "tool_use"});
    framed(&events, "event: message_stop\ndata: {}\n\n", plain)
}

fn items() -> Vec<Vec<u8>> {
    let item = |stage, index, item: &_| json!({"type": format!("response.output_item.{stage}"), "output_index": index, "item": item});
    let more = |kind, index, delta| json!({"type": format!("response.{kind}.delta"), "output_index": index, "delta": delta});
    let reasoning = json!({"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "x"});
    let message = json!({"type": "message", "id": "m", "content": [{"type": "output_text", "text": "é"}]});
    let call = json!({"type": "function_call", "id": "c", "call_id": "a", "name": "f", "arguments": "{}"});
    let response =
        json!({"status": "completed", "output": [reasoning, message, call], "usage": {"input_tokens": 3}});
    let events = [
        item("added", 0, &reasoning),
        more("reasoning_summary_text", 0, "hm"),
        item("done", 0, &reasoning),
        item("added", 1, &message),
        more("output_text", 1, "é"),
        item("added", 2, &call),
        more("function_call_arguments", 2, "{}"),
        item("done", 2, &call),
        json!({"type": "response.completed", "response": response}),
    ];
    framed(&events, "", response)
}
