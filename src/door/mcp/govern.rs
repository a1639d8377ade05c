//! One governed call, from the client's request to its response.
//!
//! The call runs on its own task. With the stateless protocol, each elicitation ends the client's request,
//! and the client sends the answer in a new one. The task outlives those requests, so the call is admitted
//! only once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rmcp::ErrorData;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::call::{ClientRequest, GovernedCall, REFUSED};
use super::relay::Client;
use super::{Admission, Proxy};
use crate::contract::{json, lock};
use crate::gate::{CallRequest, CallResult, CallStatus};
use crate::ledger::ApprovalStatus;
use crate::tool::mcp::{Caller, Role, ServerMessage};
use crate::tool::{Toolbox, task};

const APPROVAL_POLL: Duration = Duration::from_millis(200);
const PARKED_FOR: Duration = Duration::from_secs(3600);
const MAX_PARKED: usize = 1000;

pub(super) type ParkedCalls = HashMap<String, Parked>;

/// A call that waits for a stateless client to send the answers to an elicitation.
pub(super) struct Parked {
    call: GovernedCall,
    reply: oneshot::Sender<Result<Map<String, Value>, String>>,
    since: Instant,
}

impl Proxy {
    pub(super) async fn govern(
        self: &Arc<Self>,
        client: &Client,
        incoming: ClientRequest,
    ) -> Result<Value, ErrorData> {
        let mut call = match &incoming.state {
            Some(state) => self.unpark(state, client, &incoming)?,
            None => self.launch(client, &incoming).await,
        };
        let result = loop {
            let server_message = tokio::select! {
                biased;
                () = client.context.ct.cancelled() => return Err(ErrorData::new(REFUSED, "cancelled", None)),
                Some(server_message) = call.server_messages.recv() => server_message,
                ended = &mut call.task => break ended,
            };
            match server_message {
                ServerMessage::Progress(progress) => client.progress(&call, progress).await,
                ServerMessage::Log(message) => client.log(&call, message).await,
                ServerMessage::Ask(questions, reply) => match client.screen_questions(&call, questions).await
                {
                    Ok(questions) if client.is_stateless() => return self.park(call, questions, reply),
                    Ok(questions) => drop(reply.send(client.ask(&call, questions).await)),
                    Err(refusal) => drop(reply.send(Err(refusal))),
                },
            }
        };
        let result = result.map_err(|_| ErrorData::internal_error("the call was interrupted", None))?;
        call.answer(&incoming, result).await
    }

    async fn launch(self: &Arc<Self>, client: &Client, incoming: &ClientRequest) -> GovernedCall {
        let mut snapshot = self.snapshot();
        if snapshot
            .find(&incoming.tool)
            .is_none_or(|offered| offered.held || !offered.upstream.still_offers(&offered.definition))
        {
            snapshot = self.review(false).await;
        }
        let (caller, server_messages) =
            Caller::new(client.requester.principal.clone(), client.key.clone(), client.upstream_meta());
        let offered = snapshot.find(&incoming.tool).filter(|offered| !offered.held);
        let offered =
            offered.filter(|offered| incoming.is_tool_call == (offered.definition.role == Role::Tool));
        // The toolbox holds only this tool, so the project's own tools cannot be run through the proxy.
        let tool = offered.and_then(|offered| {
            let tool = snapshot.tools.iter().find(|tool| tool.spec().name == incoming.tool)?.clone();
            Some(tool.served_by(&offered.upstream, &offered.definition, Some(Arc::clone(&caller))))
        });
        let toolbox = Toolbox::new(snapshot.harness.gate().clone(), tool.into_iter().collect());
        let wait = offered.map_or(Duration::ZERO, |offered| offered.upstream.server.wait);
        let request = client.requester.request(&incoming.tool, &incoming.args);
        let ended = self.stop.child_token();
        let traceparent = client.context.meta.get("traceparent").and_then(Value::as_str);
        let request = traceparent.into_iter().fold(request, CallRequest::traceparent);
        // With the handshake protocol a call continues if its client disconnects, so the call itself holds
        // the slot.
        let admission = client.requester.admission.as_ref().map(Weak::upgrade);
        if client.context.ct.is_cancelled() || matches!(admission, Some(None)) {
            ended.cancel();
        }
        let run = Arc::clone(self).run(toolbox, request.clone(), wait, admission.flatten(), ended.clone());
        GovernedCall {
            definition: offered.map(|offered| offered.definition.clone()),
            task: self.calls.spawn(run),
            _cancels: ended.clone().drop_guard(),
            snapshot,
            request,
            ended,
            caller,
            server_messages,
        }
    }

    /// Makes the call, and repeats it each time that its request for approval is answered within `wait`.
    async fn run(
        self: Arc<Self>,
        toolbox: Toolbox,
        request: CallRequest,
        wait: Duration,
        admission: Option<Arc<dyn Admission>>,
        cancel: CancellationToken,
    ) -> CallResult {
        let _ends = cancel.clone().drop_guard();
        let started = Instant::now();
        loop {
            let result = toolbox.call(request.clone(), &cancel, &|_| {}).await;
            self.report(&result);
            let Some(id) = result.approval.clone().filter(|_| result.status == CallStatus::Paused) else {
                return result;
            };
            let proxy = Arc::clone(&self);
            task::spawn(self.calls.track_future(async move {
                if let Err(error) = proxy.snapshot().harness.announce().await {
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
                        // If the approval has expired or was used by another call, do not request a new one.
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
        call: GovernedCall,
        questions: Map<String, Value>,
        reply: oneshot::Sender<Result<Map<String, Value>, String>>,
    ) -> Result<Value, ErrorData> {
        let state = crate::store::random::<16>()
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        let mut parked = lock(&self.parked);
        parked.retain(|_, parked| !parked.call.ended.is_cancelled() || parked.since.elapsed() < PARKED_FOR);
        if parked.len() >= MAX_PARKED {
            parked.retain(|_, parked| !parked.call.ended.is_cancelled());
        }
        if parked.len() >= MAX_PARKED {
            return Err(ErrorData::new(
                REFUSED,
                format!("{MAX_PARKED} calls already wait for answers"),
                None,
            ));
        }
        parked.insert(hex::encode(state), Parked { call, reply, since: Instant::now() });
        Ok(
            json!({"resultType": "input_required", "inputRequests": questions, "requestState": hex::encode(state)}),
        )
    }

    /// Resumes a parked call. A `requestState` is valid once, and only for the same request from the same
    /// principal.
    fn unpark(
        &self,
        state: &str,
        client: &Client,
        incoming: &ClientRequest,
    ) -> Result<GovernedCall, ErrorData> {
        let mut parked = lock(&self.parked);
        let is_theirs =
            parked.get(state).is_some_and(|Parked { call: GovernedCall { request, .. }, .. }| {
                request.call.name == incoming.tool
                    && request.scope.principal.is_exactly(&client.requester.principal)
                    && json::parse(&request.call.arguments).is_ok_and(|args| args == incoming.args)
            });
        let Parked { call, reply, .. } =
            is_theirs.then(|| parked.remove(state)).flatten().ok_or_else(|| {
                ErrorData::invalid_params(
                    "`requestState` is unknown, used, or for another request; start again",
                    None,
                )
            })?;
        let _ = reply.send(Ok(incoming.answers.as_object().cloned().unwrap_or_default()));
        Ok(call)
    }
}
