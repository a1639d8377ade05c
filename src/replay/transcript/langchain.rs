//! A LangChain message, as `messages_to_dict`, `dumpd` or `model_dump` writes it.

use serde_json::{Value, json};

use super::fields::{call, field, holds_a_call, id, list, result, word};
use super::message::with_role;
use super::{Event, chat, responses};

pub(super) fn is_message(message: &Value) -> bool {
    kind(message).is_some() && (message.get("role").is_none() || word(message, "type") == "chat")
}

/// The message's type, whether it is written as `ai`, `AIMessage` or `AIMessageChunk`.
fn kind(message: &Value) -> Option<&'static str> {
    let written = match word(message, "type") {
        "constructor" => field(message, "id").as_array()?.last()?.as_str()?,
        written => written,
    };
    let name = written.trim_end_matches("Chunk").trim_end_matches("Message");
    let has_content = fields(message).get("content").is_some() || fields(message).get("tool_calls").is_some();
    let kinds = ["ai", "human", "system", "tool", "function", "chat", "remove"];
    kinds.into_iter().find(|kind| has_content && kind.eq_ignore_ascii_case(name))
}

fn fields(message: &Value) -> &Value {
    ["data", "kwargs"].iter().find_map(|key| message.get(key)).unwrap_or(message)
}

pub(super) fn events(message: &Value) -> Result<Vec<Event>, String> {
    let fields = fields(message);
    Ok(match kind(message) {
        Some("ai") => calls(fields)?,
        Some("human") => chat::events(&json!({"role": "user", "content": field(fields, "content")}))?,
        Some("chat") => with_role(fields)?,
        Some("tool" | "function") => {
            let mut answer = result(fields, "tool_call_id", "content")?;
            if let Event::Result { result, .. } = &mut answer {
                result.is_error = match word(fields, "status") {
                    "" | "success" => false,
                    "error" => true,
                    _ => return Err("a tool message's `status` must be `success` or `error`".into()),
                };
            }
            vec![answer]
        }
        _ => Vec::new(),
    })
}

/// LangChain keeps the provider's own form of a call beside its parsed one, and each must count once.
fn calls(message: &Value) -> Result<Vec<Event>, String> {
    let parsed = list(message, "tool_calls")?.iter().chain(list(message, "invalid_tool_calls")?);
    let mut events =
        parsed.map(|asked| call(id(asked, "id"), asked, "args")).collect::<Result<Vec<_>, _>>()?;
    if events.is_empty() {
        events = chat::openai_calls(field(message, "additional_kwargs"))?;
    }
    let content = field(message, "content");
    for part in content.as_array().into_iter().flatten() {
        let part_id = id(part, "call_id").or_else(|| id(part, "id")).unwrap_or_default();
        if events.iter().any(|event| matches!(event, Event::Call { call, .. } if call.id == part_id)) {
            continue;
        }
        match word(part, "type") {
            "tool_use" => events.push(call(Some(part_id), part, "input")?),
            "tool_call" | "invalid_tool_call" => events.push(call(Some(part_id), part, "args")?),
            kind if kind == "server_tool_call" || kind.ends_with("_tool_use") => {
                events.push(Event::HostedCall)
            }
            _ if responses::is_item(part) => events.extend(responses::events(part)?),
            _ if holds_a_call(part) => {
                return Err("a part of its content holds a tool call that cannot be read".into());
            }
            _ => {}
        }
    }
    if events.is_empty() && (holds_a_call(message) || !list(message, "tool_call_chunks")?.is_empty()) {
        return Err("it holds a tool call that is not among its `tool_calls`".into());
    }
    Ok(events)
}
