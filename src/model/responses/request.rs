//! The body of a Responses request.

use serde_json::{Value, json};

use super::OPAQUE;
use crate::contract::{Message, Reply, ToolSpec};
use crate::model::calls::{or_placeholder, valid_arguments, without_nulls};
use crate::model::openai::effort;
use crate::model::reasoning::{Part, RejectedReasoning, parts};
use crate::model::tools::{sent_name, sent_schema};
use crate::model::{ModelRequest, Thinking};

/// What the server's errors have shown that this model does not accept.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Dialect {
    /// A model that does not reason has no encrypted reasoning to include.
    pub refuses_include: bool,
    pub refuses_summary: bool,
    pub refuses_temperature: bool,
}

pub(super) fn body(
    model: &str,
    request: &ModelRequest<'_>,
    dialect: Dialect,
    refused: &RejectedReasoning,
) -> Value {
    let dropped_prefix = refused.dropped_prefix(request.messages, OPAQUE);
    let input: Vec<_> = request
        .messages
        .iter()
        .enumerate()
        .flat_map(|(position, message)| items(message, position >= dropped_prefix))
        .collect();
    let tools: Vec<_> = request.tools.iter().map(tool).collect();
    let reasoning = request.options.thinking.map(|level| {
        let summary = (level != Thinking::Off && !dialect.refuses_summary).then_some("auto");
        without_nulls(json!({"effort": effort(level), "summary": summary}))
    });
    without_nulls(json!({
        "model": model,
        "instructions": (!request.system.trim().is_empty()).then_some(request.system),
        "input": input,
        "tools": (!tools.is_empty()).then_some(tools),
        "stream": true,
        "store": false,
        "include": (!dialect.refuses_include).then_some(["reasoning.encrypted_content"]),
        "reasoning": reasoning,
        "temperature": request.options.temperature.filter(|_| !dialect.refuses_temperature),
        "max_output_tokens": request.options.max_output_tokens,
    }))
}

pub(super) fn is_reasoning(item: &Value) -> bool {
    item.get("type").is_some_and(|kind| kind == "reasoning")
}

/// Strict mode is on by default, and is turned off because it would make every optional argument required.
fn tool(tool: &ToolSpec) -> Value {
    json!({
        "type": "function",
        "name": sent_name(&tool.name),
        "description": tool.description,
        "parameters": sent_schema(tool),
        "strict": false,
    })
}

fn items(message: &Message, with_reasoning: bool) -> Vec<Value> {
    match message {
        Message::User { text } => {
            vec![json!({"type": "message", "role": "user", "content": or_placeholder(text)})]
        }
        Message::Assistant(reply) => assistant(reply, with_reasoning),
        Message::Tool { call_id, text, .. } => {
            vec![json!({"type": "function_call_output", "call_id": call_id, "output": or_placeholder(text)})]
        }
    }
}

/// Converts a reply into input items. They have no `id`, since the provider would look that up and it stores
/// nothing for us.
fn assistant(reply: &Reply, with_reasoning: bool) -> Vec<Value> {
    let mut calls = reply.calls.iter().map(|call| {
        let arguments = if valid_arguments(call).is_some() { &call.arguments } else { "{}" };
        json!({"type": "function_call", "call_id": call.id, "name": sent_name(&call.name), "arguments": arguments})
    });
    let mut items = Vec::new();
    let mut phase = None;
    for part in parts(reply, OPAQUE) {
        match part {
            Part::Text(text) => {
                let message =
                    json!({"type": "message", "role": "assistant", "content": text, "phase": phase.take()});
                items.push(without_nulls(message));
            }
            Part::NextCall => items.extend(calls.next()),
            Part::Kept(item) if is_reasoning(item) => items.extend(with_reasoning.then(|| item.clone())),
            Part::Kept(note) => phase = note.get("phase"),
        }
    }
    // The API rejects a reasoning item that no message or call follows.
    while items.pop_if(|item| is_reasoning(item)).is_some() {}
    items
}
