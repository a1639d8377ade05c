//! What is sent about requests for approval: each new one, and what later happens to it.

use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::{Outbox, Sink, signature, sink, slack};
use crate::audit::Record;
use crate::contract::{Error, Result, json};
use crate::gate::Gate;
use crate::ledger::{Approval, ApprovalEvent};

/// How late an expiry or an escalation may be logged.
const CLOCK_TICK: Duration = Duration::from_millis(500);

/// Where the console shows a request. Links to it are kept in people's mail, so it never changes.
pub(crate) fn request_path(id: &str) -> String {
    format!("/console/requests/{id}")
}

pub(super) fn request_url(console: Option<&String>, id: &str) -> Option<String> {
    console.map(|origin| format!("{origin}{}", request_path(id)))
}

/// Logs each expiry and escalation when its time comes, for as long as it is polled.
pub(super) async fn keep_time(gate: &Gate, warn: impl Fn(String)) {
    let (mut has_more, mut has_warned) = (false, false);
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
        let (started, mut announced, mut failure) = (Instant::now(), 0, None);
        for approval in waiting {
            // One that the receiver refuses must not hold up the rest, nor a silent receiver the command.
            match self.announce_one(gate, sink, approval).await {
                Ok(sent) => announced += usize::from(sent),
                Err(error) if started.elapsed() >= sink::TIMEOUT => return Err(error),
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(announced), Err)
    }

    /// False if another process is at it, or has finished since the list was read.
    async fn announce_one(&self, gate: &Gate, sink: &Sink, approval: Approval) -> Result<bool> {
        let (id, asked) = (approval.id.clone(), approval.id.clone());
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
            // The request's `status` is that of now, and may have moved on.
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

    /// Of a request that has been erased, only the id is left.
    fn describe(&self, event: ApprovalEvent, id: &str, approval: Option<&Approval>) -> Map<String, Value> {
        let mut fields = match approval.map(Approval::summary) {
            Some(Value::Object(fields)) => fields,
            _ => Map::from_iter([("id".into(), id.into())]),
        };
        // They are not masked, and no erasure could reach them where this goes.
        fields.remove("lookups");
        fields.insert("type".into(), format!("approval_{}", json::word(&event)).into());
        fields.extend(request_url(self.console.get(), id).map(|url| ("url".into(), url.into())));
        fields
    }
}

/// `None` if it has been erased.
pub(super) async fn read_approval(gate: &Gate, id: &str) -> Result<Option<Approval>, String> {
    let id = id.to_owned();
    let read = gate.blocking(move |gate| gate.store().read_once(|tx| tx.approval(&id)));
    read.await.flatten().map_err(|error| error.to_string())
}
