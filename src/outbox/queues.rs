//! Delivering queued records. Each is read from the log when it is sent, so erased data is never sent from a
//! queue.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::sink::TIMEOUT;
use super::{Outbox, alerts};
use crate::audit::Record;
use crate::contract::{Error, Result};
use crate::gate::Gate;
use crate::ledger::Queue;
use crate::store::Tx;

const POLL: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Which records to send.
#[derive(Clone, Copy)]
pub(super) enum Attempt {
    /// Only records that have never been tried, so that a receiver that is down does not slow every call.
    First,
    Again,
}

impl Outbox {
    fn serves(&self, gate: &Gate, queue: Queue) -> bool {
        match queue {
            Queue::Alerts => self.alerts.is_some(),
            Queue::ApprovalEvents => {
                self.approvals.is_some() && gate.settings().subscriptions.has_later_events()
            }
            Queue::SlackUpdates => self.slack.is_some(),
        }
    }

    /// Sends records until none is left, one fails, or a delivery's time is used up.
    pub(super) async fn deliver(&self, gate: &Gate, queue: Queue, attempt: Attempt) -> Result<()> {
        let next = || gate.blocking(move |gate| gate.store().read(|tx| next_record(tx, queue, attempt)));
        if !self.serves(gate, queue) || next().await.flatten()?.is_none() {
            return Ok(());
        }
        // If another process holds the lease, it will deliver the rest of the queue.
        let lease = gate.blocking(move |gate| gate.store().try_lease(queue.name())).await.flatten()?;
        let Some(_lease) = lease else { return Ok(()) };
        let started = Instant::now();
        while started.elapsed() < TIMEOUT
            && let Some((record, payload)) = next().await.flatten()?
        {
            let sent = self.send(gate, queue, &record, &payload).await;
            let seq = record.seq;
            let delivered = sent.is_ok();
            gate.blocking(move |gate| gate.store().write(|tx| tx.note_delivery(queue, seq, delivered)))
                .await
                .flatten()?;
            sent.map_err(|cause| {
                let what = noun(queue);
                Error::failed(format!(
                    "the {what} in record {seq} could not be delivered: {cause}. It is kept, and will be sent again"
                ))
            })?;
        }
        Ok(())
    }

    async fn send(&self, gate: &Gate, queue: Queue, record: &Record, payload: &Value) -> Result<(), String> {
        match (queue, &self.alerts, &self.slack) {
            (Queue::Alerts, Some(sink), _) => alerts::send(sink, record, payload).await,
            (Queue::ApprovalEvents, ..) => self.send_event(gate, record).await,
            (Queue::SlackUpdates, _, Some(app)) => app.show(gate, record, self.console.get()).await,
            _ => Ok(()),
        }
    }

    /// Delivers records as they come, for as long as it is polled. It waits longer after each failure,
    /// but a record that the receiver always refuses does not delay new ones.
    pub(super) async fn keep_delivering(&self, gate: &Gate, queue: Queue, warn: impl Fn(String)) {
        let mut schedule = [Attempt::First, Attempt::Again].map(|attempt| (attempt, POLL, Instant::now()));
        while self.serves(gate, queue) {
            tokio::time::sleep(POLL).await;
            for (attempt, wait, last) in schedule.iter_mut().filter(|(_, wait, last)| last.elapsed() >= *wait)
            {
                let failure = self.deliver(gate, queue, *attempt).await.err();
                *wait = if failure.is_some() { (*wait * 2).min(LONGEST_WAIT) } else { POLL };
                *last = Instant::now();
                if let Some(error) = failure {
                    warn(error.to_string());
                    break;
                }
            }
        }
    }
}

fn noun(queue: Queue) -> &'static str {
    match queue {
        Queue::Alerts => "alert",
        Queue::ApprovalEvents => "event",
        Queue::SlackUpdates => "news for Slack",
    }
}

/// The record with its payload, which is null if it has been erased.
fn next_record(tx: &Tx<'_>, queue: Queue, attempt: Attempt) -> Result<Option<(Record, Value)>> {
    let tries = match attempt {
        Attempt::First => 0,
        Attempt::Again => i64::MAX,
    };
    let Some(seq) = tx.next_queued(queue, tries)? else { return Ok(None) };
    let mut found = None;
    tx.records_within(seq..seq + 1, None, false, |logged| {
        let payload = logged.body().and_then(|body| serde_json::from_slice(body).ok()).unwrap_or_default();
        found = serde_json::from_slice(logged.line).ok().map(|record| (record, payload));
        Ok(false)
    })?;
    found.map(Some).ok_or_else(|| {
        Error::failed(format!(
            "the {} in record {seq} cannot be read; run `seamgate audit verify`",
            noun(queue)
        ))
    })
}
