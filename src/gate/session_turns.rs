//! Letting the callers of one session take turns, once one of them has had to prepare its command again.
//!
//! Otherwise a caller with slow policies would be overtaken for ever by quick callers of its session.

use std::collections::HashSet;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::contract::lock;

#[derive(Default)]
pub(super) struct SessionTurns {
    /// The sessions in which a caller has the turn.
    taken: Mutex<HashSet<String>>,
    ended: Condvar,
}

/// While this lives, no other caller of the session starts to prepare a command.
pub(super) struct SessionTurn<'a> {
    turns: &'a SessionTurns,
    session: &'a str,
}

impl SessionTurns {
    /// Waits until no caller has the session's turn, or until `deadline`.
    pub(super) fn wait(&self, session: &str, deadline: Instant) {
        drop(self.lock_when_free(session, deadline));
    }

    /// `None` if another caller still has the turn at `deadline`.
    pub(super) fn take<'a>(&'a self, session: &'a str, deadline: Instant) -> Option<SessionTurn<'a>> {
        let is_ours = self.lock_when_free(session, deadline).insert(session.into());
        is_ours.then(|| SessionTurn { turns: self, session })
    }

    fn lock_when_free(&self, session: &str, deadline: Instant) -> MutexGuard<'_, HashSet<String>> {
        let patience = deadline.saturating_duration_since(Instant::now());
        let waited =
            self.ended.wait_timeout_while(lock(&self.taken), patience, |taken| taken.contains(session));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl Drop for SessionTurn<'_> {
    fn drop(&mut self) {
        lock(&self.turns.taken).remove(self.session);
        self.turns.ended.notify_all();
    }
}
