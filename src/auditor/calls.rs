//! The story of a call: who asked, the values, who approved, under which rules, and the outcome.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;

use super::CallFields;
use crate::contract::{Identity, Verdict};

#[derive(Clone, Default, Serialize)]
pub(crate) struct Person {
    /// `None` if no payload holds the name, as after an erasure.
    pub name: Option<String>,
    pub pseudonym: String,
    pub identity: Option<Identity>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Answer {
    pub by: Person,
    pub time: Option<DateTime<Utc>>,
    pub approves: bool,
    pub reason: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Rule {
    /// The rule's file and line.
    pub rule: String,
    pub label: String,
    pub bundle: Option<String>,
}

/// A request for approval.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Request {
    pub id: String,
    pub seq: u64,
    pub time: Option<DateTime<Utc>>,
    pub expires: Option<DateTime<Utc>>,
    pub tool: Option<String>,
    pub tenant: Option<String>,
    pub requester: Person,
    /// The status of the request's latest record, or `used` once a call has relied on it.
    pub status: String,
    /// Whether the request was opened for an earlier call, and covered this one as a standing approval.
    pub standing: bool,
    pub args: Value,
    pub edited_args: Value,
    pub reasons: Vec<String>,
    /// The answers that counted in the end. An edit of the arguments drops the approvals that came before it.
    pub answers: Vec<Answer>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Done,
    /// The tool ran to its end, and answered with an error.
    Error,
    /// It was sent, and the log does not say whether it took effect.
    Unknown,
    DidNotHappen,
    Denied,
    /// It paused, and was never sent. Its request's status says why.
    NotSent,
}

/// Where a story's values are from.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Values {
    Logged,
    /// The payload was erased. These fields come from the evidence record that was written when the call was
    /// sent.
    Evidence,
    /// As `Evidence`, but the evidence record was written later, by the erasure itself.
    RestatedEvidence,
    Erased,
    /// The export has no payloads, or starts after the call was decided.
    NotExported,
}

#[derive(Clone, Serialize)]
pub(crate) struct CallStory {
    /// The `seq` of the call's decision record.
    pub seq: u64,
    pub time: Option<DateTime<Utc>>,
    pub call: Option<String>,
    pub tool: String,
    pub tenant: Option<String>,
    pub session: Option<String>,
    pub run: Option<String>,
    pub agent: Option<String>,
    pub requester: Person,
    pub args: Value,
    pub lookups: Value,
    pub result: Value,
    pub values: Values,
    pub verdict: Verdict,
    pub reasons: Vec<String>,
    pub rules: Vec<Rule>,
    pub requests: Vec<Request>,
    pub outcome: Outcome,
    /// Who said what the outcome was, if it had been unknown.
    pub resolved_by: Option<Person>,
    pub attempts: u32,
    /// Who else sent it again while its outcome was unknown.
    pub resent_by: Vec<Person>,
    #[serde(skip)]
    pub session_pseudonym: Option<String>,
    #[serde(skip)]
    pub tenant_pseudonym: Option<String>,
    #[serde(skip)]
    pub is_of_declared_tool: bool,
    #[serde(skip)]
    pub has_evidence: bool,
    #[serde(skip)]
    pub(super) principal: Value,
    /// The pseudonyms of the approvers that the call's evidence records name.
    #[serde(skip)]
    pub(super) evidenced: BTreeSet<String>,
}

impl Person {
    pub(crate) fn is_called(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name) || self.pseudonym == name
    }

    pub(crate) fn is_asserted(&self) -> bool {
        self.identity == Some(Identity::Asserted)
    }

    pub(crate) fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| format!("person {:.8}", self.pseudonym).trim_end().into())
    }
}

impl CallStory {
    pub(crate) fn fields(&self) -> CallFields<'_> {
        let Self { args, lookups, result, principal, .. } = self;
        CallFields { args, edited_args: &Value::Null, lookups, result, principal }
    }

    pub(crate) fn was_sent(&self) -> bool {
        self.attempts > 0
    }

    pub(crate) fn approvals(&self) -> impl Iterator<Item = &Answer> + Clone {
        self.requests.iter().flat_map(|request| &request.answers).filter(|answer| answer.approves)
    }

    pub(crate) fn approvers_in_words(&self) -> String {
        let of_request = |request: &Request| {
            let standing = if request.standing { " (standing approval)" } else { "" };
            let describe = |by: &Person| {
                format!(
                    "{}{standing}{}",
                    by.label(),
                    if by.is_asserted() { " (identity only asserted)" } else { "" }
                )
            };
            let names: Vec<_> = request
                .answers
                .iter()
                .filter(|answer| answer.approves)
                .map(|answer| describe(&answer.by))
                .collect();
            if names.is_empty() && self.was_sent() {
                vec!["someone before this export starts".into()]
            } else {
                names
            }
        };
        Vec::from_iter(self.requests.iter().flat_map(of_request)).join(", ")
    }

    /// The arguments that the requester asked for, if an approver changed them.
    pub(crate) fn asked_before_edit(&self) -> Option<&Value> {
        let is_edited = |request: &&Request| !request.standing && !request.edited_args.is_null();
        self.requests.iter().find(is_edited).map(|request| &request.args)
    }

    /// Why it was denied or paused.
    pub(crate) fn all_reasons(&self) -> Vec<&str> {
        let all = self.requests.iter().flat_map(|request| &request.reasons).chain(&self.reasons);
        Vec::from_iter(BTreeSet::from_iter(all.map(String::as_str)))
    }

    pub(crate) fn outcome_in_words(&self) -> &'static str {
        match (self.outcome, self.requests.last().map(|request| request.status.as_str())) {
            (Outcome::Done, _) => "done",
            (Outcome::Error, _) => "ran with an error",
            (Outcome::Unknown, _) => "outcome unknown",
            (Outcome::DidNotHappen, _) => "did not happen",
            (Outcome::Denied, _) => "denied",
            (Outcome::NotSent, Some("rejected")) => "rejected",
            (Outcome::NotSent, Some("expired")) => "expired",
            (Outcome::NotSent, Some("closed")) => "closed unused",
            (Outcome::NotSent, Some("approved" | "restored")) => "approved, not sent",
            (Outcome::NotSent, _) => "waiting",
        }
    }
}
