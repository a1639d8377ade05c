//! Publishing checkpoints. Each covers all the records before it, so a retry sends the newest.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::Sink;
use super::sink::TIMEOUT;
use crate::auditor::{self, Destinations, Signed, Status};
use crate::contract::{Error, Result};
use crate::gate::Gate;
use crate::store::Lease;

const LEASE: &str = "publish";
pub(super) const POLL: Duration = Duration::from_millis(25);
/// The longest wait before a failed publication is retried, or a due one is noticed.
pub(super) const RETRY: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub(crate) enum Destination {
    Folder(PathBuf),
    Sink(Sink),
}

/// When records that are not published yet should be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum When {
    Now,
    /// If the interval has passed since any process last tried.
    Due,
}

#[derive(Debug, Clone)]
pub(crate) struct Publisher {
    pub destination: Option<Destination>,
    pub interval: Duration,
}

impl Default for Publisher {
    fn default() -> Self {
        Self { destination: None, interval: Duration::from_secs(60) }
    }
}

impl Publisher {
    /// Signs and publishes, even if the log has not grown.
    pub(crate) async fn publish(&self, gate: &Gate) -> Result<Signed> {
        let destination = self.destination.as_ref().ok_or_else(|| {
            Error::config("there is nowhere to publish to; set `publish.folder`, `publish.url` or `publish.command` in `[audit]`")
        })?;
        attempt(gate, destination, acquire_lease(gate, LEASE).await?).await
    }

    /// Signs a checkpoint, and publishes it if `when` calls for that. After a failed publication, this
    /// returns an error until an attempt succeeds.
    pub(super) async fn flush(&self, gate: &Gate, when: When) -> Result<()> {
        let published = self.catch_up(gate, when).await;
        sign(gate).await?;
        published?;
        if self.destination.is_none() {
            return Ok(());
        }
        status(gate).await?.publication.error.map_or(Ok(()), |cause| Err(unpublished(cause)))
    }

    /// Publishes at each interval, or only signs if there is no destination. It may be dropped at
    /// any point: an attempt that is cut off is made again.
    pub(super) async fn keep_up(&self, gate: &Gate, warn: impl Fn(String)) -> Infallible {
        loop {
            let kept_up = if self.destination.is_some() {
                // Other processes' attempts change when the next one is due, so poll much more often than the
                // interval.
                tokio::time::sleep((self.interval.min(RETRY) / 10).max(POLL)).await;
                self.catch_up(gate, When::Due).await
            } else {
                tokio::time::sleep(self.interval.max(POLL)).await;
                sign(gate).await.map(drop)
            };
            if let Err(error) = kept_up {
                warn(error.to_string());
            }
        }
    }

    pub(crate) async fn catch_up(&self, gate: &Gate, when: When) -> Result<()> {
        let Some(destination) = &self.destination else { return Ok(()) };
        if !self.is_wanted(gate, when).await? {
            return Ok(());
        }
        let lease = match when {
            // Wait for the lease, because its holder may have signed before the latest records were written.
            When::Now => Some(acquire_lease(gate, LEASE).await?),
            When::Due => gate.store().try_lease(LEASE)?,
        };
        match lease {
            Some(lease) if self.is_wanted(gate, when).await? => {
                attempt(gate, destination, lease).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    async fn is_wanted(&self, gate: &Gate, when: When) -> Result<bool> {
        let status = status(gate).await?;
        let wait = if status.is_failing() { self.interval.min(RETRY) } else { self.interval };
        // An attempt in the future means that the clock was set back, which must not stop publication.
        let since =
            status.publication.attempted_at.and_then(|then| (gate.store().now() - then).to_std().ok());
        let due = when == When::Now || since.is_none_or(|since| since >= wait);
        Ok(due && (status.unpublished() > 0 || status.is_failing()))
    }
}

/// Waits for the named lease. One process holds it at a time, so that checkpoints are sent in order.
pub(super) async fn acquire_lease(gate: &Gate, name: &str) -> Result<Lease> {
    let started = Instant::now();
    while started.elapsed() < 2 * TIMEOUT {
        if let Some(lease) = gate.store().try_lease(name)? {
            return Ok(lease);
        }
        tokio::time::sleep(POLL).await;
    }
    Err(unpublished("another publication is taking too long"))
}

async fn attempt(gate: &Gate, destination: &Destination, lease: Lease) -> Result<Signed> {
    let delivered = deliver(gate, destination).await;
    let outcome = delivered.as_ref().map(|signed| signed.tree.size()).map_err(ToString::to_string);
    // The closure keeps the lease until the outcome is stored, even if this future is dropped.
    let note = move |gate: &Gate| {
        let _lease = lease;
        gate.store().write(|tx| tx.note_publication(outcome))
    };
    let noted = gate.blocking(note).await.flatten();
    let signed = delivered.map_err(unpublished)?;
    noted.map(|()| signed)
}

async fn deliver(gate: &Gate, destination: &Destination) -> Result<Signed> {
    let signed = gate.blocking(|gate| auditor::checkpoint_with_cosignatures(gate.store())).await.flatten()?;
    match destination.clone() {
        Destination::Folder(folder) => {
            let deposit = move |gate: &Gate| {
                auditor::note_contradiction(gate.store(), &folder)?;
                auditor::deposit(&folder, &signed).map(|()| signed)
            };
            gate.blocking(deposit).await.flatten()
        }
        Destination::Sink(sink) => {
            sink.send(&signed.text, "text/plain; charset=utf-8").await.map_err(Error::failed)?;
            Ok(signed)
        }
    }
}

async fn sign(gate: &Gate) -> Result<Signed> {
    gate.blocking(|gate| auditor::checkpoint(gate.store())).await.flatten()
}

async fn status(gate: &Gate) -> Result<Status> {
    let destinations = Destinations { publishes: true, ..Destinations::default() };
    gate.blocking(move |gate| auditor::status(gate.store(), &destinations)).await.flatten()
}

fn unpublished(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!(
        "the checkpoint could not be published: {cause}. Nothing is lost, and `seamgate audit checkpoint --publish` tries again"
    ))
}
