//! Sending one permitted call to a server, and answering the server's requests for more input.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rmcp::model::{
    CancelledNotificationParam, ClientRequest, ErrorCode, GetExtensions, RequestId, RequestMetaObject,
};
use rmcp::service::PeerRequestOptions;
use rmcp::{ErrorData, Peer, RoleClient, ServiceError};
use serde_json::{Value, json};

use super::endpoint::Refusal;
use super::wire::refusal_in;
use super::{Answer, Caller, Definition, Role, Upstream};
use crate::contract::{Error, ToolError, json};
use crate::tool::{Handler, Outcome, Tool, task};

/// How often a server may come back for more input during one call.
const MAX_ROUNDS: usize = 32;
/// The delay before a round in which the server asked for no input, so that polling it does not spin.
const IDLE_ROUND: Duration = Duration::from_millis(100);
/// The errors that a server gives before it starts on a request. Others, such as "method not found" or
/// "missing capability", can come from a tool that has already acted and then made a request to the client.
const NOT_CARRIED_OUT: [i32; 3] = [-32700, -32020, -32022];

impl Tool {
    /// Sets the tool's target to `upstream`. Approvals and the tool's pin are bound to the target.
    pub(crate) fn belonging_to(mut self, upstream: &Upstream) -> Self {
        self.spec.target = upstream.server.target();
        self
    }

    /// Sends the tool's calls to `upstream`, for as long as that server offers exactly `definition`.
    pub(crate) fn served_by(
        self,
        upstream: &Arc<Upstream>,
        definition: &Definition,
        caller: Option<Arc<Caller>>,
    ) -> Self {
        let call = Arc::new((Arc::clone(upstream), definition.clone(), caller));
        let handler: Handler = Arc::new(move |dispatch, _| {
            let call = Arc::clone(&call);
            async move {
                let (shared, definition, caller) = &*call;
                shared.settle_era().await;
                let own =
                    dispatch.credential().map(|value| shared.for_credential(&dispatch.principal, value));
                let own = own.transpose().map_err(ToolError::never_sent)?;
                let attempt = || {
                    own.as_ref().unwrap_or(shared).call(definition, dispatch.args.clone(), caller.as_ref())
                };
                let outcome = match attempt().await {
                    // The call has not run, so reconnect, compare the definitions again, and retry it once.
                    Err(Unsent::SessionExpired(_)) => attempt().await,
                    outcome => outcome,
                };
                outcome.unwrap_or_else(|(Unsent::SessionExpired(why) | Unsent::Other(why))| {
                    Err(ToolError::never_sent(why))
                })
            }
            .boxed()
        });
        Self { handler: Some(handler), ..self.belonging_to(upstream) }
    }
}

/// Why a server never started on a call.
enum Unsent {
    SessionExpired(Error),
    Other(Error),
}

impl Upstream {
    async fn call(
        &self,
        definition: &Definition,
        args: Value,
        caller: Option<&Arc<Caller>>,
    ) -> Result<Outcome, Unsent> {
        // Connect first, so that the call cannot go to a server that restarted after its definitions were
        // compared.
        let link = self.link().await.map_err(Unsent::Other)?;
        let offered = self.definitions(false).await.map_err(Unsent::Other)?;
        if !offered.contains(definition) {
            let problem =
                format!("has changed or withdrawn {}; see `seamgate mcp pins list`", definition.name);
            return Err(Unsent::Other(self.server.failure(problem)));
        }
        let (method, first) = match definition.role {
            Role::Request(method) => (method, args),
            _ => ("tools/call", json!({"name": definition.listed.get("name"), "arguments": args})),
        };
        let sent = self.send(&link.service, method, first.clone(), caller).await;
        if let Some(refusal) = sent.as_ref().err().and_then(refusal_in) {
            let why = self.server.failure(format!("did not take the call: {refusal}"));
            return Err(if matches!(refusal, Refusal::SessionExpired) {
                Unsent::SessionExpired(why)
            } else {
                Unsent::Other(why)
            });
        }
        Ok(self.run_input_rounds(&link.service, (method, first), sent, caller).await)
    }

    /// Handles the `answer` to the first request, and repeats the request while the server asks for more
    /// input.
    async fn run_input_rounds(
        &self,
        peer: &Peer<RoleClient>,
        (method, first): (&str, Value),
        mut answer: Result<Value, ServiceError>,
        caller: Option<&Arc<Caller>>,
    ) -> Outcome {
        let unknown = |problem: &str| ToolError::unknown(self.server.failure(problem).to_string());
        let keep = |answer: Answer| {
            let result = answer.result();
            if let Some(caller) = caller {
                caller.set_answer(answer);
            }
            result
        };
        for round in 0..MAX_ROUNDS {
            let result = match answer {
                Ok(result) => result,
                Err(ServiceError::McpError(error)) => {
                    let result = keep(Answer::failure(self.router.scrub(json::of(&error))));
                    return match error.code {
                        code if round == 0 && NOT_CARRIED_OUT.contains(&code.0) => {
                            Err(ToolError::did_not_happen(result.text))
                        }
                        ErrorCode::INTERNAL_ERROR => Err(ToolError::unknown(result.text)),
                        _ => Ok(result),
                    };
                }
                Err(error) => return Err(unknown(&format!("failed: {}", self.router.explain(&error)))),
            };
            if result.get("resultType").is_none_or(|kind| kind != "input_required") {
                let answer = Answer::of(method, &first, result);
                return answer
                    .map(keep)
                    .ok_or_else(|| unknown("sent a kind of result that cannot be governed"));
            }
            let requests =
                result.get("inputRequests").and_then(Value::as_object).cloned().unwrap_or_default();
            let mut again = first.as_object().cloned().unwrap_or_default();
            again.extend(result.get("requestState").map(|state| ("requestState".into(), state.clone())));
            if requests.is_empty() {
                tokio::time::sleep(IDLE_ROUND).await;
            } else {
                let answers = Caller::ask(caller.map(Arc::as_ref), requests).await;
                // The server has answered, so this is a known failure and not an unknown outcome.
                match answers {
                    Ok(answers) => again.insert("inputResponses".into(), answers.into()),
                    Err(problem) => {
                        let stopped = self.server.failure(format!("stopped to ask for input, and {problem}"));
                        return Ok(crate::contract::ToolResult::error(stopped.to_string()));
                    }
                };
            }
            if round + 1 == MAX_ROUNDS {
                break;
            }
            answer = self.send(peer, method, again.into(), caller).await;
        }
        Err(unknown(&format!("asked for more input {MAX_ROUNDS} times")))
    }

    /// Sends one request, once. Dropping the future cancels it.
    pub(super) async fn send(
        &self,
        peer: &Peer<RoleClient>,
        method: &str,
        params: Value,
        caller: Option<&Arc<Caller>>,
    ) -> Result<Value, ServiceError> {
        let mut request: ClientRequest = serde_json::from_value(json!({"method": method, "params": params}))
            .map_err(|error| ServiceError::McpError(ErrorData::invalid_request(error.to_string(), None)))?;
        let mut options = PeerRequestOptions::no_options();
        if let Some(caller) = caller {
            request.extensions_mut().insert(Arc::downgrade(caller));
            options.meta = (!self.has_handshake()).then(|| RequestMetaObject::from(caller.meta.clone()));
        }
        let sent = peer.send_cancellable_request(request, options).await?;
        let mut unanswered = CancelOnDrop(Some((peer.clone(), sent.id.clone())));
        let answer = sent.await_response().await;
        unanswered.0 = None;
        answer.map(|result| self.router.scrub(json::of(&result)))
    }
}

struct CancelOnDrop(Option<(Peer<RoleClient>, RequestId)>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let (Some((peer, id)), Ok(_)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            task::spawn(async move {
                let _ = peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await;
            });
        }
    }
}
