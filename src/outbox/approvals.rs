//! What is sent about requests for approval: each new one, and what later happens to it.

use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::request::{read_approval, request_url};
use super::{Outbox, Sink, signature, sink, slack};
use crate::audit::Record;
use crate::contract::{Error, Result, json};
use crate::gate::Gate;
use crate::ledger::{Approval, ApprovalEvent};

/// How late an expiry or an escalation may be logged.
const CLOCK_TICK: Duration = Duration::from_millis(500);

/// Logs each expiry and escalation when its time comes, for as long as it is polled.
pub(super) async fn keep_logging_deadlines(gate: &Gate, warn: impl Fn(String)) {
    let mut has_more = false;
    let mut has_warned = false;
    loop {
        if !has_more {
            tokio::time::sleep(CLOCK_TICK).await;
        }
        let logged = gate.blocking(Gate::log_due_approvals).await.flatten();
        if let (Err(error), false) = (&logged, has_warned) {
            warn(format!("expiries and escalations will be logged late: {error}"));
        }
        (has_more, has_warned) = (matches!(logged, Ok(true)), logged.is_err());
    }
}

impl Outbox {
    pub(crate) fn announces_requests(&self, gate: &Gate) -> bool {
        self.approvals.is_some()
            && gate.settings().subscriptions.approval_events.contains(&ApprovalEvent::Requested)
    }

    /// Announces the requests that have not been announced yet, and says how many there were.
    pub(super) async fn announce_requests(&self, gate: &Gate) -> Result<usize> {
        let Some(sink) = self.approvals.as_ref().filter(|_| self.announces_requests(gate)) else {
            return Ok(0);
        };
        let waiting =
            gate.blocking(|gate| gate.store().read(|tx| tx.unannounced_approvals())).await.flatten()?;
        let started = Instant::now();
        let mut announced = 0;
        let mut failure = None;
        for approval in waiting {
            // Continue after a failure, so that one refused announcement does not block the rest. Stop after
            // the timeout, so that an unresponsive receiver does not block the caller.
            match self.announce_one(gate, sink, approval).await {
                Ok(sent) => announced += usize::from(sent),
                Err(error) if started.elapsed() >= sink::TIMEOUT => return Err(error),
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(announced), Err)
    }

    /// Returns false if another process is announcing the request, or has done so since the list was read.
    async fn announce_one(&self, gate: &Gate, sink: &Sink, approval: Approval) -> Result<bool> {
        let id = approval.id.clone();
        let asked = approval.id.clone();
        let Some(_lease) = gate.store().try_lease(&id)? else { return Ok(false) };
        if gate.blocking(move |gate| gate.store().read(|tx| tx.is_announced(&asked))).await.flatten()? {
            return Ok(false);
        }
        let body = match sink.is_for_slack() {
            true => slack::Request::new(&approval, self.console.get()).message(),
            false => self.describe(ApprovalEvent::Requested, &id, Some(&approval)).into(),
        };
        sink.send_json(&format!("msg_{id}"), &body).await.map_err(|cause| {
            Error::failed(format!(
                "{id} could not be announced: {cause}. It is still in `seamgate approvals list`, and `seamgate approvals announce` tries again"
            ))
        })?;
        gate.blocking(move |gate| gate.store().write(|tx| tx.mark_announced(&id))).await.flatten()?;
        Ok(true)
    }

    pub(super) async fn send_event(&self, gate: &Gate, record: &Record) -> Result<(), String> {
        let entry = &record.entry;
        let (Some(sink), Some(event), Some(id)) =
            (&self.approvals, ApprovalEvent::of(entry), &entry.approval)
        else {
            return Ok(());
        };
        let approval = read_approval(gate, id).await?;
        let body = if sink.is_for_slack() {
            let Some(approval) = &approval else { return Ok(()) };
            slack::Request::new(approval, self.console.get()).with_outcome(gate).await?.message()
        } else {
            let mut fields = self.describe(event, id, approval.as_ref());
            fields.extend([("seq".into(), record.seq.into()), ("time".into(), json!(record.time))]);
            // The summary's `status` is the current one, which may have changed since this event. The record
            // has the event's own status.
            fields.extend(match event {
                ApprovalEvent::Answered => vec![("answer".into(), json!(entry.status))],
                ApprovalEvent::Executed => {
                    let id = entry.call.clone().unwrap_or_default();
                    let call = gate
                        .blocking(move |gate| gate.call(&id))
                        .await
                        .flatten()
                        .map_err(|error| error.to_string())?;
                    let is_error =
                        call.as_ref().and_then(|call| call.body()).is_some_and(|body| body.is_error);
                    let outcome = entry
                        .status
                        .as_deref()
                        .map(|status| if is_error && status == "done" { "error" } else { status });
                    vec![("outcome".into(), json!(outcome)), ("call".into(), json!(entry.call))]
                }
                _ => Vec::new(),
            });
            fields.into()
        };
        sink.send_json(&signature::id_of(record), &body).await
    }

    /// The JSON fields of an event. If the request has been erased, only its id is known.
    fn describe(&self, event: ApprovalEvent, id: &str, approval: Option<&Approval>) -> Map<String, Value> {
        let mut fields = match approval.map(Approval::summary) {
            Some(Value::Object(fields)) => fields,
            _ => Map::from_iter([("id".into(), id.into())]),
        };
        // Look-up results are not masked, and could not be erased at the receiver, so they are not sent.
        fields.remove("lookups");
        fields.insert("type".into(), format!("approval_{}", json::word(&event)).into());
        fields.extend(request_url(self.console.get(), id).map(|url| ("url".into(), url.into())));
        fields
    }
}
