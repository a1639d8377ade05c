//! Slots for work that needs a thread. Each kind of request has a lane of its own, so that no kind can
//! hold up another, and each lane is shared fairly between principals and tenants.

use std::future::poll_fn;
use std::task::Waker;
use std::time::Duration;

use super::problem::{ApiResult, Problem};
use crate::contract::Principal;
use crate::contract::fair::{FairSemaphore, Holder, Share};
use crate::contract::limits::{
    CALL_SLOTS, CONTROL_SLOTS, CREDENTIAL_SLOTS, READ_SLOTS, RUN_SLOTS, SEARCH_SLOTS, SETTLEMENT_SLOTS,
    WAIT_SLOTS,
};
use crate::gate::Gate;
use crate::harness::config::ServerSettings;

const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum Lane {
    /// Tool calls, the model seams and events.
    Calls,
    /// Tools that the server runs itself. Each keeps its slot until it is settled.
    Runs,
    Settlements,
    /// People's actions: halts, lifts, answers to approvals, resolutions, checkpoints and sign-ins.
    Control,
    /// Looking up a token or a cookie.
    Credentials,
    /// Reads that finish quickly, however long the log is.
    Reads,
    /// Reads that may go through the whole log, or every past approval.
    Searches,
    /// Waiting for an answer to a request for approval. It takes no thread, but keeps a connection.
    Waits,
}

pub(super) struct Lanes {
    gate: Gate,
    calls: FairSemaphore,
    runs: FairSemaphore,
    settlements: FairSemaphore,
    control: FairSemaphore,
    credentials: FairSemaphore,
    reads: FairSemaphore,
    searches: FairSemaphore,
    waits: FairSemaphore,
    store_timeout: Duration,
}

impl Lanes {
    pub(super) fn new(gate: Gate, settings: &ServerSettings) -> Self {
        Self {
            gate,
            calls: FairSemaphore::new(CALL_SLOTS),
            runs: FairSemaphore::new(RUN_SLOTS),
            settlements: FairSemaphore::new(SETTLEMENT_SLOTS),
            control: FairSemaphore::new(CONTROL_SLOTS),
            credentials: FairSemaphore::new(CREDENTIAL_SLOTS),
            reads: FairSemaphore::new(READ_SLOTS),
            searches: FairSemaphore::new(SEARCH_SLOTS),
            waits: FairSemaphore::new(WAIT_SLOTS),
            store_timeout: settings.store_timeout,
        }
    }

    pub(super) async fn enter(&self, lane: Lane, holder: Holder) -> ApiResult<Share> {
        // A request that writes may also have to wait for the store's lock. Its wait for a slot is short, so
        // that the two waits together stay close to the store's timeout.
        let before_writing = self.store_timeout / 4;
        let (slots, longest_wait, what) = match lane {
            Lane::Calls => (&self.calls, before_writing, "calls"),
            Lane::Runs => (&self.runs, before_writing, "tools"),
            Lane::Settlements => (&self.settlements, before_writing, "settlements"),
            Lane::Control => (&self.control, before_writing, "changes"),
            Lane::Credentials => (&self.credentials, before_writing, "checks of credentials"),
            Lane::Reads => (&self.reads, self.store_timeout, "reads"),
            Lane::Searches => (&self.searches, self.store_timeout, "searches"),
            Lane::Waits => (&self.waits, Duration::ZERO, "waits"),
        };
        granted(slots.request(holder, 1), longest_wait, what).await
    }

    /// Runs `work` on a thread where it may wait for the store.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        holder: Holder,
        work: impl FnOnce(&Gate) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        let slot = self.enter(lane, holder).await?;
        let work = move |gate: &Gate| {
            // The work continues even if the client disconnects, so the closure owns the slot.
            let _slot = slot;
            work(gate)
        };
        self.gate.blocking(work).await?
    }
}

pub(super) fn holder(principal: &Principal) -> Holder {
    Holder::new(&principal.tenant, &principal.id)
}

/// Waits until `share` is granted. `what` names the requests that it competes with.
pub(super) async fn granted(share: Share, longest_wait: Duration, what: &str) -> ApiResult<Share> {
    // Most shares are granted at once, and need no timer.
    if share.poll_granted(Waker::noop()).is_ready() {
        return Ok(share);
    }
    match tokio::time::timeout(longest_wait, poll_fn(|task| share.poll_granted(task.waker()))).await {
        Ok(()) => Ok(share),
        Err(_) => Err(Problem::retry_after(RETRY_AFTER, format!("too many {what} are under way; try again"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::door::http::problem::Code;

    #[tokio::test]
    async fn a_waiter_is_woken_by_a_release_or_else_told_to_come_back() {
        let slots = FairSemaphore::new(1);
        let take = |wait| granted(slots.request(Holder::new("acme", "alice"), 1), wait, "calls");
        let first = take(Duration::ZERO).await.unwrap();
        assert!(take(Duration::ZERO).await.is_err_and(|problem| problem.code == Code::TooManyRequests));
        let (second, ()) = tokio::join!(take(Duration::from_secs(60)), async { drop(first) });
        assert!(second.is_ok());
    }
}
