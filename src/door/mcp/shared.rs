//! The proxy inside `serve`, where each request is for whoever sent it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::http::{Method, Request};
use axum::response::Response;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::handler::SESSION_HEADER;
use super::{Connection, Proxy, Requester, http};
use crate::contract::limits::MCP_SESSIONS;
use crate::contract::lock;

/// A tenant, a principal, and the agent that their token names.
type Owner = (String, String, Option<String>);

pub(crate) struct SharedProxy {
    proxy: Arc<Proxy>,
    /// Each owner has a separate service, so nobody can use another owner's MCP session id.
    services: Mutex<HashMap<Owner, Arc<OwnService>>>,
}

struct OwnService {
    service: StreamableHttpService<Connection, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
}

impl SharedProxy {
    pub(crate) fn new(proxy: Arc<Proxy>) -> Self {
        Self { proxy, services: Mutex::default() }
    }

    /// A harness that has the servers' tools as they are now.
    pub(crate) fn harness(&self) -> crate::harness::Harness {
        self.proxy.snapshot().harness.clone()
    }

    /// A token that delays the proxy's shutdown while it is held, so that a response still reaches its
    /// client.
    pub(crate) fn answering(&self) -> TaskTrackerToken {
        self.proxy.calls.token()
    }

    pub(crate) async fn handle(&self, requester: Requester, mut request: Request<Body>) -> Response {
        let own = self.service_of(&requester);
        if request.method() == Method::POST && !request.headers().contains_key(SESSION_HEADER) {
            own.evict_sessions().await;
        }
        request.extensions_mut().insert(requester);
        own.service.handle(request).await.map(Body::new)
    }

    fn service_of(&self, requester: &Requester) -> Arc<OwnService> {
        let agent = requester.bearer.as_ref().and_then(|bearer| bearer.agent.clone());
        let owner = (requester.principal.tenant.clone(), requester.principal.id.clone(), agent);
        let mut services = lock(&self.services);
        if !services.contains_key(&owner) {
            services.retain(|_, own| {
                Arc::strong_count(own) > 1
                    || !own.sessions.sessions.try_read().is_ok_and(|all| all.is_empty())
            });
        }
        Arc::clone(services.entry(owner).or_insert_with(|| {
            // Every request needs a bearer token, which another site's page does not have, so the `Origin`
            // and `Host` checks are unnecessary.
            let config =
                StreamableHttpServerConfig::default().disable_allowed_hosts().disable_allowed_origins();
            let (service, sessions) = http::service(&self.proxy, config);
            Arc::new(OwnService { service, sessions })
        }))
    }
}

impl OwnService {
    /// Closes sessions over the limit, because killed clients leave theirs behind. A live client whose
    /// session is closed gets a 404, and starts a new one.
    async fn evict_sessions(&self) {
        use rmcp::transport::streamable_http_server::SessionManager;
        let sessions = self.sessions.sessions.read().await;
        let surplus: Vec<_> = sessions.keys().skip(MCP_SESSIONS - 1).cloned().collect();
        drop(sessions);
        for id in surplus {
            let _ = self.sessions.close_session(&id).await;
        }
    }
}
