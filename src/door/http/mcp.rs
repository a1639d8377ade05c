//! `/mcp`: the configured MCP servers, for callers with a token.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Extension, Json, Router};
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::Server;
use super::auth::Permission;
use super::lanes::{Lane, holder};
use super::name::Name;
use super::problem::{ApiResult, Code, Problem};
use super::rate::Peer;
use crate::contract::{Principal, Result};
use crate::door::mcp::{Admission, DEFAULT_SESSION, Proxy, Requester, SharedProxy};
use crate::harness::config::Project;
use crate::harness::mcp::Servers;
use crate::ledger::TokenScope;
use crate::tool::mcp::repaired;

const PATH: &str = "/mcp";
const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
const SESSION_HEADER: &str = "seamgate-session";
const TOKEN_CHECK_INTERVAL: Duration = Duration::from_secs(5);
const AN_AGENT: Permission = Permission { any_of: &[TokenScope::Agent], deployment: false };

/// The servers are started by the first request, so that a `serve` whose callers do not use them starts none.
pub(super) struct Gateway {
    project: Project,
    shared_proxy: OnceCell<SharedProxy>,
}

impl Gateway {
    pub(super) fn new(project: Project) -> Self {
        Self { project, shared_proxy: OnceCell::new() }
    }

    pub(super) fn has_servers(&self) -> bool {
        self.project.mcp_servers().is_ok_and(|servers| !servers.is_empty())
    }
}

pub(super) fn router(server: &Arc<Server>) -> Router {
    Router::new()
        .route(PATH, any(answer))
        .route(&format!("{PATH}/"), any(answer))
        .route(METADATA_PATH, get(metadata))
        .route(&format!("{METADATA_PATH}{PATH}"), get(metadata))
        .with_state(Arc::clone(server))
}

async fn answer(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<Peer>,
    request: Request,
) -> Response {
    let origin = server.origin(request.headers());
    pass_on(&server, peer, request).await.unwrap_or_else(|problem| {
        problem.detail.iter().for_each(|detail| server.warn(format!("{PATH}: {detail}")));
        // This is how an MCP client finds out where its user can sign in.
        let challenge = format!(r#"Bearer resource_metadata="{origin}{METADATA_PATH}{PATH}""#);
        let challenge =
            HeaderValue::try_from(challenge).ok().filter(|_| problem.code == Code::Unauthenticated);
        let mut response = problem.into_response();
        response.headers_mut().extend(challenge.map(|challenge| (header::WWW_AUTHENTICATE, challenge)));
        response
    })
}

async fn pass_on(server: &Arc<Server>, peer: Peer, request: Request) -> ApiResult<Response> {
    let caller = server.bearer(peer, request.headers(), Lane::Runs).await?;
    caller.require(AN_AGENT)?;
    let (mut parts, body) = request.into_parts();
    let session = parts.headers.get(SESSION_HEADER).map(|name| String::from_utf8_lossy(name.as_bytes()));
    let Name(session) = serde_json::from_value(session.as_deref().unwrap_or(DEFAULT_SESSION).into())
        .map_err(|error| Code::BadRequest.because(format!("the header Seamgate-Session: {error}")))?;
    let (bytes, memory) = server.body_reader.read(&caller, Lane::Runs, body).await?;
    let text = String::from_utf8(bytes).map_err(|_| Code::BadRequest.because("the body is not UTF-8"))?;
    // Responses and notifications take no slot. Otherwise the calls that wait for them could never release
    // their own slots.
    let lane = match serde_json::from_str::<Message>(&text).ok().map(|message| message.method).as_deref() {
        _ if parts.method == Method::GET => Some(Lane::Waits),
        Some("subscriptions/listen") => Some(Lane::Waits),
        method => method.filter(|method| !method.starts_with("notifications/")).map(|_| Lane::Runs),
    };
    let slot = OptionFuture::from(lane.map(|lane| server.lanes.enter(lane, holder(&caller.principal))))
        .await
        .transpose()?;
    let shared_proxy = server.shared_proxy().await?;
    let is_call = lane == Some(Lane::Runs);

    // The token is removed from the request, so that no later code can forward it to an MCP server.
    let token = parts.headers.remove(header::AUTHORIZATION).map(|token| (header::AUTHORIZATION, token));
    let reserved = Box::new((slot, memory, is_call.then(|| shared_proxy.answering())));
    let admitted: Arc<dyn Admission> = Arc::new(Admitted {
        server: Arc::clone(server),
        token: token.into_iter().collect(),
        _reserved: reserved,
    });
    let requester = Requester {
        principal: caller.principal,
        bearer: caller.bearer,
        session,
        admission: Some(Arc::downgrade(&admitted)),
    };
    parts.headers.remove(header::CONTENT_LENGTH);
    let is_deletion = parts.method == Method::DELETE;
    let mut response = shared_proxy
        .handle(requester, Request::from_parts(parts, Body::from(repaired(&text).into_owned())))
        .await;
    // The official Python client treats rmcp's 202 as a failure.
    if is_deletion && response.status().is_success() {
        *response.status_mut() = StatusCode::OK;
    }

    // A call that has begun still gets its answer during shutdown. Any other stream ends when its token
    // becomes invalid or the server stops.
    let stop = if is_call { &server.interrupt } else { &server.stopping }.clone();
    let end = async move {
        while stop.run_until_cancelled(tokio::time::sleep(TOKEN_CHECK_INTERVAL)).await.is_some()
            && (is_call || admitted.is_still_valid().await)
        {}
    };
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().take_until(end))))
}

struct Admitted {
    server: Arc<Server>,
    token: HeaderMap,
    _reserved: Box<dyn Send + Sync>,
}

impl Admission for Admitted {
    fn is_still_valid(&self) -> BoxFuture<'_, bool> {
        self.server.auth.authenticate(&self.token).map(|caller| caller.is_ok()).boxed()
    }
}

#[derive(serde::Deserialize)]
struct Message {
    method: String,
}

/// RFC 9728's description of `/mcp`.
async fn metadata(State(server): State<Arc<Server>>, headers: HeaderMap) -> Json<Value> {
    let jwt = server.settings.jwt.as_ref();
    Json(json!({
        "resource": format!("{}{PATH}", server.origin(&headers)),
        "resource_name": "Seamgate",
        "bearer_methods_supported": ["header"],
        "authorization_servers": Vec::from_iter(jwt.map(|jwt| &jwt.issuer)),
        "scopes_supported": Vec::from_iter(jwt.map(|jwt| format!("{}agent", jwt.scope_prefix))),
    }))
}

impl Server {
    fn origin(&self, headers: &HeaderMap) -> String {
        let host = headers
            .get(header::HOST)
            .and_then(|host| axum::http::uri::Authority::try_from(host.as_bytes()).ok());
        let public = self.settings.public_url.as_deref().map(|url| url.trim_end_matches('/').to_owned());
        public
            .unwrap_or_else(|| format!("http://{}", host.as_ref().map_or("localhost", |host| host.as_str())))
    }

    pub(super) async fn shared_proxy(self: &Arc<Self>) -> ApiResult<&SharedProxy> {
        let Gateway { project, shared_proxy } = &self.gateway;
        let start = async || {
            let servers = project.mcp_servers()?;
            if servers.is_empty() {
                return Err(Code::NotFound.because("this server has no `[mcp.NAME]`"));
            }
            let proxy = start_proxy(project, servers).await?;
            proxy.share_metrics_of(self.harness.gate());
            let running = Arc::clone(&proxy);
            let server = Arc::clone(self);
            self.tasks.spawn(async move { running.serve_until(&server.stopping, &server.interrupt).await });
            Ok::<_, Problem>(SharedProxy::new(proxy))
        };
        shared_proxy.get_or_try_init(start).await
    }
}

async fn start_proxy(project: &Project, servers: Vec<crate::tool::mcp::Server>) -> Result<Arc<Proxy>> {
    let servers = Servers::new(project, servers, Principal::new("serve"))?.even_if_all_are_down();
    let reporter = |message: Result<&str, String>| {
        message.err().into_iter().for_each(|warning| tracing::warn!(target: "seamgate", "{warning}"))
    };
    Proxy::new(project.clone(), servers, None, Box::new(reporter)).await
}
