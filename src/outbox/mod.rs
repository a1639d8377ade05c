//! Telling the outside world. What is to be told waits in the store, so a failure loses nothing.

mod alerts;
mod approvals;
mod publish;
mod queues;
mod signature;
mod sink;
pub(crate) mod slack;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

pub(crate) use approvals::request_path;
pub(crate) use publish::{Destination, Publisher, When};
use queues::Attempt;
pub use sink::Sink;

use crate::contract::Result;
use crate::gate::Gate;
use crate::ledger::Queue;

#[derive(Debug, Clone, Default)]
pub(crate) struct Outbox {
    /// Where new requests for approval are announced, and what later happens to them.
    pub approvals: Option<Sink>,
    pub alerts: Option<Sink>,
    pub slack: Option<slack::App>,
    /// The origin of the console that announcements link to, once that is known.
    pub console: Arc<OnceLock<String>>,
    pub checkpoints: Publisher,
}

impl Outbox {
    /// Sends all that waits about requests for approval, and says how many new requests were announced.
    pub(crate) async fn announce(&self, gate: &Gate) -> Result<usize> {
        let announced = self.announce_requests(gate).await;
        let events = self.deliver(gate, Queue::ApprovalEvents, Attempt::Again).await;
        let updates = self.deliver(gate, Queue::SlackUpdates, Attempt::Again).await;
        announced.and_then(|count| events.and(updates).map(|()| count))
    }

    /// Makes the first attempt at each record that waits in any queue.
    pub(crate) async fn deliver_new(&self, gate: &Gate) -> Result<()> {
        let mut outcome = Ok(());
        for queue in Queue::ALL {
            outcome = outcome.and(self.deliver(gate, queue, Attempt::First).await);
        }
        outcome
    }

    /// Publishes checkpoints, logs expiries and escalations, and empties the queues, for as long as it is polled.
    pub(crate) async fn keep_up(&self, gate: &Gate, warn: impl Fn(String)) -> Infallible {
        let queues =
            futures_util::future::join_all(Queue::ALL.map(|queue| self.keep_delivering(gate, queue, &warn)));
        tokio::join!(self.checkpoints.keep_up(gate, &warn), approvals::keep_time(gate, &warn), queues).0
    }

    /// Announces, and signs a checkpoint over all that has been recorded, which is published `when` says.
    /// Returns what went wrong.
    pub(crate) async fn flush(&self, gate: &Gate, when: When) -> Vec<String> {
        let announced = self.announce(gate).await.map(drop);
        let alerted = self.deliver(gate, Queue::Alerts, Attempt::Again).await;
        let signed = self.checkpoints.flush(gate, when).await;
        [announced, alerted, signed]
            .into_iter()
            .filter_map(Result::err)
            .map(|error| error.to_string())
            .collect()
    }
}
