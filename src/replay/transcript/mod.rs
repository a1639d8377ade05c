//! Judging conversations that were recorded without Seamgate.

mod chat;
mod claude_code;
mod codex;
mod fields;
mod file;
mod formats;
#[cfg(all(fuzzing, seamgate_targets))]
#[path = "../../../fuzz/targets/transcripts.rs"]
pub(crate) mod fuzzing;
mod gemini;
mod langchain;
mod message;
mod otel;
mod responses;
mod session_log;
mod tools;

pub(crate) use file::read;
pub(crate) use tools::definitions;

use std::sync::Arc;

use crate::chain::{Decision, Input};
use crate::contract::{Principal, Result, ToolCall, ToolResult};
use crate::gate::{Gate, Scope, Ticket};

/// What a gate would have seen of one conversation.
pub(crate) struct Transcript {
    pub id: String,
    /// Each with the index of the message that it is in.
    events: Vec<(usize, Event)>,
}

enum Event {
    UserSaid(String),
    Call {
        call: ToolCall,
        /// The same call as a live gate would see it, if the recording uses other names.
        live: Option<ToolCall>,
    },
    /// A call that the provider ran itself, so that no gate would have seen it.
    HostedCall,
    /// Older formats name the tool instead of the call.
    Result {
        call_id: Option<String>,
        tool: Option<String>,
        result: ToolResult,
    },
}

impl Event {
    fn call(call: ToolCall) -> Self {
        Self::Call { call, live: None }
    }
}

pub(crate) struct JudgedCall {
    pub message_index: usize,
    pub call: ToolCall,
    pub before: Decision,
    /// `None` if no result was recorded.
    pub after: Option<Decision>,
    /// What `before_tool` was shown.
    pub input: Arc<Input>,
    /// Whether it has a result, and that does not say that a person or a hook refused the call.
    pub ran: bool,
}

pub(crate) struct Judgement {
    pub calls: Vec<JudgedCall>,
    /// The messages with a result that answers no call.
    pub orphan_results: Vec<usize>,
    pub hosted_calls: usize,
}

impl Transcript {
    /// Plays the conversation to `gate`, as a session of `principal`'s.
    pub(crate) fn judge(self, gate: &Gate, principal: Principal) -> Result<Judgement> {
        let scope = Scope { session: Some(self.id), ..Scope::of(principal) };
        let mut calls: Vec<(JudgedCall, Option<Box<Ticket>>)> = Vec::new();
        let mut orphan_results = Vec::new();
        let mut hosted_calls = 0;
        for (message_index, event) in self.events {
            match event {
                Event::UserSaid(text) => gate.observe_user(&scope, &text)?,
                Event::HostedCall => hosted_calls += 1,
                Event::Call { call, live } => {
                    let call =
                        live.filter(|live| !gate.declares(&call) && gate.declares(live)).unwrap_or(call);
                    let (before, ticket) = gate.observe_call(&scope, call.clone())?;
                    let judged = JudgedCall {
                        message_index,
                        call,
                        before,
                        after: None,
                        input: ticket.input(),
                        ran: false,
                    };
                    calls.push((judged, Some(ticket)));
                }
                Event::Result { call_id, tool, result } => {
                    let fits = |call: &ToolCall| match &call_id {
                        Some(id) => call.id == *id,
                        None => tool.as_ref().is_none_or(|tool| call.name == *tool),
                    };
                    // Call ids can repeat, so look in the latest message first. Within a message, results
                    // come in the order of the calls.
                    let messages = calls.chunk_by_mut(|a, b| a.0.message_index == b.0.message_index).rev();
                    let unanswered = messages
                        .flatten()
                        .filter(|(judged, _)| fits(&judged.call))
                        .find_map(|(judged, ticket)| Some((judged, ticket.take()?)));
                    match unanswered {
                        Some((judged, ticket)) => {
                            judged.ran = !is_refusal(&result);
                            judged.after = Some(gate.observe_result(ticket, result)?);
                        }
                        None => orphan_results.push(message_index),
                    }
                }
            }
        }
        Ok(Judgement {
            calls: calls.into_iter().map(|(judged, _)| judged).collect(),
            orphan_results,
            hosted_calls,
        })
    }
}

/// Whether a host gave this result in place of running the call.
fn is_refusal(result: &ToolResult) -> bool {
    const OPENING_CHARS: usize = 200;
    const REFUSALS: [&str; 14] = [
        "denied by policy",
        "paused for approval",
        "doesn't want to",
        "rejected by user",
        "aborted by user",
        "interrupted by user",
        "user denied",
        "user rejected",
        "operation cancelled",
        "rejected(",
        "permission to use",
        "requested permissions",
        "pretooluse",
        "tool execution blocked",
    ];
    let opening = result.text.chars().take(OPENING_CHARS).collect::<String>().to_lowercase();
    REFUSALS.iter().any(|refusal| opening.contains(refusal))
}
