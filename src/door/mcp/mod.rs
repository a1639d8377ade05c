//! The MCP proxy: a server to its client, and a client to the servers behind it.

mod flight;
mod handler;
mod http;
mod lists;
mod news;
mod relay;
mod team;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use handler::Connection;
pub(crate) use http::{bind, serve_http};
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
pub(crate) use team::Team;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::contract::{Error, Principal, Result};
use crate::gate::{CallRequest, Gate};
use crate::harness::Harness;
use crate::harness::config::Project;
use crate::harness::mcp::{Listing, Offered, Servers};
use crate::ledger::Bearer;
use crate::tool::Tool;
use crate::tool::mcp::{Change, mended_lines};

pub(crate) const DEFAULT_SESSION: &str = "mcp";
const PIN_INTERVAL: Duration = Duration::from_secs(1);
/// How often a server that is down is tried again, if no request needs it sooner.
const RETRY_INTERVAL: Duration = Duration::from_secs(15);

/// Whom a request is for.
#[derive(Clone)]
pub(crate) struct Requester {
    pub principal: Principal,
    pub bearer: Option<Arc<Bearer>>,
    pub session: String,
    /// Set in `serve`. It lasts while the request's answer streams, or a call holds it.
    pub admission: Option<Weak<dyn Admission>>,
}

/// A request's place in `serve`: its slot and its share of the memory, and the token that it came with.
pub(crate) trait Admission: Send + Sync {
    /// False once the token has been revoked or has expired.
    fn is_still_valid(&self) -> BoxFuture<'_, bool>;
}

impl Requester {
    fn request(&self, tool: &str, args: &serde_json::Value) -> CallRequest {
        let mut request = CallRequest::new(self.principal.clone(), tool, args).session(&self.session);
        request.scope.bearer = self.bearer.clone();
        request
    }
}

/// Hears of what the operator should know: a note, or a warning.
type Tell = Box<dyn Fn(Result<&str, String>) + Send + Sync>;

pub(crate) struct Proxy {
    project: Project,
    servers: Servers,
    /// Whom every request is for. Without one, each request says.
    user: Option<Requester>,
    /// The gate whose metrics count these calls too.
    measured_with: OnceLock<Gate>,
    is_incomplete: AtomicBool,
    stage: watch::Sender<Arc<Stage>>,
    /// Held while the stage is brought up to date. It holds the warnings already given.
    reviewing: tokio::sync::Mutex<BTreeSet<String>>,
    /// Changes as clients should hear of them: those of tools only once they have been reviewed.
    news: broadcast::Sender<Change>,
    parked: Mutex<flight::Parking>,
    calls: TaskTracker,
    /// Cancelled when no call may wait for an approval any longer.
    draining: CancellationToken,
    stop: CancellationToken,
    tell: Tell,
}

/// The tools on offer, and a harness whose policies were checked against them.
struct Stage {
    harness: Harness,
    listing: Listing,
    tools: Vec<Tool>,
}

impl Stage {
    fn new(project: &Project, listing: Listing) -> Result<Arc<Self>> {
        let builder = listing.builder(project)?;
        Ok(Arc::new(Self { tools: builder.tools.clone(), harness: builder.build()?, listing }))
    }

    fn find(&self, name: &str) -> Option<&Offered> {
        self.listing.offered.iter().find(|offered| offered.definition.name == name)
    }

    /// `text` without secrets, for what is pinned rather than judged.
    fn masked(&self, text: &str) -> String {
        self.harness
            .gate()
            .redactor()
            .and_then(|redactor| redactor.mask_text(text))
            .unwrap_or_else(|| text.into())
    }
}

impl Proxy {
    pub(crate) async fn new(
        project: Project,
        servers: Servers,
        user: Option<Requester>,
        tell: Tell,
    ) -> Result<Arc<Self>> {
        let listing = servers.review(false, None).await?;
        listing.warnings.iter().for_each(|warning| tell(Err(warning.clone())));
        let reviewing = listing.warnings.iter().cloned().collect::<BTreeSet<_>>().into();
        Ok(Arc::new(Self {
            is_incomplete: listing.is_incomplete.into(),
            measured_with: OnceLock::new(),
            stage: watch::Sender::new(Stage::new(&project, listing)?),
            news: broadcast::channel(256).0,
            parked: Mutex::default(),
            calls: TaskTracker::new(),
            draining: CancellationToken::new(),
            stop: CancellationToken::new(),
            project,
            servers,
            user,
            reviewing,
            tell,
        }))
    }

    pub(crate) fn stop(&self) {
        self.stop.cancel();
    }

    pub(crate) fn share_metrics_of(&self, gate: &Gate) {
        self.stage().harness.gate().measure_like(self.measured_with.get_or_init(|| gate.clone()));
    }

    /// Keeps house until `stopping`, and then lets the calls under way finish until `interrupt`.
    pub(crate) async fn serve_until(&self, stopping: &CancellationToken, interrupt: &CancellationToken) {
        let serving = async {
            stopping.cancelled().await;
            self.draining.cancel();
            self.calls.close();
            interrupt.run_until_cancelled(self.calls.wait()).await;
            Ok(())
        };
        self.while_serving(serving).await.unwrap_or_else(|error| self.warn(error));
    }

    /// Serves one client on stdin and stdout, until it hangs up.
    pub(crate) async fn serve_stdio(self: &Arc<Self>) -> Result<()> {
        self.while_serving(async {
            let connection = Connection::new(self);
            let (input, output) = rmcp::transport::io::stdio_pipes();
            match connection.serve_with_ct((mended_lines(input), output), self.stop.child_token()).await {
                Ok(service) => service.waiting().await.map(drop).map_err(Error::failed),
                Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => Ok(()),
                Err(_) => Err(Error::failed(
                    "the client did not start with `initialize`, or a request with `_meta`",
                )),
            }
        })
        .await
    }

    /// Keeps house during `serving`, and then settles every call and ends the servers.
    async fn while_serving(&self, serving: impl Future<Output = Result<()>>) -> Result<()> {
        let served = tokio::select! {
            served = serving => served,
            never = self.upkeep() => match never {},
            never = self.follow_changes() => match never {},
        };
        self.stop();
        self.calls.close();
        self.calls.wait().await;
        self.stage().harness.flush().await.into_iter().for_each(|warning| self.warn(warning));
        self.servers.close().await;
        served
    }

    async fn upkeep(&self) -> Infallible {
        let mut stages = self.stage.subscribe();
        loop {
            let stage = Arc::clone(&stages.borrow_and_update());
            tokio::select! {
                never = stage.harness.upkeep(&self.tell) => return never,
                _ = stages.changed() => {}
            }
        }
    }

    async fn follow_changes(&self) -> Infallible {
        let (mut changes, mut ticks) =
            (self.servers.changes.subscribe(), tokio::time::interval(PIN_INTERVAL));
        let mut reviewed = Instant::now();
        loop {
            let review = tokio::select! {
                change = changes.recv() => match change {
                    Ok(Change::Tools) | Err(_) => true,
                    Ok(change) => {
                        let _ = self.news.send(change);
                        false
                    }
                },
                _ = ticks.tick() => (self.is_incomplete.load(Ordering::Relaxed) && reviewed.elapsed() > RETRY_INTERVAL) || self.servers.accepted_since(&self.stage().listing).await,
            };
            if review {
                self.review(false).await;
                reviewed = Instant::now();
            }
        }
    }

    fn stage(&self) -> Arc<Stage> {
        Arc::clone(&self.stage.borrow())
    }

    /// Brings the stage up to date. If that fails the old one stays, and no changed tool runs on it.
    async fn review(&self, afresh: bool) -> Arc<Stage> {
        let mut warned = self.reviewing.lock().await;
        let old = self.stage();
        let mut warnings = BTreeSet::new();
        let reviewed = self.servers.review(afresh, Some(&old.listing)).await.and_then(|listing| {
            warnings.extend(listing.warnings.clone());
            self.is_incomplete.store(listing.is_incomplete, Ordering::Relaxed);
            let (before, after) = (&old.listing.offered, &listing.offered);
            let same = before.len() == after.len()
                && before
                    .iter()
                    .zip(after)
                    .all(|(was, is)| was.definition == is.definition && was.held == is.held);
            (!same).then(|| Stage::new(&self.project, listing)).transpose()
        });
        match reviewed {
            Ok(None) => {}
            Ok(Some(stage)) => {
                self.measured_with.get().inspect(|gate| stage.harness.gate().measure_like(gate));
                self.stage.send_replace(stage);
                let _ = self.news.send(Change::Tools);
            }
            Err(error) => drop(warnings.insert(format!("the tools stay as they were: {error}"))),
        }
        warnings.difference(&warned).for_each(|warning| self.warn(warning));
        *warned = warnings;
        self.stage()
    }

    fn warn(&self, warning: impl ToString) {
        (self.tell)(Err(warning.to_string()));
    }
}
