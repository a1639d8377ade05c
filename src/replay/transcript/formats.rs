//! Detecting a transcript's format. In every format, something that may be a tool call but cannot be read is
//! an error, because skipping it would make the transcript look clean.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::fields::{field, holds_a_call, list};
use super::message::with_role;
use super::{Event, chat, claude_code, codex, gemini, langchain, otel, responses};
use crate::contract::json;

pub(super) const SHAPE: &str =
    r#"a transcript is like {"id": "a", "messages": [...]}, or a bare list of messages"#;

pub(super) const NOTHING_KNOWN: &str =
    "none of its entries is in a known format; convert them to OpenAI's chat messages";

/// Whether `value` holds a whole conversation, rather than one message of it.
pub(super) fn is_transcript(value: &Value) -> bool {
    let has_items = || ["input", "output"].iter().any(|key| field(value, key).is_array());
    value.is_array()
        || value.get("messages").is_some()
        || otel::is_span(value)
        || (value.get("type").is_none() && value.get("role").is_none() && has_items())
}

/// Whether a line of a file is one of many that make up a conversation.
pub(super) fn is_log_entry(line: &Value) -> bool {
    let is_message = ["type", "role"].iter().any(|key| field(line, key).is_string());
    (is_message || codex::is_entry(line) || gemini::is_entry(line)) && !is_transcript(line)
}

/// Whether `entry` is skipped on the assumption that it is a host's bookkeeping. A file with only such
/// entries is more likely from some other program, whose calls would be missed.
pub(super) fn is_of_unknown_kind(entry: &Value) -> bool {
    entry.get("role").is_none()
        && (codex::is_of_unknown_kind(entry) || claude_code::is_of_unknown_kind(entry))
}

/// The messages of a transcript, in order.
pub(super) fn messages(transcript: &Value) -> Result<Vec<Cow<'_, Value>>, String> {
    let mut messages: Vec<_> =
        match (transcript.get("messages").unwrap_or(transcript), field(transcript, "input")) {
            (Value::Array(messages), _) => messages.iter().map(Cow::Borrowed).collect(),
            _ if otel::is_span(transcript) => {
                return Ok(otel::messages(transcript)?.into_iter().map(Cow::Owned).collect());
            }
            _ if transcript.get("resourceSpans").is_some() => return Err(otel::NOT_OTLP.into()),
            _ if transcript.get("messages").is_some() || !is_transcript(transcript) => {
                return Err(format!("there is no list of `messages`; {SHAPE}"));
            }
            (_, Value::String(asked)) => vec![Cow::Owned(json!({"role": "user", "content": asked}))],
            _ => list(transcript, "input")?.iter().map(Cow::Borrowed).collect(),
        };
    // A request may be logged together with its reply. If there is also a `messages` list, these keys may
    // mean something else, so only items that hold a call are taken.
    let output = field(transcript, "output").as_array().into_iter().flatten();
    let choices =
        field(transcript, "choices").as_array().into_iter().flatten().map(|choice| field(choice, "message"));
    let is_only_source = transcript.get("messages").is_none();
    messages.extend(
        output.chain(choices).filter(|reply| is_only_source || holds_a_call(reply)).map(Cow::Borrowed),
    );
    Ok(messages)
}

/// What a gate would have seen of one message, item or entry.
pub(super) fn events(message: &Value) -> Result<Vec<Event>, String> {
    match message {
        _ if !message.is_object() => Err(format!("it must be an object, not {}", json::type_name(message))),
        _ if langchain::is_message(message) => langchain::events(message),
        _ if message.get("role").is_some() => with_role(message),
        _ if gemini::is_entry(message) => gemini::events(message),
        _ if codex::is_entry(message) => codex::events(message),
        _ if responses::is_item(message) => responses::events(message),
        _ if claude_code::is_entry(message) => claude_code::events(message),
        _ if message.get("type").is_some() => responses::events(message),
        _ => chat::events(message),
    }
}
