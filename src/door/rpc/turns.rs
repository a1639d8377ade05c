//! The order in which requests take effect, so that a client may send several without waiting.

use tokio_util::sync::{CancellationToken, DropGuard};

use super::wire::{Answer, Code};
use crate::contract::limits::OPEN_REQUESTS;

/// The requests that have not been answered, oldest first.
#[derive(Default)]
pub(super) struct Turns(Vec<Open>);

struct Open {
    /// If the request is a run: its session, and the token that aborts it.
    run: Option<(String, CancellationToken)>,
    done: CancellationToken,
}

/// A request's place in the order. The requests that follow it wait until it is dropped.
pub(super) struct Turn {
    after: Vec<CancellationToken>,
    _done: DropGuard,
}

impl Turn {
    pub(super) async fn wait(&self) {
        for earlier in &self.after {
            earlier.cancelled().await;
        }
    }
}

impl Turns {
    /// Queues a request. Every request waits for the earlier requests that are not runs. A run also waits for
    /// the earlier runs of its session.
    pub(super) fn take(&mut self, run: Option<(String, CancellationToken)>) -> Answer<Turn> {
        self.0.retain(|open| !open.done.is_cancelled());
        if self.0.len() >= OPEN_REQUESTS {
            return Err(Code::Busy.because(format!("{OPEN_REQUESTS} requests are open; wait for a response")));
        }
        let latest = |session: Option<&String>| {
            let alike = |open: &&Open| open.run.as_ref().map(|(session, _)| session) == session;
            self.0.iter().rfind(alike).map(|open| open.done.clone())
        };
        let own = run.as_ref().and_then(|(session, _)| latest(Some(session)));
        let after = latest(None).into_iter().chain(own).collect();
        let done = CancellationToken::new();
        self.0.push(Open { run, done: done.clone() });
        Ok(Turn { after, _done: done.drop_guard() })
    }

    /// The abort tokens of the runs that are running or queued in `session`, or in all sessions if it is
    /// `None`.
    pub(super) fn runs(&self, session: Option<&str>) -> Vec<&CancellationToken> {
        let runs =
            self.0.iter().filter(|open| !open.done.is_cancelled()).filter_map(|open| open.run.as_ref());
        runs.filter(|(own, _)| session.is_none_or(|session| session == own)).map(|(_, abort)| abort).collect()
    }
}
