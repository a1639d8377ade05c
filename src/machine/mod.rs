//! The gate's state machine. Every change to a call, an approval, a budget or a halt is one
//! [`Command`], and [`step`] applies it to rows that are already in memory.
//!
//! Nothing here reads a database or a clock, starts a thread, or runs a policy. The gate prepares
//! each command on its caller's thread, and its writer loads the rows and commits the changes.

mod actor;
mod admit;
mod answers;
mod approval_rows;
mod approvals;
mod budgets;
mod decision;
mod events;
pub(crate) mod evidence;
mod halts;
mod log;
mod model;
mod outcome;
mod preview;
mod recovery;
mod release;
mod request_id;
mod result;
mod session;
mod settle;
mod standing;
mod tenant_state;
mod tool_terms;
mod tx;
mod view;

use std::sync::Arc;

pub(crate) use actor::{Actor, Delegation, HostId, Hosting, Scope};
pub(crate) use admit::{Admit, Admitted, Refuse};
pub(crate) use answers::{Answer, LogDue, Reply as ApproverReply, no_such_request};
pub(crate) use approvals::CloseApprovals;
pub(crate) use budgets::{Balances, Draw, Meter, Price, Refund, Replay};
pub(crate) use decision::{DecisionPayload, Judged, Screen, judged_field};
pub(crate) use events::{AlertStatus, Event, RaisedAlert, SessionNews};
pub(crate) use halts::{LiftHalt, SetHalt};
pub(crate) use log::Log;
pub(crate) use model::{ModelTurn, ModelVerdict};
pub(crate) use outcome::no_such_call;
pub(crate) use preview::{MayLookUp, Preview};
pub(crate) use recovery::{Abandon, BeginProbe, Expire, ProbeAnswer, Resolve};
pub(crate) use release::{Release, ReleaseStored, released_before};
pub(crate) use request_id::RequestId;
pub(crate) use result::Trace;
pub use result::{Alert, CallResult, CallStatus};
use serde_json::Value;
pub(crate) use session::{History, Learned};
pub(crate) use settle::{Settle, Settled, Suspend};
pub(crate) use tenant_state::StateRead;
pub(crate) use tool_terms::ToolTerms;
use tx::GateTx;
pub(crate) use view::View;

use crate::contract::Error;
use crate::ledger::{ApprovalRules, Bundle, Key, Pseudonyms, Subscriptions, TenantStateId};

/// One request to change the ledger, with all that was worked out for it before the lock.
pub(crate) trait Command: Send + Sync + 'static {
    type Reply: Send + 'static;

    /// Whether the command goes ahead of others in the queue, because it stops or settles work.
    const IS_URGENT: bool = false;

    /// The rows that it usually reads, so that one round trip loads those of a whole batch.
    fn keys(&self, _context: &Context) -> Vec<Key> {
        Vec::new()
    }

    /// The events that it usually causes, so that `on_event` can be asked before the first try.
    fn likely_events(&self) -> Vec<Event> {
        Vec::new()
    }

    /// Roughly how many bytes it writes, so that large commands take turns with small ones.
    fn bytes(&self) -> usize {
        0
    }

    /// Applies the command. This may be called several times, and its changes are undone unless it returns
    /// `Ok`.
    fn apply(&self, tx: &mut GateTx<'_>) -> Step<Self::Reply>;
}

/// The settings that the machine enforces, which are the same for every command of a gate.
pub(crate) struct Config {
    pub pseudonyms: Pseudonyms,
    /// The id of the agent that users speak to.
    pub agent: String,
    pub approvals: ApprovalRules,
    pub subscriptions: Subscriptions,
}

/// Who gives a command, and under which policies.
#[derive(Clone)]
pub(crate) struct Context {
    pub actor: Arc<Actor>,
    pub config: Arc<Config>,
    pub bundle: Arc<Bundle>,
    pub policy_source: PolicySource,
    /// What `on_event` has said of each event so far, or `None` if no policy is mounted there.
    pub answered_events: Option<Vec<(Event, Vec<RaisedAlert>)>>,
}

/// Where the policies that judged a command came from.
#[derive(Clone, PartialEq)]
pub(crate) enum PolicySource {
    /// This process's own files or code.
    Local,
    /// The store, in which the bundle with this digest was then the published one, if any was.
    Store(Option<Arc<str>>),
}

/// Why a command changed nothing.
pub(crate) enum Interrupt {
    /// It reads rows that have not been loaded.
    Need(Vec<Key>),
    /// What was prepared for it is out of date. Its caller prepares it again.
    Stale(Stale),
    Refused(Error),
}

#[derive(Debug)]
pub(crate) enum Stale {
    /// The session has changed since the policies read it.
    Session,
    /// This part of the tenant's state has changed or expired since the policies read it.
    TenantState(TenantStateId),
    /// Another bundle has been published since the policies were loaded.
    Policies,
    /// Too much time has passed since the policies saw the clock.
    Time,
    /// Other arguments are to be judged: an approver's edit, or with `None` the requester's own.
    Arguments(Option<Value>),
    /// It causes events that `on_event` has not been asked about.
    Events(Vec<Event>),
}

pub(crate) type Step<T> = Result<T, Interrupt>;

impl From<Error> for Interrupt {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

/// Applies one command to `view`, completely or not at all.
pub(crate) fn step<C: Command>(command: &C, context: &Context, view: &mut View) -> Step<(C::Reply, Trace)> {
    context.actor.require_own_tenant()?;
    let savepoint = view.changes.savepoint();
    let mut tx = GateTx::new(context, view);
    let outcome = command.apply(&mut tx).and_then(|reply| Ok((reply, tx.finish()?)));
    if outcome.is_err() {
        view.changes.roll_back_to(savepoint);
    }
    outcome
}
