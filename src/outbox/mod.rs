//! Telling the outside world. What is to be told waits in the store, so a failure loses nothing.

mod alerts;
mod publish;
mod sink;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

pub(crate) use alerts::Attempt;
pub(crate) use publish::{Destination, Publisher, When};
use serde_json::json;
pub use sink::Sink;

use crate::contract::{Error, Result};
use crate::gate::Gate;
use crate::ledger::Approval;

#[derive(Debug, Clone, Default)]
pub(crate) struct Outbox {
    /// Where new requests for approval are announced.
    pub approvals: Option<Sink>,
    pub alerts: Option<Sink>,
    /// The origin of the console that announcements link to, once that is known.
    pub console: Arc<OnceLock<String>>,
    pub checkpoints: Publisher,
}

impl Outbox {
    /// Announces the requests that have not been announced yet, and says how many there were.
    pub(crate) async fn announce(&self, gate: &Gate) -> Result<usize> {
        let Some(sink) = &self.approvals else { return Ok(0) };
        let waiting =
            gate.blocking(|gate| gate.store().read(|tx| tx.unannounced_approvals())).await.flatten()?;
        let (started, mut announced, mut failure) = (Instant::now(), 0, None);
        for approval in waiting {
            // One that the receiver refuses must not hold up the rest, nor a silent receiver the command.
            match announce_one(gate, sink, self.console.get(), approval).await {
                Ok(sent) => announced += usize::from(sent),
                Err(error) if started.elapsed() >= sink::TIMEOUT => return Err(error),
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(announced), Err)
    }

    /// Publishes checkpoints and delivers alerts, for as long as it is polled.
    pub(crate) async fn keep_up(&self, gate: &Gate, warn: impl Fn(String)) -> Infallible {
        tokio::join!(self.checkpoints.keep_up(gate, &warn), self.keep_alerting(gate, &warn)).0
    }

    /// Announces, and signs a checkpoint over all that has been recorded, which is published `when` says.
    /// Returns what went wrong.
    pub(crate) async fn flush(&self, gate: &Gate, when: When) -> Vec<String> {
        let announced = self.announce(gate).await.map(drop);
        let alerted = self.deliver_alerts(gate, Attempt::Again).await;
        let signed = self.checkpoints.flush(gate, when).await;
        [announced, alerted, signed]
            .into_iter()
            .filter_map(Result::err)
            .map(|error| error.to_string())
            .collect()
    }
}

/// Where the console shows a request. Links to it are kept in people's mail, so it never changes.
pub(crate) fn request_path(id: &str) -> String {
    format!("/console/requests/{id}")
}

/// False if another process is at it, or has finished since the list was read.
async fn announce_one(
    gate: &Gate,
    sink: &Sink,
    console: Option<&String>,
    approval: Approval,
) -> Result<bool> {
    let (id, asked) = (approval.id.clone(), approval.id.clone());
    let Some(_lease) = gate.store().try_lease(&id)? else { return Ok(false) };
    if gate.blocking(move |gate| gate.store().read(|tx| tx.is_announced(&asked))).await.flatten()? {
        return Ok(false);
    }
    let mut body = approval.summary();
    if let Some(fields) = body.as_object_mut() {
        // They are not masked, and no erasure could reach them where this goes.
        fields.remove("lookups");
        fields.insert("type".into(), json!("approval_requested"));
        fields.extend(console.map(|origin| ("url".into(), json!(format!("{origin}{}", request_path(&id))))));
    }
    sink.send(&format!("{body}\n"), "application/json").await.map_err(|cause| {
        Error::failed(format!(
            "{id} could not be announced: {cause}. It is still in `seamgate approvals list`, and `seamgate approvals announce` tries again"
        ))
    })?;
    gate.blocking(move |gate| gate.store().write(|tx| tx.mark_announced(&id))).await.flatten()?;
    Ok(true)
}
