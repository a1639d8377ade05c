use serde::Serialize;
use serde_json::Value;

use super::RunResult;
use crate::chain::Decision;
use crate::contract::Usage;
use crate::gate::{Alert, CallStatus};

/// Something that happened in a run. Model and tool output is here only once it has been released.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The run has started, or was resumed. Always the first event.
    #[non_exhaustive]
    RunStart {
        /// The run's id.
        run: String,
        /// The name that its task gave it.
        name: String,
        /// Its session's id.
        session: String,
        /// The id of whom it is for.
        principal: String,
        /// Whether it had started before.
        resumed: bool,
    },
    /// The model is about to be asked.
    #[non_exhaustive]
    StepStart {
        /// The step of the run, from 1.
        step: u32,
    },
    /// More of what the model says. It comes in one piece if `after_model` had to judge it first.
    #[non_exhaustive]
    TextDelta {
        /// The next piece.
        text: String,
    },
    /// More of the model's reasoning.
    #[non_exhaustive]
    ThinkingDelta {
        /// The next piece.
        text: String,
    },
    /// The model's reply is complete.
    #[non_exhaustive]
    Reply {
        /// The step of the run, from 1.
        step: u32,
        /// All that it said.
        text: String,
        /// What the reply cost.
        usage: Usage,
        /// Whether it was cut off.
        truncated: bool,
    },
    /// The model asks for a tool.
    #[non_exhaustive]
    ToolCall {
        /// The step of the run, from 1.
        step: u32,
        /// The call's place in its step, from 0.
        position: usize,
        /// The tool's name.
        tool: String,
        /// The arguments. Malformed ones are a string, or null if `after_model` has policies.
        args: Value,
    },
    /// The policies made a decision.
    #[non_exhaustive]
    Decision {
        /// The step of the run, from 1.
        step: u32,
        /// The call's place in its step, at the tool seams.
        position: Option<usize>,
        /// The verdict and its grounds.
        #[serde(flatten)]
        decision: Decision,
    },
    /// The result that the model gets for a call. For a paused call, it says what the call waits for.
    #[non_exhaustive]
    ToolResult {
        /// The step of the run, from 1.
        step: u32,
        /// The call's place in its step, from 0.
        position: usize,
        /// The tool's name.
        tool: String,
        /// What became of the call.
        status: CallStatus,
        /// The result, as policy released it.
        text: String,
        /// The call's id in the log, if it has one.
        call: Option<String>,
        /// The request for approval, if there is one.
        approval: Option<String>,
        /// Whether this is the stored result of an earlier call.
        repeat: bool,
    },
    /// The start of the conversation was replaced by a summary.
    #[non_exhaustive]
    Compacted {
        /// About how many tokens it had.
        before: usize,
        /// About how many it has now.
        after: usize,
    },
    /// An `on_event` rule raised an alert.
    Alert(Alert),
    /// Something failed that does not stop the run, such as a webhook.
    #[non_exhaustive]
    Warning {
        /// What failed, for the operator.
        message: String,
    },
    /// The run has stopped. Always the last event.
    RunEnd(Box<RunResult>),
}
