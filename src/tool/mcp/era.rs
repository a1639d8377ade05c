//! Choosing the era in which to speak to a server that has both.

use std::sync::atomic::Ordering;

use super::Upstream;

impl Upstream {
    /// Connects again with the handshake, unless the server has been used. A tool that sends its own
    /// elicitation has no way to do so in the stateless era, and would work only without the proxy.
    pub(crate) async fn prefer_handshake(&self) {
        let mut settled = self.board.era_is_settled.lock().await;
        // One that has never answered must not hold up the client.
        if !self.offers(|_| true) || std::mem::replace(&mut *settled, true) || self.has_handshake() {
            return;
        }
        let before = self.definitions(false).await.ok();
        self.hang_up(true).await;
        // Other definitions would all be held.
        if before.is_none() || self.definitions(true).await.ok() != before {
            self.hang_up(false).await;
        }
    }

    /// From now on the server may have state, which a new connection would lose.
    pub(super) async fn settle_era(&self) {
        *self.board.era_is_settled.lock().await = true;
    }

    /// The next request connects again.
    async fn hang_up(&self, then_shake_hands: bool) {
        self.board.shakes_hands.store(then_shake_hands, Ordering::SeqCst);
        self.close().await;
        self.link.lock().await.take();
    }
}
