//! Telling the outside world. What is to be told waits in the store, so a failure loses nothing.

mod sink;

use serde_json::json;
pub use sink::Sink;

use crate::auditor;
use crate::contract::{Error, Result};
use crate::gate::Gate;

#[derive(Debug, Clone, Default)]
pub(crate) struct Outbox {
    /// Where new requests for approval are announced.
    pub approvals: Option<Sink>,
}

impl Outbox {
    /// Announces the requests that have not been announced yet, and says how many there were.
    pub(crate) async fn announce(&self, gate: &Gate) -> Result<usize> {
        let Some(sink) = &self.approvals else { return Ok(0) };
        let mut announced = 0;
        for approval in
            gate.blocking(|gate| gate.store().read(|tx| tx.unannounced_approvals())).await.flatten()?
        {
            // Another process may be at it, or have finished since the list was read.
            let Some(_lease) = gate.store().try_lease(&approval.id)? else { continue };
            let id = approval.id.clone();
            let asked = id.clone();
            if gate.blocking(move |gate| gate.store().read(|tx| tx.is_announced(&asked))).await.flatten()? {
                continue;
            }
            let mut body = approval.summary();
            body.as_object_mut().map(|fields| fields.insert("type".into(), json!("approval_requested")));
            sink.send(&format!("{body}\n"), "application/json").await.map_err(|cause| {
                Error::failed(format!(
                    "{id} could not be announced: {cause}. It is still in `seamgate approvals list`, and `seamgate approvals announce` tries again"
                ))
            })?;
            gate.blocking(move |gate| gate.store().write(|tx| tx.mark_announced(&id))).await.flatten()?;
            announced += 1;
        }
        Ok(announced)
    }

    /// Announces, and signs a checkpoint over all that has been recorded. Returns what went wrong.
    pub(crate) async fn flush(&self, gate: &Gate) -> Vec<String> {
        let announced = self.announce(gate).await.map(drop);
        let signed = gate.blocking(|gate| auditor::checkpoint(gate.store())).await.flatten().map(drop);
        [announced, signed].into_iter().filter_map(Result::err).map(|error| error.to_string()).collect()
    }
}
