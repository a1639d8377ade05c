//! A dispatched call, its attempts, and what a later request for the same effect may do.
//! `docs/lifecycle.md` has the tables of states.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::contract::{Effect, Principal, json};

/// How many of a call's earlier attempts can still be settled by their number.
const EARLIER_ATTEMPTS_KEPT: usize = 32;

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
    /// A delegated task that waits for approval. Sending the call again resumes the task.
    Suspended,
    /// A host never reported the outcome. The call had no business key or charge, so nobody has to resolve
    /// it.
    Unsettled,
}

/// One effect. It has ids and digests only, so that a call whose `body` is erased still cannot repeat.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Call {
    pub id: String,
    pub tool: String,
    pub effect: Effect,
    pub state: CallState,
    /// A digest of the tenant, the tool and the business key.
    pub key: Option<String>,
    /// A digest of the first requester, the tool and the original arguments.
    pub request: String,
    /// A digest of the arguments that were sent.
    pub args: String,
    pub idempotency_key: String,
    /// The latest attempt.
    #[serde(flatten)]
    pub attempt: Attempt,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<EarlierAttempt>,
    #[serde(skip)]
    pub body: Option<Arc<StoredBody>>,
}

/// One sending of a call. Only its own requester can settle it.
///
/// The fields with a default are missing from the rows that schema 1 wrote.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Attempt {
    /// From 1.
    #[serde(rename = "attempt")]
    pub number: u32,
    /// Whether it was sent while an earlier attempt's outcome was unknown.
    pub resent: bool,
    /// A digest of the definition of the tool that it was sent to.
    pub definition: String,
    /// The pseudonyms of its requester and of their session.
    pub principal: String,
    pub session: Option<String>,
    /// The pseudonym of their tenant, unless that is the default one. It outlasts the call's erasure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    pub run: Option<String>,
    /// The id and the digest of its request, if that is not the request that began the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joined: Option<(String, String)>,
    /// A digest of its working folder, unless that is the workspace's root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    pub approval: Option<String>,
    /// The pauses that were approved for it.
    pub approved: BTreeSet<String>,
    pub started: DateTime<Utc>,
    /// When its lease ends, if a host runs it rather than a process of ours.
    pub hosted_until: Option<DateTime<Utc>>,
    /// The name of the lease that is held for as long as a process of ours may be running the tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runner: Option<String>,
    /// The name of a second lease, held only by the process that is to settle the attempt. A tool keeps the
    /// runner's lease for a moment after its harness dies, and a retry in that moment must not count as a new
    /// call. A read, or a call with a business key, needs no second lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settler: Option<String>,
    /// Whether its session has been given the result, and has remembered what policies took from it.
    #[serde(rename = "released")]
    pub seen_by_session: bool,
    /// A digest of its requester, their session and the text that `after_tool` allowed them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<String>,
    /// Whether the policies' tenant state has been written for the result. That happens only once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_written_tenant_state: bool,
    /// The id of the token that its request came with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// The agent that the token named. Only that agent can settle the attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
}

/// What a late or repeated settlement needs to know of an attempt that has been replaced.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct EarlierAttempt {
    pub number: u32,
    pub principal: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    pub is_hosted: bool,
    pub state: CallState,
}

/// What people and models wrote in a call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CallBody<Args = Value> {
    /// The requester of the latest attempt.
    pub principal: Arc<Principal>,
    pub session: Option<String>,
    /// The session of each earlier attempt that had another, by the attempt's number.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub earlier_sessions: BTreeMap<u32, Option<String>>,
    /// Where its relative paths started.
    pub folder: Option<PathBuf>,
    pub args: Args,
    /// Whether an approver changed the arguments.
    pub edited: bool,
    /// The result after masking, or why the outcome is unknown.
    pub text: Option<String>,
    pub is_error: bool,
}

/// A [`CallBody`] as JSON text. It can be megabytes, so the writer passes it on without parsing it.
#[derive(Debug)]
pub(crate) struct StoredBody {
    text: String,
    parsed: OnceLock<Option<CallBody>>,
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

impl<Args> CallBody<Args> {
    /// This body with other arguments, and with no result yet.
    pub(crate) fn with_args<Other>(&self, args: Other) -> CallBody<Other> {
        CallBody {
            principal: Arc::clone(&self.principal),
            session: self.session.clone(),
            earlier_sessions: self.earlier_sessions.clone(),
            folder: self.folder.clone(),
            args,
            edited: self.edited,
            text: None,
            is_error: false,
        }
    }
}

impl StoredBody {
    pub(crate) fn of(body: &CallBody<impl Serialize>) -> Arc<Self> {
        Self::from_text(json::text(body))
    }

    pub(crate) fn from_text(text: String) -> Arc<Self> {
        Arc::new(Self { text, parsed: OnceLock::new() })
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn parsed(&self) -> Option<&CallBody> {
        self.parsed.get_or_init(|| serde_json::from_str(&self.text).ok()).as_ref()
    }
}

impl CallState {
    /// The state as a message names it.
    pub(crate) fn in_words(self) -> String {
        json::word(&self).replace('_', " ")
    }
}

impl Call {
    /// `None` once it has been erased.
    pub(crate) fn body(&self) -> Option<&CallBody> {
        self.body.as_ref()?.parsed()
    }

    pub(crate) fn is_hosted(&self) -> bool {
        self.attempt.hosted_until.is_some()
    }

    /// The id of the request that made the latest attempt.
    pub(crate) fn request_id(&self) -> &str {
        self.attempt.joined.as_ref().map_or(&self.id, |(id, _)| id)
    }

    /// The digest of the request that made the latest attempt.
    pub(crate) fn request_digest(&self) -> &str {
        self.attempt.joined.as_ref().map_or(&self.request, |(_, digest)| digest)
    }

    /// The lease of whoever runs the latest attempt. A host holds none.
    pub(crate) fn runner_lease(&self) -> Option<String> {
        let in_schema_1 = || format!("{}.{}", self.id, self.attempt.number);
        (!self.is_hosted()).then(|| self.attempt.runner.clone().unwrap_or_else(in_schema_1))
    }

    pub(crate) fn settler_lease(&self) -> Option<String> {
        match self.attempt.runner {
            Some(_) => self.attempt.settler.clone(),
            None if self.key.is_some() || self.effect == Effect::Read => None,
            None => self.runner_lease().map(|runner| format!("{runner}.settler")),
        }
    }

    pub(crate) fn awaits_an_answer(&self) -> bool {
        matches!(self.state, CallState::InFlight | CallState::Unknown | CallState::Unsettled)
    }

    /// Whether the call has taken effect or still might. Only such a call keeps its business key.
    pub(crate) fn may_have_effect(&self) -> bool {
        !matches!(self.state, CallState::DidNotHappen | CallState::Failed | CallState::Suspended)
    }

    /// The attempts that are kept, oldest first and with the latest one last.
    pub(crate) fn attempts(&self) -> impl DoubleEndedIterator<Item = EarlierAttempt> {
        let latest = EarlierAttempt {
            number: self.attempt.number,
            principal: self.attempt.principal.clone(),
            agent: self.attempt.agent.clone(),
            is_hosted: self.is_hosted(),
            state: self.state,
        };
        self.earlier.iter().cloned().chain([latest])
    }

    /// What `earlier` becomes when another attempt is made.
    pub(crate) fn attempts_to_keep(&self) -> Vec<EarlierAttempt> {
        // The earlier attempts' sessions were erased with the body, so settling one would affect the next
        // attempt's session.
        if self.body.is_none() {
            return Vec::new();
        }
        self.attempts().skip((self.earlier.len() + 1).saturating_sub(EARLIER_ATTEMPTS_KEPT)).collect()
    }

    /// Whether a settlement from `principal` that names no attempt could belong to more than one.
    pub(crate) fn has_several_attempts_by(&self, principal: &str) -> bool {
        let not_kept = (self.attempt.number as usize).saturating_sub(self.earlier.len() + 1);
        let theirs = self.attempts().filter(|attempt| attempt.is_hosted && attempt.principal == principal);
        theirs.count() + not_kept > 1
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
