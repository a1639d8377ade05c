//! Handling of tool calls that all providers share, in replies and in the history that is sent back.

use std::collections::BTreeSet;

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::contract::json::parse_rounding;
use crate::contract::{Refusal, Reply, ToolCall};

pub(super) fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Whether a stop reason means that the model finished its reply. An unknown reason counts as unfinished.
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

/// Gives each call a unique id, and marks the calls that may have been cut off as incomplete.
pub(super) fn finalise_calls(mut reply: Reply) -> Reply {
    // A call with no name may really be a fragment that is missing from any of the others.
    let all_suspect =
        reply.truncated || reply.refusal.is_some() || reply.calls.iter().any(|call| call.name.is_empty());
    let mut ids = Ids::default();
    for call in &mut reply.calls {
        call.id = ids.unique(&call.id);
        if call.arguments.trim().is_empty() {
            call.arguments = "{}".into();
        }
        call.incomplete |= all_suspect || !is_json(&call.arguments);
        reply.truncated |= call.incomplete;
    }
    reply
}

/// The call ids in use.
#[derive(Default)]
pub(super) struct Ids(BTreeSet<String>);

impl Ids {
    /// Reserves and returns `wanted`, or a generated id if that is empty or taken.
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

/// Returns `text`, or a placeholder if it is blank, since providers reject blank content.
pub(super) fn or_placeholder(text: &str) -> &str {
    if text.trim().is_empty() { "(empty)" } else { text }
}

/// Removes the object's null members.
pub(super) fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(members) = &mut object {
        members.retain(|_, value| !value.is_null());
    }
    object
}
