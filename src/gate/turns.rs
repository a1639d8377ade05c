//! Letting callers take turns at one session, or at one part of a tenant's state, once one of them has had to
//! prepare its command again.
//!
//! Otherwise a caller with slow policies would be overtaken for ever by quick callers.

use std::collections::HashSet;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::contract::lock;

#[derive(Default)]
pub(super) struct Turns {
    /// The ids of the sessions and the parts of state at which a caller has the turn.
    taken: Mutex<HashSet<String>>,
    ended: Condvar,
}

/// While this lives, the other callers who wait for `id` do not prepare a command.
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    id: String,
}

impl Turns {
    /// Waits until no caller has the turn at `id`, or until `deadline`.
    pub(super) fn wait(&self, id: &str, deadline: Instant) {
        drop(self.lock_when_free(id, deadline));
    }

    /// Takes the turn at `id`. Returns `None` if another caller still has it at `deadline`. A `current` turn
    /// at another id is given up first, so that two callers never wait for each other.
    pub(super) fn take<'a>(
        &'a self,
        id: &str,
        current: Option<Turn<'a>>,
        deadline: Instant,
    ) -> Option<Turn<'a>> {
        if let Some(current) = current.filter(|current| current.id == id) {
            return Some(current);
        }
        let is_ours = self.lock_when_free(id, deadline).insert(id.into());
        is_ours.then(|| Turn { turns: self, id: id.into() })
    }

    fn lock_when_free(&self, id: &str, deadline: Instant) -> MutexGuard<'_, HashSet<String>> {
        let patience = deadline.saturating_duration_since(Instant::now());
        let waited = self.ended.wait_timeout_while(lock(&self.taken), patience, |taken| taken.contains(id));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.turns.taken).remove(&self.id);
        self.turns.ended.notify_all();
    }
}
