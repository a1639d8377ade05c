//! The one list from which both the router and the OpenAPI document are made. A route cannot be
//! added to it without saying who may use it, and in which lane.
//!
//! The name of a route's body or answer is its schema's `title`, which client generators use. So a type that
//! is renamed keeps its published title with `#[schemars(rename)]`.

use std::sync::Arc;

use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, Method, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on};
use axum::{Extension, Json, RequestExt, Router};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::auth::{Caller, Permission};
use super::body::parse_json;
use super::lanes::{Lane, holder};
use super::memory::Reservation;
use super::problem::{ApiResult, Code, Failure, Problem};
use super::rate::Peer;
use super::{Server, monitor};
use crate::contract::json::{self, schema_of};
use crate::contract::text::clipped;
use crate::contract::trace::TraceParent;
use crate::gate::Gate;

/// A request whose token has been checked, and may use the route.
#[derive(Clone)]
pub(super) struct RequestContext {
    pub server: Arc<Server>,
    pub caller: Arc<Caller>,
    pub lane: Lane,
    /// The path's one parameter, if it has one.
    pub id: String,
    pub memory: Reservation,
    pub trace: Option<TraceParent>,
    /// What a client that reconnects to a stream of events has already received.
    pub last_event_id: Option<u64>,
}

/// A route's input, not yet parsed.
enum RawInput {
    Query(Uri),
    Body(Vec<u8>),
}

type Handler = Arc<dyn Fn(RequestContext, RawInput) -> BoxFuture<'static, ApiResult<Response>> + Send + Sync>;

/// The input of a route that takes none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoInput {}

#[derive(Default)]
pub(super) struct RouteTable {
    router: Router<Arc<Server>>,
    paths: Map<String, Value>,
}

impl RequestContext {
    /// Runs `work` in the route's lane, on a thread where it may wait for the store.
    pub(super) async fn at_gate<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Gate, &Caller, &str) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        self.in_lane(self.lane, work).await
    }

    pub(super) async fn in_lane<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce(&Gate, &Caller, &str) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        let caller = Arc::clone(&self.caller);
        let id = self.id.clone();
        let memory = self.memory.clone();
        let work = move |gate: &Gate| {
            // The work continues even if the client disconnects, so the closure owns the reservation.
            let _memory = memory;
            work(&gate.with_bearer(caller.bearer.clone()), &caller, &id)
        };
        self.server.lanes.run(lane, holder(&self.caller.principal), work).await
    }
}

impl RouteTable {
    /// `route` is a method and a path. `In` is the query of a `GET`, and the body of a `POST`.
    pub(super) fn add<In, Out, Running>(
        self,
        route: &'static str,
        permission: Permission,
        lane: Lane,
        summary: &str,
        handler: fn(RequestContext, In) -> Running,
    ) -> Self
    where
        In: DeserializeOwned + JsonSchema + Send + 'static,
        Out: Serialize + JsonSchema + Send + 'static,
        Running: Future<Output = ApiResult<Out>> + Send + 'static,
    {
        let handler: Handler = Arc::new(move |context, input| {
            async move { Ok(Json(handler(context, input.parse()?).await?).into_response()) }.boxed()
        });
        let answer = content(summary, schema_of::<Out>());
        self.add_handler(
            route,
            permission,
            lane,
            operation(route, permission, summary, schema_of::<In>(), answer),
            handler,
        )
    }

    /// Like [`Self::add`], for a route that answers with server-sent events.
    pub(super) fn add_stream<In, Running>(
        self,
        route: &'static str,
        permission: Permission,
        lane: Lane,
        summary: &str,
        handler: fn(RequestContext, In) -> Running,
    ) -> Self
    where
        In: DeserializeOwned + JsonSchema + Send + 'static,
        Running: Future<Output = ApiResult<Response>> + Send + 'static,
    {
        let handler: Handler =
            Arc::new(move |context, input| async move { handler(context, input.parse()?).await }.boxed());
        let answer =
            json!({"description": summary, "content": {"text/event-stream": {"schema": {"type": "string"}}}});
        self.add_handler(
            route,
            permission,
            lane,
            operation(route, permission, summary, schema_of::<In>(), answer),
            handler,
        )
    }

    /// This is not generic, so the code that receives a request is compiled once for all routes.
    fn add_handler(
        mut self,
        route: &'static str,
        permission: Permission,
        lane: Lane,
        operation: Value,
        handler: Handler,
    ) -> Self {
        let (method, path) = route.split_once(' ').unwrap_or_default();
        if let Some(item) = self.paths.entry(path).or_insert_with(|| json!({})).as_object_mut() {
            item.insert(method.to_lowercase(), operation);
        }
        let serve = move |State(server): State<Arc<Server>>, Extension(peer), request: Request| async move {
            let answer = async {
                let (context, input) = receive(Arc::clone(&server), peer, lane, permission, request).await?;
                let memory = context.memory.clone();
                memory.run(&server.tasks, handler(context, input)).await
            };
            let answer = answer.await;
            if let Err(Problem { detail: Some(detail), .. }) = &answer {
                server.warn(format!("{route}: {detail}"));
            }
            answer
        };
        let filter = if method == "GET" { MethodFilter::GET } else { MethodFilter::POST };
        Self { router: self.router.route(path, on(filter, serve)), ..self }
    }

    pub(super) fn into_router(mut self, server: Arc<Server>) -> Router {
        for (path, summary) in [
            ("/healthz", "Whether the server is up"),
            ("/readyz", "Whether its store answers, and which policy bundle is in force"),
            ("/openapi.json", "This document"),
        ] {
            let responses = json!({"200": content(summary, json!({"type": "object"}))});
            let open = json!({"get": {"summary": summary, "security": [], "responses": responses}});
            self.paths.insert(path.into(), open);
        }
        self.paths.insert("/metrics".into(), monitor::describe_metrics());
        let document = Arc::new(json!({
            "openapi": "3.1.0",
            "info": {"title": "Seamgate", "version": env!("CARGO_PKG_VERSION")},
            "security": [{"bearer": []}],
            "components": {
                "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
                "responses": {"Failure": content("What went wrong", schema_of::<Failure>())},
            },
            "paths": self.paths,
        }));
        self.router
            .route("/healthz", get(monitor::health))
            .route("/readyz", get(monitor::readiness))
            .route("/metrics", get(monitor::metrics))
            .route("/openapi.json", get(move || std::future::ready(Json(Arc::clone(&document)))))
            .fallback(async || Code::NotFound.because("there is no such route; /openapi.json lists them"))
            .method_not_allowed_fallback(async || {
                Code::MethodNotAllowed.because("this route takes another method; see /openapi.json")
            })
            .layer(axum::middleware::map_response(add_security_headers))
            .with_state(server)
    }
}

/// Authenticates a request and then reads its input, so that an unauthenticated body is never read.
async fn receive(
    server: Arc<Server>,
    peer: Peer,
    lane: Lane,
    permission: Permission,
    mut request: Request,
) -> ApiResult<(RequestContext, RawInput)> {
    let caller = server.bearer(peer, request.headers(), lane).await?;
    caller.require(permission)?;
    let path = request.extract_parts::<Path<Vec<String>>>().await;
    let Path(mut ids) = path.map_err(|error| bad_address(&error.body_text()))?;
    let trace =
        request.headers().get("traceparent").and_then(|header| TraceParent::parse(header.to_str().ok()?));
    let last_event_id = request.headers().get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let (input, memory) = if request.method() == Method::POST {
        let (bytes, memory) = server.body_reader.read(&caller, lane, request.into_body()).await?;
        (RawInput::Body(bytes), memory)
    } else {
        (RawInput::Query(request.uri().clone()), Reservation::default())
    };
    Ok((
        RequestContext {
            server,
            caller: Arc::new(caller),
            lane,
            id: ids.pop().unwrap_or_default(),
            memory,
            trace,
            last_event_id,
        },
        input,
    ))
}

impl RawInput {
    fn parse<In: DeserializeOwned>(self) -> ApiResult<In> {
        match self {
            Self::Query(uri) => {
                Ok(Query::try_from_uri(&uri).map_err(|error| bad_address(&error.body_text()))?.0)
            }
            Self::Body(bytes) => parse_json(bytes),
        }
    }
}

fn bad_address(cause: &str) -> Problem {
    Code::BadRequest.because(clipped(cause, 300))
}

async fn add_security_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn operation(route: &str, permission: Permission, summary: &str, input: Value, answer: Value) -> Value {
    let (method, path) = route.split_once(' ').unwrap_or_default();
    let in_path = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let in_path = in_path
        .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
    let query = input.get("properties").and_then(Value::as_object).filter(|_| method == "GET");
    let in_query = query
        .into_iter()
        .flatten()
        .map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema}));
    let words = path.split(['/', '-', '{', '}']).filter(|word| !matches!(*word, "" | "v1"));
    let mut operation = json!({
        "operationId": words.fold(method.to_lowercase(), |id, word| format!("{id}_{word}")),
        "summary": summary,
        "description": format!("Needs {permission}."),
        "x-scopes": json::of(&permission.any_of),
        "parameters": in_path.chain(in_query).collect::<Value>(),
        "responses": {"200": answer, "default": {"$ref": "#/components/responses/Failure"}},
    });
    if let Some(fields) = operation.as_object_mut().filter(|_| method == "POST") {
        fields.insert("requestBody".into(), content("A JSON object", input));
    }
    operation
}

fn content(description: &str, schema: Value) -> Value {
    json!({"description": description, "content": {"application/json": {"schema": schema}}})
}
