//! Runs of Seamgate's own agent, for the token's principal. A run goes on if its client hangs up.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::calls::summarize;
use super::{Object, object};
use crate::agent::{Event, Purpose, Run, RunResult, RunState, StopReason, Task};
use crate::contract::fair::Share;
use crate::contract::limits::STOPPED_RUNS_KEPT_FOR;
use crate::contract::text::clipped;
use crate::contract::{Refusal, json};
use crate::door::http::Server;
use crate::door::http::lanes::{Lane, holder};
use crate::door::http::live_runs::LiveRun;
use crate::door::http::name::Name;
use crate::door::http::problem::{ApiResult, Code};
use crate::door::http::table::{NoInput, RequestContext};
use crate::harness::Harness;
use crate::store::new_id;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StartRunRequest {
    /// What the agent should do.
    task: String,
    /// The principal's session to continue or start. The default is a new one.
    session: Option<Name>,
    /// True starts plan mode, and false ends it. The default is the session's present mode.
    plan_mode: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EventsQuery {
    /// The id of the last event that was received. The header `Last-Event-ID` means the same.
    after: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct StartedRun {
    run: String,
    session: String,
}

pub(super) async fn start(context: RequestContext, request: StartRunRequest) -> ApiResult<StartedRun> {
    let (harness, slot) = prepare(&context).await?;
    let session = request.session.map_or_else(|| new_id("session"), |name| Ok(name.0))?;
    let task = Task::new(context.caller.principal.clone(), request.task).session(&session);
    let task = Task { planning: request.plan_mode, bearer: context.caller.bearer.clone(), ..task };
    let run = context.in_lane(Lane::Calls, move |_, _, _| Ok(harness.run(task)?)).await?;
    let started = StartedRun { run: run.id().into(), session };
    drive(&context, run, started.session.clone(), slot)?;
    Ok(started)
}

pub(super) async fn resume(context: RequestContext, _: NoInput) -> ApiResult<StartedRun> {
    let live = restart(&context, Purpose::Resume).await?;
    Ok(StartedRun { run: context.id, session: live.session.clone() })
}

pub(super) async fn abort(context: RequestContext, _: NoInput) -> ApiResult<Object> {
    let live = match context.server.runs.find(&context.id, &context.caller).filter(|live| live.is_running()) {
        Some(live) => live,
        None => restart(&context, Purpose::Abort).await?,
    };
    live.abort.abort();
    let _ = live.log.subscribe().wait_for(|log| log.stopped.is_some()).await.map(drop);
    match stored(&context).await.map(|run| run.last_result()) {
        Ok(None) => Err(Code::Conflict.because("another process is working on this run; abort it there")),
        _ => show(context, NoInput {}).await,
    }
}

pub(super) async fn show(context: RequestContext, _: NoInput) -> ApiResult<Object> {
    let running = |session: &str| object(json!({"run": context.id, "session": session, "status": "running"}));
    let live = current(&context).await;
    if let Some(live) = live.as_ref().filter(|live| live.is_running()) {
        return Ok(running(&live.session));
    }
    match (stored(&context).await, live) {
        (Ok(run), _) => {
            Ok(run.last_result().map_or_else(|| running(&run.session), |result| object(for_client(&result))))
        }
        // A run whose task was denied was never stored.
        (Err(problem), live) => {
            let last = live.and_then(|live| json::parse(&live.log.borrow().last()?).ok());
            let mut result = object(last.ok_or(problem)?);
            result.remove("type");
            Ok(result)
        }
    }
}

pub(super) async fn events(context: RequestContext, query: EventsQuery) -> ApiResult<Response> {
    let Some(live) = current(&context).await else {
        let result = stored(&context).await?.last_result().ok_or_else(|| {
            Code::Conflict
                .because("this server is not working on the run; follow it where it runs, or resume it")
        })?;
        let only = sse::Event::default().event("run_end").data(run_end(&result).to_string());
        return Ok(Sse::new(stream::iter([Ok::<_, Infallible>(only)])).into_response());
    };
    let slot = context.server.lanes.enter(Lane::Waits, holder(&context.caller.principal)).await?;
    // Ignore an event id that this server has not issued. It dates from before this server resumed the run.
    let last = query.after.or(context.last_event_id).filter(|last| *last < live.log.borrow().next_id());
    let from = last.map_or(0, |last| last + 1);
    let events = stream::unfold((live.log.subscribe(), from, slot), |(mut log, from, slot)| async move {
        let is_ready = log.wait_for(|log| log.stopped.is_some() || log.event_from(from).is_some());
        let (id, kind, data) = is_ready.await.ok()?.event_from(from)?;
        let event = sse::Event::default().id(id.to_string()).event(kind).data(&*data);
        Some((Ok::<_, Infallible>(event), (log, id + 1, slot)))
    });
    Ok(Sse::new(events.boxed()).keep_alive(KeepAlive::default()).into_response())
}

/// The run's in-memory events, unless the run has since been erased or resumed on another server.
async fn current(context: &RequestContext) -> Option<Arc<LiveRun>> {
    let live = context.server.runs.find(&context.id, &context.caller)?;
    if !live.log.borrow().is_stored {
        return Some(live);
    }
    let in_store = stored(context).await.ok().and_then(|run| run.last_result());
    let last = live.log.borrow().last().and_then(|last| json::parse(&last).ok());
    let is_current = in_store.is_some_and(|result| {
        let end = run_end(&result);
        last.is_some_and(|last| {
            ["stop_reason", "steps", "approvals"].iter().all(|key| last.get(key) == end.get(key))
        })
    });
    is_current.then_some(live)
}

/// The harness to run on, and the slot that the run keeps until it stops.
async fn prepare(context: &RequestContext) -> ApiResult<(Harness, Share)> {
    let server = &context.server;
    if !server.has_model {
        return Err(Code::Conflict.because("this server has no `[model]`, so it cannot run an agent"));
    }
    let slot = server.lanes.enter(Lane::Runs, holder(&context.caller.principal)).await?;
    #[cfg(feature = "mcp")]
    if server.gateway.has_servers() {
        return Ok((server.shared_proxy().await?.harness(), slot));
    }
    Ok((server.harness.clone(), slot))
}

async fn stored(context: &RequestContext) -> ApiResult<RunState> {
    let harness = context.server.harness.clone();
    let read = context.in_lane(Lane::Reads, move |_, caller, id| {
        let run = harness.own_run(id, &caller.principal, caller.bearer.as_ref())?;
        run.ok_or_else(|| {
            Code::NotFound.because(format!("{} has no run {}", caller.principal.id, clipped(id, 80)))
        })
    });
    read.await
}

async fn restart(context: &RequestContext, purpose: Purpose) -> ApiResult<Arc<LiveRun>> {
    if context.server.runs.find(&context.id, &context.caller).is_some_and(|live| live.is_running()) {
        return Err(Code::Conflict.because("the run is already running"));
    }
    let state = stored(context).await?;
    let (harness, slot) = prepare(context).await?;
    let session = state.session.clone();
    let run = context.in_lane(Lane::Calls, move |_, _, _| Ok(harness.spawn_run(state, purpose)?)).await?;
    drive(context, run, session, slot)
}

/// Runs `run` in a background task, and buffers its events. If the server stops, the run is aborted and can
/// be resumed later.
fn drive(context: &RequestContext, mut run: Run, session: String, slot: Share) -> ApiResult<Arc<LiveRun>> {
    let server = Arc::clone(&context.server);
    let id = run.id().to_owned();
    let live = server.runs.add(&id, session, &context.caller, run.abort_handle());
    let live = live.ok_or_else(|| Code::Conflict.because("the run is already running"))?;
    let kept = Arc::clone(&live);
    context.server.tasks.spawn(async move {
        let _slot = slot;
        loop {
            let event = tokio::select! {
                event = run.next_event() => event,
                () = server.interrupt.cancelled(), if !kept.abort.is_aborted() => {
                    kept.abort.abort();
                    continue;
                }
            };
            let is_last = matches!(event, None | Some(Event::RunEnd(_)));
            let is_stored = matches!(&event, Some(Event::RunEnd(result)) if result.is_stored);
            let shown = event.and_then(|event| shown(&server, &id, event));
            // The last event and the stopped state are set together, so that a client who has seen the end
            // can resume the run immediately.
            kept.log.send_modify(|log| {
                if let Some(event) = shown {
                    log.push(
                        event.get("type").and_then(Value::as_str).unwrap_or_default().into(),
                        event.to_string(),
                    );
                }
                log.stopped = is_last.then(Instant::now);
                log.is_stored = is_stored;
            });
            if is_last {
                break;
            }
        }
        let server = Arc::downgrade(&server);
        let kept = Arc::downgrade(&kept);
        tokio::spawn(async move {
            tokio::time::sleep(STOPPED_RUNS_KEPT_FOR).await;
            if let Some((server, run)) = server.upgrade().zip(kept.upgrade()) {
                server.runs.forget(&run);
            }
        });
    });
    Ok(live)
}

/// The form of an event that a client may see. Anything that could name the server's files or quote a fault
/// is logged for the operator instead.
fn shown(server: &Server, id: &str, event: Event) -> Option<Value> {
    match event {
        Event::Warning { message } => {
            server.warn(format!("{id}: {message}"));
            None
        }
        Event::Alert(_) => None,
        Event::Decision { step, position, decision } => {
            let mut shown = object(json!({"type": "decision", "step": step, "position": position}));
            shown.extend(summarize(vec![decision]).iter().flat_map(|summary| object(json::of(summary))));
            Some(shown.into())
        }
        Event::RunEnd(result) => {
            let failure = result.message.as_ref().filter(|_| result.stop_reason == StopReason::Failed);
            failure.into_iter().for_each(|failure| server.warn(format!("{id}: {failure}")));
            Some(run_end(&result))
        }
        event => Some(json::of(&event)),
    }
}

fn run_end(result: &RunResult) -> Value {
    let mut event = object(json!({"type": "run_end"}));
    event.extend(object(for_client(result)));
    event.into()
}

fn for_client(result: &RunResult) -> Value {
    let mut result = result.clone();
    if result.refusal == Some(Refusal::ContentFilter) {
        result.message = Some("the provider's content filter refused this; reword the task".into());
    } else if result.stop_reason == StopReason::Failed && result.refusal.is_none() {
        result.message = Some("the model or the store failed; the server's own output says why".into());
    }
    json::of(&result)
}
