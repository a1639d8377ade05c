//! Connections that carry a call's own credential. Each principal has theirs, since a server may tie a session to a user.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::broadcast;

use super::{Server, Upstream};
use crate::contract::limits::MCP_PERSONAL_CONNECTIONS;
use crate::contract::{Principal, Result, lock};

/// The one that was used longest ago comes first.
pub(super) type Personal = VecDeque<(Principal, Arc<Upstream>)>;

impl Upstream {
    /// This server as `principal` reaches it with `credential`. One that is dropped ends once its calls have.
    pub(super) fn for_credential(&self, principal: &Principal, credential: &str) -> Result<Arc<Self>> {
        let mut all = lock(&self.personal);
        let place = all.iter().position(|(owner, _)| owner.is_exactly(principal));
        let known = place.and_then(|place| all.remove(place)).map(|(_, own)| own);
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
        all.push_back((principal.clone(), Arc::clone(&own)));
        Ok(own)
    }
}
