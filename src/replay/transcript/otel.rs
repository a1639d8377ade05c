//! Messages by OpenTelemetry's semantic conventions for generative AI.

use serde_json::Value;

use super::Event;
use super::fields::{call, field, holds_a_call, id, list, result, word};
use crate::contract::json;
use crate::contract::text::clipped;

const ATTRIBUTES: [&str; 2] = ["gen_ai.input.messages", "gen_ai.output.messages"];

/// Each span of an export repeats the conversation so far, so its calls would be judged many times.
pub(super) const NOT_OTLP: &str = "this is a whole OTLP export; give the `gen_ai.input.messages` and \
    `gen_ai.output.messages` of each conversation's last span, as one object";

fn attributes(span: &Value) -> &Value {
    span.get("attributes").unwrap_or(span)
}

pub(super) fn is_span(value: &Value) -> bool {
    ATTRIBUTES.iter().any(|name| attributes(value).get(name).is_some())
}

pub(super) fn messages(span: &Value) -> Result<Vec<Value>, String> {
    let mut messages = Vec::new();
    for name in ATTRIBUTES {
        // Most exporters have no structured attributes, and write JSON text.
        let written = match field(attributes(span), name) {
            Value::String(text) => json::parse_rounding(text).map_err(|error| {
                format!("`{name}` is not valid JSON ({error}); did the exporter cut it off?")
            })?,
            written => written.clone(),
        };
        match written {
            Value::Array(written) => messages.extend(written),
            Value::Null => {}
            other => return Err(format!("`{name}` must be a list, not {}", json::type_name(&other))),
        }
    }
    Ok(messages)
}

pub(super) fn is_message(message: &Value) -> bool {
    message.get("parts").is_some()
        && ["content", "tool_calls", "function_call"].iter().all(|key| field(message, key).is_null())
}

pub(super) fn events(message: &Value) -> Result<Vec<Event>, String> {
    let mut events = Vec::new();
    let mut said = Vec::new();
    for part in list(message, "parts")? {
        match word(part, "type") {
            "text" => said.extend(["content", "text"].iter().find_map(|key| part.get(key)?.as_str())),
            "tool_call" => events.push(call(id(part, "id"), part, "arguments")?),
            // Some instrumentations write `result`, where the schema has `response`.
            "tool_call_response" if part.get("response").is_none() => {
                events.push(result(part, "id", "result")?)
            }
            "tool_call_response" => events.push(result(part, "id", "response")?),
            "server_tool_call" => events.push(Event::HostedCall),
            "server_tool_call_response" => {}
            "" => {
                return Err("one of its `parts` has no `type`, so it is not in OpenTelemetry's format".into());
            }
            kind if kind.contains("tool") || kind.contains("function") || holds_a_call(part) => {
                return Err(format!(
                    "a part of type `{}` is not in OpenTelemetry's format",
                    clipped(kind, 40)
                ));
            }
            _ => {}
        }
    }
    if word(message, "role") == "user" && !said.is_empty() {
        events.push(Event::UserSaid(said.join("\n")));
    }
    Ok(events)
}
