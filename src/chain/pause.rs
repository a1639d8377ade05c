//! What a `pause` rule asks for: who must approve, and what they may do.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use crate::contract::limits::STANDING_APPROVAL;
use crate::contract::{Seam, duration};

/// A demand for approval.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Pause {
    /// What the approver and the model are told.
    pub reason: String,
    /// An approver needs one of these. If there are none, and no `approvers`, the configured roles apply.
    #[serde(default)]
    pub roles: Vec<String>,
    /// How many different people must approve.
    #[serde(default = "one")]
    pub quorum: u32,
    /// Whether the requester's own confirmation is enough.
    #[serde(default)]
    pub confirm: bool,
    /// The ids of the only people who may answer.
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    pub approvers: Option<BTreeSet<String>>,
    /// The ids of people who may never answer.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub exclude: BTreeSet<String>,
    /// Whether those who meet this pause count towards no other.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub distinct: bool,
    /// How far an approver may change the arguments.
    #[serde(default, skip_serializing_if = "EditLimit::is_any")]
    pub edits: EditLimit,
    /// Who else may answer, once the request has waited.
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    pub escalate: Option<Escalation>,
    /// The longest standing approval that may be given for this pause.
    #[serde(default, with = "duration::optional", skip_serializing_if = "Option::is_none")]
    pub standing: Option<Duration>,
}

/// How far an approver may change a call's arguments. The strictest sorts first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EditLimit {
    /// Not at all.
    None,
    /// Only numbers, only downwards, and not below zero.
    Lower,
    /// In any way that the policies allow.
    #[default]
    Any,
}

/// More people who may answer a request that has waited.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Escalation {
    /// How long after the request is opened.
    #[serde(with = "duration")]
    pub after: Duration,
    /// They need one of these.
    pub roles: Vec<String>,
}

fn one() -> u32 {
    1
}

/// Rejects an explicit null. A look-up that gives null for the approvers must not be read as "anyone".
fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

impl EditLimit {
    pub(crate) fn is_any(&self) -> bool {
        *self == Self::Any
    }
}

impl Pause {
    /// The keys that a rule may give beside the reason.
    pub(crate) const KEYS: [&str; 10] = [
        "roles",
        "quorum",
        "confirm",
        "approvers",
        "exclude",
        "distinct",
        "edits",
        "escalate",
        "standing",
        "id",
    ];

    /// Asks for one person other than the requester.
    pub fn new(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            roles: Vec::new(),
            quorum: 1,
            confirm: false,
            approvers: None,
            exclude: BTreeSet::new(),
            distinct: false,
            edits: EditLimit::Any,
            escalate: None,
            standing: None,
        }
    }

    /// Asks only for the requester's own confirmation.
    pub fn confirm(reason: impl Into<String>) -> Self {
        Self { confirm: true, ..Self::new(reason) }
    }

    /// Adds a role that may approve.
    #[must_use]
    pub fn role(mut self, role: impl Into<String>) -> Self {
        self.roles.push(role.into());
        self
    }

    /// Asks for `people` different approvers.
    #[must_use]
    pub fn quorum(self, people: u32) -> Self {
        Self { quorum: people, ..self }
    }

    /// Lets only the principals with these ids answer. With none, the call is denied.
    #[must_use]
    pub fn approvers(self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { approvers: Some(ids.into_iter().map(Into::into).collect()), ..self }
    }

    /// Keeps the principal with this id from answering.
    #[must_use]
    pub fn exclude(mut self, id: impl Into<String>) -> Self {
        self.exclude.insert(id.into());
        self
    }

    /// Has those who meet this pause count towards no other.
    #[must_use]
    pub fn distinct(self) -> Self {
        Self { distinct: true, ..self }
    }

    /// Limits how an approver may change the arguments.
    #[must_use]
    pub fn edits(self, edits: EditLimit) -> Self {
        Self { edits, ..self }
    }

    /// Lets people with one of `roles` answer too, once the request has waited for `after`.
    #[must_use]
    pub fn escalate(self, after: Duration, roles: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            escalate: Some(Escalation { after, roles: roles.into_iter().map(Into::into).collect() }),
            ..self
        }
    }

    /// Allows a standing approval of up to `longest`. Only at `before_tool`.
    #[must_use]
    pub fn standing(self, longest: Duration) -> Self {
        Self { standing: Some(longest), ..self }
    }

    /// The fewest approvers, other than the requester, who could satisfy this pause.
    pub(crate) fn fewest_approvers(&self) -> u32 {
        if self.confirm { 0 } else { self.quorum }
    }

    /// This pause without its reason, which may quote arguments that an approver edits.
    pub(crate) fn terms(&self) -> Self {
        Self { reason: String::new(), ..self.clone() }
    }

    /// Whether it has any term beyond `roles`, `quorum` and `confirm`.
    pub(super) fn has_further_terms(&self) -> bool {
        Self { roles: Vec::new(), quorum: 1, confirm: false, ..self.terms() } != Self::new("")
    }

    /// This pause with the configured default `roles`, unless it names its own roles or approvers.
    pub(crate) fn or_roles(&self, roles: &[String]) -> Self {
        let names_nobody = self.roles.is_empty() && self.approvers.is_none();
        Self { roles: if names_nobody { roles.into() } else { self.roles.clone() }, ..self.clone() }
    }

    /// Why these terms make no sense at `seam`, or could never be met.
    pub(crate) fn flaw(&self, seam: Seam) -> Option<String> {
        let names_others = self.approvers.is_some() || !self.exclude.is_empty() || self.escalate.is_some();
        let is_excluded =
            |id: &String| self.exclude.iter().any(|other| other.to_lowercase() == id.to_lowercase());
        let named = self.approvers.as_ref().map(|ids| ids.iter().filter(|id| !is_excluded(id)).count());
        let lengths = [self.standing, self.escalate.as_ref().map(|escalation| escalation.after)];
        let flaw = if self.quorum == 0 {
            "a pause needs a quorum of at least 1"
        } else if self.confirm && (self.quorum > 1 || !self.roles.is_empty()) {
            "a pause with `confirm` cannot also have `roles` or a `quorum`"
        } else if self.confirm && names_others {
            "a pause with `confirm` cannot also have `approvers`, `exclude` or `escalate`"
        } else if self.escalate.as_ref().is_some_and(|escalation| escalation.roles.is_empty()) {
            "`escalate` needs at least one role"
        } else if self.escalate.is_none() && named.is_some_and(|named| named < self.quorum as usize) {
            "nobody could meet this pause: its `approvers`, less those in `exclude`, are fewer than its quorum"
        } else if self.standing.is_some() && seam != Seam::BeforeTool {
            "`standing` has a meaning only at before_tool"
        } else if self.standing > Some(STANDING_APPROVAL) {
            "`standing` can be at most 366 days"
        } else if lengths.contains(&Some(Duration::ZERO)) {
            "`standing` and `escalate` need a time that is longer than zero"
        } else {
            return None;
        };
        Some(flaw.into())
    }
}

impl<T: Into<String>> From<T> for Pause {
    fn from(reason: T) -> Self {
        Self::new(reason)
    }
}
