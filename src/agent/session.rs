//! A principal's session: reading, continuing and forking it.

use std::sync::Arc;

use serde_json::Value;

use super::state::Stop;
use super::{Purpose, Run, RunResult, RunState, Runtime, StopReason, Task};
use crate::audit::Kind;
use crate::contract::text::clipped;
use crate::contract::{Error, Principal, Result, SessionEntry, SessionInfo};
use crate::gate::{Scope, Transaction};
use crate::machine::CloseApprovals;
use crate::store::{Lease, Owner, Tx, new_id, session_lease};

/// One principal's conversation, which is kept in the store from its first message on. Two principals who use
/// the same name get separate sessions.
#[derive(Clone)]
pub struct Session {
    pub(super) runtime: Arc<Runtime>,
    pub(super) scope: Scope,
}

/// All that a session holds.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SessionTree {
    /// The session's name, size and active branch.
    pub info: SessionInfo,
    /// The entries of every branch, in order of id.
    pub entries: Vec<SessionEntry>,
    /// Its latest run, if that paused, failed, was aborted or has not stopped.
    pub unfinished_run: Option<String>,
}

impl SessionTree {
    /// The entries of the active branch, from its start.
    pub fn branch(&self) -> Vec<&SessionEntry> {
        let find = |id: Option<u64>| self.entries.get(usize::try_from(id?).ok()?.checked_sub(1)?);
        let mut branch: Vec<_> =
            std::iter::successors(find(self.info.leaf), |entry| find(entry.parent)).collect();
        branch.reverse();
        branch
    }

    /// The entries of every branch if `whole` is true, and otherwise those of the active branch.
    pub(crate) fn chosen(&self, whole: bool) -> Vec<&SessionEntry> {
        if whole { self.entries.iter().collect() } else { self.branch() }
    }

    /// The session and the chosen entries, as JSON output.
    pub(crate) fn shown(&self, whole: bool) -> Value {
        let standing = SessionStatus { info: self.info.clone(), unfinished_run: self.unfinished_run.clone() };
        serde_json::json!({"session": standing, "entries": self.chosen(whole)})
    }
}

/// A session without its entries.
#[derive(serde::Serialize)]
pub(crate) struct SessionStatus {
    #[serde(flatten)]
    pub info: SessionInfo,
    pub unfinished_run: Option<String>,
}

impl Runtime {
    pub(crate) fn session(self: &Arc<Self>, principal: Principal, id: String) -> Session {
        Session { runtime: Arc::clone(self), scope: Scope { session: Some(id), ..Scope::of(principal) } }
    }
}

impl Session {
    /// The name that its principal knows it by.
    pub fn id(&self) -> &str {
        self.scope.session.as_deref().unwrap_or_default()
    }

    /// Loads the session with all of its entries.
    pub fn load(&self) -> Result<SessionTree> {
        self.runtime.toolbox.gate.store().read(|tx| {
            let SessionStatus { info, unfinished_run } = self.standing_in(tx)?;
            Ok(SessionTree { info, entries: tx.entries(&self.key())?, unfinished_run })
        })
    }

    pub(crate) fn standing(&self) -> Result<SessionStatus> {
        self.runtime.toolbox.gate.store().read(|tx| self.standing_in(tx))
    }

    fn standing_in(&self, tx: &Tx<'_>) -> Result<SessionStatus> {
        let info = tx.session(&self.key())?.ok_or_else(|| self.missing())?;
        let unfinished = tx.latest_run::<RunState>(&self.key())?.filter(RunState::is_resumable);
        Ok(SessionStatus { info, unfinished_run: unfinished.map(|run| run.id) })
    }

    /// Sends `text` as a user message, and waits for the run to stop.
    pub async fn prompt(&self, text: impl Into<String>) -> Result<RunResult> {
        Ok(self.stream(text)?.finish().await)
    }

    /// Sends `text` as a user message, and streams the run's events. This ends any unfinished earlier run.
    pub fn stream(&self, text: impl Into<String>) -> Result<Run> {
        self.runtime.start(Task::new(Principal::clone(&self.scope.principal), text).session(self.id()))
    }

    /// Continues its latest run from where it paused, failed, was aborted or lost its process.
    pub fn resume(&self) -> Result<Run> {
        self.resume_with(None)
    }

    /// Resumes the latest run. If `model` is given, it replaces the run's model from now on.
    pub(crate) fn resume_with(&self, model: Option<String>) -> Result<Run> {
        let run = self.standing()?.unfinished_run.ok_or_else(|| {
            Error::usage(format!("nothing is left unfinished in {}; give it a new task", self.name()))
        })?;
        self.runtime.resume_with(&run, Principal::clone(&self.scope.principal), model)
    }

    /// Replaces all but the end of its conversation with a summary. The result's answer says how that went.
    pub fn compact(&self) -> Result<Run> {
        self.compact_with(self.latest_run()?.and_then(|run| run.model))
    }

    /// Compacts the conversation. If `model` is given, it writes the summary instead of the configured model.
    pub(crate) fn compact_with(&self, model: Option<String>) -> Result<Run> {
        self.standing()?;
        let task =
            Task { model, ..Task::new(Principal::clone(&self.scope.principal), "").session(self.id()) };
        let state = RunState { pending: Vec::new(), ..RunState::new(new_id("run")?, String::new(), task) };
        self.runtime.spawn_run(state, Purpose::Compact)
    }

    pub(crate) fn is_planning(&self) -> Result<bool> {
        Ok(self.latest_run()?.is_some_and(|run| run.planning == Some(true)))
    }

    pub(crate) fn latest_run(&self) -> Result<Option<RunState>> {
        self.runtime.toolbox.gate.store().read(|tx| tx.latest_run(&self.key()))
    }

    /// Makes `entry` the end of the active branch, or with `None` starts a new one. Later entries
    /// stay in the tree. Nothing is undone or run again, and policies forget nothing.
    pub fn fork(&self, entry: Option<u64>) -> Result<()> {
        let _idle = self.lock_idle()?;
        let forked = self.runtime.toolbox.gate.transact(&self.scope, |work| {
            let info = work.tx.session(&self.key())?.ok_or_else(|| self.missing())?;
            if let Some(entry) = entry.filter(|entry| !(1..=info.entries).contains(entry)) {
                return Err(Error::missing(format!(
                    "{} has no entry {entry}; `seamgate sessions show --tree` numbers them",
                    self.name()
                )));
            }
            self.supersede_latest_run(work)?;
            self.save(work, &SessionInfo { leaf: entry, updated: work.tx.now, ..info }, "forked")
        });
        forked.map(drop)
    }

    /// Ends the latest run and closes its approvals, because it belongs to the branch that a fork leaves.
    fn supersede_latest_run(&self, work: &Transaction<'_>) -> Result<()> {
        let Some(mut run) = work.tx.latest_run::<RunState>(&self.key())? else { return Ok(()) };
        if run.is_resumable() {
            run.stop = Some(Stop::new(StopReason::Aborted, "its session was forked"));
        }
        (run.superseded, run.pending) = (true, Vec::new());
        work.apply(&CloseApprovals::OfSession)?;
        let session = self.key();
        let principal = work.tx.store.pseudonym(&self.scope.principal);
        work.tx.save_run(&Owner { session: &session, principal: &principal, run: Some(&run.id) }, &run)
    }

    /// Stores `info`, and logs a session record with `status`.
    pub(super) fn save(&self, work: &Transaction<'_>, info: &SessionInfo, status: &str) -> Result<()> {
        let session = self.key();
        let principal = work.tx.store.pseudonym(&self.scope.principal);
        work.tx.save_session(&Owner { session: &session, principal: &principal, run: None }, info)?;
        let payload =
            serde_json::json!({"principal": self.scope.principal, "session": info.id, "leaf": info.leaf});
        work.record(Kind::Session, status, payload)
    }

    /// Takes the session's lease without waiting. No run can start in the session until the lease is dropped.
    pub(super) fn lock_idle(&self) -> Result<Lease> {
        let lease = self.runtime.toolbox.gate.store().try_lease(&session_lease(&self.key()))?;
        lease.ok_or_else(|| {
            Error::conflict(format!("a run is working in {}; try again when it has stopped", self.name()))
        })
    }

    pub(super) fn key(&self) -> String {
        self.scope.session_key(self.runtime.toolbox.gate.pseudonyms()).unwrap_or_default()
    }

    pub(super) fn name(&self) -> String {
        format!("the session {}", clipped(self.id(), 80))
    }

    fn missing(&self) -> Error {
        let who = &self.scope.principal.id;
        let id = clipped(self.id(), 80);
        Error::missing(format!("{who} has no session {id}; `seamgate sessions list` shows theirs"))
    }
}
