//! Waiting for a request for approval to be answered.
//!
//! An answer that this process commits wakes its waiters at once. For the answers of other processes,
//! the waiters share one query of the store, however many they are.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::Gate;
use crate::contract::{Result, lock};
use crate::ledger::{Approval, ApprovalStatus};

const POLL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Waiters(Mutex<State>);

#[derive(Default)]
struct State {
    by_request: HashMap<String, watch::Sender<()>>,
    /// The first record that no query has covered yet. `None` while nobody waits.
    next_record: Option<u64>,
    last_poll: Option<Instant>,
}

/// One waiter's registration, which is removed when it is dropped.
struct Waiter<'a> {
    waiters: &'a Waiters,
    id: &'a str,
    woken: watch::Receiver<()>,
}

impl Waiters {
    pub(super) fn wake(&self, id: &str) {
        lock(&self.0).by_request.get(id).into_iter().for_each(|waiters| waiters.send_replace(()));
    }

    fn join<'a>(&'a self, id: &'a str) -> Waiter<'a> {
        let woken =
            lock(&self.0).by_request.entry(id.into()).or_insert_with(|| watch::Sender::new(())).subscribe();
        Waiter { waiters: self, id, woken }
    }

    /// If a poll is due, returns the record to query from. The caller must then run the query.
    fn take_turn(&self) -> Option<u64> {
        let mut state = lock(&self.0);
        if state.last_poll.is_some_and(|last| last.elapsed() < POLL) {
            return None;
        }
        state.last_poll = Some(Instant::now());
        state.next_record
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.waiters.0);
        // Drop the receiver while the lock is held, so that if two waiters leave at once, one of them sees
        // that it is the last.
        self.woken = watch::channel(()).1;
        if state.by_request.get(self.id).is_some_and(|waiters| waiters.receiver_count() == 0) {
            state.by_request.remove(self.id);
        }
        if state.by_request.is_empty() {
            state.next_record = None;
        }
    }
}

impl Gate {
    /// Gives the request as soon as it is no longer pending, or as it stands after `longest`.
    ///
    /// Whatever its status then is, repeat the call or resume the run to learn what follows from it.
    pub async fn wait_for_answer(&self, id: &str, longest: Duration) -> Result<Approval> {
        let started = Instant::now();
        let mut waiter = self.shared.waiters.join(id);
        loop {
            let id = id.to_owned();
            let approval = self.blocking(move |gate| gate.start_watching(&id)).await.flatten()?;
            if approval.status != ApprovalStatus::Pending || started.elapsed() >= longest {
                return Ok(approval);
            }
            while let Some(left) = longest.checked_sub(started.elapsed())
                && tokio::time::timeout(left.min(POLL), waiter.woken.changed()).await.is_err()
                && !approval.has_lapsed(self.store().now())
            {
                if let Some(from) = self.shared.waiters.take_turn() {
                    // If the store is out of reach, the next query covers the same records.
                    let _ = self.blocking(move |gate| gate.wake_those_answered(from)).await;
                }
            }
        }
    }

    /// The size of the log is noted before the request is read, so that no answer falls between the two.
    fn start_watching(&self, id: &str) -> Result<Approval> {
        if lock(&self.shared.waiters.0).next_record.is_none() {
            let size = self.store().read_once(|tx| tx.log_size())?;
            lock(&self.shared.waiters.0).next_record.get_or_insert(size);
        }
        self.approval(id)
    }

    fn wake_those_answered(&self, from: u64) -> Result<()> {
        for (id, seq) in self.store().read_once(|tx| tx.approvals_answered_from(from))? {
            self.shared.waiters.wake(&id);
            lock(&self.shared.waiters.0).next_record.iter_mut().for_each(|next| *next = (seq + 1).max(*next));
        }
        Ok(())
    }
}
