//! One message in either provider's format. Whatever may be a call, and is not understood, is an
//! error: skipping it would report a clean transcript.

use serde_json::Value;

use super::Event;
use crate::contract::text::{clipped, did_you_mean};
use crate::contract::{ToolCall, ToolResult, json};

const ROLES: [&str; 6] = ["system", "developer", "user", "assistant", "tool", "function"];

pub(super) fn events(message: &Value) -> Result<Vec<Event>, String> {
    if !message.is_object() {
        return Err(format!("it must be an object, not {}", json::type_name(message)));
    }
    refuse_foreign_calls(message)?;
    let (role, content) = (word(message, "role"), field(message, "content"));
    // OpenAI's Responses API has items with no role.
    match (role, word(message, "type")) {
        ("", "function_call") => return Ok(vec![call(id(message, "call_id"), message, "arguments")?]),
        ("", "function_call_output") => return Ok(vec![result(message, "call_id", "output")?]),
        ("", "reasoning") => return Ok(Vec::new()),
        _ => {}
    }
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
    match field(message, "tool_calls") {
        Value::Null => {}
        Value::Array(calls) => {
            for asked in calls {
                events.push(call(id(asked, "id"), field(asked, "function"), "arguments")?);
            }
        }
        other => return Err(format!("`tool_calls` must be a list, not {}", json::type_name(other))),
    }
    match field(message, "function_call") {
        Value::Null => {}
        function => events.push(call(None, function, "arguments")?),
    }
    Ok(events)
}

/// Frameworks log messages that look like OpenAI's, with the calls under a name of their own.
fn refuse_foreign_calls(message: &Value) -> Result<(), String> {
    const NAMES: [&str; 5] = ["toolCalls", "tool_call", "toolInvocations", "functionCall", "function_calls"];
    let holds_some = |calls: &Value| calls.as_array().map_or(!calls.is_null(), |calls| !calls.is_empty());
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
            // The provider runs these itself, so no gate would have seen them.
            kind if kind.ends_with("_tool_use") || kind.ends_with("_tool_result") => {}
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

/// Arguments that are malformed are the model's mistake, and left for the gate to deny.
fn call(id: Option<String>, function: &Value, arguments: &str) -> Result<Event, String> {
    let name = field(function, "name").as_str().ok_or("a tool call has no function `name`")?;
    let arguments = match field(function, arguments) {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        value => value.to_string(),
    };
    Ok(Event::Call(ToolCall::new(id.unwrap_or_default(), name, arguments)))
}

fn result(holder: &Value, call_id: &str, content: &str) -> Result<Event, String> {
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
fn text(content: &Value) -> Result<String, String> {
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

fn id(holder: &Value, name: &str) -> Option<String> {
    match field(holder, name) {
        Value::Null => None,
        Value::String(id) => Some(id.clone()),
        other => Some(other.to_string()),
    }
}

fn field<'a>(holder: &'a Value, name: &str) -> &'a Value {
    holder.get(name).unwrap_or(&Value::Null)
}

fn word<'a>(holder: &'a Value, name: &str) -> &'a str {
    field(holder, name).as_str().unwrap_or_default()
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
