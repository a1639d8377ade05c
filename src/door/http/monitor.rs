//! `/healthz`, `/readyz` and `/metrics`, and the log of requests.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::Server;
use super::auth::Permission;
use super::lanes::Lane;
use super::metrics::Metrics;
use super::problem::{ApiResult, Code};
use super::rate::Peer;
use crate::contract::{Error, json};
use crate::gate::Gate;
use crate::harness::PolicyStatus;
use crate::harness::gauges::{self, Gauge};
use crate::ledger::TokenScope::{Audit, Operate};

const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// A store that takes longer than this counts as down.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const TO_SCRAPE: Permission = Permission { any_of: &[Operate, Audit], deployment: true };

pub(super) struct Monitor {
    metrics: Arc<Metrics>,
    store_is_up: AtomicBool,
    /// Held while the store is read for a scrape, so that scrapes cannot use up its connections.
    scraping: Arc<Mutex<()>>,
}

impl Monitor {
    pub(super) fn of(gate: &Gate) -> Self {
        let metrics = Arc::new(Metrics::new());
        gate.set_commit_observer(metrics.clone());
        Self { metrics, store_is_up: true.into(), scraping: Arc::default() }
    }

    fn is_ready(&self) -> bool {
        self.store_is_up.load(Ordering::Relaxed)
    }

    fn note_store(&self, failure: Option<Error>) {
        match (self.store_is_up.swap(failure.is_none(), Ordering::Relaxed), failure) {
            (true, Some(error)) => {
                tracing::error!(target: "seamgate", cause = error.to_string(), "the store is down, so no call can run");
            }
            (false, None) => tracing::info!(target: "seamgate", "the store is back"),
            _ => {}
        }
    }
}

impl Server {
    /// Probes the store in the background, so that a readiness request only reads a flag and never waits.
    pub(super) async fn watch_store(&self) -> Infallible {
        loop {
            sleep(PROBE_INTERVAL).await;
            let mut probe = pin!(self.harness.gate().blocking(|gate| gate.check_health()));
            match timeout(STORE_TIMEOUT, &mut probe).await {
                Ok(answer) => self.monitor.note_store(answer.flatten().err()),
                Err(_) => {
                    self.monitor
                        .note_store(Some(Error::failed(format!("no answer within {STORE_TIMEOUT:?}"))));
                    // Wait for the stuck probe, because each new one would only block another thread.
                    let _ = probe.await;
                }
            }
        }
    }

    async fn gauges(&self) -> Option<Vec<Gauge>> {
        self.monitor.is_ready().then_some(())?;
        let destinations = self.harness.destinations();
        let announces = self.harness.announces();
        let reading = async {
            let turn = Arc::clone(&self.monitor.scraping).lock_owned().await;
            let read = move |gate: &Gate| {
                let _turn = turn;
                gauges::read(gate, &destinations, announces)
            };
            self.harness.gate().blocking(read).await.flatten()
        };
        timeout(STORE_TIMEOUT, reading)
            .await
            .ok()?
            .map_err(|error| self.warn(format!("GET /metrics: {error}")))
            .ok()
    }
}

/// Always succeeds, because restarting the server would not bring the store back.
pub(super) async fn health(State(server): State<Arc<Server>>) -> Json<Value> {
    Json(
        json!({"status": "ok", "ready": server.monitor.is_ready() && server.harness.policy_status().bundle.is_some()}),
    )
}

pub(super) async fn readiness(State(server): State<Arc<Server>>) -> ApiResult<Json<Value>> {
    let PolicyStatus { bundle, reload_failed } = server.harness.policy_status();
    let problem = match (server.monitor.is_ready(), bundle) {
        (true, Some(bundle)) => {
            return Ok(Json(json!({"status": "ok", "bundle": bundle, "reload_failed": reload_failed})));
        }
        (true, None) => "no published policy bundle loads here",
        (false, _) => "the store does not answer",
    };
    Err(Code::Unavailable.because(format!("{problem}; the server's own output says why")))
}

pub(super) async fn metrics(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
) -> ApiResult<Response> {
    if server.settings.private_metrics || !is_direct(&headers) {
        server.bearer(peer, &headers, Lane::Reads).await?.require(TO_SCRAPE)?;
    }
    let text = server
        .monitor
        .metrics
        .text(server.gauges().await, &server.harness.policy_status())
        .map_err(Error::failed)?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response())
}

/// Whether a request came straight to a loopback address. False if it came through a proxy, or from a web
/// page using DNS rebinding.
fn is_direct(headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local = |name: &str| {
        name == "localhost" || name.trim_matches(['[', ']']).parse().is_ok_and(|at: IpAddr| at.is_loopback())
    };
    host.is_some_and(|host| is_local(host.host()))
        && !["forwarded", "x-forwarded-for", "x-real-ip", "via"]
            .iter()
            .any(|name| headers.contains_key(*name))
}

pub(super) fn describe_metrics() -> Value {
    let summary = "Metrics for Prometheus";
    json!({"get": {
        "summary": summary,
        "description": format!("Open on loopback. Otherwise needs {TO_SCRAPE}."),
        "x-scopes": json::of(&TO_SCRAPE.any_of),
        "security": [{}, {"bearer": []}],
        "responses": {
            "200": {"description": summary, "content": {OPEN_METRICS: {"schema": {"type": "string"}}}},
            "default": {"$ref": "#/components/responses/Failure"},
        },
    }})
}

/// Counts and logs each request to `router`.
pub(super) fn measured(router: Router, server: &Arc<Server>) -> Router {
    router.layer(from_fn_with_state(Arc::clone(&server.monitor.metrics), measure))
}

/// Records one request. The client controls the path, the query and the method, so only the matched route and
/// known methods are recorded.
async fn measure(State(metrics): State<Arc<Metrics>>, request: Request, next: Next) -> Response {
    let started = Instant::now();
    let matched = request.extensions().get::<MatchedPath>().cloned();
    let method =
        ["GET", "POST", "HEAD"].into_iter().find(|name| request.method() == *name).unwrap_or("other");
    let response = next.run(request).await;
    let route = matched.as_ref().map_or("other", MatchedPath::as_str);
    let took = started.elapsed();
    metrics.count_request(method, route, response.status(), took);

    let status = response.status().as_u16();
    let ms = took.as_micros() as f64 / 1000.0;
    if matches!(route, "/healthz" | "/readyz" | "/metrics") {
        tracing::debug!(target: "seamgate::request", method, route, status, ms, "request");
    } else {
        tracing::info!(target: "seamgate::request", method, route, status, ms, "request");
    }
    response
}
