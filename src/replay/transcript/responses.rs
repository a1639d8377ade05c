//! An item of OpenAI's Responses API that is not a message.

use serde_json::{Value, json};

use super::Event;
use super::fields::{call, field, id, result, word};
use crate::contract::text::clipped;
use crate::contract::{ToolCall, ToolResult};

/// The provider runs these itself.
const HOSTED: [&str; 10] = [
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "tool_search_call",
    "clock_call",
    "video_metadata_call",
    "video_read_call",
    "mcp_approval_request",
    "program",
];
/// These hold neither a call nor the result of one that is judged.
const IGNORED: [&str; 14] = [
    "reasoning",
    "reasoning_deadline",
    "compaction",
    "compaction_summary",
    "compaction_trigger",
    "configuration_update",
    "current_time_reminder",
    "ghost_snapshot",
    "mcp_list_tools",
    "mcp_approval_response",
    "tool_search_output",
    "clock_call_output",
    "video_metadata_call_output",
    "video_read_call_output",
];

pub(super) fn is_item(item: &Value) -> bool {
    let kind = word(item, "type");
    kind.ends_with("_call") || kind.ends_with("_call_output")
}

pub(super) fn events(item: &Value) -> Result<Vec<Event>, String> {
    let call_id = id(item, "call_id").or_else(|| id(item, "id"));
    let built_in = |name: &str, args: &Value| match args.is_object() {
        true => Ok(Event::call(ToolCall::new(call_id.clone().unwrap_or_default(), name, args.to_string()))),
        false => Err(format!("this call of `{name}` does not say what it does")),
    };
    let event = match word(item, "type") {
        "function_call" => with_namespace(call(id(item, "call_id"), item, "arguments")?, item),
        "custom_tool_call" => with_namespace(custom_call(call_id, item)?, item),
        "local_shell_call" => built_in("local_shell", field(item, "action"))?,
        "shell_call" => built_in("shell", field(item, "action"))?,
        "apply_patch_call" => built_in("apply_patch", field(item, "operation"))?,
        "computer_call" if field(item, "actions").is_array() => {
            built_in("computer", &json!({"actions": field(item, "actions")}))?
        }
        "computer_call" => built_in("computer", field(item, "action"))?,
        // The provider makes this call, but to a server of the user's, which can be behind a gate.
        "mcp_call" => return mcp_call(call_id, item),
        "local_shell_call_output" if item.get("call_id").is_none() => result(item, "id", "output")?,
        "computer_call_output" => Event::Result { call_id, tool: None, result: ToolResult::new("") },
        "function_call_output"
        | "custom_tool_call_output"
        | "local_shell_call_output"
        | "shell_call_output" => result(item, "call_id", "output")?,
        "apply_patch_call_output" => {
            let result = ToolResult {
                is_error: word(item, "status") == "failed",
                ..ToolResult::new(word(item, "output"))
            };
            Event::Result { call_id, tool: None, result }
        }
        kind if HOSTED.contains(&kind) => Event::HostedCall,
        kind if IGNORED.contains(&kind) || kind == "program_output" => return Ok(Vec::new()),
        "item_reference" => {
            return Err("an `item_reference` may stand for a call; put the item itself here".into());
        }
        kind => {
            let kind = clipped(kind, 40);
            return Err(format!(
                "it has no `role`, and its type `{kind}` is in no known format; remove it if it is no call"
            ));
        }
    };
    Ok(vec![event])
}

/// A custom tool takes free text, and policies read an object. So the text is the argument `input`.
pub(super) fn custom_call(id: Option<String>, custom: &Value) -> Result<Event, String> {
    let input = custom.get("input").ok_or("a custom tool call has no `input`")?;
    call(id, &json!({"name": field(custom, "name"), "arguments": {"input": input}}), "arguments")
}

/// A tool in a namespace may be declared under both names together, as `mcp__github__create_issue` is.
fn with_namespace(event: Event, item: &Value) -> Event {
    match (event, word(item, "namespace").trim_end_matches("__")) {
        (Event::Call { call, .. }, namespace) if !namespace.is_empty() => {
            let live = ToolCall::new(&call.id, format!("{namespace}__{}", call.name), &call.arguments);
            Event::Call { call, live: Some(live) }
        }
        (event, _) => event,
    }
}

/// The call and its result are one item.
fn mcp_call(call_id: Option<String>, item: &Value) -> Result<Vec<Event>, String> {
    let result = match (field(item, "error"), field(item, "output")) {
        (Value::Null, Value::Null) => None,
        (Value::Null, output) => Some(ToolResult::from(output.clone())),
        (error, _) => Some(ToolResult { is_error: true, ..ToolResult::from(error.clone()) }),
    };
    let asked = call(call_id.clone(), item, "arguments")?;
    Ok([asked]
        .into_iter()
        .chain(result.map(|result| Event::Result { call_id, tool: None, result }))
        .collect())
}
