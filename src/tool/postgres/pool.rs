//! A tool's idle connections. They are keyed by URL, so one is never reused with another user's credentials.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::session::Session;
use crate::contract::{Result, ToolError};
use crate::store::Endpoint;

/// The most idle connections, and the most cached endpoints, that one tool keeps.
const KEPT: usize = 8;
const IDLE_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Pool {
    /// Oldest first.
    idle: Mutex<Vec<Idle>>,
    /// Endpoints by URL. They are cached because making one loads the TLS root certificates.
    endpoints: Mutex<Vec<(String, Arc<Endpoint>)>>,
}

/// An idle connection. Dropping this closes it.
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

    /// Returns a session to the pool. It is reset in the background, and the next call to take it waits for
    /// that.
    pub(super) fn keep(&self, url: &str, session: Session) {
        let (wake, woken) = oneshot::channel();
        let session = session
            .reset_and_idle(async { matches!(tokio::time::timeout(IDLE_TIME, woken).await, Ok(Ok(()))) });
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
