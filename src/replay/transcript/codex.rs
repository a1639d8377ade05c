//! An entry of a Codex rollout file.

use serde_json::{Value, json};

use super::fields::{field, holds_a_call, without_injected, word};
use super::message::with_role;
use super::{Event, responses};
use crate::contract::text::clipped;
use crate::contract::{ToolCall, json};

/// Codex writes these as the user's messages.
const INJECTED: [&str; 7] = [
    "<environment_context>",
    "<user_instructions>",
    "# AGENTS.md instructions",
    "<skill>",
    "<turn_aborted>",
    "<user_shell_command>",
    "<subagent_notification>",
];

pub(super) fn is_entry(entry: &Value) -> bool {
    (entry.get("type").is_some() && entry.get("payload").is_some()) || is_early_bookkeeping(entry)
}

/// Early versions wrote a header and markers with no `type`, among bare items.
fn is_early_bookkeeping(entry: &Value) -> bool {
    let is_header = ["id", "timestamp", "instructions"].iter().all(|key| entry.get(key).is_some());
    entry.get("type").is_none() && (is_header || entry.get("record_type").is_some())
}

/// Whether `entry` has the shape of an entry but an unknown type. Many other logs have a `type` and a
/// `payload` too.
pub(super) fn is_of_unknown_kind(entry: &Value) -> bool {
    let known = ["", "session_meta", "response_item", "event_msg", "compacted", "turn_context"];
    is_entry(entry) && !known.contains(&word(entry, "type"))
}

pub(super) fn session_id(entry: &Value) -> Option<&str> {
    match word(entry, "type") {
        "session_meta" => field(entry, "payload").get("id")?.as_str(),
        _ => entry.get("id").filter(|_| is_early_bookkeeping(entry))?.as_str(),
    }
}

pub(super) fn events(entry: &Value) -> Result<Vec<Event>, String> {
    let payload = field(entry, "payload");
    match word(entry, "type") {
        "response_item" if payload.get("role").is_some() => {
            Ok(without_injected(with_role(payload)?, &INJECTED))
        }
        "response_item" => Ok(responses::events(payload)?.into_iter().map(with_hook_names).collect()),
        // These repeat items that have entries of their own.
        "event_msg" | "compacted" => Ok(Vec::new()),
        _ if !holds_a_call(entry) => Ok(Vec::new()),
        kind => {
            Err(format!("an entry of type `{}` holds a tool call that cannot be read", clipped(kind, 40)))
        }
    }
}

/// Adds the call as Codex's hooks would report it, since live rules are written for that form. There, every
/// shell tool is named `Bash`, and a patch is the argument `command`.
fn with_hook_names(event: Event) -> Event {
    let Event::Call { call, live: None } = event else { return event };
    let args = json::parse(&call.arguments).unwrap_or_default();
    let renamed = match call.name.as_str() {
        "shell" | "local_shell" | "shell_command" => {
            command_line(field(&args, "command")).map(|line| ("Bash", line))
        }
        "exec_command" => command_line(field(&args, "cmd")).map(|line| ("Bash", line)),
        "apply_patch" => field(&args, "input").as_str().map(|patch| ("apply_patch", patch.into())),
        _ => None,
    };
    let live =
        renamed.map(|(name, command)| ToolCall::new(&call.id, name, json!({"command": command}).to_string()));
    Event::Call { call, live }
}

/// A command as a shell would be given it. The older tools take a list of words.
fn command_line(command: &Value) -> Option<String> {
    let Value::Array(words) = command else { return command.as_str().map(String::from) };
    let words: Vec<_> = words.iter().map(Value::as_str).collect::<Option<_>>()?;
    if let ["bash" | "sh" | "zsh", "-c" | "-lc", script] = words.as_slice() {
        return Some((*script).into());
    }
    let quoted = words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''")));
    Some(Vec::from_iter(quoted).join(" "))
}
