//! A run as its caller sees it: the task going in, and the stream of events coming out.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::Stream;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Event, RunResult};
use crate::contract::limits::TASK_BYTES;
use crate::contract::{Error, Principal, Result};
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
    /// Whether plan mode is on, so that only reads are allowed. `None` keeps the mode of the session's last
    /// run.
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

/// A run that is under way: a stream of [`Event`]s that ends in a [`RunResult`]. Dropping it aborts it.
#[must_use]
pub struct Run {
    pub(super) name: String,
    pub(super) events: UnboundedReceiver<Event>,
    pub(super) abort: AbortHandle,
    pub(super) _abort_on_drop: DropGuard,
    /// A fallback for when the driver's Tokio task dies. The `RunEnd` event replaces it with the real result.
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
