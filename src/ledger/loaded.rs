//! What the state machine can ask the store for, and what it gets.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use rust_decimal::Decimal;
use serde_json::Value;

use super::{Alias, ApprovalRow, Call, Charge, HaltRow, TenantStateId, Version};

/// One read of the store.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Call(String),
    /// The alias with this name, and its call.
    Alias(String),
    /// The call that holds this business key.
    HolderOf(String),
    /// The calls with this request digest that are in flight or unknown.
    Unsettled(String),
    /// Some of the hosted calls whose leases have ended.
    LapsedCalls,
    /// Whether anyone holds the lease with this name.
    Lease(String),
    Approval(String),
    /// The approvals with this request key that a retry could meet: the open ones, the latest
    /// rejected one, and the latest from outside any run.
    ApprovalsFor(String),
    /// The latest approval that was opened at this place in a run.
    ApprovalAt(String),
    /// The open approvals that this principal asked for inside runs.
    OpenApprovalsOf(String),
    /// This principal's requests that wait for people.
    PendingApprovalsOf(String),
    /// This principal's requests whose standing approvals are in force.
    StandingApprovalsOf(String),
    /// How many of this principal's requests wait for people.
    PendingCount(String),
    /// The latest charge to this account.
    LastCharge(String),
    /// The running total of this account's charges that no longer count at this time.
    SpentBefore(String, i64),
    /// The charges of this call, and their refunds.
    ChargesOf(String),
    Halts,
    /// Whether this tool's definition is held for review.
    Pin(String),
    /// Whether the policy bundle with this digest is stored.
    Bundle(String),
    /// One entry of a session's history.
    History(String, &'static str),
    /// The version of one part of a tenant's state.
    TenantState(TenantStateId),
    /// The digest of the policy bundle that was last published.
    PublishedBundle,
}

/// The rows that were found for `keys`. If a key is listed but has no row here, the store has none either.
#[derive(Default)]
pub(crate) struct Loaded {
    pub keys: HashSet<Key>,
    pub calls: BTreeMap<String, Arc<Call>>,
    pub aliases: BTreeMap<String, Alias>,
    pub held_leases: BTreeSet<String>,
    pub approvals: BTreeMap<String, Arc<ApprovalRow>>,
    pub pending_counts: BTreeMap<String, i64>,
    pub last_charges: BTreeMap<String, Charge>,
    pub spent_before: BTreeMap<(String, i64), Decimal>,
    pub charges_of: BTreeMap<String, Vec<Charge>>,
    pub halts: Vec<HaltRow>,
    pub unreviewed_definitions: BTreeSet<String>,
    pub bundles: BTreeSet<String>,
    pub history: BTreeMap<(String, &'static str), Value>,
    pub tenant_state: BTreeMap<TenantStateId, Version>,
    pub published_bundle: Option<String>,
}
