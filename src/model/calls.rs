//! What all providers do with tool calls, on the way in and on the way back.

use std::collections::BTreeSet;

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::contract::json::parse_rounding;
use crate::contract::{Refusal, Reply, ToolCall};

pub(super) fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Whether a stop reason says that the model had finished. One that we do not know does not.
pub(super) fn is_natural_end(reason: &str) -> bool {
    let natural = [
        "stop",
        "tool_calls",
        "tool_call",
        "function_call",
        "tool_use",
        "end_turn",
        "stop_sequence",
        "eos",
        "eos_token",
    ];
    natural.iter().any(|known| reason.eq_ignore_ascii_case(known))
}

/// Who refused, if a stop reason says that anyone did.
pub(super) fn refusal_in(reason: &str) -> Option<Refusal> {
    match reason.to_ascii_lowercase().as_str() {
        "refusal" => Some(Refusal::Model),
        "content_filter" | "content_filtered" | "safety" | "prohibited_content" | "guardrail_intervened" => {
            Some(Refusal::ContentFilter)
        }
        _ => None,
    }
}

/// Gives each call an id of its own, and marks those that may be cut off.
pub(super) fn conclude(mut reply: Reply) -> Reply {
    // Pieces with no name may be the missing part of any other call.
    let doubt_all =
        reply.truncated || reply.refusal.is_some() || reply.calls.iter().any(|call| call.name.is_empty());
    let mut ids = Ids::default();
    for call in &mut reply.calls {
        call.id = ids.unique(&call.id);
        if call.arguments.trim().is_empty() {
            call.arguments = "{}".into();
        }
        call.incomplete |= doubt_all || !is_json(&call.arguments);
        reply.truncated |= call.incomplete;
    }
    reply
}

/// The call ids in use.
#[derive(Default)]
pub(super) struct Ids(BTreeSet<String>);

impl Ids {
    /// `wanted` itself, unless it is empty or taken.
    pub(super) fn unique(&mut self, wanted: &str) -> String {
        let mut id = wanted.to_owned();
        let mut number = self.0.len();
        while id.is_empty() || !self.0.insert(id.clone()) {
            id = format!("call_{number}");
            number += 1;
        }
        id
    }
}

/// The arguments of an earlier call, if a provider would accept them in the history.
pub(super) fn valid_arguments(call: &ToolCall) -> Option<Value> {
    parse_rounding(&call.arguments).ok().filter(Value::is_object)
}

/// `text`, or a stand-in where providers refuse a blank.
pub(super) fn or_placeholder(text: &str) -> &str {
    if text.trim().is_empty() { "(empty)" } else { text }
}

/// An object of the members that are not null.
pub(super) fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(members) = &mut object {
        members.retain(|_, value| !value.is_null());
    }
    object
}
