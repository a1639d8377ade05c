//! The metrics that are read from the store, and so hold for every process that shares it.

use chrono::{DateTime, Utc};

use crate::audit::Record;
use crate::auditor::{self, Destinations};
use crate::contract::Result;
use crate::gate::Gate;
use crate::ledger::{ApprovalStatus, CallState};

/// A gauge's name, help and value.
pub(crate) type Gauge = (&'static str, &'static str, f64);

/// Reads the gauges, which count across all tenants.
pub(crate) fn read(gate: &Gate, destinations: &Destinations, announces: bool) -> Result<Vec<Gauge>> {
    let calls = gate.store().read(|tx| tx.unsettled_calls())?;
    // Telling a running call from one whose process has died needs the store's lock, so the lock is taken
    // only if a call is in flight.
    let unknown = match calls.iter().any(|call| call.state == CallState::InFlight) {
        true => gate.unknown_effects()?.len(),
        false => calls.len(),
    };
    let status = auditor::status(gate.store(), destinations)?;
    let publishes = destinations.publishes;
    gate.store().read(|tx| {
        let age = |since: Option<DateTime<Utc>>| {
            since.map_or(0.0, |then| (tx.now - then).as_seconds_f64().max(0.0))
        };
        let age_of_record = |seq: u64| {
            let mut time = None;
            tx.records_within(seq..seq.saturating_add(1), None, false, |logged| {
                time = serde_json::from_slice::<Record>(logged.line).ok().and_then(|it| it.time.parse().ok());
                Ok(false)
            })
            .map(|()| age(time))
        };
        let mut pending = tx.open_approvals()?;
        pending.retain(|approval| approval.status == ApprovalStatus::Pending);
        let unannounced = if announces { tx.unannounced_approvals()?.len() } else { 0 };
        let covered = if publishes { status.publication.published.unwrap_or(0) } else { status.signed };
        let failures = if publishes { status.publication.failures } else { 0 };
        Ok(vec![
            ("log_records", "Records in the log", status.records as f64),
            ("pending_approvals", "Requests that wait for a person", pending.len() as f64),
            (
                "oldest_approval_age_seconds",
                "How long the oldest has waited",
                age(pending.first().map(|first| first.created)),
            ),
            ("unknown_outcomes", "Calls that may or may not have taken effect", unknown as f64),
            ("halts", "Halts in force", tx.halts()?.len() as f64),
            (
                "checkpoint_age_seconds",
                "Age of the oldest record that no checkpoint covers",
                age_of_record(covered)?,
            ),
            ("checkpoint_failures", "Attempts in a row to publish that failed", failures as f64),
            (
                "checkpoint_contradicted",
                "Whether a published checkpoint shows that records were lost",
                f64::from(u8::from(status.contradiction.is_some())),
            ),
            (
                "witnesses_failing",
                "Witnesses whose last attempt failed",
                status.failing_witnesses().count() as f64,
            ),
            (
                "witness_age_seconds",
                "Age of the oldest record that too few witnesses have cosigned",
                if status.witnesses.is_empty() { 0.0 } else { age_of_record(status.witnessed.unwrap_or(0))? },
            ),
            (
                "outbox_backlog",
                "Alerts and announcements not yet delivered",
                (tx.queued_records()? + unannounced as u64) as f64,
            ),
        ])
    })
}
