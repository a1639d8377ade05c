//! Having witnesses cosign checkpoints, over C2SP's tlog-witness protocol. No call waits for one.

use std::convert::Infallible;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use futures_util::future::join_all;
use reqwest::StatusCode;
use url::Url;

use super::When;
use super::publish::{POLL, RETRY, acquire_lease};
use crate::audit::{SignedCheckpoint, Tree, WitnessKey, Witnesses};
use crate::auditor::{self, Signed};
use crate::contract::limits::WITNESS_ANSWER_BYTES;
use crate::contract::text::counted;
use crate::contract::{Error, Result};
use crate::gate::Gate;
use crate::net;
use crate::store::{Lease, Tx, WitnessState};

const LEASE: &str = "witnesses";
const TIMEOUT: Duration = Duration::from_secs(3);
/// How many requests are made to one witness. It may know a different tree size than we expect, and that size
/// may change again while we build the proof.
const TRIES: usize = 3;

#[derive(Debug, Clone, Default)]
pub(crate) struct Witnessing {
    pub witnesses: Witnesses,
    /// Each witness's `add-checkpoint` URL, in the same order as `witnesses`.
    pub urls: Vec<Url>,
}

/// A checkpoint with the cosignatures that it got.
pub(crate) struct Cosigned {
    pub signed: Signed,
    /// The error message, if there are fewer cosignatures than the quorum.
    pub shortfall: Option<String>,
}

impl Cosigned {
    pub(crate) fn enough(self) -> Result<Signed> {
        self.shortfall.map_or(Ok(self.signed), |why| Err(Error::failed(why)))
    }
}

impl Witnessing {
    pub(crate) fn is_on(&self) -> bool {
        !self.urls.is_empty()
    }

    /// Signs the log as it is now, and asks every witness.
    pub(crate) async fn cosign(&self, gate: &Gate) -> Result<Cosigned> {
        self.ask(gate, acquire_lease(gate, LEASE).await?, &|_| true).await
    }

    pub(super) async fn keep_up(&self, gate: &Gate, interval: Duration, warn: impl Fn(String)) -> Infallible {
        if !self.is_on() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep((interval.min(RETRY) / 10).max(POLL)).await;
            self.catch_up(gate, interval, When::Due)
                .await
                .err()
                .into_iter()
                .for_each(|error| warn(error.to_string()));
        }
    }

    /// Asks the witnesses to cosign if the log has grown and `when` calls for it. A witness that has failed
    /// is skipped until its retry is due.
    pub(super) async fn catch_up(&self, gate: &Gate, interval: Duration, when: When) -> Result<()> {
        if !self.is_on() {
            return Ok(());
        }
        let read = |gate: &Gate| gate.store().read(|tx| Ok((tx.witnesses()?, tx.log_size()?)));
        let (states, size) = gate.blocking(read).await.flatten()?;
        let now = gate.store().now();
        let has_waited = |state: &WitnessState, wait| {
            state.attempted_at.and_then(|then| (now - then).to_std().ok()).is_none_or(|since| since >= wait)
        };
        let may_be_asked =
            |state: &WitnessState| state.error.is_none() || has_waited(state, interval.min(RETRY));
        let is_due = |key: &WitnessKey| {
            states.get(key.name()).is_none_or(|state| match state.error {
                Some(_) => may_be_asked(state),
                None => state.size < size && (when == When::Now || has_waited(state, interval)),
            })
        };
        let lease =
            if self.witnesses.keys().iter().any(is_due) { gate.store().try_lease(LEASE)? } else { None };
        let Some(lease) = lease else { return Ok(()) };
        self.ask(gate, lease, &may_be_asked).await?.enough().map(drop)
    }

    async fn ask(
        &self,
        gate: &Gate,
        lease: Lease,
        may_be_asked: &(dyn Fn(&WitnessState) -> bool + Sync),
    ) -> Result<Cosigned> {
        let sign =
            |gate: &Gate| Ok((auditor::checkpoint(gate.store())?, gate.store().read(|tx| tx.witnesses())?));
        let (signed, mut states) = gate.blocking(sign).await.flatten()?;
        let mut checkpoint = SignedCheckpoint::parse(signed.text.as_bytes()).map_err(Error::failed)?;
        let mut asked = Vec::new();
        for (key, url) in self.witnesses.keys().iter().zip(&self.urls) {
            let state = states.entry(key.name().into()).or_default();
            asked.extend(may_be_asked(state).then(|| (key, url, state.tree())));
        }
        let answers =
            join_all(asked.iter().map(|(_, url, known)| add_checkpoint(gate, url, known, &signed))).await;
        for ((key, ..), answer) in asked.iter().zip(answers) {
            let wrong_key = || "its answer has no cosignature by its `key`".to_owned();
            let cosigned =
                answer.and_then(|lines| key.add_cosignature(&checkpoint, &lines).ok_or_else(wrong_key));
            let outcome = cosigned.map(|cosigned| checkpoint = cosigned).map(|()| &signed.tree);
            states.entry(key.name().into()).or_default().note(outcome, gate.store().now());
        }

        let got = self.witnesses.of(&checkpoint).len();
        let needed = self.witnesses.quorum();
        let failed =
            self.witnesses.keys().iter().filter_map(|key| {
                Some(format!("{}: {}", key.name(), states.get(key.name())?.error.as_ref()?))
            });
        let shortfall = (got < needed).then(|| {
            let failed = failed.collect::<Vec<_>>().join("; ");
            format!("the checkpoint has {} and needs {needed} ({failed})", counted(got, "cosignature"))
        });
        let text = checkpoint.to_text();
        let kept = shortfall.is_none().then(|| text.clone());
        // The closure keeps the lease until the outcome is stored, even if this future is dropped.
        let note = move |gate: &Gate| {
            let _lease = lease;
            let keep = |tx: &Tx<'_>| kept.iter().try_for_each(|text| tx.set_cosigned_checkpoint(text));
            gate.store().write(|tx| tx.set_witnesses(&states).and_then(|()| keep(tx)))
        };
        gate.blocking(note).await.flatten()?;
        Ok(Cosigned { signed: Signed { text, ..signed }, shortfall })
    }
}

/// Sends a checkpoint to a witness, and returns its signature lines. `known` is the tree that it last
/// cosigned, as far as we know.
async fn add_checkpoint(gate: &Gate, url: &Url, known: &Tree, signed: &Signed) -> Result<String, String> {
    const OTHER_HISTORY: &str = "it has cosigned another history of this log, as it would after a restore from a \
                                 backup, or if the log had been rewritten";
    let size = signed.tree.size();
    let mut old = known.size();
    for _ in 0..TRIES {
        if old > size {
            return Err(format!(
                "{OTHER_HISTORY}: it has seen {}, and the log has {size}",
                counted(old, "record")
            ));
        }
        let known = known.clone();
        let prove = move |gate: &Gate| auditor::consistency_proof(gate.store(), &known, old..size);
        let proof = gate.blocking(prove).await.flatten().map_err(|error| error.to_string())?;
        let proof: String = proof.iter().map(|hash| BASE64.encode(hash) + "\n").collect();
        let (status, answer) = post(url, format!("old {old}\n{proof}\n{}", signed.text)).await?;
        match (status, answer.trim().parse()) {
            (StatusCode::OK, _) => return Ok(answer),
            // A conflict with a different size means that we must prove from that size. Older witnesses also
            // answer 409, with the size that was sent, for a different root.
            (StatusCode::CONFLICT, Ok(its_size)) if its_size != old => old = its_size,
            (StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY, _) => return Err(OTHER_HISTORY.into()),
            (StatusCode::FORBIDDEN | StatusCode::NOT_FOUND, _) => {
                return Err(format!(
                    "it answered HTTP {status}; check its `url`, and give it the key that `seamgate audit key` prints"
                ));
            }
            _ => return Err(format!("it answered HTTP {status}")),
        }
    }
    Err("its size keeps changing, so something else is sending it this log's checkpoints".into())
}

async fn post(url: &Url, body: String) -> Result<(StatusCode, String), String> {
    let client = net::client().map_err(|error| error.to_string())?;
    let response = client.post(url.clone()).timeout(TIMEOUT).body(body).send().await.map_err(net::cause)?;
    let status = response.status();
    let answer = net::body_within(response, WITNESS_ANSWER_BYTES).await?;
    Ok((status, String::from_utf8_lossy(&answer).into()))
}
