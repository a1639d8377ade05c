//! The MCP proxy: a server to its client, and a client to the servers behind it.

mod call;
mod govern;
mod handler;
mod http;
mod lists;
mod notifications;
mod relay;
mod shared;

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
use serde_json::Value;
pub(crate) use shared::SharedProxy;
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
use crate::tool::mcp::{Change, repaired_lines};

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
    /// Set only in `serve`. The admission lives while the response is streaming or a call holds it.
    pub admission: Option<Weak<dyn Admission>>,
}

/// What `serve` granted to a request: its slot and its memory reservation, together with its token.
pub(crate) trait Admission: Send + Sync {
    /// False once the token has been revoked or has expired.
    fn is_still_valid(&self) -> BoxFuture<'_, bool>;
}

impl Requester {
    fn request(&self, tool: &str, args: &Value) -> CallRequest {
        let mut request = CallRequest::new(self.principal.clone(), tool, args).session(&self.session);
        request.scope.bearer = self.bearer.clone();
        request
    }
}

/// A callback that receives messages for the operator: `Ok` is a note, and `Err` is a warning.
type Reporter = Box<dyn Fn(Result<&str, String>) + Send + Sync>;

pub(crate) struct Proxy {
    project: Project,
    servers: Servers,
    /// The requester of every request in a single-user proxy. If it is `None`, each request carries its own.
    user: Option<Requester>,
    /// The gate whose metrics count these calls too.
    measured_with: OnceLock<Gate>,
    is_incomplete: AtomicBool,
    snapshot: watch::Sender<Arc<Snapshot>>,
    /// Locked while the tools are reviewed. It contains the warnings that have already been reported.
    reviewing: tokio::sync::Mutex<BTreeSet<String>>,
    /// The changes to notify clients of. A change of tools is sent only after it has been reviewed.
    client_changes: broadcast::Sender<Change>,
    parked: Mutex<govern::ParkedCalls>,
    calls: TaskTracker,
    /// Cancelled when no call may wait for an approval any longer.
    draining: CancellationToken,
    stop: CancellationToken,
    reporter: Reporter,
}

/// A snapshot of the tools on offer, with a harness whose policies were checked against them.
struct Snapshot {
    harness: Harness,
    listing: Listing,
    tools: Vec<Tool>,
}

impl Snapshot {
    fn new(project: &Project, listing: Listing) -> Result<Arc<Self>> {
        let builder = listing.builder(project)?;
        Ok(Arc::new(Self { tools: builder.tools.clone(), harness: builder.build()?, listing }))
    }

    fn find(&self, name: &str) -> Option<&Offered> {
        self.listing.offered.iter().find(|offered| offered.definition.name == name)
    }

    /// Masks the secrets in `text`. It is for descriptions and instructions, which are pinned and not judged
    /// by policies.
    fn masked(&self, text: &str) -> String {
        self.harness
            .gate()
            .redactor()
            .and_then(|redactor| redactor.mask_text(text))
            .unwrap_or_else(|| text.into())
    }

    /// Passes `value` through the `after_tool` policies, and returns what may be shown. A string is judged as
    /// it is, and any other value as JSON text.
    async fn screen(&self, request: &CallRequest, value: &Value) -> Result<Value> {
        let request = request.clone();
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let shown =
            self.harness.gate().blocking(move |gate| gate.screen_server_message(&request, text)).await??;
        if value.is_string() {
            return Ok(shown.into());
        }
        serde_json::from_str(&shown).map_err(|_| Error::forbidden("a policy has rewritten it beyond use"))
    }
}

impl Proxy {
    pub(crate) async fn new(
        project: Project,
        servers: Servers,
        user: Option<Requester>,
        reporter: Reporter,
    ) -> Result<Arc<Self>> {
        let listing = servers.review(false, None).await?;
        listing.warnings.iter().for_each(|warning| reporter(Err(warning.clone())));
        let reviewing = listing.warnings.iter().cloned().collect::<BTreeSet<_>>().into();
        Ok(Arc::new(Self {
            is_incomplete: listing.is_incomplete.into(),
            measured_with: OnceLock::new(),
            snapshot: watch::Sender::new(Snapshot::new(&project, listing)?),
            client_changes: broadcast::channel(256).0,
            parked: Mutex::default(),
            calls: TaskTracker::new(),
            draining: CancellationToken::new(),
            stop: CancellationToken::new(),
            project,
            servers,
            user,
            reviewing,
            reporter,
        }))
    }

    pub(crate) fn stop(&self) {
        self.stop.cancel();
    }

    pub(crate) fn share_metrics_of(&self, gate: &Gate) {
        self.snapshot().harness.gate().share_commit_observer(self.measured_with.get_or_init(|| gate.clone()));
    }

    /// Runs background upkeep until `stopping` is cancelled, and then lets the calls under way finish until
    /// `interrupt` is.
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
            match connection.serve_with_ct((repaired_lines(input), output), self.stop.child_token()).await {
                Ok(service) => service.waiting().await.map(drop).map_err(Error::failed),
                Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => Ok(()),
                Err(_) => Err(Error::failed(
                    "the client did not start with `initialize`, or a request with `_meta`",
                )),
            }
        })
        .await
    }

    /// Runs background upkeep during `serving`, and then settles every call and closes the servers.
    async fn while_serving(&self, serving: impl Future<Output = Result<()>>) -> Result<()> {
        let served = tokio::select! {
            served = serving => served,
            never = self.upkeep() => match never {},
            never = self.follow_changes() => match never {},
        };
        self.stop();
        self.calls.close();
        self.calls.wait().await;
        self.snapshot().harness.flush().await.into_iter().for_each(|warning| self.warn(warning));
        self.servers.close().await;
        served
    }

    async fn upkeep(&self) -> Infallible {
        let mut snapshots = self.snapshot.subscribe();
        loop {
            let snapshot = Arc::clone(&snapshots.borrow_and_update());
            tokio::select! {
                never = snapshot.harness.upkeep(&self.reporter) => return never,
                _ = snapshots.changed() => {}
            }
        }
    }

    async fn follow_changes(&self) -> Infallible {
        let mut changes = self.servers.changes.subscribe();
        let mut ticks = tokio::time::interval(PIN_INTERVAL);
        let mut reviewed = Instant::now();
        loop {
            let review = tokio::select! {
                change = changes.recv() => match change {
                    Ok(Change::Tools) | Err(_) => true,
                    Ok(change) => {
                        let _ = self.client_changes.send(change);
                        false
                    }
                },
                _ = ticks.tick() => (self.is_incomplete.load(Ordering::Relaxed) && reviewed.elapsed() > RETRY_INTERVAL) || self.servers.accepted_since(&self.snapshot().listing).await,
            };
            if review {
                self.review(false).await;
                reviewed = Instant::now();
            }
        }
    }

    fn snapshot(&self) -> Arc<Snapshot> {
        Arc::clone(&self.snapshot.borrow())
    }

    /// Reviews the servers' tools, and replaces the snapshot if they have changed. If that fails, the old
    /// snapshot stays, and no changed tool can run on it.
    async fn review(&self, afresh: bool) -> Arc<Snapshot> {
        let mut warned = self.reviewing.lock().await;
        let old = self.snapshot();
        let mut warnings = BTreeSet::new();
        let reviewed = self.servers.review(afresh, Some(&old.listing)).await.and_then(|listing| {
            warnings.extend(listing.warnings.clone());
            self.is_incomplete.store(listing.is_incomplete, Ordering::Relaxed);
            let before = &old.listing.offered;
            let after = &listing.offered;
            let same = before.len() == after.len()
                && before
                    .iter()
                    .zip(after)
                    .all(|(was, is)| was.definition == is.definition && was.held == is.held);
            (!same).then(|| Snapshot::new(&self.project, listing)).transpose()
        });
        match reviewed {
            Ok(None) => {}
            Ok(Some(snapshot)) => {
                self.measured_with.get().inspect(|gate| snapshot.harness.gate().share_commit_observer(gate));
                self.snapshot.send_replace(snapshot);
                let _ = self.client_changes.send(Change::Tools);
            }
            Err(error) => drop(warnings.insert(format!("the tools stay as they were: {error}"))),
        }
        warnings.difference(&warned).for_each(|warning| self.warn(warning));
        *warned = warnings;
        self.snapshot()
    }

    fn warn(&self, warning: impl ToString) {
        (self.reporter)(Err(warning.to_string()));
    }
}
