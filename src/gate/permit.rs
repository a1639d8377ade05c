//! The proof that a call was allowed and recorded. Nothing outside the gate can make one.

use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::privileges::Grant;
use super::{CallRequest, CallResult, Scope, Trace};
use crate::chain::{Decision, Input};
use crate::contract::{Principal, ToolError, lock};
use crate::ledger::{Call, CallBody};
use crate::machine::Actor;
use crate::store::Lease;

/// The gate's answer to a [`CallRequest`](super::CallRequest). There is no error to mishandle: a failure is a denial.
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

/// The right to run one call, once. It exists only after the call's record is committed, and it ends
/// when the call is settled.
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
    usage: Usage,
}

/// How far a permit has been used. The permit and its ticket share this state.
#[derive(Debug, Clone)]
pub(crate) struct Usage(Arc<Mutex<Stage>>);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Unspent,
    /// The tool was started and has not answered, though its caller may have stopped waiting.
    Running,
    /// The tool has answered, or the call has been settled.
    Over,
}

/// The call that a permit is for. Every field comes from the gate, and none is taken from the model
/// unchecked.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Dispatch {
    /// The call's id in the log.
    pub id: String,
    /// Which sending of the call this is, from 1.
    pub attempt: u32,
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
    pub(super) granted: Granted,
    pub(super) leases: Leases,
    pub(super) usage: Usage,
}

/// The leases that show other processes that an attempt is alive. [`Attempt`](crate::ledger::Attempt) says
/// what each is for.
pub(super) struct Leases {
    pub runner: Arc<Lease>,
    pub settler: Option<Lease>,
}

impl Leases {
    pub(super) fn set_watched(&self, is_watched: bool) {
        self.settler.iter().chain([&*self.runner]).for_each(|lease| lease.set_watched(is_watched));
    }
}

impl Permit {
    /// The one place where a permit is made. A [`Granted`] exists only once the admission has committed.
    pub(super) fn issue(granted: Granted, leases: Leases) -> Admission {
        leases.set_watched(true);
        let usage = Usage(Arc::new(Mutex::new(Stage::Unspent)));
        let permit =
            Self { dispatch: granted.dispatch(), lease: Arc::clone(&leases.runner), usage: usage.clone() };
        Admission::Permitted(permit, Box::new(Ticket { granted, leases, usage }))
    }

    /// The call that this permit is for.
    pub fn dispatch(&self) -> &Dispatch {
        &self.dispatch
    }

    /// Consumes the permit. Returns the call, and the lease to keep for as long as the call could still take
    /// effect. Call [`Usage::end`] once the tool has answered.
    pub(crate) fn spend(self) -> Result<(Dispatch, Arc<Lease>, Usage), ToolError> {
        let mut stage = lock(&self.usage.0);
        if *stage != Stage::Unspent {
            return Err(ToolError::did_not_happen(
                "the call has been settled already, which ended its permit",
            ));
        }
        *stage = Stage::Running;
        drop(stage);
        Ok((self.dispatch, self.lease, self.usage))
    }
}

impl Usage {
    /// Makes the permit unusable, and says whether its tool was still running.
    pub(crate) fn end(&self) -> bool {
        std::mem::replace(&mut *lock(&self.0), Stage::Over) == Stage::Running
    }
}

impl Ticket {
    /// The decisions that led to the permit.
    pub fn decisions(&self) -> &[Decision] {
        &self.granted.trace.decisions
    }
}

impl std::fmt::Debug for Ticket {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Ticket").field("call", &self.granted.call.id).finish_non_exhaustive()
    }
}

/// An attempt whose admission has committed.
pub(super) struct Granted {
    pub request: CallRequest,
    pub actor: Arc<Actor>,
    pub call: Arc<Call>,
    /// What `before_tool` judged, so that the call's facts are not gathered twice.
    pub input: Arc<Input>,
    pub body: CallBody<()>,
    pub grant: Grant,
    pub trace: Trace,
}

impl Granted {
    pub(super) fn dispatch(&self) -> Dispatch {
        Dispatch::of(&self.call, self.input.args().clone(), self.request.scope.clone(), self.grant.clone())
    }
}

impl Dispatch {
    /// The latest attempt of `call`.
    pub(super) fn of(call: &Call, args: Value, scope: Scope, grant: Grant) -> Self {
        Self {
            id: call.id.clone(),
            attempt: call.attempt.number,
            tool: call.tool.clone(),
            args,
            principal: Principal::clone(&scope.principal),
            idempotency_key: call.idempotency_key.clone(),
            scope: scope.into(),
            grant: grant.into(),
        }
    }
}
