//! Reading the parts that all formats have: a call, a result and text.

use serde_json::Value;

use super::Event;
use crate::contract::{ToolCall, ToolResult, json};

/// Arguments that are malformed are the model's mistake, and left for the gate to deny.
pub(super) fn call(id: Option<String>, function: &Value, arguments: &str) -> Result<Event, String> {
    let name = field(function, "name").as_str().ok_or("a tool call has no function `name`")?;
    let arguments = match field(function, arguments) {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        value => value.to_string(),
    };
    Ok(Event::call(ToolCall::new(id.unwrap_or_default(), name, arguments)))
}

pub(super) fn result(holder: &Value, call_id: &str, content: &str) -> Result<Event, String> {
    let text = match field(holder, content) {
        parts @ Value::Array(items) if is_parts(items) => text(parts)?,
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        // Some loggers keep the tool's own value.
        value => value.to_string(),
    };
    let is_error = field(holder, "is_error") == true;
    Ok(Event::Result {
        call_id: id(holder, call_id),
        tool: field(holder, "name").as_str().map(String::from),
        result: ToolResult { is_error, ..ToolResult::new(text) },
    })
}

fn is_parts(items: &[Value]) -> bool {
    const MEDIA: [&str; 5] = ["image", "image_url", "input_image", "input_file", "document"];
    items.iter().any(|item| item.get("type").is_some() && field(item, "text").is_string())
        || items.iter().all(|item| MEDIA.contains(&word(item, "type")))
}

/// The text parts, a line each. Images and the like have none.
pub(super) fn text(content: &Value) -> Result<String, String> {
    match content {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) => {
            let texts = parts.iter().filter_map(|part| part.get("text").unwrap_or(part).as_str());
            Ok(texts.collect::<Vec<_>>().join("\n"))
        }
        other => Err(format!("`content` must be text or a list of parts, not {}", json::type_name(other))),
    }
}

pub(super) fn id(holder: &Value, name: &str) -> Option<String> {
    match field(holder, name) {
        Value::Null => None,
        Value::String(id) => Some(id.clone()),
        other => Some(other.to_string()),
    }
}

pub(super) fn field<'a>(holder: &'a Value, name: &str) -> &'a Value {
    holder.get(name).unwrap_or(&Value::Null)
}

pub(super) fn word<'a>(holder: &'a Value, name: &str) -> &'a str {
    field(holder, name).as_str().unwrap_or_default()
}

/// Whether anything in `value` looks like a tool call. Readers check this before they skip a value, so that
/// no call is silently missed.
pub(super) fn holds_a_call(value: &Value) -> bool {
    const KEYS: [&str; 6] =
        ["tool_calls", "toolCalls", "function_call", "functionCall", "toolUse", "toolCall"];
    const TYPES: [&str; 4] = ["tool_use", "tool-call", "toolCall", "tool-invocation"];
    match value {
        Value::Array(items) => items.iter().any(holds_a_call),
        Value::Object(fields) => {
            let kind = word(value, "type");
            TYPES.contains(&kind)
                || kind.ends_with("_call")
                || KEYS.iter().any(|key| holds_some(field(value, key)))
                || fields.values().any(holds_a_call)
        }
        _ => false,
    }
}

pub(super) fn holds_some(calls: &Value) -> bool {
    match calls {
        Value::Array(calls) => !calls.is_empty(),
        Value::Object(call) => !call.is_empty(),
        other => !other.is_null(),
    }
}

/// The items of the list called `name`, which may be missing.
pub(super) fn list<'a>(holder: &'a Value, name: &str) -> Result<&'a [Value], String> {
    match field(holder, name) {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        other => Err(format!("`{name}` must be a list, not {}", json::type_name(other))),
    }
}

/// Removes the user messages that a host program injected, which start with one of `openings`. Otherwise
/// provenance would treat their values as coming from the user.
pub(super) fn without_injected(mut events: Vec<Event>, openings: &[&str]) -> Vec<Event> {
    let is_injected = |text: &str| openings.iter().any(|opening| text.trim_start().starts_with(opening));
    events.retain(|event| !matches!(event, Event::UserSaid(text) if is_injected(text)));
    events
}
