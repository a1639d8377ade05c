//! A dispatched call, and what a later request for the same effect may do.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::contract::{Effect, Principal};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallState {
    /// Admitted and not settled. Its lease tells whether anyone is still working on it.
    InFlight,
    /// It may or may not have taken effect. Its key and budget stay held.
    Unknown,
    Done,
    /// It certainly had no effect. Its key and budget are given back.
    DidNotHappen,
    /// A `read` that failed, but may have cost something. Its key is given back.
    Failed,
    /// A task for another agent, which waits for approval. Sending it again carries it on.
    Suspended,
    /// A host never said what became of it, and it had no business key or charge to worry about.
    Unsettled,
}

/// Ids and digests only, so that a call whose `body` is erased still cannot repeat.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub id: String,
    pub tool: String,
    /// A digest of the definition that it was last sent to.
    pub definition: String,
    pub effect: Effect,
    pub state: CallState,
    /// How many times it has been dispatched.
    pub attempt: u32,
    /// Whether it was sent again while an earlier attempt's outcome was unknown.
    pub resent: bool,
    /// The tenant, tool and business key.
    pub key: Option<String>,
    /// The principal, tool and original arguments.
    pub request: String,
    /// The arguments that were sent.
    pub args: String,
    pub idempotency_key: String,
    pub approval: Option<String>,
    /// The pauses that were approved for it.
    pub approved: BTreeSet<String>,
    pub principal: String,
    pub session: Option<String>,
    pub run: Option<String>,
    pub started: DateTime<Utc>,
    /// Whether its own requester has been given the result.
    pub released: bool,
    /// When its lease ends, if a host runs it rather than a process of ours.
    pub hosted_until: Option<DateTime<Utc>>,
    #[serde(skip)]
    pub body: Option<CallBody>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallBody {
    pub principal: Arc<Principal>,
    pub session: Option<String>,
    /// Where its relative paths started.
    pub folder: Option<PathBuf>,
    pub args: Value,
    /// Whether an approver changed the arguments.
    pub edited: bool,
    /// The result after masking, or why the outcome is unknown.
    pub text: Option<String>,
    pub is_error: bool,
}

/// What to do with a request, given the earlier call for the same effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Plan {
    /// Nothing has happened yet.
    Dispatch,
    /// Send it again under the same idempotency key, which is harmless.
    Resend,
    /// Give the stored result.
    Repeat,
    InFlight,
    /// Send nothing until a probe or a person says what happened.
    Unknown,
    /// The business key is taken, with other arguments.
    Conflict,
}

impl Plan {
    /// Whether the tool runs, which is what needs an approval.
    pub(crate) fn runs(self) -> bool {
        matches!(self, Self::Dispatch | Self::Resend)
    }
}

impl Call {
    /// The name of the lease that this attempt's process holds.
    pub(crate) fn lease(&self) -> String {
        format!("{}.{}", self.id, self.attempt)
    }

    /// The name of a second lease, held only by whoever is to settle this attempt. A tool keeps the
    /// first for a moment after its harness dies, and a retry in that moment is no new call.
    /// A call with a business key needs none, and nor does a read.
    pub(crate) fn settler_lease(&self) -> Option<String> {
        (self.key.is_none() && self.effect != Effect::Read && self.hosted_until.is_none())
            .then(|| format!("{}.settler", self.lease()))
    }

    pub(crate) fn awaits_an_answer(&self) -> bool {
        matches!(self.state, CallState::InFlight | CallState::Unknown | CallState::Unsettled)
    }

    /// Whether the call has happened or still might have.
    pub(crate) fn stands(&self) -> bool {
        !matches!(self.state, CallState::DidNotHappen | CallState::Failed | CallState::Suspended)
    }

    /// `effect` is the tool's effect today, and `same_args` whether today's final arguments are
    /// the ones that were sent.
    pub(crate) fn plan(&self, effect: Effect, same_request: bool, same_args: bool) -> Plan {
        let harmless = self.effect != Effect::Write && effect != Effect::Write;
        match self.state {
            CallState::DidNotHappen | CallState::Failed | CallState::Suspended => Plan::Dispatch,
            _ if !same_request && !same_args => Plan::Conflict,
            CallState::Done => Plan::Repeat,
            CallState::InFlight => Plan::InFlight,
            CallState::Unknown if harmless && (same_args || effect == Effect::Read) => Plan::Resend,
            CallState::Unknown | CallState::Unsettled => Plan::Unknown,
        }
    }
}
