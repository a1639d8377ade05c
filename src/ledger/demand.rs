//! Who must approve: the configured rules, and what one pause makes of them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::chain::{Claim, Finding, Pause, rule_label};
use crate::contract::limits::PENDING_APPROVALS;
use crate::contract::{Error, Identity, Principal, Result};

/// Who may approve, and for how long a request lasts.
#[derive(Debug, Clone)]
#[must_use]
pub struct ApprovalRules {
    pub(crate) roles: Vec<String>,
    pub(crate) expires_after: Option<Duration>,
    pub(crate) allow_asserted: bool,
    pub(crate) max_pending: u32,
}

impl Default for ApprovalRules {
    /// Anyone but the requester may approve, within 24 hours.
    fn default() -> Self {
        Self {
            roles: Vec::new(),
            expires_after: Some(Duration::from_secs(24 * 3600)),
            allow_asserted: true,
            max_pending: PENDING_APPROVALS,
        }
    }
}

impl ApprovalRules {
    /// Adds a role that may approve, where the pausing rule names none.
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

    /// What `finding` demands, if it is a pause.
    pub(crate) fn demand(&self, finding: &Finding) -> Option<Demand> {
        let Claim::Pause(pause) = &finding.claim else { return None };
        let roles = if pause.roles.is_empty() { &self.roles } else { &pause.roles };
        Some(Demand {
            rule: finding.rule.clone(),
            id: finding.id.clone(),
            title: finding.title.clone(),
            reason: pause.reason.clone(),
            roles: roles.clone(),
            quorum: pause.quorum,
            confirm: pause.confirm,
            key: finding.pause_key()?,
        })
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
    /// The rule's title, likewise.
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
    pub(crate) key: String,
}

impl Demand {
    pub(crate) fn label(&self) -> String {
        rule_label(&self.rule, self.id.as_deref(), self.title.as_deref())
    }

    pub(super) fn accepts(&self, person: &Principal, requester: &Principal) -> bool {
        if person.is(requester) {
            return self.confirm;
        }
        person.tenant == requester.tenant
            && (self.roles.is_empty() || self.roles.iter().any(|role| person.has_role(role)))
    }

    pub(super) fn same_terms(&self, other: &Self) -> bool {
        self.key == other.key && self.roles == other.roles
    }

    /// Who can meet it, in words, when it has `votes` already.
    pub(super) fn needs(&self, votes: usize) -> String {
        let people = match ((self.quorum as usize).saturating_sub(votes), votes) {
            (1, 0) => "someone else".into(),
            (1, _) => "one more person".into(),
            (missing, 0) => format!("{missing} other people"),
            (missing, _) => format!("{missing} more people"),
        };
        match self.roles.as_slice() {
            _ if self.confirm => "the requester's confirmation".into(),
            [] => people,
            roles => format!("{people} with the role {}", roles.join(" or ")),
        }
    }

    /// The pause that keeps a call waiting for this demand when no rule makes it any more.
    pub(crate) fn reminder(&self) -> Finding {
        let pause = Finding::pause(Pause::new(&self.reason)).rule(&self.rule).signed(crate::chain::GATE);
        Finding { id: self.id.clone(), title: self.title.clone(), ..pause }
    }
}
