//! One message in the format of OpenAI's Chat Completions or of Anthropic's Messages.

use serde_json::Value;

use super::fields::{call, field, holds_some, id, list, result, text, word};
use super::{Event, responses};
use crate::contract::text::{clipped, did_you_mean};

const ROLES: [&str; 6] = ["system", "developer", "user", "assistant", "tool", "function"];

pub(super) fn events(message: &Value) -> Result<Vec<Event>, String> {
    refuse_foreign_calls(message)?;
    let (role, content) = (word(message, "role"), field(message, "content"));
    let mut events = match role {
        "system" | "developer" => Vec::new(),
        "tool" | "function" => vec![result(message, "tool_call_id", "content")?],
        "user" | "assistant" => tool_parts(content)?,
        "" => return Err("it has no `role`".into()),
        other => {
            let (role, hint) = (clipped(other, 40), did_you_mean(other, ROLES));
            return Err(format!("the role `{role}` is not one of {}{hint}", ROLES.join(", ")));
        }
    };
    if role == "user" {
        events.extend(Some(text(content)?).filter(|text| !text.is_empty()).map(Event::UserSaid));
    }
    events.extend(openai_calls(message)?);
    Ok(events)
}

pub(super) fn openai_calls(message: &Value) -> Result<Vec<Event>, String> {
    let read = |asked: &Value| match asked.get("custom") {
        Some(custom) => responses::custom_call(id(asked, "id"), custom),
        None => call(id(asked, "id"), field(asked, "function"), "arguments"),
    };
    let older = Some(field(message, "function_call")).filter(|function| !function.is_null());
    let calls = list(message, "tool_calls")?.iter().map(read);
    calls.chain(older.map(|function| call(None, function, "arguments"))).collect()
}

/// Frameworks log messages that look like OpenAI's, with the calls under a name of their own.
fn refuse_foreign_calls(message: &Value) -> Result<(), String> {
    const NAMES: [&str; 5] = ["toolCalls", "tool_call", "toolInvocations", "functionCall", "function_calls"];
    NAMES.iter().find(|name| holds_some(field(message, name))).map_or(Ok(()), |name| {
        Err(format!("`{name}` is in neither OpenAI's format nor Anthropic's; write calls as `tool_calls`"))
    })
}

/// Anthropic's calls and results, which are parts of the content.
fn tool_parts(content: &Value) -> Result<Vec<Event>, String> {
    if content.is_object() {
        return Err("`content` must be text or a list of parts, not an object".into());
    }
    let mut events = Vec::new();
    for part in content.as_array().into_iter().flatten().filter(|part| !part.is_string()) {
        match word(part, "type") {
            "tool_use" => events.push(call(id(part, "id"), part, "input")?),
            "tool_result" => events.push(result(part, "tool_use_id", "content")?),
            kind if kind.ends_with("_tool_use") => events.push(Event::HostedCall),
            kind if kind.ends_with("_tool_result") => {}
            "" => return Err("a part of its content has no `type`".into()),
            kind if kind.contains("tool") || kind.contains("function") => {
                return Err(format!(
                    "a part of type `{}` is in neither OpenAI's format nor Anthropic's",
                    clipped(kind, 40)
                ));
            }
            _ => {}
        }
    }
    Ok(events)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn calls_under_another_name_do_not_pass_for_none() {
        let message = |calls| json!({"role": "assistant", "content": "", "toolCalls": calls});
        assert!(events(&message(json!([{"name": "wipe"}]))).is_err_and(|why| why.contains("`toolCalls`")));
        assert!(events(&message(json!([]))).is_ok_and(|events| events.is_empty()));
    }
}
