//! How a run stopped, and what it produced.

use serde::{Deserialize, Serialize};

use crate::contract::{Message, Refusal, Reply, Usage};

/// Where a run stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// Under way, or its process died.
    Running,
    /// Waiting for approval.
    Paused,
    /// The model gave its answer.
    Completed,
    /// It stopped without an answer.
    Failed,
    /// Its caller stopped it.
    Aborted,
}

/// Why a run stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopReason {
    /// The model gave its answer.
    Finished,
    /// It used all of its steps.
    MaxSteps,
    /// It used all of its time.
    Timeout,
    /// Its caller stopped it.
    Aborted,
    /// It waits for approval.
    Paused,
    /// A policy denied at a model seam, or the run reached its limit on repeated or denied steps.
    Denied,
    /// The model or the store failed.
    Failed,
}

impl StopReason {
    pub(super) fn status(self) -> RunStatus {
        match self {
            Self::Finished => RunStatus::Completed,
            Self::Paused => RunStatus::Paused,
            Self::Aborted => RunStatus::Aborted,
            Self::MaxSteps | Self::Timeout | Self::Denied | Self::Failed => RunStatus::Failed,
        }
    }
}

/// How a run stopped. A run that paused, failed or was aborted can be resumed.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct RunResult {
    /// The run's id.
    pub run: String,
    /// Its session's id.
    pub session: String,
    /// Where it stands.
    pub status: RunStatus,
    /// Why it stopped.
    pub stop_reason: StopReason,
    /// The model's final answer, if the run finished.
    pub answer: Option<String>,
    /// Why the run did not finish, for people to read.
    pub message: Option<String>,
    /// How many replies the model gave.
    pub steps: u32,
    /// What they cost.
    pub usage: Usage,
    /// The requests for approval that it waits for.
    pub approvals: Vec<String>,
    /// Its calls whose outcome is still unknown.
    pub unknown: Vec<String>,
    /// Who declined to answer, if that is why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
    /// Whether it was in plan mode, so that its answer is a plan for the user to accept.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub plan_mode: bool,
    /// The conversation as the model last read it, from the latest summary on.
    #[serde(skip)]
    pub history: Vec<Message>,
    /// False if it stopped before its task had been judged.
    #[serde(skip)]
    pub(crate) is_stored: bool,
}

/// One reply of the model's, with the results of the calls that it asked for.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Step<'a> {
    /// What the model said and asked for.
    pub reply: &'a Reply,
    /// One for each call, in order, or none while a call is paused.
    pub results: &'a [Message],
}

impl RunResult {
    /// The steps since the last user message.
    pub fn steps(&self) -> Vec<Step<'_>> {
        let own =
            self.history.rsplit(|message| matches!(message, Message::User { .. })).next().unwrap_or_default();
        let turns = own.chunk_by(|_, next| matches!(next, Message::Tool { .. }));
        turns
            .filter_map(|turn| {
                if let [Message::Assistant(reply), results @ ..] = turn {
                    Some(Step { reply, results })
                } else {
                    None
                }
            })
            .collect()
    }
}
