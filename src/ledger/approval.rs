//! A request for approval, from the pause that opens it to the one call that uses it.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};

use super::{Demand, Vote};
use crate::contract::{Principal, Provenance, Seam, json};

/// Where a request for approval stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApprovalStatus {
    /// Waiting for people.
    Pending,
    /// Waiting for the call to be resumed or repeated.
    Approved,
    /// Refused, for good.
    Rejected,
    /// Spent on its one call.
    Used,
    /// Not used in time.
    Expired,
    /// Overtaken: the call was denied, abandoned, or no longer the same.
    Closed,
}

/// A request for approval.
///
/// Its serialised form also holds digests that tie it to its call. They are no part of the API.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Approval {
    /// What `approve` and `reject` take.
    pub id: String,
    /// Where it stands.
    pub status: ApprovalStatus,
    /// Where the pause was.
    pub seam: Seam,
    /// Who asked.
    pub principal: Principal,
    /// The tool, at the tool seams.
    pub tool: Option<String>,
    /// The arguments that were asked for, after any rewriting by policy. Null at the model seams.
    pub args: Value,
    /// The arguments that will run instead, if an approver changed them.
    pub edited_args: Option<Value>,
    /// The request, reply or result that is held back, at the other seams.
    pub held: Value,
    /// Where the arguments had come from when the call paused, if the project tracks that.
    #[serde(default)]
    pub provenance: Option<Provenance>,
    /// The results of the tool's look-ups when the call paused. They are made again before it runs.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub lookups: Map<String, Value>,
    /// The agent that asked, if its token named one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// What the pausing rules ask for.
    pub demands: Vec<Demand>,
    /// Who has approved so far.
    pub votes: Vec<Vote>,
    /// Who refused.
    pub rejection: Option<Vote>,
    /// The run that waits for it.
    pub run: Option<String>,
    /// The session that it belongs to.
    pub session: Option<String>,
    /// The folder that the call would run in, if its host named one other than the workspace's root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// When it was opened.
    pub created: DateTime<Utc>,
    /// When it lapses.
    pub expires: Option<DateTime<Utc>>,
    /// When it was last logged as escalated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalated: Option<DateTime<Utc>>,
    /// The call that last used it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// The standing approval that was given with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing: Option<StandingApproval>,
    /// The request whose standing approval made this one needless, and so closed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub covered_by: Option<String>,
    pub(crate) bound: Binding,
    /// The latest escalation whose time had come when it was read.
    #[serde(skip)]
    pub(crate) escalated_by_now: Option<DateTime<Utc>>,
}

/// An approval that lets the requester's similar calls pass some pauses, until it ends.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StandingApproval {
    /// The pauses that it passes, as positions in the request's `demands`.
    pub demands: Vec<usize>,
    /// The highest value of each of these arguments, in any one call.
    pub max: BTreeMap<String, Number>,
    /// Whether it holds only in the request's session, as a requester's own confirmation does.
    pub session_only: bool,
    /// When it ends.
    pub expires: DateTime<Utc>,
    /// How many calls it has passed, beside the one that was asked about.
    pub uses: u64,
    /// How many requests that were waiting it covered when it was given.
    #[serde(default)]
    pub covered: u64,
    /// Who ended it early.
    pub revoked: Option<Vote>,
}

impl StandingApproval {
    /// The maximums in words, such as `amount at most 500`.
    pub(crate) fn limits(&self) -> String {
        let limits: Vec<_> = self.max.iter().map(|(name, most)| format!("{name} at most {most}")).collect();
        if limits.is_empty() { "any arguments".into() } else { limits.join(", ") }
    }
}

/// The digests that tie an approval to one call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Binding {
    /// The principal, session, seam, tool, folder and original arguments: how a retry finds its request.
    pub request: String,
    /// The call, or the step of a run, that paused. It is `None` outside a run, where a retry has no such
    /// identity.
    pub place: Option<String>,
    /// The tool's definition.
    pub definition: String,
    /// The value that was judged and shown.
    pub value: String,
    /// The finished call whose result is held, at `after_tool`.
    pub call: Option<String>,
    /// Whether it was spent on a call that had no effect. A retry at a later place may then use it.
    pub restored: bool,
}

impl Approval {
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.status, ApprovalStatus::Pending | ApprovalStatus::Approved)
    }

    pub(crate) fn has_lapsed(&self, now: DateTime<Utc>) -> bool {
        self.expires.is_some_and(|expires| now >= expires)
    }

    /// The request as it stands at `now`. Nothing has to run for a request to expire or to be escalated.
    pub(crate) fn at(mut self, now: DateTime<Utc>) -> Self {
        if self.is_open() && self.has_lapsed(now) {
            self.status = ApprovalStatus::Expired;
        }
        self.note_time(now);
        self
    }

    pub(super) fn note_time(&mut self, now: DateTime<Utc>) {
        let times = self.demands.iter().filter_map(|demand| demand.escalates(self.created));
        self.escalated_by_now = times.filter(|time| *time <= now).max();
    }

    /// When the first escalation that has not been logged is due.
    pub(crate) fn next_escalation(&self) -> Option<DateTime<Utc>> {
        if self.status != ApprovalStatus::Pending
            || self.demands.iter().all(|demand| demand.escalate.is_none())
        {
            return None;
        }
        let times = self.unmet().filter_map(|demand| demand.escalates(self.created));
        times.filter(|time| Some(*time) > self.escalated).min()
    }

    /// When the stored request will next expire or be escalated.
    pub(crate) fn due(&self) -> Option<DateTime<Utc>> {
        self.expires.filter(|_| self.is_open()).into_iter().chain(self.next_escalation()).min()
    }

    /// The arguments that would run.
    pub(crate) fn args_in_force(&self) -> &Value {
        self.edited_args.as_ref().unwrap_or(&self.args)
    }

    /// Whether the requester withdrew the request. Refusing one's own confirmation counts as a rejection
    /// instead.
    pub(crate) fn is_withdrawn(&self) -> bool {
        self.rejection.as_ref().is_some_and(|vote| vote.by.is(&self.principal)) && self.needs_another_person()
    }

    /// Whether this request asks for all of `demands`, for this very value and tool definition.
    pub(crate) fn covers(&self, bound: &Binding, demands: &[Demand]) -> bool {
        self.bound.definition == bound.definition
            && (self.edited_args.is_some() || self.bound.value == bound.value)
            && demands.iter().all(|demand| self.demands.iter().any(|own| own.same_terms(demand)))
    }

    pub(crate) fn needs_another_person(&self) -> bool {
        self.demands.iter().any(|demand| !demand.confirm)
    }

    pub(crate) fn pause_keys(&self) -> BTreeSet<String> {
        self.demands.iter().map(|demand| demand.key.clone()).collect()
    }

    /// What the model is told of a rejection.
    pub(crate) fn refusal(&self) -> Option<String> {
        self.rejection.as_ref().map(|vote| match vote.reason.as_str() {
            "" => "a person rejected this request".into(),
            reason => format!("a person rejected this request: {reason}"),
        })
    }

    /// The request as programs are shown it: without its digests, and with who must still approve.
    pub(crate) fn summary(&self) -> Value {
        let mut summary = json::of(self);
        if let Some(fields) = summary.as_object_mut() {
            fields.remove("bound");
            fields.insert("needs".into(), self.needs().into());
            let demands = fields.get_mut("demands").and_then(Value::as_array_mut).into_iter().flatten();
            demands.filter_map(Value::as_object_mut).for_each(|demand| drop(demand.remove("key")));
        }
        summary
    }
}
