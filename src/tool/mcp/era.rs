//! Choosing the protocol for a server that supports both: the older one with a handshake, or the stateless
//! one.

use std::sync::atomic::Ordering;

use super::Upstream;

impl Upstream {
    /// Reconnects with the older protocol, unless the server has already been used. A tool that sends its own
    /// elicitation request cannot do so in the stateless protocol, so it would break behind the proxy.
    pub(crate) async fn prefer_handshake(&self) {
        let mut settled = self.router.era_is_settled.lock().await;
        // Skip a server that has never answered, so that it does not delay the client.
        if !self.offers(|_| true) || std::mem::replace(&mut *settled, true) || self.has_handshake() {
            return;
        }
        let before = self.definitions(false).await.ok();
        self.disconnect(true).await;
        // Switch back if the definitions differ, since they would no longer match their pins.
        if before.is_none() || self.definitions(true).await.ok() != before {
            self.disconnect(false).await;
        }
    }

    /// Fixes the choice of protocol. From now on the server may have state, which a new connection would
    /// lose.
    pub(super) async fn settle_era(&self) {
        *self.router.era_is_settled.lock().await = true;
    }

    /// Closes the connection. The next request reconnects, with a handshake if `use_handshake` is true.
    async fn disconnect(&self, use_handshake: bool) {
        self.router.uses_handshake.store(use_handshake, Ordering::SeqCst);
        self.close().await;
        self.link.lock().await.take();
    }
}
