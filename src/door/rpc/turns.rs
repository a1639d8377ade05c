//! The order in which requests take effect, so that a client may send several without waiting.

use tokio_util::sync::{CancellationToken, DropGuard};

use super::wire::{Answer, Code};
use crate::contract::limits::OPEN_REQUESTS;

/// The requests that have not been answered, oldest first.
#[derive(Default)]
pub(super) struct Turns(Vec<Open>);

struct Open {
    /// The session that it runs in, and what aborts it, if it is a run.
    run: Option<(String, CancellationToken)>,
    done: CancellationToken,
}

/// Later requests wait for as long as this is held.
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
    /// A request follows the earlier ones that are not runs, and a run also the earlier runs of its session.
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
        let (after, done) = (latest(None).into_iter().chain(own).collect(), CancellationToken::new());
        self.0.push(Open { run, done: done.clone() });
        Ok(Turn { after, _done: done.drop_guard() })
    }

    /// What aborts each run that is going or waiting, in `session` or in any.
    pub(super) fn runs(&self, session: Option<&str>) -> Vec<&CancellationToken> {
        let runs =
            self.0.iter().filter(|open| !open.done.is_cancelled()).filter_map(|open| open.run.as_ref());
        runs.filter(|(own, _)| session.is_none_or(|session| session == own)).map(|(_, abort)| abort).collect()
    }
}
