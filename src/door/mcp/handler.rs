//! The MCP methods that the proxy serves. rmcp refuses any other, such as those for tasks.

#![expect(deprecated, reason = "clients of the handshake era still log and subscribe in the old way")]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::http::request::Parts;
use futures_util::future::join_all;
use rmcp::model::*;
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{RoleServer, ServerHandler};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::call::{ClientRequest, REFUSED};
use super::lists::{List, PROMPTS, RESOURCES, TEMPLATES};
use super::notifications::next;
use super::relay::Client;
use super::{Proxy, Requester};
use crate::contract::{json, lock};
use crate::harness::mcp::Offered;
use crate::tool::mcp::{COMPLETE, GET_PROMPT, READ_RESOURCE, Watch};
use crate::tool::task;

pub(super) const SESSION_HEADER: &str = "mcp-session-id";
const MAX_SUBSCRIPTIONS: usize = 1000;

type Context = RequestContext<RoleServer>;
type Answer<T> = Result<T, ErrorData>;

/// One session, or over stateless HTTP one request.
pub(super) struct Connection {
    proxy: Arc<Proxy>,
    log_level: Mutex<LoggingLevel>,
    subscribed: Arc<Mutex<BTreeMap<String, Option<Watch>>>>,
    notifier: Mutex<Option<Watch>>,
}

impl Connection {
    pub(super) fn new(proxy: &Arc<Proxy>) -> Self {
        Self {
            proxy: Arc::clone(proxy),
            log_level: LoggingLevel::Debug.into(),
            subscribed: Arc::default(),
            notifier: Mutex::default(),
        }
    }

    fn requester(&self, context: &Context) -> Answer<Requester> {
        let requester = self.proxy.user.as_ref().or_else(|| requester_of(&context.extensions));
        requester.cloned().ok_or_else(|| ErrorData::new(REFUSED, "the request is from nobody", None))
    }

    fn client(&self, context: Context) -> Answer<Client> {
        let requester = self.requester(&context)?;
        let key = session_of(&context.extensions);
        let mut client = Client { log_level: context.meta.log_level(), context, requester, key };
        if !client.is_stateless() {
            client.log_level = Some(*lock(&self.log_level));
        }
        Ok(client)
    }

    async fn list<T: DeserializeOwned>(
        &self,
        list: List,
        page: Option<PaginatedRequestParams>,
        context: &Context,
    ) -> Answer<T> {
        typed(self.proxy.page(&self.requester(context)?, &list, page.and_then(|page| page.cursor)).await?)
    }

    /// Makes a governed request. The result has the type `Done`, unless the server asks the client for input.
    async fn govern<Done: DeserializeOwned, Response: From<Done> + From<InputRequiredResult>>(
        &self,
        incoming: ClientRequest,
        context: Context,
    ) -> Answer<Response> {
        let result = self.proxy.govern(&self.client(context)?, incoming).await?;
        match result.get("inputRequests") {
            Some(_) => typed::<InputRequiredResult>(result).map(Into::into),
            None => typed::<Done>(result).map(Into::into),
        }
    }

    async fn watch(&self, uri: &str, context: &Context) -> Answer<Option<Watch>> {
        let upstream = self.proxy.resource_owner(uri).await?;
        self.proxy.require_readable(&self.requester(context)?, upstream, uri).await?;
        upstream.watch(uri).await.map_err(|error| self.proxy.upstream_failure(&error))
    }
}

fn typed<T: DeserializeOwned>(result: Value) -> Answer<T> {
    let unusable =
        |_| ErrorData::new(REFUSED, "the result, as policy released it, is not one that MCP allows", None);
    serde_json::from_value(result).map_err(unusable)
}

fn incoming(
    tool: String,
    args: Value,
    state: Option<String>,
    answers: &Option<InputResponses>,
) -> ClientRequest {
    ClientRequest { tool, args, is_tool_call: false, state, answers: json::of(answers) }
}

impl ServerHandler for Connection {
    fn get_info(&self) -> ServerConfig {
        let any = |has: fn(&ServerCapabilities) -> bool| {
            self.proxy.servers.upstreams.iter().any(|up| up.offers(has))
        };
        let subscribes =
            any(|has| has.resources.as_ref().is_some_and(|resources| resources.subscribe == Some(true)));
        let capabilities = json!({
            "tools": {"listChanged": true},
            "prompts": any(|has| has.prompts.is_some()).then(|| json!({"listChanged": true})),
            "resources": any(|has| has.resources.is_some()).then(|| json!({"listChanged": true, "subscribe": subscribes})),
            "completions": any(|has| has.completions.is_some()).then(|| json!({})),
            "logging": any(|has| has.logging.is_some()).then(|| json!({})),
        });
        let mut info = ServerConfig::new(typed(capabilities).unwrap_or_default());
        info.server_info = Implementation::new("seamgate", env!("CARGO_PKG_VERSION"));
        info.instructions = self.proxy.snapshot().instructions();
        info
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        let snapshot = self.proxy.snapshot();
        typed(snapshot.shown(snapshot.find(name)?)?).ok()
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: Context,
    ) -> Answer<InitializeResult> {
        join_all(self.proxy.servers.upstreams.iter().map(|upstream| upstream.prefer_handshake())).await;
        context.peer.set_peer_info(request.clone());
        self.negotiate_initialize(&request)
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let mut client_changes = self.proxy.client_changes.subscribe();
        let subscribed = Arc::clone(&self.subscribed);
        *lock(&self.notifier) = Some(Watch::new(task::spawn(async move {
            while let Some(notification) =
                next(&mut client_changes, |uri| lock(&subscribed).contains_key(uri)).await
            {
                let _ = context.peer.send_notification(notification).await;
            }
        })));
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Answer<ListToolsResult> {
        if page.is_some_and(|page| page.cursor.is_some_and(|cursor| !cursor.is_empty())) {
            return Err(ErrorData::invalid_params("the list of tools has only one page", None));
        }
        let snapshot = self.proxy.review(true).await;
        let requester = self.requester(&context)?;
        let is_theirs = |tool: &&Offered| self.proxy.lists_for(&requester, &snapshot, &tool.definition.name);
        let tools = snapshot.listing.offered.iter().filter(is_theirs).filter_map(|tool| snapshot.shown(tool));
        typed(json!({"tools": tools.collect::<Value>()}))
    }

    async fn list_prompts(
        &self,
        page: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Answer<ListPromptsResult> {
        self.list(PROMPTS, page, &context).await
    }

    async fn list_resources(
        &self,
        page: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Answer<ListResourcesResult> {
        self.list(RESOURCES, page, &context).await
    }

    async fn list_resource_templates(
        &self,
        page: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Answer<ListResourceTemplatesResult> {
        self.list(TEMPLATES, page, &context).await
    }

    async fn call_tool(&self, call: CallToolRequestParams, context: Context) -> Answer<CallToolResponse> {
        let args = call.arguments.unwrap_or_default().into();
        let incoming = incoming(call.name.into(), args, call.request_state, &call.input_responses);
        self.govern::<CallToolResult, _>(ClientRequest { is_tool_call: true, ..incoming }, context).await
    }

    async fn read_resource(
        &self,
        read: ReadResourceRequestParams,
        context: Context,
    ) -> Answer<ReadResourceResponse> {
        let tool = format!("{}{READ_RESOURCE}", self.proxy.resource_owner(&read.uri).await?.server.prefix);
        let incoming = incoming(tool, json!({"uri": read.uri}), read.request_state, &read.input_responses);
        self.govern::<ReadResourceResult, _>(incoming, context).await
    }

    async fn get_prompt(&self, get: GetPromptRequestParams, context: Context) -> Answer<GetPromptResponse> {
        let (upstream, name) = self.proxy.prompt_owner(&get.name)?;
        let args = json!({"name": name, "arguments": get.arguments.unwrap_or_default()});
        let tool = format!("{}{GET_PROMPT}", upstream.server.prefix);
        self.govern::<GetPromptResult, _>(
            incoming(tool, args, get.request_state, &get.input_responses),
            context,
        )
        .await
    }

    async fn complete(&self, mut wanted: CompleteRequestParams, context: Context) -> Answer<CompleteResult> {
        wanted.meta = None;
        let mut args = json::of(&wanted);
        let upstream = if let Some(Value::String(name)) = args.pointer_mut("/ref/name") {
            let (upstream, own) = self.proxy.prompt_owner(name)?;
            *name = own.into();
            upstream
        } else {
            self.proxy
                .resource_owner(args.pointer("/ref/uri").and_then(Value::as_str).unwrap_or_default())
                .await?
        };
        if !upstream.offers(|has| has.completions.is_some()) {
            return Err(ErrorData::method_not_found::<CompleteRequestMethod>());
        }
        let incoming = incoming(format!("{}{COMPLETE}", upstream.server.prefix), args, None, &None);
        typed(self.proxy.govern(&self.client(context)?, incoming).await?)
    }

    async fn set_level(&self, wanted: SetLevelRequestParams, _: Context) -> Answer<()> {
        *lock(&self.log_level) = wanted.level;
        // In `serve`, all users share the upstream servers, so one user's log level must not be forwarded to
        // them.
        for upstream in self.proxy.servers.upstreams.iter().filter(|_| self.proxy.user.is_some()) {
            if upstream.has_handshake() && upstream.offers(|has| has.logging.is_some()) {
                let set = upstream.ask("logging/setLevel", json!({"level": wanted.level})).await;
                set.err().into_iter().for_each(|error| self.proxy.warn(error));
            }
        }
        Ok(())
    }

    async fn subscribe(&self, wanted: SubscribeRequestParams, context: Context) -> Answer<()> {
        if lock(&self.subscribed).len() >= MAX_SUBSCRIPTIONS {
            return Err(ErrorData::new(
                REFUSED,
                format!("a client may have {MAX_SUBSCRIPTIONS} subscriptions"),
                None,
            ));
        }
        // Record the subscription before the server is asked, because it may report a change immediately.
        lock(&self.subscribed).entry(wanted.uri.clone()).or_default();
        let watch = self
            .watch(&wanted.uri, &context)
            .await
            .inspect_err(|_| drop(lock(&self.subscribed).remove(&wanted.uri)))?;
        lock(&self.subscribed).insert(wanted.uri, watch);
        Ok(())
    }

    async fn unsubscribe(&self, wanted: UnsubscribeRequestParams, _: Context) -> Answer<()> {
        lock(&self.subscribed).remove(&wanted.uri);
        Ok(())
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        let mut accepted = requested.clone();
        accepted.resource_subscriptions.iter_mut().for_each(|uris| uris.truncate(MAX_SUBSCRIPTIONS));
        Some(accepted)
    }

    async fn listen(&self, context: SubscriptionContext) -> Answer<()> {
        let mut client_changes = self.proxy.client_changes.subscribe();
        let mut watches = BTreeMap::new();
        for uri in context.accepted().resource_subscriptions.iter().flatten() {
            watches
                .extend(self.watch(uri, context.request_context()).await.map(|watch| (uri.as_str(), watch)));
        }
        // The sink drops any notification that the client did not subscribe to.
        while let Some(Some(notification)) = context
            .request_context()
            .ct
            .run_until_cancelled(next(&mut client_changes, |uri| {
                self.proxy.user.is_some() || watches.contains_key(uri)
            }))
            .await
        {
            let _ = context.sink().send(notification).await;
        }
        Ok(())
    }
}

/// The requester that `serve` authenticated for this request.
fn requester_of(extensions: &Extensions) -> Option<&Requester> {
    extensions.get::<Parts>()?.extensions.get()
}

/// A request's MCP session id, or an empty string if it has none.
fn session_of(extensions: &Extensions) -> String {
    let id = extensions.get::<Parts>().and_then(|parts| parts.headers.get(SESSION_HEADER)?.to_str().ok());
    id.unwrap_or_default().into()
}
