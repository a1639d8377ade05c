//! One line of the log. It holds ids, verdicts and digests; all free text is in its payload.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::SeqRange;
use crate::contract::{Identity, Seam, Verdict};

pub(crate) const FORMAT_VERSION: u32 = 1;

/// An [`Entry`] with its place in the chain.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub v: u32,
    pub seq: u64,
    /// The previous record's hash, in lower-case hex.
    pub prev: String,
    /// RFC 3339, UTC.
    pub time: String,
    #[serde(flatten)]
    pub entry: Entry,
    /// The [`commitment`] to this record's payload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<String>,
}

impl Record {
    /// The pseudonym of the tenant that the record belongs to, which is empty for the default tenant. `None`
    /// for a record about the whole deployment.
    pub(crate) fn tenant_pseudonym(&self) -> Option<&str> {
        use Kind::{Alert, Approval, Decision, Event, Evidence, Outcome, Run};
        let has_tenant =
            matches!(self.entry.kind, Run | Decision | Outcome | Approval | Alert | Event | Evidence);
        has_tenant.then(|| self.entry.tenant.as_deref().unwrap_or_default())
    }
}

/// What a record says.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entry {
    pub kind: Kind,
    /// The keyed pseudonym of whoever acted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub principal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    /// The keyed pseudonym of the tenant that the record belongs to, unless that is the default tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// A keyed pseudonym too, because users choose session names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// The id of the token that the request came with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// The agent that acted, if a token named it or another agent had handed it the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The caller's W3C `traceparent`, if it sent one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    /// For a sub-agent, the call that delegated its task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// Set only for a declared tool. A name that the model made up is free text, and so goes in the payload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seam: Option<Seam>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// The other verdict that policies in shadow mode would have led to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shadow: Option<Verdict>,
    /// The rules that decided: a file and line for Rego.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    /// For each of those rules that has any, the ids that are written in its policy.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rule_ids: BTreeMap<String, BTreeSet<String>>,
    /// The SHA-256 of the policy bundle in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    /// The name of the credential that the call, or its probe, was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
    /// One word from a fixed list for each kind, such as `dispatch` or `unknown`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
    /// Whether a tool that ran to its end answered with an error.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub error: bool,
    /// Whether a person entered an outcome that had been unknown.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub by_hand: bool,
    /// The records whose payloads an erasure removed, in ascending order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub erased: Vec<SeqRange>,
    /// The verifier key that signs from here on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_key: Option<String>,
    /// The previous key's signature over `new_key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handover: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// A run started, resumed or stopped.
    Run,
    /// The chain's verdict at a seam.
    Decision,
    /// What became of a dispatched call.
    Outcome,
    /// A request for approval was opened, voted on or closed.
    Approval,
    /// An `on_event` rule fired or failed.
    Alert,
    /// The kill switch was set or lifted.
    Halt,
    /// A session was forked or imported.
    Session,
    /// Payloads were erased.
    Erasure,
    /// The signing key was replaced.
    Key,
    /// A token for the server was created or revoked.
    Token,
    /// A host reported an event of its own.
    Event,
    /// The definition of an MCP server's tool was pinned, held or accepted.
    Pin,
    /// A policy bundle was published to the store.
    Policy,
    /// An operator cleared entries of a tenant's state.
    State,
    /// A call's evidence fields, or an approver's name. They have their own record so that they can outlast
    /// an erasure.
    Evidence,
    /// A legal hold was placed or released.
    Hold,
    /// A kind from a later version. Its hash is still verified.
    #[default]
    #[serde(other)]
    Other,
}

/// Whether the gate applied a verdict itself, or trusted a host to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mode {
    Enforced,
    Delegated,
}

/// Binds a payload to its record. The salt keeps a short payload from being guessed once erased.
pub(crate) fn commitment(salt: &[u8; 32], payload: &[u8]) -> String {
    blake3::keyed_hash(salt, payload).to_hex().to_string()
}
