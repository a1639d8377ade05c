//! The runs that this server is running or ran recently, with their events for clients to follow.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::watch;

use super::auth::Caller;
use crate::agent::AbortHandle;
use crate::contract::limits::{RUN_EVENT_BYTES, STOPPED_RUNS_KEPT};
use crate::contract::{Principal, lock};

#[derive(Default)]
pub(super) struct LiveRuns(Mutex<HashMap<String, Arc<LiveRun>>>);

/// One start or resumption of a run.
pub(super) struct LiveRun {
    principal: Principal,
    agent: Option<String>,
    pub session: String,
    pub abort: AbortHandle,
    pub log: watch::Sender<EventLog>,
}

#[derive(Default)]
pub(super) struct EventLog {
    /// The id of the first of `events`. Ids go on counting when the run is resumed.
    first: u64,
    /// Each event's type and JSON.
    events: VecDeque<(String, Arc<str>)>,
    bytes: usize,
    pub stopped: Option<Instant>,
    /// Whether the run has stopped and was saved to the store. It may since have been erased or resumed.
    pub is_stored: bool,
}

impl EventLog {
    pub(super) fn push(&mut self, kind: String, json: String) {
        self.bytes += json.len();
        self.events.push_back((kind, json.into()));
        while self.bytes > RUN_EVENT_BYTES && self.events.len() > 1 {
            self.bytes -= self.events.pop_front().map_or(0, |(_, json)| json.len());
            self.first += 1;
        }
    }

    pub(super) fn last(&self) -> Option<Arc<str>> {
        self.events.back().map(|(_, json)| Arc::clone(json))
    }

    pub(super) fn next_id(&self) -> u64 {
        self.first + self.events.len() as u64
    }

    /// The first event with the id `from` or a later one.
    pub(super) fn event_from(&self, from: u64) -> Option<(u64, String, Arc<str>)> {
        let id = from.max(self.first);
        let (kind, json) = self.events.get(usize::try_from(id - self.first).ok()?)?.clone();
        Some((id, kind, json))
    }
}

impl LiveRun {
    pub(super) fn is_running(&self) -> bool {
        self.log.borrow().stopped.is_none()
    }
}

fn agent_of(caller: &Caller) -> Option<String> {
    caller.bearer.as_ref().and_then(|bearer| bearer.agent.clone())
}

impl LiveRuns {
    /// The caller's own run with this id. A run of another principal or agent is treated as missing.
    pub(super) fn find(&self, id: &str, caller: &Caller) -> Option<Arc<LiveRun>> {
        let run = lock(&self.0).get(id).cloned()?;
        (run.principal.is_exactly(&caller.principal) && run.agent == agent_of(caller)).then_some(run)
    }

    /// Drops the events of `run`, unless it has been resumed since.
    pub(super) fn forget(&self, run: &Arc<LiveRun>) {
        lock(&self.0).retain(|_, kept| !Arc::ptr_eq(kept, run));
    }

    /// Registers a run, and evicts the oldest stopped runs. `None` if the run is already running on this
    /// server.
    pub(super) fn add(
        &self,
        id: &str,
        session: String,
        caller: &Caller,
        abort: AbortHandle,
    ) -> Option<Arc<LiveRun>> {
        let mut runs = lock(&self.0);
        let first = match runs.get(id) {
            Some(earlier) if earlier.is_running() => return None,
            Some(earlier) => earlier.log.borrow().next_id(),
            None => 1,
        };
        let mut stops: Vec<_> = runs.values().filter_map(|run| run.log.borrow().stopped).collect();
        stops.sort_unstable();
        let oldest_kept = stops.iter().rev().nth(STOPPED_RUNS_KEPT - 1).copied();
        let is_kept = |stopped: Instant| Some(stopped) >= oldest_kept;
        runs.retain(|_, run| run.log.borrow().stopped.is_none_or(is_kept));

        let log = watch::Sender::new(EventLog { first, ..EventLog::default() });
        let run = Arc::new(LiveRun {
            principal: caller.principal.clone(),
            agent: agent_of(caller),
            session,
            abort,
            log,
        });
        runs.insert(id.into(), Arc::clone(&run));
        Some(run)
    }
}
