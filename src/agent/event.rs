use serde::Serialize;
use serde_json::Value;

use super::RunResult;
use crate::chain::Decision;
use crate::contract::Usage;
use crate::gate::{Alert, CallStatus};

/// Something that happened in a run. Model and tool output is here only once it has been released.
///
/// `position` is a call's place in its step, from 0.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Event {
    /// The run has started, or was resumed. Always the first event.
    #[non_exhaustive]
    RunStart { run: String, name: String, session: String, principal: String, resumed: bool },
    /// The model is about to be asked.
    #[non_exhaustive]
    StepStart { step: u32 },
    /// More of what the model says. It comes in one piece if `after_model` had to judge it first.
    #[non_exhaustive]
    TextDelta { text: String },
    /// More of the model's reasoning.
    #[non_exhaustive]
    ThinkingDelta { text: String },
    /// The model's reply is complete.
    #[non_exhaustive]
    Reply { step: u32, text: String, usage: Usage, truncated: bool },
    /// The model asks for a tool. `args` is a string if it is not valid JSON.
    #[non_exhaustive]
    ToolCall { step: u32, position: usize, tool: String, args: Value },
    /// The chain decided something.
    #[non_exhaustive]
    Decision {
        step: u32,
        position: Option<usize>,
        #[serde(flatten)]
        decision: Decision,
    },
    /// What the model is told of a call, or for a paused one what it waits for.
    #[non_exhaustive]
    ToolResult {
        step: u32,
        position: usize,
        tool: String,
        status: CallStatus,
        text: String,
        call: Option<String>,
        approval: Option<String>,
        repeat: bool,
    },
    /// The start of the conversation was replaced by a summary. The sizes are estimates, in tokens.
    #[non_exhaustive]
    Compacted { before: usize, after: usize },
    /// An `on_event` rule raised an alert.
    Alert(Alert),
    /// Something failed that does not stop the run, such as a webhook.
    #[non_exhaustive]
    Warning { message: String },
    /// The run has stopped. Always the last event.
    RunEnd(Box<RunResult>),
}
