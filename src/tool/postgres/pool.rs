//! A tool's idle connections. Each is kept with its URL, and so is never lent to another user.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::session::Session;
use crate::contract::{Result, ToolError};
use crate::store::Endpoint;

/// The idle connections of one tool, and the URLs whose settings it remembers.
const KEPT: usize = 8;
const IDLE_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Pool {
    /// Oldest first.
    idle: Mutex<Vec<Idle>>,
    /// One is costly to make, since it loads the roots for TLS.
    endpoints: Mutex<Vec<(String, Arc<Endpoint>)>>,
}

/// Dropping it closes the connection.
struct Idle {
    url: String,
    wake: oneshot::Sender<()>,
    session: JoinHandle<Option<Session>>,
}

impl Pool {
    pub(super) async fn take(&self, url: &str) -> Option<Session> {
        let Idle { wake, session, .. } = {
            let mut idle = self.idle.lock();
            let newest = idle.iter().rposition(|idle| idle.url == url)?;
            idle.remove(newest)
        };
        wake.send(()).ok()?;
        session.await.ok()?
    }

    /// The call does not wait for the session to be reset, but the next one to take it does.
    pub(super) fn keep(&self, url: &str, session: Session) {
        let (wake, woken) = oneshot::channel();
        let session =
            session.rest(async { matches!(tokio::time::timeout(IDLE_TIME, woken).await, Ok(Ok(()))) });
        push(&mut self.idle.lock(), Idle { url: url.into(), wake, session });
    }

    pub(super) async fn connect(&self, url: &str) -> Result<Session, ToolError> {
        let opened = async { Session::open(self.endpoint(url)?).await }.await;
        opened.map_err(|error| ToolError::did_not_happen(format!("cannot connect to the database: {error}")))
    }

    fn endpoint(&self, url: &str) -> Result<Arc<Endpoint>> {
        let mut endpoints = self.endpoints.lock();
        if let Some((_, endpoint)) = endpoints.iter().find(|(known, _)| known == url) {
            return Ok(Arc::clone(endpoint));
        }
        let endpoint = Arc::new(Endpoint::at(url)?);
        push(&mut endpoints, (url.into(), Arc::clone(&endpoint)));
        Ok(endpoint)
    }
}

fn push<T>(kept: &mut Vec<T>, newest: T) {
    if kept.len() == KEPT {
        kept.remove(0);
    }
    kept.push(newest);
}
