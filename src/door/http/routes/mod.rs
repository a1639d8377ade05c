//! Every route under `/v1`, and who may use it.

pub(super) mod approvals;
pub(super) mod audit;
mod calls;
mod model;
pub(super) mod operate;
mod runs;

use serde_json::{Map, Value};

use super::auth::{ActingFor, Permission};
use super::lanes::Lane::{Calls, Control, Reads, Searches, Settlements};
use super::name::Name;
use super::problem::ApiResult;
use super::table::{RequestContext, RouteTable};
use crate::gate::{HostId, Scope};
use crate::ledger::TokenScope::{self, Agent, Approve, Audit, Operate};

/// An object that the matching command prints with `--json`, and whose fields only grow.
type Object = Map<String, Value>;

// The console's pages require the same permissions.
pub(super) const SEE_APPROVALS: Permission = any(&[Approve, Audit]);
pub(super) const APPROVE: Permission = any(&[Approve]);
pub(super) const SEE_LEDGER: Permission = any(&[Operate, Audit]);
pub(super) const RESOLVE: Permission = any(&[Operate]);
pub(super) const SEE_HALTS: Permission = deployment_wide(&[Operate, Audit]);
pub(super) const HALT: Permission = deployment_wide(&[Operate]);
pub(super) const SEE_LOG: Permission = any(&[Audit]);
pub(super) const VERIFY: Permission = deployment_wide(&[Audit]);

const fn any(any_of: &'static [TokenScope]) -> Permission {
    Permission { any_of, deployment: false }
}

const fn deployment_wide(any_of: &'static [TokenScope]) -> Permission {
    Permission { any_of, deployment: true }
}

pub(super) fn table() -> RouteTable {
    let agent = any(&[Agent]);
    let run = any(&[TokenScope::Run]);
    let see_one = any(&[Agent, Approve, Audit]);
    RouteTable::default()
        .add("POST /v1/calls", agent, Calls, "Ask whether a tool may run", calls::admit)
        .add("POST /v1/calls/{call}/settle", agent, Settlements, "Say what became of a call", calls::settle)
        .add("POST /v1/before-model", agent, Calls, "Judge a request to a model", model::before)
        .add("POST /v1/after-model", agent, Calls, "Judge a model's reply", model::after)
        .add("POST /v1/events", agent, Calls, "Log an event, and show it to on_event", model::event)
        .add("POST /v1/runs", run, Calls, "Start a run of Seamgate's own agent", runs::start)
        .add("GET /v1/runs/{run}", run, Reads, "Say where a run stands", runs::show)
        .add_stream("GET /v1/runs/{run}/events", run, Reads, "Follow a run's events", runs::events)
        .add("POST /v1/runs/{run}/resume", run, Calls, "Carry a run on", runs::resume)
        .add("POST /v1/runs/{run}/abort", run, Settlements, "Stop a run", runs::abort)
        .add("GET /v1/approvals", SEE_APPROVALS, Reads, "List requests for approval", approvals::list)
        .add(
            "GET /v1/approvals/{id}",
            see_one,
            Reads,
            "Show one request, or wait for its answer",
            approvals::show,
        )
        .add("POST /v1/approvals/{id}/approve", APPROVE, Control, "Approve a request", approvals::approve)
        .add("POST /v1/approvals/{id}/reject", APPROVE, Control, "Reject a request", approvals::reject)
        .add("POST /v1/approvals/{id}/revoke", APPROVE, Control, "End a standing approval", approvals::revoke)
        .add(
            "GET /v1/standing-approvals",
            SEE_APPROVALS,
            Reads,
            "List the standing approvals in force",
            approvals::list_standing,
        )
        .add("GET /v1/effects", SEE_LEDGER, Reads, "List unknown outcomes", operate::effects)
        .add(
            "POST /v1/effects/{id}/resolve",
            RESOLVE,
            Control,
            "Resolve an unknown outcome",
            operate::resolve,
        )
        .add("GET /v1/budgets", SEE_LEDGER, Reads, "Show the use of each budget", operate::budgets)
        .add("GET /v1/halts", SEE_HALTS, Control, "List the halts in force", operate::halts)
        .add("POST /v1/halts", HALT, Control, "Set a halt", operate::halt)
        .add("POST /v1/halts/lift", HALT, Control, "Lift every halt of a target", operate::lift)
        .add("POST /v1/halts/{id}/lift", HALT, Control, "Lift one halt", operate::lift_one)
        .add("GET /v1/audit/records", SEE_LOG, Searches, "Search the log", audit::records)
        .add("GET /v1/audit/runs/{run}", SEE_LOG, Searches, "Tell a run as a story", audit::story)
        .add("GET /v1/audit/calls/{id}", SEE_LOG, Searches, "Tell a call as a story", audit::call_story)
        .add("GET /v1/audit/key", SEE_LOG, Reads, "Give the verifier key", audit::key)
        .add("GET /v1/audit/checkpoint", SEE_LOG, Control, "Sign a checkpoint of the log", audit::checkpoint)
        .add("GET /v1/audit/status", VERIFY, Reads, "Say what is signed and published", audit::status)
        .add("POST /v1/audit/verify", VERIFY, Searches, "Verify the whole log", audit::verify)
}

fn object(value: Value) -> Object {
    if let Value::Object(fields) = value { fields } else { Object::new() }
}

impl RequestContext {
    /// The gate scope of an agent's request. It is hosted, which means that the client acts on the verdict.
    fn scope(&self, acting_for: Option<ActingFor>, session: Option<Name>) -> ApiResult<Scope> {
        let principal = self.server.auth.acting(&self.caller, acting_for)?;
        let hosting = Some(self.server.hosting(HostId::None));
        Ok(Scope {
            session: session.map(|name| name.0),
            hosting,
            bearer: self.caller.bearer.clone(),
            ..Scope::of(principal)
        })
    }
}
