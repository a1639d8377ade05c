//! Outgoing messages. Each waits in the store until it is delivered, so a failure loses nothing.

mod alerts;
mod approvals;
mod publish;
mod queues;
mod request;
mod signature;
mod sink;
pub(crate) mod slack;
mod telemetry;
mod witness;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

pub(crate) use publish::{Destination, Publisher, When};
use queues::Attempt;
#[cfg(feature = "server")]
pub(crate) use request::request_path;
pub use sink::Sink;
pub(crate) use telemetry::Telemetry;
pub(crate) use witness::Witnessing;

use crate::auditor::Signed;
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
    pub witnessing: Witnessing,
    pub telemetry: Option<Telemetry>,
}

impl Outbox {
    /// Sends all queued messages about requests for approval, and returns how many new requests were
    /// announced.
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
        let spans = futures_util::future::join_all(self.telemetry.iter().map(|it| it.keep_up(gate, &warn)));
        let witnesses = self.witnessing.keep_up(gate, self.checkpoints.interval, &warn);
        tokio::join!(
            self.checkpoints.keep_up(gate, &warn),
            approvals::keep_logging_deadlines(gate, &warn),
            queues,
            spans,
            witnesses
        )
        .0
    }

    /// Signs a checkpoint, has it cosigned and publishes it, even if the log has not grown.
    pub(crate) async fn publish(&self, gate: &Gate) -> Result<Signed> {
        if !self.witnessing.is_on() {
            return self.checkpoints.publish(gate).await;
        }
        let cosigned = self.witnessing.cosign(gate).await?;
        // Publish the checkpoint even if too few witnesses have cosigned it.
        if self.checkpoints.destination.is_some() {
            self.checkpoints.publish(gate).await?;
        }
        cosigned.enough()
    }

    /// Sends the queued messages and spans, and signs a checkpoint of the whole log. `when` decides whether
    /// the checkpoint is also published. Returns the errors.
    pub(crate) async fn flush(&self, gate: &Gate, when: When) -> Vec<String> {
        let announced = self.announce(gate).await.map(drop);
        let alerted = self.deliver(gate, Queue::Alerts, Attempt::Again).await;
        let cosigned = self.witnessing.catch_up(gate, self.checkpoints.interval, when).await;
        let signed = self.checkpoints.flush(gate, when).await;
        let traced = match &self.telemetry {
            Some(telemetry) => telemetry.send_new(gate).await,
            None => Ok(()),
        };
        [announced, alerted, cosigned, signed, traced]
            .into_iter()
            .filter_map(Result::err)
            .map(|error| error.to_string())
            .collect()
    }
}
