//! A run as its caller sees it: the task going in, the events, and the result.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::Stream;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Event;
use crate::contract::limits::TASK_BYTES;
use crate::contract::{Error, Message, Principal, Refusal, Reply, Result, Usage};
use crate::ledger::Bearer;

/// What an agent is asked to do, and for whom.
#[derive(Debug, Clone)]
#[must_use]
pub struct Task {
    pub(crate) principal: Principal,
    pub(crate) text: String,
    pub(crate) session: Option<String>,
    pub(crate) name: Option<String>,
    /// The name of a model to use in place of the configured one.
    pub(crate) model: Option<String>,
    /// Whether only reads are allowed. With `None`, it is as in the session's last run.
    pub(crate) planning: Option<bool>,
    /// The token that the task came with, if it came through the server.
    pub(crate) bearer: Option<Arc<Bearer>>,
}

impl Task {
    /// A task in a fresh context.
    pub fn new(principal: Principal, text: impl Into<String>) -> Self {
        Self {
            principal,
            text: text.into(),
            session: None,
            name: None,
            model: None,
            planning: None,
            bearer: None,
        }
    }

    /// Continues, or starts, the principal's session called `id`.
    pub fn session(self, id: impl Into<String>) -> Self {
        Self { session: Some(id.into()), ..self }
    }

    /// Names the run. The default is its id.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Starts or ends plan mode, in which the gate denies every tool that does more than read. Without
    /// this, the session stays in the mode that it is in.
    pub fn plan_mode(self, planning: bool) -> Self {
        Self { planning: Some(planning), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.text.trim().len() {
            0 => Err(Error::usage("the task is empty; say what the agent should do")),
            length if length > TASK_BYTES => Err(Error::usage(format!(
                "the task is larger than {TASK_BYTES} bytes; let a tool read it instead"
            ))),
            _ => Ok(()),
        }
    }
}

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
    /// A model seam denied, or it kept repeating itself or being denied.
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

/// How a run ended, for now or for good.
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
    /// The model's last words, if it finished.
    pub answer: Option<String>,
    /// Why it did not finish, in words.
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
    /// The steps since the user last spoke.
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

/// A run that is under way: a stream of [`Event`]s that ends in a [`RunResult`]. Dropping it aborts it.
#[must_use]
pub struct Run {
    pub(super) name: String,
    pub(super) events: UnboundedReceiver<Event>,
    pub(super) abort: AbortHandle,
    pub(super) _abort_on_drop: DropGuard,
    /// What the result is if the run's task is lost, until `run_end` gives the real one.
    pub(super) result: RunResult,
}

/// Stops a run from elsewhere, interrupting the model or tool call in flight.
#[derive(Debug, Clone)]
pub struct AbortHandle(pub(super) CancellationToken);

impl AbortHandle {
    /// Stops the run. It still ends with a result, and is recorded.
    pub fn abort(&self) {
        self.0.cancel();
    }

    pub(crate) fn is_aborted(&self) -> bool {
        self.0.is_cancelled()
    }
}

impl Run {
    /// The id that `resume` takes.
    pub fn id(&self) -> &str {
        &self.result.run
    }

    /// The name that its task gave it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A handle that stops the run.
    pub fn abort_handle(&self) -> AbortHandle {
        self.abort.clone()
    }

    /// The next event, or `None` after the last.
    pub async fn next_event(&mut self) -> Option<Event> {
        futures_util::StreamExt::next(self).await
    }

    /// Waits for the run to stop, skipping the events that have not been read.
    pub async fn finish(mut self) -> RunResult {
        while self.next_event().await.is_some() {}
        self.result
    }
}

impl Stream for Run {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        let polled = self.events.poll_recv(context);
        if let Poll::Ready(Some(Event::RunEnd(result))) = &polled {
            self.result.clone_from(result);
        }
        polled
    }
}
