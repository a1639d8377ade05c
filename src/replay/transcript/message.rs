//! A message that has a `role`, in any of the formats that use one.

use serde_json::Value;

use super::fields::{holds_a_call, word};
use super::{Event, chat, otel};

pub(super) fn with_role(message: &Value) -> Result<Vec<Event>, String> {
    let events = if otel::is_message(message) { otel::events(message)? } else { chat::events(message)? };
    if events.is_empty() && word(message, "role") == "assistant" && holds_a_call(message) {
        return Err("it holds a tool call in a form that cannot be read; write calls as `tool_calls`".into());
    }
    Ok(events)
}
