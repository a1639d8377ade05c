//! Delivering alerts. Each is read from the log as it is sent, so an erasure reaches those that wait.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Outbox;
use super::sink::TIMEOUT;
use crate::audit::Record;
use crate::contract::{Error, Result};
use crate::gate::Gate;
use crate::store::Tx;

const LEASE: &str = "alerts";
const POLL: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Which alerts to send.
#[derive(Clone, Copy)]
pub(crate) enum Attempt {
    /// Only new ones, so that a receiver that is down does not slow every call.
    First,
    Again,
}

impl Outbox {
    /// Sends alerts until none is left, one fails, or a delivery's time is used up.
    pub(crate) async fn deliver_alerts(&self, gate: &Gate, attempt: Attempt) -> Result<()> {
        let Some(sink) = &self.alerts else { return Ok(()) };
        let next = || gate.blocking(move |gate| gate.store().read(|tx| next_alert(tx, attempt)));
        if next().await.flatten()?.is_none() {
            return Ok(());
        }
        // Whoever has the lease goes on to the end of the queue.
        let turn = gate.blocking(|gate| gate.store().try_lease(LEASE)).await.flatten()?;
        let (Some(_turn), started) = (turn, Instant::now()) else { return Ok(()) };
        while started.elapsed() < TIMEOUT
            && let Some((seq, body)) = next().await.flatten()?
        {
            let sent = sink.send(&format!("{body}\n"), "application/json").await;
            let delivered = sent.is_ok();
            gate.blocking(move |gate| gate.store().write(|tx| tx.note_alert(seq, delivered)))
                .await
                .flatten()?;
            sent.map_err(|cause| {
                Error::failed(format!(
                    "the alert in record {seq} could not be delivered: {cause}. It is kept, and will be sent again"
                ))
            })?;
        }
        Ok(())
    }

    /// Delivers alerts as they come, for as long as it is polled, and waits longer after each failure.
    pub(super) async fn keep_alerting(&self, gate: &Gate, warn: impl Fn(String)) {
        let mut wait = POLL;
        while self.alerts.is_some() {
            tokio::time::sleep(wait).await;
            let failure = self.deliver_alerts(gate, Attempt::Again).await.err();
            wait = if failure.is_some() { (wait * 2).min(LONGEST_WAIT) } else { POLL };
            failure.into_iter().for_each(|error| warn(error.to_string()));
        }
    }
}

fn next_alert(tx: &Tx<'_>, attempt: Attempt) -> Result<Option<(u64, Value)>> {
    let tries = match attempt {
        Attempt::First => 0,
        Attempt::Again => i64::MAX,
    };
    let Some(seq) = tx.next_alert(tries)? else { return Ok(None) };
    let mut found = None;
    tx.records_within(seq..seq + 1, None, false, |logged| {
        let payload = logged.body().and_then(|body| serde_json::from_slice::<Value>(body).ok());
        found = serde_json::from_slice::<Record>(logged.line).ok().map(|record| (record, payload));
        Ok(false)
    })?;
    let (Record { time, entry, .. }, payload) = found.ok_or_else(|| {
        Error::failed(format!("the alert in record {seq} cannot be read; run `seamgate audit verify`"))
    })?;
    let body = json!({
        "type": "alert", "seq": seq, "time": time, "status": entry.status, "rule": entry.rules.first(),
        "message": payload.as_ref().and_then(|payload| payload.get("message")),
        "id": entry.rule_ids.values().flatten().next(),
        "tool": entry.tool, "call": entry.call, "run": entry.run,
    });
    Ok(Some((seq, body)))
}
