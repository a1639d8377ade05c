//! The client side of MCP: a server's tools as [`Tool`](super::Tool)s, in either protocol era.

mod answer;
mod binary;
mod call;
mod definition;
mod era;
mod server;
mod tap;
mod wire;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(crate) use answer::{Answer, rebuild};
pub(crate) use call::{Aside, Caller};
pub(crate) use definition::{COMPLETE, Definition, GET_PROMPT, LIST, READ_RESOURCE, Role};
use rmcp::model::{ServerCapabilities, ServerPeerInfo, SubscriptionFilter};
use rmcp::service::RunningService;
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
pub(crate) use server::{Address, Server};
use tap::{Client, Switchboard};
use tokio::sync::broadcast;
use tokio_util::task::AbortOnDropHandle;

use super::{Secrets, task};
use crate::contract::text::clipped;
use crate::contract::{Error, Result, lock};

/// For whatever is not a governed call, and so has no tool's timeout.
const PATIENCE: Duration = Duration::from_secs(60);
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

/// A server that has been reached. One that has gone is reached again for the next request.
pub(crate) struct Upstream {
    pub server: Server,
    board: Arc<Switchboard>,
    /// A request keeps its link, so that replacing a broken one does not end the others under way.
    link: tokio::sync::Mutex<Arc<Link>>,
    info: Mutex<Arc<ServerPeerInfo>>,
    /// The latest listing. The lock keeps an older one from replacing a newer.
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
    /// Starts or reaches `server`. Its news goes to `changes`.
    pub(crate) async fn connect(server: Server, changes: broadcast::Sender<Change>) -> Result<Arc<Self>> {
        let mut secrets = Secrets::default();
        server.read_secrets(&mut secrets)?;
        let board = Arc::new(Switchboard::new(secrets, changes));
        let (link, info) = Link::open(&server, &board).await?;
        Ok(Arc::new(Self {
            server,
            board,
            link: Arc::new(link).into(),
            info: info.into(),
            listed: Default::default(),
        }))
    }

    pub(crate) fn info(&self) -> Arc<ServerPeerInfo> {
        Arc::clone(&lock(&self.info))
    }

    pub(crate) fn offers(&self, what: impl FnOnce(&ServerCapabilities) -> bool) -> bool {
        what(&self.info().capabilities)
    }

    pub(crate) fn has_handshake(&self) -> bool {
        self.info().protocol_version.has_initialize()
    }

    /// Whether it is known to offer `definition`, with no listing due or under way.
    pub(crate) fn still_offers(&self, definition: &Definition) -> bool {
        !self.is_stale() && self.listed.try_lock().is_ok_and(|listed| listed.contains(definition))
    }

    fn is_stale(&self) -> bool {
        self.board.stale.load(Ordering::SeqCst)
    }

    async fn link(&self) -> Result<Arc<Link>> {
        let mut link = self.link.lock().await;
        if link.closed.load(Ordering::SeqCst) || link.service.is_transport_closed() {
            let (fresh, info) = Link::open(&self.server, &self.board).await?;
            *link = Arc::new(fresh);
            *lock(&self.info) = info;
        }
        Ok(Arc::clone(&link))
    }

    /// All that the server offers. With `afresh` it is asked even if it has announced no change.
    pub(crate) async fn definitions(&self, afresh: bool) -> Result<Arc<Vec<Definition>>> {
        let mut listed = self.listed.lock().await;
        self.link().await?;
        if afresh || self.is_stale() {
            self.board.stale.store(false, Ordering::SeqCst);
            // Also when this future is dropped halfway.
            let mut unfinished = StaleOnDrop(Some(&self.board.stale));
            let tools = match self.offers(|offers| offers.tools.is_some()) {
                true => self.list_all("tools/list", "tools").await?,
                false => Vec::new(),
            };
            *listed = Arc::new(definition::all(&self.server, &self.info(), tools, &self.board));
            unfinished.0 = None;
        }
        Ok(Arc::clone(&listed))
    }

    /// The `field` of every page of a list.
    pub(crate) async fn list_all(&self, method: &str, field: &str) -> Result<Vec<Value>> {
        let (mut all, mut seen, mut params) = (Vec::new(), BTreeSet::new(), json!({}));
        while seen.len() < MAX_PAGES && all.len() <= MAX_LISTED {
            let page = self.ask(method, params).await?;
            let items = page.get(field).and_then(Value::as_array);
            all.extend(
                items.ok_or_else(|| self.server.failure(format!("answered {method} with no list")))?.clone(),
            );
            match page.get("nextCursor").and_then(Value::as_str) {
                None if all.len() <= MAX_LISTED => return Ok(all),
                Some(cursor) if seen.insert(cursor.to_owned()) => params = json!({"cursor": cursor}),
                _ => break,
            }
        }
        Err(self.server.failure(format!(
            "does not end its {method} within {MAX_PAGES} different pages and {MAX_LISTED} entries"
        )))
    }

    /// A request that is not a governed call. The error may quote the server, so it is for the operator.
    pub(crate) async fn ask(&self, method: &str, params: Value) -> Result<Value> {
        let link = self.link().await?;
        let answer = tokio::time::timeout(PATIENCE, self.send(&link.service, method, params, None)).await;
        let answer = answer.unwrap_or(Err(ServiceError::Timeout { timeout: PATIENCE }));
        answer.map_err(|error| {
            self.server.failure(format!("failed at {method}: {}", self.board.explain(&error)))
        })
    }

    /// Asks to hear when the resource at `uri` changes.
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
        if let Some(link) = Arc::get_mut(&mut *self.link.lock().await) {
            let _ = link.service.close().await;
        }
    }
}

impl Link {
    async fn open(server: &Server, board: &Arc<Switchboard>) -> Result<(Self, Arc<ServerPeerInfo>)> {
        let opened = tokio::time::timeout(PATIENCE, server.open(board)).await;
        let (service, closed) = opened.map_err(|_| server.failure("did not answer within a minute"))??;
        let info = service.peer_info().ok_or_else(|| server.failure("did not say what it offers"))?;
        board.stale.store(true, Ordering::SeqCst);

        let mut filter = SubscriptionFilter::default();
        (filter.tools_list_changed, filter.prompts_list_changed, filter.resources_list_changed) =
            (Some(true), Some(true), Some(true));
        let filter = filter.supported_by(&info.capabilities);
        let listens = !info.protocol_version.has_initialize() && filter != SubscriptionFilter::default();
        let _listening = if listens { listen(service.peer(), filter).await } else { None };
        Ok((Self { service, closed, _listening }, info))
    }
}

/// The notifications themselves are taken off the wire by the switchboard.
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
