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

/// How long the server has to finish with a call that has ended.
const TIDYING_TIME: Duration = Duration::from_secs(2);

pub(super) struct Session {
    pub client: Client,
    endpoint: Arc<Endpoint>,
    /// It outlives the caller's, as an idle connection does.
    runtime: &'static Runtime,
    traffic: JoinHandle<()>,
    may_be_running: bool,
}

impl Session {
    pub(super) async fn open(endpoint: Arc<Endpoint>) -> Result<Self> {
        let runtime = postgres_runtime()?;
        let (client, traffic) = endpoint.open(|error| Error::failed(explain(&error))).await?;
        let traffic = runtime.spawn(async { drop(traffic.await) });
        Ok(Self { client, endpoint, runtime, traffic, may_be_running: true })
    }

    /// Clears what a call left behind, and then offers the connection until `wanted` gives its answer.
    pub(super) fn rest(
        mut self,
        wanted: impl Future<Output = bool> + Send + 'static,
    ) -> JoinHandle<Option<Self>> {
        self.runtime.spawn(async move {
            timeout(TIDYING_TIME, self.client.batch_execute("DISCARD ALL")).await.ok()?.ok()?;
            self.may_be_running = wanted.await;
            self.may_be_running.then_some(self)
        })
    }

    /// Says goodbye once the server has rolled back.
    pub(super) fn close(self) {
        self.rest(std::future::ready(false));
    }

    pub(super) async fn cancel(mut self) {
        let _ = self.stop().await;
    }

    /// Closing the socket is not enough: the server would notice only when it next had a row to send.
    fn stop(&mut self) -> JoinHandle<()> {
        self.may_be_running = false;
        self.traffic.abort();
        let (endpoint, token) = (Arc::clone(&self.endpoint), self.client.cancel_token());
        self.runtime.spawn(async move { drop(timeout(TIDYING_TIME, endpoint.cancel(token)).await) })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.may_be_running {
            self.stop();
        }
    }
}
