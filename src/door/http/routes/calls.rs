//! The tool seams.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chain::{Decision, RuleIds};
use crate::contract::{Error, ToolError, ToolResult, json};
use crate::door::http::Server;
use crate::door::http::auth::ActingFor;
use crate::door::http::body::RawJson;
use crate::door::http::lanes::{Lane, holder};
use crate::door::http::name::Name;
use crate::door::http::problem::ApiResult;
use crate::door::http::table::RequestContext;
use crate::gate::{CallRequest, CallResult, CallStatus, HostId, Hosted};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Call")]
pub(super) struct AdmitRequest {
    tool: String,
    /// An object, or a string with the JSON text that the model wrote.
    args: Option<RawJson>,
    session: Option<Name>,
    /// The same id with the same tool and arguments is the same call, asked for again.
    id: Option<Name>,
    principal: Option<ActingFor>,
    /// Whether the server is to run the tool itself.
    run: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Settlement")]
pub(super) struct SettleRequest {
    outcome: Outcome,
    /// The `attempt` of the permitted answer. Without it, a settlement that could belong to more than
    /// one attempt never frees a business key, a budget or an approval.
    attempt: Option<u32>,
    /// Text, or any other JSON.
    result: Option<RawJson>,
    principal: Option<ActingFor>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Done,
    Error,
    DidNotHappen,
    Unknown,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Told")]
pub(super) struct CallResponse {
    status: Status,
    /// The tool's result, for the model. It is empty when the call is permitted.
    message: String,
    call: Option<String>,
    approval: Option<String>,
    /// When the call is permitted: which sending of the call this is, to be given back when it is settled.
    attempt: Option<u32>,
    /// When the call is permitted: exactly what to run the tool with.
    args: Option<Value>,
    /// When the call is permitted: to be passed on to the other system.
    idempotency_key: Option<String>,
    /// Whether this is the stored result of an earlier call with the same business key.
    repeat: bool,
    decisions: Vec<DecisionSummary>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Permitted,
    Done,
    Failed,
    Denied,
    Paused,
    Unknown,
}

/// A decision without its findings, since a fault's detail may quote input.
#[derive(Serialize, JsonSchema)]
pub(super) struct DecisionSummary {
    seam: String,
    verdict: String,
    reasons: Vec<String>,
    rules: Vec<String>,
    /// For each of those rules that has any, its ids.
    #[serde(default, skip_serializing_if = "RuleIds::is_empty")]
    rule_ids: RuleIds,
}

pub(super) async fn admit(context: RequestContext, call: AdmitRequest) -> ApiResult<CallResponse> {
    let scope = context.scope(call.principal, call.session)?;
    let arguments = call.args.map(|args| args.text()).unwrap_or_default();
    let mut request = CallRequest::new(Arc::unwrap_or_clone(scope.principal), call.tool, arguments);
    request.scope.session = scope.session;
    request.scope.bearer = scope.bearer;
    request.scope.trace = context.trace;
    let id = call.id.map_or(HostId::None, |id| HostId::Identity(id.0));
    if call.run == Some(true) {
        return run(context, request, id).await;
    }
    let hosting = context.server.hosting(id);
    let (dispatch, trace) =
        match context.at_gate(|gate, _, _| Ok(gate.admit_hosted(request, hosting))).await? {
            Hosted::Run(dispatch, trace) => (dispatch, trace),
            Hosted::Answered(result) => return Ok(respond(&context.server, result)),
        };
    Ok(CallResponse {
        status: Status::Permitted,
        message: String::new(),
        call: Some(dispatch.id),
        approval: None,
        attempt: Some(dispatch.attempt),
        args: Some(dispatch.args),
        idempotency_key: Some(dispatch.idempotency_key),
        repeat: false,
        decisions: summarize(trace.decisions),
    })
}

async fn run(context: RequestContext, request: CallRequest, id: HostId) -> ApiResult<CallResponse> {
    let request = if let HostId::Identity(id) = id { request.id(id) } else { request };
    let RequestContext { server, caller, memory, .. } = context;
    let slot = server.lanes.enter(Lane::Runs, holder(&caller.principal)).await?;
    let tasks = server.tasks.clone();
    // The call has its own task, so that a client that disconnects does not leave the outcome unknown.
    let running = tasks.spawn(async move {
        let _reserved = (memory, slot);
        respond(&server, server.harness.call_until(request, &server.interrupt).await)
    });
    Ok(running.await.map_err(Error::failed)?)
}

pub(super) async fn settle(context: RequestContext, settlement: SettleRequest) -> ApiResult<CallResponse> {
    let principal = context.server.auth.acting(&context.caller, settlement.principal)?;
    // The JSON is serialised again, so that a client's escape sequences cannot hide text from redaction.
    let text = |raw: RawJson| {
        json::parse(raw.json()).map_or_else(|_| raw.text(), |value| ToolResult::from(value).text)
    };
    let text = settlement.result.map(text).unwrap_or_default();
    let outcome = match settlement.outcome {
        Outcome::Done => Ok(ToolResult::new(text)),
        Outcome::Error => Ok(ToolResult::error(text)),
        Outcome::DidNotHappen => Err(ToolError::did_not_happen(text)),
        Outcome::Unknown => Err(ToolError::unknown(text)),
    };
    let hosting = context.server.hosting(HostId::None);
    let result = context.at_gate(move |gate, _, id| {
        Ok(gate.settle_hosted(&principal, id, settlement.attempt, hosting, outcome)?)
    });
    Ok(respond(&context.server, result.await?))
}

/// Logs the warnings in `result` for the operator, and returns the response for the agent.
fn respond(server: &Server, result: CallResult) -> CallResponse {
    result.warnings.iter().chain(&result.store_failure).for_each(|warning| server.warn(warning));
    let status = match result.status {
        CallStatus::Done => Status::Done,
        CallStatus::Failed => Status::Failed,
        CallStatus::Denied => Status::Denied,
        CallStatus::Unknown => Status::Unknown,
        CallStatus::Paused => {
            server.paused.notify_one();
            Status::Paused
        }
    };
    let CallResult { message, call, approval, repeat, decisions, .. } = result;
    CallResponse {
        status,
        message,
        call,
        approval,
        attempt: None,
        args: None,
        idempotency_key: None,
        repeat,
        decisions: summarize(decisions),
    }
}

pub(super) fn summarize(decisions: Vec<Decision>) -> Vec<DecisionSummary> {
    let summary = |decision: Decision| DecisionSummary {
        seam: decision.seam.to_string(),
        verdict: decision.verdict.to_string(),
        rule_ids: decision.rule_ids(),
        reasons: decision.reasons,
        rules: decision.rules,
    };
    decisions.into_iter().map(summary).collect()
}
