//! One connection, which stops its statement if it is dropped in the middle of a call.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::Client;

use super::failure::explain;
use crate::contract::{Error, Result};
use crate::store::{Endpoint, postgres_runtime};

/// How long the server has to reset a session or cancel a statement.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Session {
    pub client: Client,
    endpoint: Arc<Endpoint>,
    /// The runtime that drives the connection. An idle connection may outlive the caller's runtime.
    runtime: &'static Runtime,
    connection_task: JoinHandle<()>,
    may_be_running: bool,
}

impl Session {
    pub(super) async fn open(endpoint: Arc<Endpoint>) -> Result<Self> {
        let runtime = postgres_runtime()?;
        let (client, connection_task) = endpoint.open(|error| Error::failed(explain(&error))).await?;
        let connection_task = runtime.spawn(async { drop(connection_task.await) });
        Ok(Self { client, endpoint, runtime, connection_task, may_be_running: true })
    }

    /// Resets the session and keeps it idle until `wanted` resolves. The task returns the session if that is
    /// true.
    pub(super) fn reset_and_idle(
        mut self,
        wanted: impl Future<Output = bool> + Send + 'static,
    ) -> JoinHandle<Option<Self>> {
        self.runtime.spawn(async move {
            timeout(CLEANUP_TIMEOUT, self.client.batch_execute("DISCARD ALL")).await.ok()?.ok()?;
            self.may_be_running = wanted.await;
            self.may_be_running.then_some(self)
        })
    }

    /// Closes the connection cleanly, once the server has rolled back.
    pub(super) fn close(self) {
        self.reset_and_idle(std::future::ready(false));
    }

    pub(super) async fn cancel(mut self) {
        let _ = self.stop().await;
    }

    /// Cancels the running statement. Closing the socket is not enough: the server would notice only when it
    /// next had a row to send.
    fn stop(&mut self) -> JoinHandle<()> {
        self.may_be_running = false;
        self.connection_task.abort();
        let endpoint = Arc::clone(&self.endpoint);
        let token = self.client.cancel_token();
        self.runtime.spawn(async move { drop(timeout(CLEANUP_TIMEOUT, endpoint.cancel(token)).await) })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.may_be_running {
            self.stop();
        }
    }
}
