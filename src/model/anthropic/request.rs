//! The body of a Messages request.

use serde_json::{Value, json};

use super::OPAQUE;
use crate::contract::{Message, Reply, ToolSpec};
use crate::model::calls::{Ids, or_placeholder, valid_arguments, without_nulls};
use crate::model::reasoning::{Part, RejectedReasoning, parts};
use crate::model::tools::{sent_name, sent_schema};
use crate::model::{ModelRequest, Thinking};

/// The default output limit. The API requires one in every request.
const ANSWER_TOKENS: u32 = 8192;
const SMALLEST_BUDGET: u32 = 1024;

/// What the server's errors have shown that this model does not accept.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Dialect {
    /// Newer models take an effort, and older ones a budget of tokens.
    pub takes_a_budget: bool,
    pub stops_at_high_effort: bool,
    pub always_thinks: bool,
    /// Whether thinking must be off when the request answers tool calls that have no thinking block before
    /// them.
    pub needs_thinking_before_calls: bool,
    pub refuses_temperature: bool,
    pub caching: Caching,
}

/// Where the request asks for its prompt to be cached.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Caching {
    #[default]
    AtTheTop,
    OnLastBlock,
    Off,
}

pub(super) fn body(
    model: &str,
    request: &ModelRequest<'_>,
    dialect: Dialect,
    refused: &RejectedReasoning,
) -> Value {
    let options = request.options;
    let mut messages = messages(request.messages, refused);
    let cache_control = json!({"type": "ephemeral"});
    let last_block = messages
        .last_mut()
        .and_then(|turn| turn.get_mut("content")?.as_array_mut()?.last_mut()?.as_object_mut());
    if let Some(block) = last_block.filter(|_| dialect.caching == Caching::OnLastBlock) {
        block.insert("cache_control".into(), cache_control.clone());
    }

    let level = options.thinking.filter(|level| match level {
        Thinking::Off => !dialect.always_thinks,
        _ => !(dialect.needs_thinking_before_calls && answers_calls_without_thinking(&messages)),
    });
    let (budget, effort) = match level {
        None | Some(Thinking::Off) => (0, None),
        Some(Thinking::Minimal) => (SMALLEST_BUDGET, Some(Thinking::Low)),
        Some(Thinking::Low) => (2048, level),
        Some(Thinking::Medium) => (8192, level),
        Some(Thinking::XHigh | Thinking::Max) if !dialect.stops_at_high_effort => (23_000, level),
        Some(Thinking::High | Thinking::XHigh | Thinking::Max) => (16384, Some(Thinking::High)),
    };
    let limit = options.max_output_tokens.unwrap_or(ANSWER_TOKENS + budget);
    let thinking = level.map(|level| match level {
        Thinking::Off => json!({"type": "disabled"}),
        _ if !dialect.takes_a_budget => json!({"type": "adaptive"}),
        _ => json!({"type": "enabled", "budget_tokens": budget.min(limit / 2).max(SMALLEST_BUDGET)}),
    });
    let tools: Vec<_> = request.tools.iter().map(tool).collect();
    without_nulls(json!({
        "model": model,
        "system": (!request.system.trim().is_empty()).then_some(request.system),
        "messages": messages,
        "tools": (!tools.is_empty()).then_some(tools),
        "stream": true,
        "max_tokens": limit,
        "cache_control": (dialect.caching == Caching::AtTheTop).then_some(cache_control),
        // The API refuses a temperature together with thinking.
        "temperature": options.temperature.filter(|_| budget == 0 && !dialect.refuses_temperature),
        "thinking": thinking,
        "output_config": effort.filter(|_| !dialect.takes_a_budget).map(|effort| json!({"effort": effort})),
    }))
}

pub(super) fn is_thinking(block: &Value) -> bool {
    block.get("type").is_some_and(|kind| kind == "thinking" || kind == "redacted_thinking")
}

fn answers_calls_without_thinking(messages: &[Value]) -> bool {
    let last_reply = messages.iter().rev().nth(1).and_then(|turn| turn.get("content")?.as_array());
    last_reply.is_some_and(|blocks| {
        blocks.iter().any(|block| block.get("input").is_some()) && !blocks.iter().any(is_thinking)
    })
}

fn tool(tool: &ToolSpec) -> Value {
    json!({"name": sent_name(&tool.name), "description": tool.description, "input_schema": sent_schema(tool)})
}

/// Converts the history into alternating turns. Tool results go at the start of a user turn.
fn messages(history: &[Message], refused: &RejectedReasoning) -> Vec<Value> {
    let mut ids = WireIds::default();
    let dropped_prefix = refused.dropped_prefix(history, OPAQUE);
    let mut position = 0;
    let is_assistant = |message: &Message| matches!(message, Message::Assistant(_));
    let turns = history.chunk_by(|a, b| is_assistant(a) == is_assistant(b)).map(|turn| {
        let mut content = Vec::new();
        let mut user_text = Vec::new();
        for message in turn {
            position += 1;
            match message {
                Message::User { text } => user_text.extend(text_block(text)),
                Message::Assistant(reply) => {
                    content.extend(assistant(reply, &mut ids, position > dropped_prefix))
                }
                Message::Tool { call_id, text, is_error, .. } => content.push(json!({
                    "type": "tool_result",
                    "tool_use_id": ids.answer(call_id),
                    "content": or_placeholder(text),
                    "is_error": is_error,
                })),
            }
        }
        content.append(&mut user_text);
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

/// Converts a reply into content blocks, with its thinking, text and calls in their original order.
fn assistant<'a>(reply: &'a Reply, ids: &mut WireIds<'a>, with_thinking: bool) -> Vec<Value> {
    if reply.text.trim().is_empty() && reply.calls.is_empty() {
        // Thinking alone is not a valid turn.
        return Vec::new();
    }
    let mut calls = reply.calls.iter().map(|call| {
        let input = valid_arguments(call).unwrap_or_else(|| json!({}));
        json!({"type": "tool_use", "id": ids.ask(&call.id), "name": sent_name(&call.name), "input": input})
    });
    let block = |part| match part {
        Part::Text(text) => text_block(text),
        Part::NextCall => calls.next(),
        Part::Kept(thinking) => with_thinking.then(|| thinking.clone()),
    };
    parts(reply, OPAQUE).into_iter().filter_map(block).collect()
}

/// Maps call ids to the ones that are sent. The API requires unique ids of letters, digits, `_` and `-`, and
/// a history from another model may have others.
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
