//! One governed request, from the client's asking to its answer.
//!
//! It runs on a task of its own, because a client of the stateless era is sent away with each
//! question and comes back with the answer, while the call stays admitted only once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rmcp::ErrorData;
use rmcp::model::ErrorCode;
use serde_json::{Map, Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::relay::Client;
use super::{Admission, Proxy, Stage};
use crate::contract::{json, lock};
use crate::gate::{CallRequest, CallResult, CallStatus};
use crate::ledger::ApprovalStatus;
use crate::tool::mcp::{Aside, Caller, Definition, Role, rebuild};
use crate::tool::{Toolbox, task};

/// For a denial or a pause, where the protocol has no `isError`. It is outside the reserved range.
pub(super) const REFUSED: ErrorCode = ErrorCode(-31000);
const APPROVAL_POLL: Duration = Duration::from_millis(200);
const PARKED_FOR: Duration = Duration::from_secs(3600);
const MAX_PARKED: usize = 1000;

pub(super) type Parking = HashMap<String, Parked>;

/// What a client asks for, as a call of a tool.
pub(super) struct Asked {
    pub tool: String,
    pub args: Value,
    pub is_tool_call: bool,
    /// The `requestState` and `inputResponses` of a client that has come back.
    pub state: Option<String>,
    pub answers: Value,
}

pub(super) struct Flight {
    pub stage: Arc<Stage>,
    pub request: CallRequest,
    /// Cancelled once the call has ended.
    pub ended: CancellationToken,
    definition: Option<Definition>,
    caller: Arc<Caller>,
    asides: mpsc::Receiver<Aside>,
    task: JoinHandle<CallResult>,
    _cancels: DropGuard,
}

/// A call that waits for its client to come back.
pub(super) struct Parked {
    flight: Flight,
    reply: oneshot::Sender<Result<Map<String, Value>, String>>,
    since: Instant,
}

impl Proxy {
    pub(super) async fn govern(self: &Arc<Self>, client: &Client, asked: Asked) -> Result<Value, ErrorData> {
        let mut flight = match &asked.state {
            Some(state) => self.unpark(state, client, &asked)?,
            None => self.launch(client, &asked).await,
        };
        let result = loop {
            let aside = tokio::select! {
                biased;
                () = client.context.ct.cancelled() => return Err(ErrorData::new(REFUSED, "cancelled", None)),
                Some(aside) = flight.asides.recv() => aside,
                ended = &mut flight.task => break ended,
            };
            match aside {
                Aside::Progress(progress) => client.progress(&flight, progress).await,
                Aside::Log(message) => client.log(&flight, message).await,
                Aside::Ask(questions, reply) => match client.screen_questions(&flight, questions).await {
                    Ok(questions) if client.is_stateless() => return self.park(flight, questions, reply),
                    Ok(questions) => drop(reply.send(client.ask(&flight, questions).await)),
                    Err(refusal) => drop(reply.send(Err(refusal))),
                },
            }
        };
        let result = result.map_err(|_| ErrorData::internal_error("the call was interrupted", None))?;
        flight.answer(&asked, result).await
    }

    async fn launch(self: &Arc<Self>, client: &Client, asked: &Asked) -> Flight {
        let mut stage = self.stage();
        if stage
            .find(&asked.tool)
            .is_none_or(|offered| offered.held || !offered.upstream.still_offers(&offered.definition))
        {
            stage = self.review(false).await;
        }
        let (caller, asides) =
            Caller::new(client.requester.principal.clone(), client.key.clone(), client.upstream_meta());
        let offered = stage.find(&asked.tool).filter(|offered| !offered.held);
        let offered = offered.filter(|offered| asked.is_tool_call == (offered.definition.role == Role::Tool));
        // Nothing else is in the box, so the project's own tools cannot be run from here.
        let tool = offered.and_then(|offered| {
            let tool = stage.tools.iter().find(|tool| tool.spec().name == asked.tool)?.clone();
            Some(tool.served_by(&offered.upstream, &offered.definition, Some(Arc::clone(&caller))))
        });
        let toolbox = Toolbox::new(stage.harness.gate().clone(), tool.into_iter().collect());
        let wait = offered.map_or(Duration::ZERO, |offered| offered.upstream.server.wait);
        let (request, ended) = (client.requester.request(&asked.tool, &asked.args), self.stop.child_token());
        let traceparent = client.context.meta.get("traceparent").and_then(Value::as_str);
        let request = traceparent.into_iter().fold(request, CallRequest::traceparent);
        // A call of the handshake era goes on if its client hangs up, so it keeps the slot itself.
        let admission = client.requester.admission.as_ref().map(Weak::upgrade);
        if client.context.ct.is_cancelled() || matches!(admission, Some(None)) {
            ended.cancel();
        }
        let run = Arc::clone(self).run(toolbox, request.clone(), wait, admission.flatten(), ended.clone());
        Flight {
            definition: offered.map(|offered| offered.definition.clone()),
            task: self.calls.spawn(run),
            _cancels: ended.clone().drop_guard(),
            stage,
            request,
            ended,
            caller,
            asides,
        }
    }

    /// Makes the call, and makes it again each time that a pause is answered within `wait`.
    async fn run(
        self: Arc<Self>,
        toolbox: Toolbox,
        request: CallRequest,
        wait: Duration,
        admission: Option<Arc<dyn Admission>>,
        cancel: CancellationToken,
    ) -> CallResult {
        let (_ends, started) = (cancel.clone().drop_guard(), Instant::now());
        loop {
            let result = toolbox.call(request.clone(), &cancel, &|_| {}).await;
            self.report(&result);
            let Some(id) = result.approval.clone().filter(|_| result.status == CallStatus::Paused) else {
                return result;
            };
            let proxy = Arc::clone(&self);
            task::spawn(self.calls.track_future(async move {
                if let Err(error) = proxy.stage().harness.announce().await {
                    proxy.warn(error);
                }
            }));
            let answered = async {
                loop {
                    tokio::time::sleep(APPROVAL_POLL).await;
                    let id = id.clone();
                    let approval = toolbox.gate.blocking(move |gate| gate.approval(&id)).await.flatten();
                    match approval.map(|approval| approval.status) {
                        Ok(ApprovalStatus::Pending) | Err(_) => {}
                        // One that has lapsed, or that another call has used, is not asked for anew.
                        Ok(status) => {
                            return matches!(status, ApprovalStatus::Approved | ApprovalStatus::Rejected);
                        }
                    }
                }
            };
            let waited = tokio::time::timeout(wait.saturating_sub(started.elapsed()), answered);
            let waited = cancel.run_until_cancelled(self.draining.run_until_cancelled(waited)).await;
            let mut again = matches!(waited, Some(Some(Ok(true))));
            if let Some(admission) = admission.as_ref().filter(|_| again) {
                again = admission.is_still_valid().await;
            }
            if !again || cancel.is_cancelled() {
                return result;
            }
        }
    }

    fn report(&self, result: &CallResult) {
        result.warnings.iter().chain(&result.store_failure).for_each(|warning| self.warn(warning));
    }

    fn park(
        &self,
        flight: Flight,
        questions: Map<String, Value>,
        reply: oneshot::Sender<Result<Map<String, Value>, String>>,
    ) -> Result<Value, ErrorData> {
        let state = crate::store::random::<16>()
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        let mut parked = lock(&self.parked);
        parked.retain(|_, parked| !parked.flight.ended.is_cancelled() || parked.since.elapsed() < PARKED_FOR);
        if parked.len() >= MAX_PARKED {
            parked.retain(|_, parked| !parked.flight.ended.is_cancelled());
        }
        if parked.len() >= MAX_PARKED {
            return Err(ErrorData::new(
                REFUSED,
                format!("{MAX_PARKED} calls already wait for answers"),
                None,
            ));
        }
        parked.insert(hex::encode(state), Parked { flight, reply, since: Instant::now() });
        Ok(
            json!({"resultType": "input_required", "inputRequests": questions, "requestState": hex::encode(state)}),
        )
    }

    /// A state is good once, and only for the same request by the same person.
    fn unpark(&self, state: &str, client: &Client, asked: &Asked) -> Result<Flight, ErrorData> {
        let mut parked = lock(&self.parked);
        let is_theirs = parked.get(state).is_some_and(|Parked { flight: Flight { request, .. }, .. }| {
            request.call.name == asked.tool
                && request.scope.principal.is_exactly(&client.requester.principal)
                && json::parse(&request.call.arguments).is_ok_and(|args| args == asked.args)
        });
        let Parked { flight, reply, .. } =
            is_theirs.then(|| parked.remove(state)).flatten().ok_or_else(|| {
                ErrorData::invalid_params(
                    "`requestState` is unknown, used, or for another request; start again",
                    None,
                )
            })?;
        let _ = reply.send(Ok(asked.answers.as_object().cloned().unwrap_or_default()));
        Ok(flight)
    }
}

impl Flight {
    async fn answer(&self, asked: &Asked, result: CallResult) -> Result<Value, ErrorData> {
        let CallResult { status, message, .. } = result;
        let failed = status != CallStatus::Done;
        let is_released = matches!(status, CallStatus::Done | CallStatus::Failed);
        let answer = self.caller.take_answer().filter(|_| is_released);
        let extra = match answer.as_ref().filter(|answer| answer.survives_in(&message)) {
            Some(crate::tool::mcp::Answer { extra: Some(extra), .. }) => self.screen_json(extra).await.ok(),
            _ => None,
        };
        if let Some(code) = answer.as_ref().and_then(|answer| answer.error_code()) {
            return Err(ErrorData::new(ErrorCode(code), message, extra));
        }
        match self.definition.as_ref().filter(|_| is_released) {
            _ if failed && !asked.is_tool_call => Err(ErrorData::new(REFUSED, message, None)),
            None => Ok(json!({"content": [{"type": "text", "text": message}], "isError": failed})),
            Some(definition) => {
                let mut result = rebuild(definition, &asked.args, &message, failed, answer.as_ref());
                if let (Some(fields), Some(meta @ Value::Object(_))) = (result.as_object_mut(), extra) {
                    fields.insert("_meta".into(), meta);
                }
                Ok(result)
            }
        }
    }
}
