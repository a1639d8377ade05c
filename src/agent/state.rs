//! The stored state of a run: everything that another process needs to resume it.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{RunResult, StopReason, Task};
use crate::contract::{Error, Message, Principal, Refusal, Reply, Result, ToolCall, Usage};
use crate::gate::{Delegation, Scope};
use crate::ledger::Bearer;
use crate::store::Store;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RunState {
    pub id: String,
    pub name: String,
    pub principal: Principal,
    pub session: String,
    /// How the task was delegated to this agent. `None` if it came from the user.
    pub(super) delegation: Option<Delegation>,
    /// The token of the request that submitted the task, if it had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bearer: Option<Arc<Bearer>>,
    /// The name of the model, if it is not the configured one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Whether the run is in plan mode. `None` takes the mode of the session's last run when this one starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub planning: Option<bool>,
    /// Whether the run stopped because its message was too long for the model, or a content filter refused
    /// it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_unsendable: bool,
    /// For a delegated task, the top-level run under which it is logged.
    pub(super) root: Option<String>,
    /// The task as `before_model` released it. While this is `None`, the task is still unmasked, so the state
    /// must not be stored.
    pub task: Option<String>,
    /// `None` while the run is running.
    pub(super) stop: Option<Stop>,
    /// Whether the session has been forked since, so that this run can never be resumed.
    pub(super) superseded: bool,
    pub(super) phase: Phase,
    /// Messages that the model has not answered yet, and that are not in the session's history.
    pub(super) pending: Vec<Message>,
    pub(super) replies: u32,
    pub(super) usage: Usage,
    /// Time spent running. Time spent paused is no part of it.
    pub(super) elapsed: Duration,
    pub(super) unknown: Vec<String>,
    pub(super) streak: Streak,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    /// The next thing to do is to ask the model.
    Ask,
    /// The model's reply is waiting for approval at `after_model`.
    Review(Reply),
    /// The reply is in the history, and its calls need results.
    Act(Vec<StepCall>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct StepCall {
    pub call: ToolCall,
    /// Set only once the result is final. While it is `None`, a resumed run asks the gate again.
    pub result: Option<Message>,
    pub denied: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Stop {
    pub reason: StopReason,
    /// The answer, or why there is none.
    pub text: String,
    pub approvals: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
}

/// Counts the consecutive steps that made no progress.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Streak {
    /// A digest of the last step's calls and results.
    pub last: String,
    pub repeats: u32,
    pub denials: u32,
}

impl Stop {
    pub(super) fn new(reason: StopReason, text: impl ToString) -> Self {
        Self { reason, text: text.to_string(), approvals: Vec::new(), refusal: None }
    }

    pub(super) fn can_resume(&self) -> bool {
        matches!(self.reason, StopReason::Paused | StopReason::Aborted | StopReason::Failed)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::new(StopReason::Failed, error)
    }
}

impl RunState {
    pub(super) fn new(id: String, fresh_session: String, task: Task) -> Self {
        Self {
            name: task.name.unwrap_or_else(|| id.clone()),
            id,
            principal: task.principal,
            session: task.session.unwrap_or(fresh_session),
            delegation: None,
            bearer: task.bearer,
            model: task.model,
            planning: task.planning,
            is_unsendable: false,
            root: None,
            task: None,
            stop: None,
            superseded: false,
            phase: Phase::Ask,
            pending: vec![Message::user(task.text)],
            replies: 0,
            usage: Usage::default(),
            elapsed: Duration::ZERO,
            unknown: Vec::new(),
            streak: Streak::default(),
        }
    }

    pub(crate) fn load(store: &Store, id: &str) -> Result<Self> {
        let missing = || {
            Error::usage(format!("there is no run {id} to resume; `seamgate audit show` lists what has run"))
        };
        store.read(|tx| tx.run(id))?.ok_or_else(missing)
    }

    /// The result of the run's last stop. `None` if it is running or its process died.
    pub(crate) fn last_result(&self) -> Option<RunResult> {
        self.stop.clone().map(|stop| self.result(stop, Vec::new()))
    }

    /// A copy that is safe to store before the task has been judged. Storing it keeps the session in plan
    /// mode even if the run gets no further.
    pub(super) fn without_task(&self) -> Self {
        let pending = self.pending.iter().filter(|message| matches!(message, Message::Tool { .. }));
        let why = self
            .stop
            .as_ref()
            .filter(|stop| stop.reason == StopReason::Denied)
            .map_or("its task was never judged", |stop| &stop.text);
        Self {
            pending: pending.cloned().collect(),
            stop: Some(Stop::new(StopReason::Denied, why)),
            ..self.clone()
        }
    }

    pub(super) fn is_resumable(&self) -> bool {
        !self.superseded && self.stop.as_ref().is_none_or(Stop::can_resume)
    }

    /// The step that the run is in, from 1.
    pub(super) fn step(&self) -> u32 {
        self.replies.saturating_add(matches!(self.phase, Phase::Ask).into())
    }

    pub(super) fn scope(&self) -> Scope {
        Scope {
            principal: self.principal.clone().into(),
            session: Some(self.session.clone()),
            run: Some(self.root.as_ref().unwrap_or(&self.id).clone()),
            step: self.step(),
            delegation: self.delegation.clone(),
            hosting: None,
            bearer: self.bearer.clone(),
            trace: None,
            is_planning: self.planning == Some(true),
        }
    }

    /// The key under which the run's messages are stored. A delegated task shares its parent's session, but
    /// has separate messages.
    pub(super) fn conversation(&self, store: &Store) -> String {
        let session = self.scope().session_key(store.pseudonyms()).unwrap_or_default();
        if self.delegation.is_some() { format!("{session}.{}", self.id) } else { session }
    }

    pub(super) fn result(&self, stop: Stop, mut history: Vec<Message>) -> RunResult {
        history.extend(self.pending.iter().filter(|_| self.task.is_some()).cloned());
        let finished = stop.reason == StopReason::Finished;
        RunResult {
            run: self.id.clone(),
            session: self.session.clone(),
            status: stop.reason.status(),
            stop_reason: stop.reason,
            answer: finished.then(|| stop.text.clone()),
            message: (!finished).then_some(stop.text),
            steps: self.replies,
            usage: self.usage,
            approvals: stop.approvals,
            refusal: stop.refusal,
            unknown: self.unknown.clone(),
            plan_mode: self.planning == Some(true),
            is_stored: self.task.is_some()
                || self.planning == Some(true) && stop.reason == StopReason::Denied,
            history,
        }
    }
}
