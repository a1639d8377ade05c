//! OpenTelemetry spans for tool calls, over OTLP/HTTP. They are made from the log, so no call waits for one.

mod otlp;

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use otlp::{
    ExportTraceServiceRequest, InstrumentationScope, KeyValue, Resource, ResourceSpans, ScopeSpans, Span,
};
use prost::Message;

use super::Sink;
use crate::audit::Kind;
use crate::auditor::{self, Filter, Page, ParsedRecord, Take};
use crate::contract::text::clipped;
use crate::contract::trace::TraceParent;
use crate::contract::{Error, Result, Seam, json};
use crate::gate::Gate;
use crate::store::Store;

const LEASE: &str = "telemetry";
/// The first record whose spans have not been delivered.
const CURSOR: &str = "telemetry_cursor";
const BATCH_RECORDS: u64 = 512;
const ARGUMENT_CHARS: usize = 4096;
const POLL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(15);
/// When telemetry is first turned on, calls older than this get no spans.
const INITIAL_LOOKBACK: TimeDelta = TimeDelta::minutes(10);

#[derive(Debug, Clone)]
pub(crate) struct Telemetry {
    pub sink: Sink,
    pub service: String,
    pub includes_arguments: bool,
}

struct Batch {
    spans: Vec<Span>,
    /// The cursor after this batch, or `None` if the stored cursor need not change.
    next: Option<u64>,
    is_last: bool,
}

impl Telemetry {
    pub(super) async fn keep_up(&self, gate: &Gate, warn: impl Fn(String)) -> Infallible {
        loop {
            tokio::time::sleep(POLL).await;
            if let Err(error) = self.send_new(gate).await {
                warn(error.to_string());
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    /// Sends the spans of the records that are new, unless another process is doing that.
    pub(super) async fn send_new(&self, gate: &Gate) -> Result<()> {
        let is_behind =
            |gate: &Gate| gate.store().read(|tx| Ok(tx.meta(CURSOR)? != Some(tx.log_size()?.to_string())));
        let lease =
            if gate.blocking(is_behind).await.flatten()? { gate.store().try_lease(LEASE)? } else { None };
        while lease.is_some() {
            let includes_arguments = self.includes_arguments;
            let Batch { spans, next, is_last } =
                gate.blocking(move |gate| next_batch(gate.store(), includes_arguments)).await.flatten()?;
            if !spans.is_empty() {
                self.sink
                    .send_bytes(self.request(spans).encode_to_vec(), "application/x-protobuf")
                    .await
                    .map_err(|cause| {
                        Error::failed(format!(
                            "the spans could not be sent: {cause}. They will be sent again"
                        ))
                    })?;
            }
            let Some(next) = next else { break };
            gate.blocking(move |gate| gate.store().write(|tx| tx.set_meta(CURSOR, &next.to_string())))
                .await
                .flatten()?;
            if is_last {
                break;
            }
        }
        Ok(())
    }

    fn request(&self, spans: Vec<Span>) -> ExportTraceServiceRequest {
        let scope =
            InstrumentationScope { name: "seamgate".into(), version: env!("CARGO_PKG_VERSION").into() };
        let resource_spans = ResourceSpans {
            resource: Some(Resource { attributes: vec![KeyValue::text("service.name", &self.service)] }),
            scope_spans: vec![ScopeSpans { scope: Some(scope), spans }],
        };
        ExportTraceServiceRequest { resource_spans: vec![resource_spans] }
    }
}

fn next_batch(store: &Store, includes_arguments: bool) -> Result<Batch> {
    let find = |filter: &Filter, page| {
        let mut found = Vec::new();
        let later = auditor::search(store, filter, page, |mut parsed| {
            // Payloads can be large, and a span needs little of one.
            let arguments =
                includes_arguments.then(|| clipped(&parsed.call_fields().args.to_string(), ARGUMENT_CHARS));
            let arguments = arguments.filter(|_| !parsed.is_erased());
            let is_error = parsed.body.pointer("/input/result/is_error").cloned();
            parsed.body = serde_json::json!({"arguments": arguments, "is_error": is_error});
            found.push(parsed);
            Ok(())
        })?;
        Ok::<_, Error>((found, later))
    };
    let stored = store.read(|tx| tx.meta(CURSOR))?.and_then(|cursor| cursor.parse::<u64>().ok());
    let cursor = match stored {
        Some(cursor) => cursor,
        None => {
            let size = store.read(|tx| tx.log_size())?;
            let recent = Some(store.now() - INITIAL_LOOKBACK);
            let first = Page { take: Take::First(1), ..Page::default() };
            find(&Filter { since: recent, ..Filter::default() }, first)?
                .0
                .first()
                .map_or(size, |parsed| parsed.record.seq)
        }
    };
    let page = Page { after: cursor.checked_sub(1), before: None, take: Take::First(BATCH_RECORDS) };
    let (records, later) = find(&Filter::default(), page)?;

    let calls_of = |wanted: fn(&ParsedRecord) -> bool| -> BTreeSet<_> {
        records
            .iter()
            .filter(|parsed| wanted(parsed))
            .filter_map(|parsed| parsed.record.entry.call.clone())
            .collect()
    };
    let ids = &calls_of(|parsed| parsed.record.entry.kind == Kind::Outcome) - &calls_of(is_dispatch);
    let before = Page { before: Some(cursor), ..Page::default() };
    let earlier =
        if ids.is_empty() { Vec::new() } else { find(&Filter { ids, ..Filter::default() }, before)?.0 };
    let with_errors = calls_of(|parsed| parsed.body.get("is_error") == Some(&true.into()));

    let mut sent = HashMap::new();
    let mut spans = Vec::new();
    for parsed in earlier.iter().chain(&records) {
        let call = parsed.record.entry.call.as_ref();
        if is_dispatch(parsed) {
            sent.insert(call, parsed);
        } else if parsed.record.seq < cursor {
            continue;
        } else if parsed.is_decision_at(Seam::BeforeTool) {
            spans.push(span(parsed, None, false));
        } else if let Some(decision) = sent.get(&call).filter(|_| parsed.record.entry.kind == Kind::Outcome) {
            spans.push(span(decision, Some(parsed), call.is_some_and(|call| with_errors.contains(call))));
        }
    }
    let next = records.last().map(|parsed| parsed.record.seq + 1).or(stored.is_none().then_some(cursor));
    Ok(Batch { spans, next, is_last: later.is_none() })
}

fn is_dispatch(parsed: &ParsedRecord) -> bool {
    parsed.is_decision_at(Seam::BeforeTool)
        && matches!(parsed.record.entry.status.as_deref(), Some("dispatch" | "resend"))
}

/// The span from a decision to the outcome of its call. A call that was not dispatched gets a span of zero
/// length.
fn span(decision: &ParsedRecord, outcome: Option<&ParsedRecord>, is_error: bool) -> Span {
    let entry = &decision.record.entry;
    let last = outcome.unwrap_or(decision);
    let nanos = |parsed: &ParsedRecord| {
        let time =
            parsed.record.time.parse::<DateTime<Utc>>().ok().and_then(|time| time.timestamp_nanos_opt());
        time.unwrap_or(0).unsigned_abs()
    };
    let parent = entry.trace.as_deref().and_then(TraceParent::parse);
    // If the caller gave no trace, the trace id is derived from the run, so that the calls of one run share a
    // trace.
    let own_trace = blake3::hash(entry.run.as_ref().map_or(&decision.hash[..], String::as_bytes));
    let status = outcome.and_then(|outcome| outcome.record.entry.status.clone());
    let error = match status.as_deref() {
        Some("done") if is_error => Some("tool_error".into()),
        None | Some("done" | "suspended") => None,
        Some(_) => status.clone(),
    };
    let attributes = [
        ("gen_ai.operation.name", Some("execute_tool".into())),
        ("gen_ai.tool.name", entry.tool.clone()),
        ("gen_ai.tool.call.id", entry.call.clone()),
        ("gen_ai.tool.call.arguments", Some(decision.text("/arguments")).filter(|text| !text.is_empty())),
        ("gen_ai.agent.name", entry.agent.clone()),
        ("error.type", error.clone()),
        ("seamgate.verdict", Some(json::word(&entry.verdict))),
        ("seamgate.outcome", status),
        ("seamgate.rules", Some(entry.rules.join(", ")).filter(|rules| !rules.is_empty())),
        ("seamgate.approval", entry.approval.clone()),
        ("seamgate.run", entry.run.clone()),
    ];
    let attributes = attributes.into_iter().filter_map(|(key, text)| Some(KeyValue::text(key, text?)));
    Span {
        trace_id: parent
            .map_or_else(|| own_trace.as_bytes().iter().take(16).copied().collect(), |it| it.trace.into()),
        // Derived from the record's hash, so that a span that is sent again has the same id.
        span_id: last.hash.iter().take(8).copied().collect(),
        parent_span_id: parent.map(|parent| parent.span.into()).unwrap_or_default(),
        name: entry
            .tool
            .as_ref()
            .map_or_else(|| "execute_tool".into(), |tool| format!("execute_tool {tool}")),
        kind: otlp::SPAN_KIND_INTERNAL,
        start_time_unix_nano: nanos(decision),
        end_time_unix_nano: nanos(last).max(nanos(decision)),
        attributes: attributes
            .chain([KeyValue::number("seamgate.record", decision.record.seq as i64)])
            .collect(),
        status: error.map(|_| otlp::Status { code: otlp::STATUS_CODE_ERROR }),
    }
}
