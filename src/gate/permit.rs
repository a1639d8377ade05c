//! The proof that a call was allowed and recorded. Nothing outside the gate can make one.

use std::sync::Arc;

use serde_json::Value;

use super::privileges::Grant;
use super::{CallRequest, CallResult, Scope, Trace};
use crate::chain::Decision;
use crate::contract::Principal;
use crate::ledger::Call;
use crate::store::Lease;

/// The gate's answer to a [`CallRequest`]. There is no error to mishandle: a failure is a denial.
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub enum Admission {
    /// Run the tool with the permit, then hand the ticket to [`Gate::settle`](super::Gate::settle).
    Permitted(Permit, Box<Ticket>),
    /// The same effect is under way in a live process. Ask again later.
    InFlight(CallResult),
    /// Nothing is to run: the call is denied, paused, already done, or its outcome is unknown.
    Answered(CallResult),
}

/// The right to run one call, once. It exists only after the call's record is committed.
///
/// It cannot be built,
///
/// ```compile_fail,E0451
/// fn forge(dispatch: seamgate::Dispatch, other: seamgate::Permit) -> seamgate::Permit {
///     seamgate::Permit { dispatch, ..other }
/// }
/// ```
///
/// copied,
///
/// ```compile_fail,E0599
/// fn copy(permit: seamgate::Permit) -> [seamgate::Permit; 2] {
///     [permit.clone(), permit]
/// }
/// ```
///
/// read from data,
///
/// ```compile_fail,E0277
/// let permit: seamgate::Permit = serde_json::from_str("{}").unwrap();
/// ```
///
/// or used twice,
///
/// ```compile_fail,E0382
/// async fn twice(tool: &seamgate::Tool, permit: seamgate::Permit) {
///     let _ = tool.call(permit).await;
///     let _ = tool.call(permit).await;
/// }
/// ```
///
/// and a tool takes nothing else:
///
/// ```compile_fail,E0308
/// async fn ungoverned(tool: &seamgate::Tool, dispatch: seamgate::Dispatch) {
///     let _ = tool.call(dispatch).await;
/// }
/// ```
///
/// ```
/// async fn governed(tool: &seamgate::Tool, permit: seamgate::Permit) {
///     let _ = tool.call(permit).await;
/// }
/// ```
#[derive(Debug)]
pub struct Permit {
    dispatch: Dispatch,
    lease: Arc<Lease>,
}

/// The call that a permit is for. Every field comes from the gate, and none from the model's word.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Dispatch {
    /// The call's id in the log.
    pub id: String,
    /// The tool.
    pub tool: String,
    /// Exactly the arguments that were judged.
    pub args: Value,
    /// Whom the call is for.
    pub principal: Principal,
    /// The same each time this effect is sent. Pass it on to the other system.
    pub idempotency_key: String,
    pub(crate) scope: Box<Scope>,
    pub(crate) grant: Box<Grant>,
}

/// The duty to settle a call. If it is dropped instead, the call's outcome becomes unknown.
#[must_use]
pub struct Ticket {
    pub(super) request: CallRequest,
    pub(super) call: Call,
    /// The part of the input that describes the call, so that its facts are not gathered twice.
    pub(super) described: Value,
    pub(super) trace: Trace,
    pub(super) lease: Arc<Lease>,
    pub(super) settler: Option<Lease>,
}

impl Permit {
    /// The one place where a permit is made. `ticket` exists only once the admission has committed.
    pub(super) fn issue(ticket: Ticket, grant: Grant) -> Admission {
        let dispatch = Dispatch {
            id: ticket.call.id.clone(),
            tool: ticket.call.tool.clone(),
            args: ticket.described.get("args").cloned().unwrap_or_default(),
            principal: Principal::clone(&ticket.request.scope.principal),
            idempotency_key: ticket.call.idempotency_key.clone(),
            scope: ticket.request.scope.clone().into(),
            grant: grant.into(),
        };
        Admission::Permitted(Self { dispatch, lease: Arc::clone(&ticket.lease) }, Box::new(ticket))
    }

    /// The call that this permit is for.
    pub fn dispatch(&self) -> &Dispatch {
        &self.dispatch
    }

    /// The call, and the lease to keep for as long as it could still take effect.
    pub(crate) fn spend(self) -> (Dispatch, Arc<Lease>) {
        (self.dispatch, self.lease)
    }
}

impl Ticket {
    /// The decisions that led to the permit.
    pub fn decisions(&self) -> &[Decision] {
        &self.trace.decisions
    }
}

impl std::fmt::Debug for Ticket {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Ticket").field("call", &self.call.id).finish_non_exhaustive()
    }
}
