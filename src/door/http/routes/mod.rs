//! Every route under `/v1`, and who may use it.

mod approvals;
mod audit;
mod calls;
mod model;
mod operate;

use serde_json::{Map, Value};

use super::auth::{Need, Whom};
use super::body::Name;
use super::table::{Answer, Table, Visit};
use crate::gate::{HostId, Scope};
use crate::ledger::TokenScope::{self, Agent, Approve, Audit, Operate};

/// An object that the matching command prints with `--json`, and whose fields only grow.
type Object = Map<String, Value>;

pub(super) fn table() -> Table {
    let any = |any_of: &'static [TokenScope]| Need { any_of, deployment: false };
    let whole = |any_of: &'static [TokenScope]| Need { any_of, deployment: true };
    let (agent, approve, audit) = (any(&[Agent]), any(&[Approve]), any(&[Audit]));
    Table::default()
        .add("POST /v1/calls", agent, "Ask whether a tool may run", calls::admit)
        .add("POST /v1/calls/{call}/settle", agent, "Say what became of a call", calls::settle)
        .add("POST /v1/before-model", agent, "Judge a request to a model", model::before)
        .add("POST /v1/after-model", agent, "Judge a model's reply", model::after)
        .add("POST /v1/events", agent, "Log an event, and show it to on_event", model::event)
        .add("GET /v1/approvals", any(&[Approve, Audit]), "List requests for approval", approvals::list)
        .add("GET /v1/approvals/{id}", any(&[Agent, Approve, Audit]), "Show one request", approvals::show)
        .add("POST /v1/approvals/{id}/approve", approve, "Approve a request", approvals::approve)
        .add("POST /v1/approvals/{id}/reject", approve, "Reject a request", approvals::reject)
        .add("GET /v1/effects", any(&[Operate, Audit]), "List unknown outcomes", operate::effects)
        .add("POST /v1/effects/{id}/resolve", any(&[Operate]), "Resolve an unknown outcome", operate::resolve)
        .add("GET /v1/budgets", any(&[Operate, Audit]), "Show the use of each budget", operate::budgets)
        .add("GET /v1/halts", whole(&[Operate, Audit]), "List the halts in force", operate::halts)
        .add("POST /v1/halts", whole(&[Operate]), "Set a halt", operate::halt)
        .add("POST /v1/halts/lift", whole(&[Operate]), "Lift a halt", operate::lift)
        .add("GET /v1/audit/records", audit, "Search the log", audit::records)
        .add("GET /v1/audit/runs/{run}", audit, "Tell a run as a story", audit::story)
        .add("GET /v1/audit/key", audit, "Give the verifier key", audit::key)
        .add("GET /v1/audit/checkpoint", audit, "Sign a checkpoint of the log", audit::checkpoint)
        .add("GET /v1/audit/status", whole(&[Audit]), "Say what is signed and published", audit::status)
        .add("POST /v1/audit/verify", whole(&[Audit]), "Verify the whole log", audit::verify)
}

fn object(value: Value) -> Object {
    if let Value::Object(fields) = value { fields } else { Object::new() }
}

impl Visit {
    /// Where an agent's request belongs. Its host acts on the verdict.
    fn scope(&self, whom: Option<Whom>, session: Option<Name>) -> Answer<Scope> {
        let principal = self.server.auth.acting(&self.caller, whom)?;
        let hosting = Some(self.server.hosting(HostId::None));
        Ok(Scope { session: session.map(|name| name.0), hosting, ..Scope::of(principal) })
    }
}
