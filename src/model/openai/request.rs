//! The body of a chat completions request.

use serde_json::{Value, json};

use super::OPAQUE;
use super::stream::REASONING_FIELDS;
use crate::contract::{Message, Reply, ToolCall, ToolSpec};
use crate::model::calls::{or_placeholder, valid_arguments, without_nulls};
use crate::model::tools::{sent_name, sent_schema};
use crate::model::{ModelRequest, Thinking};

/// The points on which servers disagree.
pub(super) struct Dialect {
    /// The name of the field that limits output tokens.
    pub(super) limit: &'static str,
    pub(super) asks_for_usage: bool,
    pub(super) takes_temperature: bool,
}

pub(super) fn body(model: &str, request: &ModelRequest<'_>, dialect: &Dialect) -> Value {
    let system =
        (!request.system.trim().is_empty()).then(|| json!({"role": "system", "content": request.system}));
    let messages: Vec<_> = system.into_iter().chain(request.messages.iter().map(message)).collect();
    let tools: Vec<_> = request.tools.iter().map(tool).collect();
    without_nulls(json!({
        "model": model,
        "messages": messages,
        "tools": (!tools.is_empty()).then_some(tools),
        "stream": true,
        "stream_options": dialect.asks_for_usage.then(|| json!({"include_usage": true})),
        "temperature": request.options.temperature.filter(|_| dialect.takes_temperature),
        "reasoning_effort": request.options.thinking.map(effort),
        dialect.limit: request.options.max_output_tokens,
    }))
}

pub(in crate::model) fn effort(level: Thinking) -> Value {
    if level == Thinking::Off { json!("none") } else { json!(level) }
}

fn tool(tool: &ToolSpec) -> Value {
    let function = json!({"name": sent_name(&tool.name), "description": tool.description, "parameters": sent_schema(tool)});
    json!({"type": "function", "function": function})
}

fn message(message: &Message) -> Value {
    match message {
        Message::User { text } => json!({"role": "user", "content": or_placeholder(text)}),
        Message::Assistant(reply) => assistant(reply),
        Message::Tool { call_id, text, .. } => {
            json!({"role": "tool", "tool_call_id": call_id, "content": or_placeholder(text)})
        }
    }
}

fn assistant(reply: &Reply) -> Value {
    let mut message = reply.opaque.get(OPAQUE).and_then(Value::as_object).cloned().unwrap_or_default();
    for field in REASONING_FIELDS {
        if let Some(place) = message.get_mut(field) {
            *place = json!(reply.thinking);
        }
    }
    let has_content = reply.calls.is_empty() || !reply.text.trim().is_empty();
    message.insert("role".into(), json!("assistant"));
    message.insert("content".into(), json!(has_content.then(|| or_placeholder(&reply.text))));
    if !reply.calls.is_empty() {
        message.insert("tool_calls".into(), reply.calls.iter().map(call).collect());
    }
    Value::Object(message)
}

fn call(call: &ToolCall) -> Value {
    let arguments = if valid_arguments(call).is_some() { &call.arguments } else { "{}" };
    let mut fields = call.opaque.get(OPAQUE).and_then(Value::as_object).cloned().unwrap_or_default();
    fields.insert("id".into(), json!(call.id));
    fields.insert("type".into(), json!("function"));
    fields.insert("function".into(), json!({"name": sent_name(&call.name), "arguments": arguments}));
    Value::Object(fields)
}
