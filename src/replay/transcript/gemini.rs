//! An entry of a Gemini CLI session file. A message is written again, under the same id, as it changes.

use serde_json::Value;

use super::Event;
use super::fields::{call, field, id, list, text, without_injected, word};
use crate::contract::ToolResult;

/// Gemini CLI writes these as the user's messages.
const INJECTED: [&str; 2] = ["<session_context>", "<hook_context>"];

pub(super) fn is_entry(entry: &Value) -> bool {
    let has = |key| entry.get(key).is_some();
    let is_change = ["$set", "$rewindTo", "$patch"].into_iter().any(has);
    let is_message = ["user", "gemini", "info", "warning", "error"].contains(&word(entry, "type"))
        && ["id", "timestamp", "content"].into_iter().all(has);
    is_message || is_change || (has("sessionId") && has("projectHash") && !has("messages"))
}

pub(super) fn events(entry: &Value) -> Result<Vec<Event>, String> {
    if word(entry, "type") == "user" {
        let said = Some(text(field(entry, "content"))?).filter(|said| !said.is_empty());
        return Ok(without_injected(said.map(Event::UserSaid).into_iter().collect(), &INJECTED));
    }
    let mut events = Vec::new();
    // Read a call only once it has ended, because its entry keeps changing until then.
    let has_ended = |asked: &&Value| ["success", "error", "cancelled"].contains(&word(asked, "status"));
    for asked in list(entry, "toolCalls")?.iter().filter(has_ended) {
        let response = asked.pointer("/result/0/functionResponse/response").unwrap_or(&Value::Null);
        let is_error = word(asked, "status") != "success";
        let said = ["output", "error"].map(|key| word(response, key)).concat();
        let result = ToolResult { is_error, ..ToolResult::new(said) };
        events.push(call(id(asked, "id"), asked, "args")?);
        events.push(Event::Result { call_id: id(asked, "id"), tool: None, result });
    }
    Ok(events)
}
