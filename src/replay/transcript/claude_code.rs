//! An entry of a Claude Code session file, or of its `--output-format stream-json`.

use serde_json::Value;

use super::Event;
use super::fields::{field, holds_a_call, without_injected, word};
use super::message::with_role;
use crate::contract::text::clipped;

/// Claude Code writes these as the user's messages.
const INJECTED: [&str; 6] = [
    "<system-reminder>",
    "<local-command-stdout>",
    "<local-command-stderr>",
    "<bash-stdout>",
    "<task-notification>",
    "[Request interrupted by user",
];

pub(super) fn session_id(entry: &Value) -> Option<&str> {
    ["sessionId", "session_id"].iter().find_map(|key| entry.get(key)?.as_str())
}

pub(super) fn is_entry(entry: &Value) -> bool {
    let kind = word(entry, "type");
    let has_no_session =
        ["user", "assistant", "summary"].contains(&kind) || kind.starts_with("file-history-");
    has_no_session || session_id(entry).is_some() || entry.get("messageId").is_some()
}

/// Whether `entry` has the shape of an entry but an unknown type. Many other logs have a `type` and a
/// `session_id` too.
pub(super) fn is_of_unknown_kind(entry: &Value) -> bool {
    entry.get("session_id").is_some() && !["", "user", "assistant", "system"].contains(&word(entry, "type"))
}

pub(super) fn events(entry: &Value) -> Result<Vec<Event>, String> {
    match word(entry, "type") {
        "user" | "assistant" => message(entry, is_typed_by_user(entry)),
        // What a sub-agent does is reported to its parent's session.
        "progress" if word(field(entry, "data"), "type") == "agent_progress" => {
            entry.pointer("/data/message").map_or(Ok(Vec::new()), |inner| message(inner, false))
        }
        // These repeat messages that have entries of their own.
        kind if kind == "stream_event" || kind.starts_with("api-request") => Ok(Vec::new()),
        // Each version adds new kinds of bookkeeping entry, so skip any entry that holds no call.
        _ if !holds_a_call(entry) => Ok(Vec::new()),
        kind => {
            Err(format!("an entry of type `{}` holds a tool call that cannot be read", clipped(kind, 40)))
        }
    }
}

fn message(entry: &Value, is_typed_by_user: bool) -> Result<Vec<Event>, String> {
    let message = entry.get("message").ok_or("this entry has no `message`")?;
    let mut events = without_injected(with_role(message)?, &INJECTED);
    events.retain(|event| is_typed_by_user || !matches!(event, Event::UserSaid(_)));
    Ok(events)
}

/// A sub-agent's task and a summary are written by a model, though their role is `user`.
fn is_typed_by_user(entry: &Value) -> bool {
    let flags = ["isMeta", "isSidechain", "isCompactSummary", "isSynthetic"];
    flags.iter().all(|flag| field(entry, flag) != true) && field(entry, "parent_tool_use_id").is_null()
}
