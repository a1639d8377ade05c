//! Looking up static tokens in the store. Concurrent requests with the same token share one read.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use crate::admin::tokens;
use crate::contract::fair::Holder;
use crate::contract::{Error, lock};
use crate::door::http::lanes::{Lane, Lanes};
use crate::door::http::problem::ApiResult;
use crate::gate::Gate;
use crate::ledger::Token;

type Waiter = oneshot::Sender<ApiResult<Option<Token>>>;

pub(super) struct TokenLookup {
    gate: Gate,
    lanes: Arc<Lanes>,
    /// The requests waiting for each token's next read. A request never joins a read that has begun, because
    /// that read could miss a revocation committed before the request arrived.
    waiting: Mutex<HashMap<blake3::Hash, Vec<Waiter>>>,
}

impl TokenLookup {
    pub(super) fn new(gate: Gate, lanes: Arc<Lanes>) -> Arc<Self> {
        Arc::new(Self { gate, lanes, waiting: Mutex::default() })
    }

    /// The token with this secret, if it is in force.
    pub(super) async fn find(self: &Arc<Self>, secret: &str) -> ApiResult<Option<Token>> {
        let digest = blake3::hash(secret.as_bytes());
        let (waiter, found) = oneshot::channel();
        if self.join(digest, waiter) {
            // The read has its own task, so that the other waiters are answered even if this client
            // disconnects.
            tokio::spawn(Arc::clone(self).read(secret.into(), digest));
        }
        found.await.map_err(|_| Error::failed("the look-up of a token was interrupted"))?
    }

    /// Adds `waiter`, and returns whether it is the first. The first waiter must start the read.
    fn join(&self, digest: blake3::Hash, waiter: Waiter) -> bool {
        let mut waiting = lock(&self.waiting);
        let waiters = waiting.entry(digest).or_default();
        waiters.push(waiter);
        waiters.len() == 1
    }

    async fn read(self: Arc<Self>, secret: String, digest: blake3::Hash) {
        let slot = self.lanes.enter(Lane::Credentials, credential_holder(secret.as_bytes())).await;
        let lookup = Arc::clone(&self);
        match slot {
            Ok(slot) => {
                let read = move |gate: &Gate| {
                    let _slot = slot;
                    lookup.answer(digest, || Ok(tokens::find(gate, &secret)?));
                };
                // If the read is interrupted, its waiters learn that from their closed channels.
                let _ = self.gate.blocking(read).await;
            }
            Err(problem) => lookup.answer(digest, || Err(problem)),
        }
    }

    fn answer(&self, digest: blake3::Hash, read: impl FnOnce() -> ApiResult<Option<Token>>) {
        let waiters = lock(&self.waiting).remove(&digest).unwrap_or_default();
        if waiters.iter().all(Waiter::is_closed) {
            return;
        }
        let found = read();
        for waiter in waiters {
            let _ = waiter.send(found.clone());
        }
    }
}

/// The fair-share identity of a caller who is not yet authenticated. Until the credential has been looked up,
/// nothing else distinguishes callers.
pub(super) fn credential_holder(credential: &[u8]) -> Holder {
    Holder::new(credential, ())
}
