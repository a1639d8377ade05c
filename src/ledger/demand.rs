//! Who must approve: the configured rules, and what one pause makes of them.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::chain::{Claim, EditLimit, Escalation, Finding, Pause, rule_label};
use crate::contract::limits::PENDING_APPROVALS;
use crate::contract::{Error, Identity, Principal, Result, duration};

/// Who may approve, and for how long a request lasts.
#[derive(Debug, Clone)]
#[must_use]
pub struct ApprovalRules {
    pub(crate) roles: Vec<String>,
    pub(crate) expires_after: Option<Duration>,
    pub(crate) allow_asserted: bool,
    pub(crate) max_pending: u32,
    /// Whether the server shows an approver only the requests that concern them.
    pub(crate) shows_only_to_concerned: bool,
}

impl Default for ApprovalRules {
    /// Anyone but the requester may approve, within 24 hours.
    fn default() -> Self {
        Self {
            roles: Vec::new(),
            expires_after: Some(Duration::from_secs(24 * 3600)),
            allow_asserted: true,
            max_pending: PENDING_APPROVALS,
            shows_only_to_concerned: false,
        }
    }
}

impl ApprovalRules {
    /// Adds a role that may approve, where the pausing rule names no roles and no approvers.
    pub fn role(mut self, role: impl Into<String>) -> Self {
        self.roles.push(role.into());
        self
    }

    /// How long after it is opened a request can be approved and used. `None` is for ever.
    pub fn expires_after(self, expires_after: Option<Duration>) -> Self {
        Self { expires_after, ..self }
    }

    /// Whether someone whose identity is only asserted may approve, reject or resolve.
    pub fn allow_asserted(self, allow_asserted: bool) -> Self {
        Self { allow_asserted, ..self }
    }

    /// How many of one requester's requests may wait for people. Past that, a pause is a denial.
    /// The default is 1,000, and 0 is no limit.
    pub fn max_pending(self, max_pending: u32) -> Self {
        Self { max_pending, ..self }
    }

    pub(crate) fn check_identity(&self, person: &Principal) -> Result<()> {
        if self.allow_asserted || person.identity != Identity::Asserted {
            return Ok(());
        }
        Err(Error::forbidden(format!(
            "the identity of {} is only asserted, and `approvals.allow_asserted` is false; use a door that authenticates",
            person.id
        )))
    }
}

/// What one pausing rule asks for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Demand {
    /// The rule.
    pub rule: String,
    /// The rule's id, if its author gave it one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The rule's title, if its author gave it one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// Why it paused.
    pub reason: String,
    /// An approver needs one of these, if there are any.
    pub roles: Vec<String>,
    /// How many different people must approve.
    pub quorum: u32,
    /// Whether the requester's own confirmation is enough.
    pub confirm: bool,
    /// The ids of the only people who may answer, until it is escalated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approvers: Option<BTreeSet<String>>,
    /// The ids of people who may never answer.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub exclude: BTreeSet<String>,
    /// Whether those who meet it count towards no other demand.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub distinct: bool,
    /// How far an approver may change the arguments.
    #[serde(default, skip_serializing_if = "EditLimit::is_any")]
    pub edits: EditLimit,
    /// Who else may answer, once the request has waited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalate: Option<Escalation>,
    /// The longest standing approval that may be given for it.
    #[serde(default, with = "duration::optional", skip_serializing_if = "Option::is_none")]
    pub standing: Option<Duration>,
    pub(crate) key: String,
}

impl Demand {
    /// What `finding` demands, if it is a pause. `default_roles` apply if it does not say who may approve.
    pub(crate) fn of(finding: &Finding, default_roles: &[String]) -> Option<Self> {
        let Claim::Pause(pause) = &finding.claim else { return None };
        let Pause { reason, roles, quorum, confirm, approvers, exclude, distinct, edits, escalate, standing } =
            pause.or_roles(default_roles);
        Some(Self {
            rule: finding.rule.clone(),
            id: finding.id.clone(),
            title: finding.title.clone(),
            reason,
            roles,
            quorum,
            confirm,
            approvers,
            exclude,
            distinct,
            edits,
            escalate,
            standing,
            key: finding.pause_key()?,
        })
    }

    /// Whether this asks for all that the pause in `finding` does. An auditor cannot trust the key alone.
    pub(crate) fn is_made_by(&self, finding: &Finding) -> bool {
        let names = |other: Self| Self {
            rule: self.rule.clone(),
            id: self.id.clone(),
            title: self.title.clone(),
            reason: self.reason.clone(),
            ..other
        };
        Self::of(finding, &self.roles).map(names).as_ref() == Some(self)
    }

    pub(crate) fn label(&self) -> String {
        rule_label(&self.rule, self.id.as_deref(), self.title.as_deref())
    }

    pub(crate) fn excludes(&self, person: &Principal) -> bool {
        self.exclude
            .iter()
            .any(|id| id.to_lowercase() == person.id.to_lowercase() || person.may_be_called(id))
    }

    pub(super) fn accepts(&self, person: &Principal, requester: &Principal, is_escalated: bool) -> bool {
        if person.is(requester) {
            return self.confirm && person.is_exactly(requester);
        }
        let has_one_of = |roles: &[String]| roles.iter().any(|role| person.has_role(role));
        let is_asked = (self.roles.is_empty() || has_one_of(&self.roles))
            && self.approvers.as_ref().is_none_or(|ids| ids.contains(&person.id));
        let stands_in = is_escalated && self.escalate.as_ref().is_some_and(|to| has_one_of(&to.roles));
        person.tenant == requester.tenant && !self.excludes(person) && (is_asked || stands_in)
    }

    /// Whether the demand can never be met: it does not escalate, and it names too few approvers once the
    /// requester and everyone excluded by any of `all` are removed.
    pub(crate) fn has_too_few_approvers(&self, requester: &Principal, all: &[Self]) -> bool {
        let may_answer = |id: &&String| {
            !requester.may_be_called(id) && !all.iter().any(|it| it.excludes(&Principal::new(*id)))
        };
        let too_few = |ids: &BTreeSet<String>| ids.iter().filter(may_answer).count() < self.quorum as usize;
        self.escalate.is_none() && self.approvers.as_ref().is_some_and(too_few)
    }

    /// When it is escalated, in a request that was opened at `created`.
    pub(crate) fn escalates(&self, created: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.escalate.as_ref().map(|escalation| duration::after(created, escalation.after))
    }

    pub(crate) fn same_terms(&self, other: &Self) -> bool {
        self.key == other.key && self.roles == other.roles
    }

    /// Describes who can still meet the demand, given that it has `votes` votes. `named` lists its approvers
    /// who may answer.
    pub(super) fn needs(&self, named: Option<Vec<String>>, votes: usize, is_escalated: bool) -> String {
        if self.confirm {
            return "the requester's confirmation".into();
        }
        let missing = (self.quorum as usize).saturating_sub(votes);
        let mut words = match (named.as_deref(), missing, votes) {
            (Some([]), ..) => "an escalation".into(),
            (Some(ids), 1, 0) => ids.join(" or "),
            (Some(ids), _, 0) => format!("{missing} of {}", ids.join(", ")),
            (Some(ids), ..) => format!("{missing} more of {}", ids.join(", ")),
            (None, 1, 0) => "someone else".into(),
            (None, 1, _) => "one more person".into(),
            (None, _, 0) => format!("{missing} other people"),
            (None, ..) => format!("{missing} more people"),
        };
        if !self.roles.is_empty() {
            words += &format!(" with the role {}", self.roles.join(" or "));
        }
        if let Some(escalation) = self.escalate.as_ref().filter(|_| is_escalated) {
            words += &format!(", or now someone with the role {}", escalation.roles.join(" or "));
        }
        if !self.exclude.is_empty() && (named.is_none() || is_escalated) {
            words += &format!(" (not {})", Vec::from_iter(self.exclude.iter().cloned()).join(" or "));
        }
        if self.distinct {
            words += " who meets no other rule";
        }
        words
    }

    /// A pause that keeps a call waiting for this demand after the rule has stopped making it.
    pub(crate) fn reminder(&self) -> Finding {
        let pause = Finding::pause(Pause::new(&self.reason)).rule(&self.rule).signed(crate::chain::GATE);
        Finding { id: self.id.clone(), title: self.title.clone(), ..pause }
    }
}
