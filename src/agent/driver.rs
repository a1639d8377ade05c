//! Drives a run from start to stop: locks the session, loops over the steps, and stores the outcome.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::conversation::Conversation;
use super::state::{Phase, RunState, Stop};
use super::{AbortHandle, Agent, Event, Run, Runtime, StopReason};
use crate::audit::{Entry, Kind};
use crate::contract::{Error, Message, Result, SessionInfo, json};
use crate::gate::{Gate, Trace, Turn};
use crate::machine::Log;
use crate::outbox::When;
use crate::store::{Lease, Owner, session_lease};
use crate::tool::task;

const SESSION_POLL: Duration = Duration::from_millis(25);

/// What a driver is started for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Start,
    Resume,
    /// To end a run that is not running, and close its approval requests.
    Abort,
    /// To summarise the session's conversation. No run is stored, and an unfinished run can still be resumed.
    Compact,
}

pub(super) struct Driver {
    pub runtime: Arc<Runtime>,
    pub agent: Arc<Agent>,
    pub state: RunState,
    pub history: Conversation,
    /// Whether an attempt to compact has failed.
    pub cannot_compact: bool,
    /// The texts of `agent.context`, once they have been fetched.
    pub background: Option<Vec<String>>,
    /// Cancelled by an abort, and by the timeout.
    pub interrupt: CancellationToken,
    aborted: CancellationToken,
    /// When `state.elapsed` was last brought up to date.
    clock: Instant,
    events: UnboundedSender<Event>,
}

pub(super) fn spawn(runtime: Arc<Runtime>, state: RunState, purpose: Purpose) -> Result<Run> {
    if tokio::runtime::Handle::try_current().is_err() {
        return Err(Error::usage("a run needs a Tokio runtime; start it from inside one"));
    }
    let agent = runtime.agent_for(&state)?;
    let (events, receiver) = unbounded_channel();
    let aborted = CancellationToken::new();
    let run = Run {
        name: state.name.clone(),
        events: receiver,
        abort: AbortHandle(aborted.clone()),
        _abort_on_drop: aborted.clone().drop_guard(),
        result: state
            .result(Stop::new(StopReason::Failed, "the run's task ended without a result"), Vec::new()),
    };
    if purpose == Purpose::Abort {
        aborted.cancel();
    }
    let interrupt = aborted.child_token();
    let history = Conversation::new(SessionInfo::empty(&state.session, runtime.toolbox.gate.store().now()));
    let driver = Driver {
        runtime,
        agent,
        state,
        history,
        cannot_compact: false,
        background: None,
        interrupt,
        aborted,
        clock: Instant::now(),
        events,
    };
    task::spawn(driver.drive(purpose));
    Ok(run)
}

impl Driver {
    async fn drive(mut self, purpose: Purpose) {
        let resumed = matches!(purpose, Purpose::Resume | Purpose::Abort);
        let RunState { id, name, session, principal, .. } = self.state.clone();
        self.emit(Event::RunStart { run: id, name, session, principal: principal.id, resumed });
        let stop = match self.begin(purpose).await {
            Ok(_session) if purpose == Purpose::Compact => self.compact_on_request().await,
            Ok(_session) => {
                let runtime = Arc::clone(&self.runtime);
                let events = self.events.clone();
                let warn = |message| drop(events.send(Event::Warning { message }));
                let stop = tokio::select! {
                    stop = self.work() => stop,
                    never = runtime.outbox.keep_up(&runtime.toolbox.gate, warn) => match never {},
                };
                self.end(stop).await
            }
            Err(stop) => stop,
        };
        let gate = self.gate();
        let calls = self.state.unknown.clone();
        let still_unknown =
            |gate: &Gate| calls.into_iter().filter(|id| !matches!(gate.is_unknown(id), Ok(false))).collect();
        if let Ok(unknown) = gate.blocking(still_unknown).await {
            self.state.unknown = unknown;
        }
        // A delegated task ends inside its parent run, which flushes the whole outbox when it ends.
        let when = if self.state.delegation.is_some() { When::Due } else { When::Now };
        for message in self.runtime.outbox.flush(self.gate(), when).await {
            self.emit(Event::Warning { message });
        }
        let result = self.state.result(stop, self.history.messages.clone());
        if self.state.delegation.is_none() {
            self.runtime.recent.keep(self.state.conversation(self.gate().store()), self.history);
        }
        let _ = self.events.send(Event::RunEnd(Box::new(result)));
    }

    /// Locks the session and loads its state. An `Err` leaves the run as it was.
    async fn begin(&mut self, purpose: Purpose) -> Result<Lease, Stop> {
        let key = self.state.conversation(self.gate().store());
        let lease = self.lock_session(&key).await?;
        let id = self.state.id.clone();
        let session = self.state.session.clone();
        let recent = self.runtime.recent.take(&key);
        let read = move |gate: &Gate| {
            gate.store().read(|tx| {
                Ok((
                    Conversation::load(tx, &key, &session, recent)?,
                    tx.latest_run::<RunState>(&key)?,
                    tx.run(&id)?,
                ))
            })
        };
        let (history, latest, own) = self.gate().blocking(read).await.flatten()?;
        (self.history, self.clock) = (history, Instant::now());

        if purpose == Purpose::Compact {
            return Ok(lease);
        }
        let resumed = purpose != Purpose::Start;
        if resumed {
            // Another process may have advanced the run while this one waited for the session.
            let own: RunState = own.ok_or_else(|| Error::failed("the run is no longer in the store"))?;
            self.state = RunState {
                principal: self.state.principal.clone(),
                bearer: self.state.bearer.clone(),
                model: self.state.model.clone(),
                ..own
            };
            let overtaken = self.state.superseded || latest.is_some_and(|latest| latest.id != self.state.id);
            match self.state.stop.take() {
                Some(stop) if overtaken || !stop.can_resume() => return Err(stop),
                None if overtaken => {
                    return Err(Error::failed("a later run has taken over its session").into());
                }
                _ => {}
            }
        } else {
            let agent_of = |run: &RunState| run.bearer.as_ref().and_then(|bearer| bearer.agent.clone());
            if self.state.bearer.is_some()
                && latest.as_ref().is_some_and(|latest| agent_of(latest) != agent_of(&self.state))
            {
                return Err(Stop::new(
                    StopReason::Denied,
                    "this session is another agent's; start a new one",
                ));
            }
            self.state.planning = self.state.planning.or(latest.as_ref().and_then(|latest| latest.planning));
            let mut left = Vec::new();
            if let Some(previous) = latest.filter(|previous| !previous.superseded) {
                let own = std::mem::replace(&mut self.state, previous);
                let aborted_previous = self.abort_previous().await;
                let previous = std::mem::replace(&mut self.state, own);
                left = previous.pending;
                // A message that the provider always rejects would fail every later run too, so drop it.
                left.retain(|message| !previous.is_unsendable || matches!(message, Message::Tool { .. }));
                aborted_previous?;
            }
            self.state.pending.splice(..0, self.history.missing_results(&left).into_iter().chain(left));
        }
        self.save(Some(if resumed { "resumed" } else { "started" })).await?;
        Ok(lease)
    }

    /// Takes the session's lease, so that one run at a time works in it. Waits for up to the run's timeout.
    async fn lock_session(&self, key: &str) -> Result<Lease, Stop> {
        let started = Instant::now();
        loop {
            let name = session_lease(key);
            if let Some(lease) =
                self.gate().blocking(move |gate| gate.store().try_lease(&name)).await.flatten()?
            {
                return Ok(lease);
            }
            if started.elapsed() > self.agent.conduct.timeout {
                return Err(Error::failed(
                    "another run is still working in this session; try again when it has stopped",
                )
                .into());
            }
            self.interrupt
                .run_until_cancelled(tokio::time::sleep(SESSION_POLL))
                .await
                .ok_or_else(|| self.interruption())?;
        }
    }

    /// Aborts the session's previous run unless it has ended. The caller has swapped that run into
    /// `self.state`.
    async fn abort_previous(&mut self) -> Result<()> {
        if self.state.stop.as_ref().is_some_and(|stop| !stop.can_resume()) {
            return Ok(());
        }
        let why = "the user sent a new message first";
        self.close_step(why).await?;
        self.state.stop = Some(Stop::new(StopReason::Aborted, why));
        self.save(Some("aborted")).await
    }

    async fn work(&mut self) -> Stop {
        let interrupt = self.interrupt.clone();
        let left = self.agent.conduct.timeout.saturating_sub(self.state.elapsed);
        let _timer = AbortOnDropHandle::new(task::spawn(async move {
            tokio::time::sleep(left).await;
            interrupt.cancel();
        }));
        loop {
            let advanced = match self.state.phase.clone() {
                _ if self.interrupt.is_cancelled() => Err(self.interruption()),
                Phase::Ask => self.ask().await,
                Phase::Review(reply) => self.review(reply, Turn::Held, false).await,
                Phase::Act(step_calls) => self.act(step_calls).await,
            };
            if let Err(stop) = advanced {
                return stop;
            }
        }
    }

    async fn end(&mut self, stop: Stop) -> Stop {
        let ended = async {
            // A paused or failed run keeps its step open, so that it can resume exactly where it stopped.
            if !matches!(stop.reason, StopReason::Paused | StopReason::Failed | StopReason::Finished) {
                self.close_step(&stop.text).await?;
            }
            self.state.stop = Some(stop.clone());
            self.save(Some(&json::word(&stop.reason))).await
        };
        match ended.await {
            Err(error) if stop.reason != StopReason::Failed => error.into(),
            _ => stop,
        }
    }

    pub(super) fn interruption(&self) -> Stop {
        if self.aborted.is_cancelled() {
            return Stop::new(StopReason::Aborted, "the run was aborted");
        }
        Stop::new(
            StopReason::Timeout,
            format!(
                "the run reached its time limit of {}",
                humantime::format_duration(self.agent.conduct.timeout)
            ),
        )
    }

    /// Stores the run and its new messages in one commit, with a `run` record if there is a `status`.
    pub(super) async fn save(&mut self, status: Option<&str>) -> Result<()> {
        self.state.elapsed += std::mem::replace(&mut self.clock, Instant::now()).elapsed();
        let state = self.state.clone();
        let status = status.map(String::from);
        let added = self.history.unsaved();
        let save = move |gate: &Gate| {
            let scope = state.scope();
            // A task from another agent must not be trusted as user input.
            let learned =
                gate.marker(&scope).user_said(added.user_messages().filter(|_| state.delegation.is_none()));
            let record = |status: String| {
                (Entry { step: None, ..gate.actor(&scope).entry(Kind::Run, Some(&status)) }, summary(&state))
            };
            let log = Log { learned, record: status.map(record) };
            let session = state.conversation(gate.store());
            let principal = gate.store().pseudonym(&state.principal);
            let owner = Owner { session: &session, principal: &principal, run: Some(&state.id) };
            gate.transact(&scope, |work| {
                if state.task.is_some() {
                    work.tx.save_run(&owner, &state)?;
                } else if state.planning == Some(true) {
                    work.tx.save_run(&owner, &state.without_task())?;
                }
                added.save(work.tx, &owner, state.task.as_deref())?;
                work.apply(&log)
            })
        };
        let ((), trace) = self.gate().blocking(save).await.flatten()?;
        self.history.mark_saved();
        self.emit_trace(&trace, None);
        Ok(())
    }

    pub(super) fn gate(&self) -> &Gate {
        &self.runtime.toolbox.gate
    }

    pub(super) fn emit(&self, event: Event) {
        // The caller may have dropped the receiver.
        let _ = self.events.send(event);
    }

    pub(super) fn emit_trace(&self, trace: &Trace, position: Option<usize>) {
        for decision in &trace.decisions {
            self.emit(Event::Decision { step: self.state.step(), position, decision: decision.clone() });
        }
        trace.alerts.iter().cloned().for_each(|alert| self.emit(Event::Alert(alert)));
    }
}

/// The payload of a `run` record.
fn summary(state: &RunState) -> Value {
    let message = state.stop.as_ref().map(|stop| &stop.text);
    json!({"name": state.name, "principal": state.principal, "session": state.session, "message": message, "usage": state.usage})
}
