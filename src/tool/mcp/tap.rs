//! Routes a server's notifications and requests to the right caller. They are intercepted in the transport to
//! keep their order: rmcp handles each notification on its own task, which a response could overtake.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, Weak};

use regex::Regex;
use rmcp::model::{
    ClientConfig, ClientJsonRpcMessage, ClientResult, CustomResult, ErrorCode, GetExtensions, GetMeta,
    Implementation, JsonRpcMessage, ProtocolVersion, RequestId, ServerJsonRpcMessage, ServerNotification,
    ServerRequest,
};
use rmcp::service::{InboundStreamOrigin, NotificationContext, RequestContext};
use rmcp::transport::{DynamicTransportError, Transport};
use rmcp::{ErrorData, RoleClient, Service, ServiceError};
use serde_json::{Map, Value, json};
use tokio::sync::broadcast;

use super::endpoint::Refusal;
use super::wire::{Wire, WireError};
use super::{Caller, Change, OAuth, ServerMessage};
use crate::contract::{Principal, json, lock};
use crate::tool::Secrets;

/// State that a server's connections share. It maps each request in flight to its caller.
pub(super) struct Router {
    pub stale: AtomicBool,
    pub uses_handshake: AtomicBool,
    pub era_is_settled: tokio::sync::Mutex<bool>,
    secrets: Secrets,
    oauth: Option<Arc<OAuth>>,
    pub changes: broadcast::Sender<Change>,
    in_flight: Mutex<Vec<InFlight>>,
    first_principal: OnceLock<Principal>,
    /// Whether a principal other than the first has made a call.
    is_shared: AtomicBool,
}

struct InFlight {
    id: RequestId,
    progress_token: Value,
    caller: Weak<Caller>,
}

impl Router {
    pub(super) fn new(
        secrets: Secrets,
        oauth: Option<Arc<OAuth>>,
        changes: broadcast::Sender<Change>,
    ) -> Self {
        Self {
            stale: true.into(),
            uses_handshake: false.into(),
            era_is_settled: false.into(),
            secrets,
            oauth,
            changes,
            in_flight: Mutex::default(),
            first_principal: OnceLock::new(),
            is_shared: false.into(),
        }
    }

    fn in_flight(&self) -> MutexGuard<'_, Vec<InFlight>> {
        let mut in_flight = lock(&self.in_flight);
        in_flight.retain(|request| request.caller.strong_count() > 0);
        in_flight
    }

    /// Finds the caller that a server's message is for. Over stdio, a message does not name its request, and
    /// it must never reach the wrong client. So it has no recipient while several clients have calls in
    /// flight. It may also belong to a call that has ended, so it has none once two principals have used the
    /// server.
    fn recipient(&self, origin: Option<&InboundStreamOrigin>) -> Option<Arc<Caller>> {
        let in_flight = self.in_flight();
        if let Some(InboundStreamOrigin::OutboundRequest(id)) = origin {
            return in_flight.iter().find(|request| request.id == *id)?.caller.upgrade();
        }
        if self.is_shared.load(Ordering::SeqCst) {
            return None;
        }
        let callers: Vec<_> = in_flight.iter().filter_map(|request| request.caller.upgrade()).collect();
        callers.last().filter(|last| callers.iter().all(|caller| caller.client == last.client)).cloned()
    }

    fn route(&self, notification: &ServerNotification) {
        let params = || self.scrub(json::of(notification).get("params").cloned().unwrap_or_default());
        let change = match notification {
            ServerNotification::ProgressNotification(progress) => {
                let token = json::of(&progress.params.progress_token);
                let caller = self
                    .in_flight()
                    .iter()
                    .find(|request| request.progress_token == token)
                    .map(|request| request.caller.clone());
                return caller
                    .iter()
                    .filter_map(Weak::upgrade)
                    .for_each(|to| to.notify(ServerMessage::Progress(params())));
            }
            ServerNotification::LoggingMessageNotification(_) => {
                let caller = self.recipient(notification.extensions().get());
                return caller.iter().for_each(|to| to.notify(ServerMessage::Log(params())));
            }
            ServerNotification::ToolListChangedNotification(_) => {
                self.stale.store(true, Ordering::SeqCst);
                Change::Tools
            }
            ServerNotification::PromptListChangedNotification(_) => Change::Prompts,
            ServerNotification::ResourceListChangedNotification(_) => Change::Resources,
            ServerNotification::ResourceUpdatedNotification(updated) => {
                Change::Resource(updated.params.uri.clone())
            }
            _ => return,
        };
        let _ = self.changes.send(change);
    }

    /// Masks the credentials that the server was given.
    pub(super) fn scrub(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.scrub_text(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.scrub(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(name, field)| (self.scrub_text(name), self.scrub(field))).collect()
            }
            other => other,
        }
    }

    pub(super) fn scrub_text(&self, text: String) -> String {
        self.oauth.iter().fold(self.secrets.scrub_text(text), |text, oauth| oauth.scrub(text))
    }

    pub(super) fn explain(&self, error: &ServiceError) -> String {
        match error {
            ServiceError::TransportClosed => "it exited or hung up before it answered".into(),
            ServiceError::TransportSend(error) => self.cause(error),
            ServiceError::McpError(error) => self.scrub_text(error.message.to_string()),
            other => self.scrub_text(other.to_string()),
        }
    }

    /// The root cause, without any URL, which may hold a credential.
    pub(super) fn cause(&self, error: &DynamicTransportError) -> String {
        static URL: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"https?://[^\s)]+").ok());
        if let Some(refusal) = error.error.downcast_ref::<WireError>().and_then(WireError::refusal) {
            return refusal.to_string();
        }
        let first: &(dyn std::error::Error + 'static) = error.error.as_ref();
        let root =
            std::iter::successors(Some(first), |error| error.source()).last().unwrap_or(first).to_string();
        self.scrub_text(URL.iter().fold(root, |text, url| url.replace_all(&text, "its URL").into()))
    }
}

pub(super) struct Tap {
    pub transport: Wire,
    pub router: Arc<Router>,
    /// Set once the connection can no longer be used.
    pub closed: Arc<AtomicBool>,
}

impl Transport<RoleClient> for Tap {
    type Error = WireError;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), WireError>> + Send + 'static {
        if let JsonRpcMessage::Request(sent) = &message
            && let Some(caller) = sent.request.extensions().get::<Weak<Caller>>()
        {
            if let Some(Caller { principal, .. }) = caller.upgrade().as_deref() {
                let is_another =
                    !self.router.first_principal.get_or_init(|| principal.clone()).is_exactly(principal);
                self.router.is_shared.fetch_or(is_another, Ordering::SeqCst);
            }
            let progress_token = json::of(&sent.request.get_meta().get_progress_token());
            self.router.in_flight().push(InFlight {
                id: sent.id.clone(),
                progress_token,
                caller: caller.clone(),
            });
        }
        let sending = self.transport.send(message);
        let closed = Arc::clone(&self.closed);
        // After a 429 or a 403 the session is still valid, so keep it and the server's state in it.
        let is_fatal =
            |error: &WireError| !matches!(error.refusal(), Some(Refusal::Busy | Refusal::Forbidden));
        async move { sending.await.inspect_err(|error| _ = closed.fetch_or(is_fatal(error), Ordering::SeqCst)) }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let mut message = self.transport.receive().await;
        match &mut message {
            Some(JsonRpcMessage::Notification(received)) => self.router.route(&received.notification),
            Some(JsonRpcMessage::Request(asked)) => {
                let caller = self.router.recipient(asked.request.extensions().get());
                asked
                    .request
                    .extensions_mut()
                    .insert(caller.as_ref().map(Arc::downgrade).unwrap_or_default());
            }
            Some(JsonRpcMessage::Response(answer)) => {
                self.router.in_flight().retain(|request| request.id != answer.id)
            }
            Some(JsonRpcMessage::Error(error)) => {
                self.router.in_flight().retain(|request| Some(&request.id) != error.id.as_ref());
            }
            None => self.closed.store(true, Ordering::SeqCst),
        }
        message
    }

    async fn close(&mut self) -> Result<(), WireError> {
        self.transport.close().await
    }
}

/// Answers the requests that a server sends under the handshake protocol.
pub(super) struct Client(pub Arc<Router>);

impl Service<RoleClient> for Client {
    async fn handle_request(
        &self,
        request: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        const KEY: &str = "elicitation";
        if matches!(request, ServerRequest::PingRequest(_)) {
            return Ok(ClientResult::empty(()));
        }
        let requests = Map::from_iter([(KEY.into(), self.0.scrub(json::of(&request)))]);
        let caller = context.extensions.get::<Weak<Caller>>().and_then(Weak::upgrade);
        let asked = context.ct.run_until_cancelled(Caller::ask(caller.as_deref(), requests)).await;
        let mut answers = asked
            .unwrap_or_else(|| Err("it was cancelled".into()))
            .map_err(|problem| ErrorData::new(ErrorCode::METHOD_NOT_FOUND, problem, None))?;
        Ok(ClientResult::CustomResult(CustomResult(answers.remove(KEY).unwrap_or_default())))
    }

    async fn handle_notification(
        &self,
        _: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        Ok(())
    }

    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        info.client_info = Implementation::new("seamgate", env!("CARGO_PKG_VERSION"));
        info.capabilities =
            serde_json::from_value(json!({"elicitation": {"form": {}, "url": {}}})).unwrap_or_default();
        info
    }
}
