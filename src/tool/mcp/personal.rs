//! Connections that carry a call's credential. Each principal gets a separate one, since a server may tie a
//! session to a user.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast;

use super::{Server, Upstream, Watch};
use crate::contract::limits::MCP_PERSONAL_CONNECTIONS;
use crate::contract::{Principal, Result, lock};
use crate::tool::task;

/// An idle connection is closed after this long, so that its credential does not stay in memory.
const IDLE_TIME: Duration = Duration::from_secs(3600);

/// The connections, least recently used first. Each has the timer that removes it when it is idle.
pub(super) type Personal = VecDeque<(Principal, Arc<Upstream>, Watch)>;

impl Upstream {
    /// Returns `principal`'s connection to this server with `credential`. An evicted connection stays open
    /// until its calls have ended.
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
                own.router.uses_handshake.store(self.has_handshake(), std::sync::atomic::Ordering::SeqCst);
                own
            }
        };
        if all.len() >= MCP_PERSONAL_CONNECTIONS {
            all.pop_front();
        }
        let shared = Arc::downgrade(self);
        let idle = Arc::downgrade(&own);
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
