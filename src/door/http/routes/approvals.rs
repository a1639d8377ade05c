//! The approval queue.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Number;

use super::audit::NextPage;
use super::{Object, object};
use crate::contract::duration;
use crate::contract::limits::{ANSWER_WAIT, PAGE_RECORDS};
use crate::contract::text::clipped;
use crate::door::http::auth::Caller;
use crate::door::http::body::RawJson;
use crate::door::http::lanes::{Lane, holder};
use crate::door::http::problem::{ApiResult, Code};
use crate::door::http::table::{NoInput, RequestContext};
use crate::gate::{Approving, Gate};
use crate::harness::briefing::ApprovalContext;
use crate::harness::queries::ApprovalList;
use crate::ledger::{Approval, ApprovalStatus, StandingTerms, TokenScope};

/// The fields that an agent needs to wait for an answer. The other fields may contain the result that is
/// being withheld from the agent.
const SHOWN_TO_AGENTS: [&str; 8] =
    ["id", "status", "seam", "tool", "needs", "created", "expires", "covered_by"];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    /// Also those that no longer wait for people.
    all: Option<bool>,
    /// From `next`.
    after: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Approvals {
    /// Oldest first, each as `approvals list --json` prints it.
    approvals: Vec<Object>,
    /// Add this to the query for those that were left out.
    next: Option<NextPage>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Yes")]
pub(super) struct ApproveRequest {
    /// Approve these arguments instead. They are judged again before they run.
    args: Option<RawJson>,
    /// A note for the log.
    reason: Option<String>,
    /// Also let like calls pass for so long, such as `1h`. The pausing rule must allow that.
    #[serde(rename = "for")]
    lasts: Option<String>,
    /// With `for`, the highest value of each of these arguments in a like call.
    max: Option<BTreeMap<String, Number>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RevokeRequest {
    /// A note for the log.
    reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ShowQuery {
    /// If the request is pending, wait until it is not, but only for so long, such as `30s`. At most `5m`.
    wait: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "No")]
pub(super) struct RejectRequest {
    /// What the model is told.
    reason: Option<String>,
}

pub(super) async fn list(context: RequestContext, query: ListQuery) -> ApiResult<Approvals> {
    let all = query.all == Some(true);
    let lane = if all { Lane::Searches } else { Lane::Reads };
    let list = move |gate: &Gate, caller: &Caller, _: &str| {
        let from = query.after.map_or(0, |after| after.saturating_add(1).try_into().unwrap_or(i64::MAX));
        let list = if all { ApprovalList::All { from } } else { ApprovalList::Waiting { from } };
        let mut approvals = Vec::new();
        let mut last = 0;
        let more = caller.queries(gate).approvals(list, PAGE_RECORDS as usize, |seq, approval| {
            approvals.push(object(approval.summary()));
            last = seq.unsigned_abs();
        })?;
        Ok(Approvals { approvals, next: more.map(|_| NextPage { after: Some(last), before: None }) })
    };
    context.in_lane(lane, list).await
}

pub(super) async fn list_standing(context: RequestContext, _: NoInput) -> ApiResult<Approvals> {
    let list = |gate: &Gate, caller: &Caller, _: &str| {
        let standing = caller.queries(gate).standing_approvals()?;
        Ok(Approvals {
            approvals: standing.iter().map(|approval| object(approval.summary())).collect(),
            next: None,
        })
    };
    context.at_gate(list).await
}

async fn wait_for_answer(context: &RequestContext, longest: &str) -> ApiResult<()> {
    let longest =
        duration::parse(longest).map_err(|problem| Code::BadRequest.because(format!("`wait`: {problem}")))?;
    if longest > ANSWER_WAIT {
        return Err(Code::BadRequest.because("`wait` can be at most 5m; ask again when it is over"));
    }
    if context.at_gate(find).await?.status == ApprovalStatus::Pending {
        let server = &context.server;
        let _slot = server.lanes.enter(Lane::Waits, holder(&context.caller.principal)).await?;
        // The result is ignored, because the caller reads the request again and reports any failure.
        let _ = server
            .stopping
            .run_until_cancelled(server.harness.gate().wait_for_answer(&context.id, longest))
            .await;
    }
    Ok(())
}

pub(super) async fn show(context: RequestContext, query: ShowQuery) -> ApiResult<Object> {
    if let Some(longest) = &query.wait {
        wait_for_answer(&context, longest).await?;
    }
    let show = |gate: &Gate, caller: &Caller, id: &str| {
        let mut approval = find(gate, caller, id)?;
        if !caller.has(TokenScope::Agent) {
            return Ok(object(ApprovalContext::of(gate, &mut approval)?.with(&approval)));
        }
        let mut shown = object(approval.summary());
        shown.retain(|name, _| SHOWN_TO_AGENTS.contains(&name.as_str()));
        Ok(shown)
    };
    context.at_gate(show).await
}

pub(super) async fn approve(context: RequestContext, request: ApproveRequest) -> ApiResult<Object> {
    let approve = move |gate: &Gate, caller: &Caller, id: &str| {
        find(gate, caller, id)?;
        let edit = request.args.map(|args| args.text());
        let reason = request.reason.unwrap_or_default();
        let standing = StandingTerms::read(request.lasts.as_deref(), request.max.unwrap_or_default());
        let standing = standing.map_err(|problem| Code::BadRequest.because(problem))?;
        let approving = Approving { edit: edit.as_deref(), reason: &reason, standing, is_as_seen: None };
        Ok(object(caller.confine(gate).give_approval(id, &caller.principal, approving)?.summary()))
    };
    context.at_gate(approve).await
}

pub(super) async fn revoke(context: RequestContext, request: RevokeRequest) -> ApiResult<Object> {
    let revoke = move |gate: &Gate, caller: &Caller, id: &str| {
        find(gate, caller, id)?;
        Ok(object(
            caller
                .confine(gate)
                .revoke(id, &caller.principal, &request.reason.unwrap_or_default())?
                .summary(),
        ))
    };
    context.at_gate(revoke).await
}

pub(super) async fn reject(context: RequestContext, request: RejectRequest) -> ApiResult<Object> {
    let reject = move |gate: &Gate, caller: &Caller, id: &str| {
        find(gate, caller, id)?;
        Ok(object(
            caller
                .confine(gate)
                .reject(id, &caller.principal, &request.reason.unwrap_or_default())?
                .summary(),
        ))
    };
    context.at_gate(reject).await
}

/// Finds a request for approval. One that the caller may not see gets the same error as one that does not
/// exist.
pub(in crate::door::http) fn find(gate: &Gate, caller: &Caller, id: &str) -> ApiResult<Approval> {
    let is_visible =
        |approval: &Approval| !caller.has(TokenScope::Agent) || caller.may_act_for(&approval.principal);
    let found = caller.queries(gate).approval(id)?.filter(is_visible);
    found.ok_or_else(|| Code::NotFound.because(format!("there is no request {}", clipped(id, 80))))
}
