//! Connections that carry a call's own credential. Each principal has theirs, since a server may tie a session to a user.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast;

use super::{Server, Upstream, Watch};
use crate::contract::limits::MCP_PERSONAL_CONNECTIONS;
use crate::contract::{Principal, Result, lock};
use crate::tool::task;

/// So that a credential does not stay in a process for long after its owner has left.
const IDLE_TIME: Duration = Duration::from_secs(3600);

/// Each with the timer that removes it. The one that was used longest ago comes first.
pub(super) type Personal = VecDeque<(Principal, Arc<Upstream>, Watch)>;

impl Upstream {
    /// This server as `principal` reaches it with `credential`. One that is dropped ends once its calls have.
    pub(super) fn for_credential(
        self: &Arc<Self>,
        principal: &Principal,
        credential: &str,
    ) -> Result<Arc<Self>> {
        let mut all = lock(&self.personal);
        let place = all.iter().position(|(owner, ..)| owner.is_exactly(principal));
        let known = place.and_then(|place| all.remove(place)).map(|(_, own, _)| own);
        let own = match known.filter(|own| own.server.credential.as_deref() == Some(credential)) {
            Some(own) => own,
            None => {
                let server =
                    Server { credential: Some(credential.into()), oauth: None, ..self.server.clone() };
                let own = Self::new(server, broadcast::channel(1).0)?;
                own.board.shakes_hands.store(self.has_handshake(), std::sync::atomic::Ordering::SeqCst);
                own
            }
        };
        if all.len() >= MCP_PERSONAL_CONNECTIONS {
            all.pop_front();
        }
        let (shared, idle) = (Arc::downgrade(self), Arc::downgrade(&own));
        let timer = task::spawn(async move {
            tokio::time::sleep(IDLE_TIME).await;
            shared.upgrade().inspect(|shared| {
                lock(&shared.personal).retain(|(_, own, _)| Arc::as_ptr(own) != idle.as_ptr())
            });
        });
        all.push_back((principal.clone(), Arc::clone(&own), Watch::new(timer)));
        Ok(own)
    }
}
