//! Unknown outcomes, budgets and the kill switch.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Object, object};
use crate::contract::text::clipped;
use crate::contract::{Principal, Result, json};
use crate::door::http::auth::Caller;
use crate::door::http::name::Name;
use crate::door::http::problem::{ApiResult, Code};
use crate::door::http::table::{NoInput, RequestContext};
use crate::gate::{BudgetQuery, Gate, ManualResolution, Resolution};
use crate::harness::halt_names::checked_halts;
use crate::ledger::HaltTarget;

#[derive(Serialize, JsonSchema)]
pub(super) struct Effects {
    /// Oldest first, each as `effects list --json` prints it.
    effects: Vec<Object>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Word")]
pub(in crate::door::http) struct ResolveRequest {
    happened: bool,
    /// If it happened, what a repeat of the call is told.
    result: Option<String>,
    /// The attempt that was checked. The answer is refused if the call has been sent again since.
    attempt: Option<u32>,
    /// How you know, for the log.
    reason: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Resolved")]
pub(in crate::door::http) struct ResolveResponse {
    id: String,
    tool: String,
    happened: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Budgets {
    /// Each as `budgets --json` prints it.
    budgets: Vec<Object>,
    /// Add this to the query for the keys that were left out.
    next: Option<NextBudgets>,
}

#[derive(Serialize, JsonSchema)]
struct NextBudgets {
    after: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BudgetSearch {
    /// Only this budget.
    budget: Option<String>,
    /// Only the accounts for exactly this key.
    key: Option<String>,
    /// From `next`.
    after: Option<String>,
    /// How many keys a page has: 100 unless given, and at most 1,000.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(in crate::door::http) struct Halts {
    /// Those in force, each as `halt --list --json` prints it. One whose name matches nothing has a `warning`.
    halts: Vec<Object>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Switch")]
pub(in crate::door::http) struct HaltRequest {
    scope: HaltScope,
    /// The agent, principal or tool.
    name: Option<Name>,
    /// Why a halt is set, for the log.
    reason: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum HaltScope {
    All,
    Agent,
    Principal,
    Tool,
}

pub(super) async fn effects(context: RequestContext, _: NoInput) -> ApiResult<Effects> {
    let effects = context.at_gate(|gate, caller, _| Ok(caller.confine(gate).unknown_effects()?)).await?;
    Ok(Effects { effects: objects(&effects) })
}

pub(in crate::door::http) async fn resolve(
    context: RequestContext,
    ResolveRequest { happened, result, attempt, reason }: ResolveRequest,
) -> ApiResult<ResolveResponse> {
    let resolution = match (happened, result) {
        (true, result) => Resolution::confirmed(result),
        (false, None) => Resolution::DidNotHappen,
        (false, Some(_)) => {
            return Err(Code::BadRequest.because("a call that did not happen has no `result`"));
        }
    };
    let manual = ManualResolution { resolution, attempt, reason: reason.unwrap_or_default() };
    let resolve = move |gate: &Gate, caller: &Caller, id: &str| {
        let gate = caller.confine(gate);
        gate.call(id)?
            .ok_or_else(|| Code::NotFound.because(format!("there is no call {}", clipped(id, 80))))?;
        let call = gate.resolve_call(id, manual, &caller.principal)?;
        Ok(ResolveResponse { id: call.id, tool: call.tool, happened })
    };
    context.at_gate(resolve).await
}

pub(super) async fn budgets(context: RequestContext, search: BudgetSearch) -> ApiResult<Budgets> {
    let BudgetSearch { budget, key, after, limit } = search;
    let query = BudgetQuery { budget, key, after, limit };
    let page = context.at_gate(move |gate, caller, _| Ok(caller.confine(gate).budget_page(&query)?)).await?;
    Ok(Budgets { budgets: objects(&page.uses), next: page.next.map(|after| NextBudgets { after }) })
}

pub(super) async fn halts(context: RequestContext, _: NoInput) -> ApiResult<Halts> {
    change_halts(&context, |_, _, _| Ok(())).await
}

pub(in crate::door::http) async fn halt(context: RequestContext, request: HaltRequest) -> ApiResult<Halts> {
    let target = target(request.scope, request.name)?;
    let reason = request.reason.unwrap_or_default();
    change_halts(&context, move |gate, by, _| gate.halt(target, by, &reason)).await
}

pub(super) async fn lift(context: RequestContext, request: HaltRequest) -> ApiResult<Halts> {
    let target = target(request.scope, request.name)?;
    change_halts(&context, |gate, by, _| gate.unhalt(target, by)).await
}

pub(super) async fn lift_one(context: RequestContext, _: NoInput) -> ApiResult<Halts> {
    change_halts(&context, |gate, by, id| gate.lift_halt(id, by)).await
}

/// Applies `change`, and returns the halts then in force. Both steps use one slot in the lane, so a request
/// that gets a 429 has changed nothing.
async fn change_halts(
    context: &RequestContext,
    change: impl FnOnce(&Gate, &Principal, &str) -> Result<()> + Send + 'static,
) -> ApiResult<Halts> {
    let configured = Arc::clone(&context.server.principals);
    let work = move |gate: &Gate, caller: &Caller, id: &str| {
        change(gate, &caller.principal, id)?;
        Ok(Halts { halts: objects(&checked_halts(gate, &configured)?) })
    };
    context.at_gate(work).await
}

fn target(scope: HaltScope, name: Option<Name>) -> ApiResult<HaltTarget> {
    match (scope, name) {
        (HaltScope::All, None) => Ok(HaltTarget::All),
        (HaltScope::Agent, Some(name)) => Ok(HaltTarget::Agent(name.0)),
        (HaltScope::Principal, Some(name)) => Ok(HaltTarget::Principal(name.0)),
        (HaltScope::Tool, Some(name)) => Ok(HaltTarget::Tool(name.0)),
        _ => Err(Code::BadRequest.because("give a `name` with every `scope` but `all`")),
    }
}

fn objects(items: &[impl Serialize]) -> Vec<Object> {
    items.iter().map(|item| object(json::of(item))).collect()
}
