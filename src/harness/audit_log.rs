//! What a [`Harness`] does with its log: verifying, reading, exporting and looking after it.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::Harness;
use crate::audit::Verification;
use crate::auditor::{
    self, AuditRecord, Destinations, Export, ExportOptions, Filter, Page, Signed, Take, VerifyOptions,
};
use crate::contract::Result;
use crate::gate::Gate;
use crate::outbox::{Destination, When};
use crate::replay::{ReplayOptions, replay_log};

/// How often the search index is extended and the retention period is applied.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(2);
const UPKEEP_RETRY: Duration = Duration::from_secs(60);

impl Harness {
    /// Checks the whole log in the store. Damage is a report that is not `ok`, rather than an error.
    pub fn verify(&self) -> Result<Verification> {
        auditor::verify_store(self.gate().store(), &VerifyOptions::default())
    }

    /// Does what [`verify`](Self::verify) does, and makes each decision again. This harness's Rust
    /// policies stand in for those of the same name, which `audit verify --replay` cannot run.
    pub fn verify_with_replay(&self) -> Result<Verification> {
        let options = ReplayOptions { native: &self.reloader.sources.native, ..ReplayOptions::default() };
        replay_log(&options, |reader| {
            auditor::verify_store(self.gate().store(), &VerifyOptions { reader, ..VerifyOptions::default() })
        })
    }

    /// Signs a checkpoint now, publishes it, and returns its text. A run does this when it ends.
    pub async fn publish_checkpoint(&self) -> Result<String> {
        Ok(self.publish().await?.text)
    }

    /// Signs and publishes a checkpoint at each interval, for as long as the future is polled. It also sends
    /// queued alerts and events, logs each expiry and escalation of a request for approval, asks witnesses to
    /// cosign, sends spans, extends the search index and applies the retention period. `warn` is called for
    /// each failure. Use it in programs that use [`call`](Self::call) or the gate without starting runs.
    pub async fn keep_publishing(&self, warn: impl Fn(String)) -> Infallible {
        let outbox = self.runtime.outbox.keep_up(self.gate(), &warn);
        tokio::join!(outbox, self.keep_index(&warn), self.keep_retention(&warn)).0
    }

    pub(crate) async fn publish(&self) -> Result<Signed> {
        self.runtime.outbox.publish(self.gate()).await
    }

    /// Publishes a checkpoint only if there is a destination and the interval has passed. It does not wait
    /// for witnesses.
    pub(crate) async fn publish_if_due(&self) -> Result<()> {
        self.runtime.outbox.checkpoints.catch_up(self.gate(), When::Due).await
    }

    /// The key that verifies this log's checkpoints, to give to an auditor. It is made on first use.
    pub fn verifier_key(&self) -> Result<String> {
        Ok(auditor::verifier_key(self.gate().store())?.to_string())
    }

    /// Up to `most` of the store's records, from the record `from` on. It does not verify the chain.
    pub fn records(&self, from: u64, most: u64) -> Result<Vec<AuditRecord>> {
        let page = Page { after: from.checked_sub(1), before: None, take: Take::First(most) };
        let mut found = Vec::new();
        auditor::search(self.gate().store(), &Filter::default(), page, |told| {
            AuditRecord::of(told).map(|record| found.push(record))
        })?;
        Ok(found)
    }

    /// Writes the log to a new or empty `folder`, with a signed checkpoint. With `payloads`, it has names,
    /// arguments, results and the policies too. It is an error if there are witnesses, and too few cosign.
    pub async fn export(&self, folder: impl AsRef<Path>, payloads: bool) -> Result<Export> {
        let folder = folder.as_ref().to_owned();
        let witnessing = &self.runtime.outbox.witnessing;
        let cosigned =
            if witnessing.is_on() { Some(witnessing.cosign(self.gate()).await?.enough()?) } else { None };
        let write = move |gate: &Gate| {
            let options = ExportOptions { payloads, cosigned, ..ExportOptions::default() };
            auditor::export(gate.store(), &folder, &options).map(|_| Export::at(&folder))
        };
        self.gate().blocking(write).await.flatten()
    }

    async fn keep_index(&self, warn: impl Fn(String)) -> Infallible {
        loop {
            match self.gate().blocking(|gate| auditor::index_more(gate.store())).await.flatten() {
                Ok(true) => tokio::time::sleep(UPKEEP_INTERVAL / 20).await,
                Ok(false) => tokio::time::sleep(UPKEEP_INTERVAL).await,
                Err(error) => {
                    warn(format!("the search index could not be extended: {error}"));
                    tokio::time::sleep(UPKEEP_RETRY).await;
                }
            }
        }
    }

    async fn keep_retention(&self, warn: impl Fn(String)) -> Infallible {
        // An erasure can take minutes, and must not keep a process from stopping.
        let stop = CancellationToken::new();
        let _when_dropped = stop.clone().drop_guard();
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            let retention = self.retention;
            let stop = stop.clone();
            let erase = move |gate: &Gate| retention.keep_up(gate, &|| stop.is_cancelled());
            if let Err(error) = self.gate().blocking(erase).await.flatten() {
                warn(format!("what is past its retention could not be erased: {error}"));
                tokio::time::sleep(UPKEEP_RETRY).await;
            }
        }
    }

    pub(crate) fn destinations(&self) -> Destinations {
        let outbox = &self.runtime.outbox;
        let destination = outbox.checkpoints.destination.as_ref();
        Destinations {
            publishes: destination.is_some(),
            folder: if let Some(Destination::Folder(folder)) = destination {
                Some(folder.clone())
            } else {
                None
            },
            witnesses: outbox.witnessing.witnesses.clone(),
        }
    }
}
