//! The HTTP API. `docs/http.md` describes it.

pub(crate) mod auth;
mod body;
mod connections;
mod console;
mod lanes;
mod live_runs;
#[cfg(feature = "mcp")]
mod mcp;
mod memory;
mod metrics;
mod monitor;
mod name;
mod problem;
mod rate;
mod routes;
mod slack;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use auth::{Authenticator, Caller};
use axum::http::HeaderMap;
pub(crate) use connections::listen;
use lanes::{Lane, Lanes};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::contract::{Principal, Result};
use crate::gate::{HostId, Hosting};
use crate::harness::Harness;
use crate::harness::config::{Project, ServerSettings};

/// How long requests under way get to finish, once the server is told to stop.
const GRACE: Duration = Duration::from_secs(25);
/// How long the calls that are interrupted after [`GRACE`] get to record their outcome.
const INTERRUPT_GRACE: Duration = Duration::from_secs(3);

pub(crate) struct Server {
    harness: Harness,
    pub auth: Authenticator,
    settings: ServerSettings,
    /// The configured principals, which a halt's name is checked against.
    principals: Arc<[Principal]>,
    console: console::Console,
    #[cfg(feature = "mcp")]
    gateway: mcp::Gateway,
    monitor: monitor::Monitor,
    rate_limits: rate::RateLimits,
    body_reader: body::BodyReader,
    lanes: Arc<Lanes>,
    has_model: bool,
    runs: live_runs::LiveRuns,
    /// Notified when a new request for approval may need to be announced.
    paused: Notify,
    /// Connections, and calls that must be settled even if their client has gone.
    tasks: TaskTracker,
    interrupt: CancellationToken,
    /// Cancelled when the server is told to stop, so that requests waiting for an approval do not delay
    /// shutdown.
    stopping: CancellationToken,
}

impl Server {
    pub(crate) fn new(project: Project) -> Result<Self> {
        let settings = project.server()?;
        Self::with_settings(project, settings)
    }

    fn with_settings(project: Project, settings: ServerSettings) -> Result<Self> {
        let harness =
            project.builder()?.open_if_empty().build().map_err(|error| project.with_pins_remark(error))?;
        let gate = harness.gate();
        gate.expire_calls_in_background();
        let lanes = Arc::new(Lanes::new(gate.clone(), &settings));
        Ok(Self {
            #[cfg(feature = "mcp")]
            gateway: mcp::Gateway::new(project.clone()),
            principals: project.principals().into(),
            has_model: project.has_model(),
            runs: live_runs::LiveRuns::default(),
            auth: Authenticator::new(project, gate.clone(), Arc::clone(&lanes), &settings)?,
            console: console::Console::default(),
            monitor: monitor::Monitor::of(gate),
            rate_limits: rate::RateLimits::new(&settings),
            body_reader: body::BodyReader::new(settings.client_timeout),
            lanes,
            paused: Notify::new(),
            tasks: TaskTracker::new(),
            interrupt: CancellationToken::new(),
            stopping: CancellationToken::new(),
            harness,
            settings,
        })
    }

    /// Serves until `stop`, lets the requests under way finish, and signs what they recorded.
    pub(crate) async fn serve(mut self, listener: TcpListener, stop: CancellationToken) {
        self.settings.private_metrics |= !listener.local_addr().is_ok_and(|at| at.ip().is_loopback());
        self.stopping = stop.clone();
        let server = Arc::new(self);
        let router = routes::table()
            .into_router(Arc::clone(&server))
            .merge(console::router(&server))
            .merge(slack::router(&server));
        #[cfg(feature = "mcp")]
        let router = router.merge(mcp::router(&server));
        let upkeep = server.harness.upkeep(|message| match message {
            Ok(note) => tracing::info!(target: "seamgate", "{note}"),
            Err(warning) => server.warn(warning),
        });
        tokio::select! {
            () = connections::accept(&server, listener, monitor::measured(router, &server), &stop) => {}
            never = upkeep => match never {},
            never = server.watch_store() => match never {},
            () = server.announce_pauses() => {}
        }
        server.tasks.close();
        if tokio::time::timeout(GRACE, server.tasks.wait()).await.is_err() {
            server.warn("some requests did not finish in time; see `seamgate effects list`");
            server.interrupt.cancel();
            let _ = tokio::time::timeout(INTERRUPT_GRACE, server.tasks.wait()).await;
        }
        server.harness.flush().await.into_iter().for_each(|warning| server.warn(warning));
    }

    /// Announces new requests for approval in the background, so that a slow receiver delays no HTTP request.
    async fn announce_pauses(&self) {
        loop {
            self.paused.notified().await;
            self.harness.announce().await.err().into_iter().for_each(|error| self.warn(error));
        }
    }

    /// Authenticates a request's bearer token, and applies the caller's rate limit.
    async fn bearer(&self, peer: rate::Peer, headers: &HeaderMap, lane: Lane) -> problem::ApiResult<Caller> {
        let caller = self.rate_limits.authenticate(peer, self.auth.authenticate(headers)).await?;
        self.rate_limits.count(&caller, lane).map(|()| caller)
    }

    fn hosting(&self, id: HostId) -> Hosting {
        Hosting { lease: self.settings.lease, id }
    }

    fn warn(&self, warning: impl ToString) {
        tracing::warn!(target: "seamgate", "{}", warning.to_string());
    }
}
