//! The client side of MCP: a server's tools as [`Tool`](super::Tool)s, over the handshake protocol or the
//! stateless one.

mod answer;
mod binary;
mod call;
mod caller;
mod definition;
mod endpoint;
mod era;
mod oauth;
mod personal;
mod process;
mod repair;
mod server;
mod tap;
mod wire;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(crate) use answer::{Answer, rebuild};
pub(crate) use caller::{Caller, ServerMessage};
pub(crate) use definition::{COMPLETE, Definition, GET_PROMPT, LIST, READ_RESOURCE, Role};
use endpoint::Refusal;
pub(crate) use oauth::{Login, OAuth, OAuthSettings};
pub(crate) use process::silence_servers;
pub(crate) use repair::{repaired, repaired_lines};
use rmcp::model::{ServerCapabilities, ServerPeerInfo, SubscriptionFilter};
use rmcp::service::RunningService;
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
pub(crate) use server::{Address, Server};
use tap::{Client, Router};
use tokio::sync::broadcast;
use tokio_util::task::AbortOnDropHandle;

use super::{Secrets, task};
use crate::contract::limits::MCP_LIST_BYTES;
use crate::contract::text::clipped;
use crate::contract::{Error, Result, json, lock};

/// The timeout for connecting and for other requests that are not tool calls.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_PAGES: usize = 1000;
const MAX_LISTED: usize = 10_000;

/// What a server says has changed.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Change {
    Tools,
    Prompts,
    Resources,
    Resource(String),
}

/// An upstream MCP server. The first request connects to it, and a later one reconnects if the connection is
/// lost.
pub(crate) struct Upstream {
    pub server: Server,
    router: Arc<Router>,
    /// Each request holds an `Arc` of its link, so replacing a broken link does not end other requests in
    /// flight.
    link: tokio::sync::Mutex<Option<Arc<Link>>>,
    info: Mutex<Option<Arc<ServerPeerInfo>>>,
    personal: Mutex<personal::Personal>,
    /// The latest definitions. The lock is held while listing, so an older listing cannot replace a newer
    /// one.
    listed: tokio::sync::Mutex<Arc<Vec<Definition>>>,
}

struct Link {
    service: RunningService<RoleClient, Client>,
    closed: Arc<AtomicBool>,
    _listening: Option<Watch>,
}

/// Keeps a subscription open.
pub(crate) type Watch = AbortOnDropHandle<()>;

impl Upstream {
    /// The server's change notifications are sent to `changes`.
    pub(crate) fn new(server: Server, changes: broadcast::Sender<Change>) -> Result<Arc<Self>> {
        let mut secrets = Secrets::default();
        server.read_secrets(&mut secrets)?;
        let router = Arc::new(Router::new(secrets, server.oauth.clone(), changes));
        let (link, info, personal, listed) = Default::default();
        Ok(Arc::new(Self { server, router, link, info, personal, listed }))
    }

    /// Tests the server's capabilities. Returns false until the first connection.
    pub(crate) fn offers(&self, what: impl FnOnce(&ServerCapabilities) -> bool) -> bool {
        lock(&self.info).as_ref().is_some_and(|info| what(&info.capabilities))
    }

    pub(crate) fn has_handshake(&self) -> bool {
        lock(&self.info).as_ref().is_some_and(|info| info.protocol_version.has_initialize())
    }

    /// Tells the listeners for changes to compare this server's tools again.
    pub(crate) fn announce_tools(&self) {
        let _ = self.router.changes.send(Change::Tools);
    }

    /// Whether the server is known to offer `definition`. False while a new listing is due or in progress.
    pub(crate) fn still_offers(&self, definition: &Definition) -> bool {
        !self.is_stale() && self.listed.try_lock().is_ok_and(|listed| listed.contains(definition))
    }

    fn is_stale(&self) -> bool {
        self.router.stale.load(Ordering::SeqCst)
    }

    async fn link(&self) -> Result<Arc<Link>> {
        let mut link = self.link.lock().await;
        let is_open =
            |link: &&Arc<Link>| !link.closed.load(Ordering::SeqCst) && !link.service.is_transport_closed();
        if let Some(open) = link.as_ref().filter(is_open) {
            return Ok(Arc::clone(open));
        }
        let (fresh, info) = Link::open(&self.server, &self.router).await?;
        *lock(&self.info) = Some(info);
        Ok(Arc::clone(link.insert(Arc::new(fresh))))
    }

    /// Everything that the server offers. With `afresh`, it is listed again even if it has announced no
    /// change.
    pub(crate) async fn definitions(&self, afresh: bool) -> Result<Arc<Vec<Definition>>> {
        let mut listed = self.listed.lock().await;
        self.link().await?;
        if afresh || self.is_stale() {
            self.router.stale.store(false, Ordering::SeqCst);
            // Mark the listing stale again if this fails, or if the future is dropped halfway.
            let mut unfinished = StaleOnDrop(Some(&self.router.stale));
            let tools = match self.offers(|offers| offers.tools.is_some()) {
                true => self.list_all("tools/list", "tools").await?,
                false => Vec::new(),
            };
            let info =
                lock(&self.info).clone().ok_or_else(|| self.server.failure("did not say what it offers"))?;
            let mask_secrets = |text| self.router.scrub_text(text);
            *listed = Arc::new(definition::all(
                &self.server.prefix,
                &self.server.identity(),
                &info,
                tools,
                mask_secrets,
            ));
            unfinished.0 = None;
        }
        Ok(Arc::clone(&listed))
    }

    /// Fetches every page of a list, and joins the arrays in `field`.
    pub(crate) async fn list_all(&self, method: &str, field: &str) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        let mut seen = BTreeSet::new();
        let mut params = json!({});
        let mut bytes = 0;
        while seen.len() < MAX_PAGES {
            let page = self.ask(method, params).await?;
            let items = page.get(field).and_then(Value::as_array);
            all.extend(
                items.ok_or_else(|| self.server.failure(format!("answered {method} with no list")))?.clone(),
            );
            bytes += json::text(&page).len();
            match page.get("nextCursor").and_then(Value::as_str) {
                _ if all.len() > MAX_LISTED || bytes > MCP_LIST_BYTES => break,
                Some(cursor) if !cursor.is_empty() && seen.insert(cursor.to_owned()) => {
                    params = json!({"cursor": cursor})
                }
                // Some servers end a list with an empty cursor, or with the last one again.
                _ => return Ok(all),
            }
        }
        Err(self.server.failure(format!(
            "does not end its {method} within {MAX_PAGES} different pages, {MAX_LISTED} entries and {} MiB",
            MCP_LIST_BYTES >> 20
        )))
    }

    /// Sends a request that is not a governed call. The error may quote the server, so show it only to the
    /// operator.
    pub(crate) async fn ask(&self, method: &str, params: Value) -> Result<Value> {
        let attempt = async || {
            let link = self.link().await?;
            let answer =
                tokio::time::timeout(REQUEST_TIMEOUT, self.send(&link.service, method, params.clone(), None))
                    .await;
            Ok::<_, Error>(answer.unwrap_or(Err(ServiceError::Timeout { timeout: REQUEST_TIMEOUT })))
        };
        let answer = match attempt().await? {
            Err(error) if matches!(wire::refusal_in(&error), Some(Refusal::SessionExpired)) => {
                attempt().await?
            }
            answer => answer,
        };
        answer.map_err(|error| {
            self.server.failure(format!("failed at {method}: {}", self.router.explain(&error)))
        })
    }

    /// Subscribes to changes of the resource at `uri`.
    pub(crate) async fn watch(&self, uri: &str) -> Result<Option<Watch>> {
        self.settle_era().await;
        if self.has_handshake() {
            return self.ask("resources/subscribe", json!({"uri": uri})).await.map(|_| None);
        }
        let mut filter = SubscriptionFilter::default();
        filter.resource_subscriptions = Some(vec![uri.into()]);
        let watch = listen(&self.link().await?.service, filter).await;
        watch.map(Some).ok_or_else(|| self.server.failure("refused a subscription"))
    }

    /// Ends the connection, and the server if it was started here.
    pub(crate) async fn close(&self) {
        let personal = std::mem::take(&mut *lock(&self.personal));
        let all = personal.iter().map(|(_, own, _)| &**own).chain([self]);
        // A link that is still connecting is skipped here, and closes when it is dropped.
        let links =
            all.filter_map(|upstream| upstream.link.try_lock().ok()?.take()).filter_map(Arc::into_inner);
        futures_util::future::join_all(links.map(async |mut link| drop(link.service.close().await))).await;
    }
}

impl Link {
    async fn open(server: &Server, router: &Arc<Router>) -> Result<(Self, Arc<ServerPeerInfo>)> {
        let opened = tokio::time::timeout(REQUEST_TIMEOUT, server.open(router)).await;
        let (service, closed) = opened.map_err(|_| server.failure("did not answer within a minute"))??;
        let info = service.peer_info().ok_or_else(|| server.failure("did not say what it offers"))?;
        router.stale.store(true, Ordering::SeqCst);

        let mut filter = SubscriptionFilter::default();
        (filter.tools_list_changed, filter.prompts_list_changed, filter.resources_list_changed) =
            (Some(true), Some(true), Some(true));
        let filter = filter.supported_by(&info.capabilities);
        let listens = !info.protocol_version.has_initialize() && filter != SubscriptionFilter::default();
        let _listening = if listens { listen(service.peer(), filter).await } else { None };
        Ok((Self { service, closed, _listening }, info))
    }
}

/// Opens a subscription and keeps it drained. The `Router` is what routes its notifications.
async fn listen(peer: &Peer<RoleClient>, filter: SubscriptionFilter) -> Option<Watch> {
    let mut subscription =
        tokio::time::timeout(Duration::from_secs(5), peer.listen(filter)).await.ok()?.ok()?;
    Some(Watch::new(task::spawn(async move { while let Ok(Some(_)) = subscription.next().await {} })))
}

struct StaleOnDrop<'a>(Option<&'a AtomicBool>);

impl Drop for StaleOnDrop<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|stale| stale.store(true, Ordering::SeqCst));
    }
}

impl Server {
    fn failure(&self, problem: impl std::fmt::Display) -> Error {
        Error::failed(format!("the MCP server `{}` {}", self.name, clipped(&problem.to_string(), 600)))
    }
}
