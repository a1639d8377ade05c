//! The body of a Messages request.

use serde_json::{Value, json};

use super::OPAQUE;
use crate::contract::{Message, Reply, ToolSpec};
use crate::model::calls::{
    Ids, name_in_history, offered_schema, or_placeholder, valid_arguments, without_nulls,
};
use crate::model::{ModelRequest, Thinking};

/// The API has no default output limit.
const ANSWER_TOKENS: u32 = 8192;
const SMALLEST_BUDGET: u32 = 1024;

/// Newer models take an effort (`adaptive`), and older ones a budget of tokens.
pub(super) fn body(model: &str, request: &ModelRequest<'_>, adaptive: bool) -> Value {
    let options = request.options;
    let budget = match options.thinking {
        None | Some(Thinking::Off) => 0,
        Some(Thinking::Low) => 2048,
        Some(Thinking::Medium) => 8192,
        Some(Thinking::High) => 16384,
    };
    let limit = options.max_output_tokens.unwrap_or(ANSWER_TOKENS + budget);
    let thinking = options.thinking.map(|level| match level {
        Thinking::Off => json!({"type": "disabled"}),
        _ if adaptive => json!({"type": "adaptive"}),
        _ => json!({"type": "enabled", "budget_tokens": budget.min(limit / 2).max(SMALLEST_BUDGET)}),
    });
    let tools: Vec<_> = request.tools.iter().map(tool).collect();
    without_nulls(json!({
        "model": model,
        "system": (!request.system.trim().is_empty()).then_some(request.system),
        "messages": messages(request.messages),
        "tools": (!tools.is_empty()).then_some(tools),
        "stream": true,
        "max_tokens": limit,
        // The API refuses a temperature together with thinking.
        "temperature": options.temperature.filter(|_| budget == 0),
        "thinking": thinking,
        "output_config": (adaptive && budget > 0).then(|| json!({"effort": options.thinking})),
    }))
}

fn tool(tool: &ToolSpec) -> Value {
    json!({"name": tool.name, "description": tool.description, "input_schema": offered_schema(tool)})
}

/// Alternating turns, with the results of calls at the head of the user's.
fn messages(history: &[Message]) -> Vec<Value> {
    let mut ids = WireIds::default();
    let is_assistant = |message: &Message| matches!(message, Message::Assistant(_));
    let turns = history.chunk_by(|a, b| is_assistant(a) == is_assistant(b)).map(|turn| {
        let (mut content, mut said) = (Vec::new(), Vec::new());
        for message in turn {
            match message {
                Message::User { text } => said.extend(text_block(text)),
                Message::Assistant(reply) => content.extend(assistant(reply, &mut ids)),
                Message::Tool { call_id, text, is_error, .. } => content.push(json!({
                    "type": "tool_result",
                    "tool_use_id": ids.answer(call_id),
                    "content": or_placeholder(text),
                    "is_error": is_error,
                })),
            }
        }
        content.append(&mut said);
        if content.is_empty() {
            content.extend(text_block(or_placeholder("")));
        }
        json!({"role": if turn.iter().any(is_assistant) { "assistant" } else { "user" }, "content": content})
    });
    turns.collect()
}

fn text_block(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}))
}

/// A reply's blocks, with its thinking where it stood among the text and the calls.
fn assistant<'a>(reply: &'a Reply, ids: &mut WireIds<'a>) -> Vec<Value> {
    let mut text = reply.text.as_str();
    if text.trim().is_empty() && reply.calls.is_empty() {
        // Thinking alone is not a valid turn.
        return Vec::new();
    }
    let mut calls = reply.calls.iter().map(|call| {
        let input = valid_arguments(call).unwrap_or_else(|| json!({}));
        json!({"type": "tool_use", "id": ids.ask(&call.id), "name": name_in_history(call), "input": input})
    });
    let mut blocks = Vec::new();
    for place in reply.opaque.get(OPAQUE).and_then(Value::as_array).into_iter().flatten() {
        match place {
            Value::Number(bytes) => {
                let bytes = bytes.as_u64().and_then(|bytes| usize::try_from(bytes).ok());
                let (block, rest) =
                    bytes.and_then(|bytes| text.split_at_checked(bytes)).unwrap_or((text, ""));
                blocks.extend(text_block(block));
                text = rest;
            }
            Value::Null => blocks.extend(calls.next()),
            thinking => blocks.push(thinking.clone()),
        }
    }
    // Text that a policy added must not come between a call and its result.
    let first_call = blocks.iter().position(|block| block.get("input").is_some()).unwrap_or(blocks.len());
    blocks.splice(first_call..first_call, text_block(text));
    blocks.extend(calls);
    blocks
}

/// The API wants call ids that are plain and never repeat, which other models' ids need not be.
#[derive(Default)]
struct WireIds<'a> {
    used: Ids,
    unanswered: Vec<(&'a str, String)>,
}

impl<'a> WireIds<'a> {
    fn ask(&mut self, id: &'a str) -> String {
        let is_plain = id.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
        let sent = self.used.unique(if is_plain { id } else { "" });
        self.unanswered.push((id, sent.clone()));
        sent
    }

    fn answer(&mut self, id: &str) -> String {
        let position = self.unanswered.iter().position(|(asked, _)| *asked == id);
        position.map_or_else(|| id.to_owned(), |position| self.unanswered.remove(position).1)
    }
}
