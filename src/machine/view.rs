//! The ledger as one batch of commands sees it: the rows that were loaded under the lock, beneath
//! the changes of the commands so far. Reading a row that was not loaded interrupts the command.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde_json::Value;

use super::{Interrupt, Step};
use crate::ledger::{
    Alias, Approval, ApprovalRow, ApprovalStatus, Call, CallState, Changes, Charge, Halt, Key, Loaded, Part,
    TenantStateId,
};

pub(crate) struct View {
    /// The time, read after the lock was taken so that it follows the order of the log.
    pub now: DateTime<Utc>,
    /// How many records the log had before this batch.
    pub log_size: u64,
    pub loaded: Loaded,
    pub changes: Changes,
}

impl View {
    pub(crate) fn new(now: DateTime<Utc>, log_size: u64, loaded: Loaded) -> Self {
        Self { now, log_size, loaded, changes: Changes::default() }
    }

    /// The number that the next record will have.
    pub(super) fn next_seq(&self) -> u64 {
        self.log_size + self.changes.records.len() as u64
    }

    /// Asks for all the missing keys at once, to save round trips.
    pub(super) fn require(&self, keys: impl IntoIterator<Item = Key>) -> Step<()> {
        let missing: Vec<_> = keys.into_iter().filter(|key| !self.loaded.keys.contains(key)).collect();
        if missing.is_empty() { Ok(()) } else { Err(Interrupt::Need(missing)) }
    }

    // Calls.

    fn known_call(&self, id: &str) -> Option<&Arc<Call>> {
        self.changes.calls.iter().rfind(|call| call.id == id).or_else(|| self.loaded.calls.get(id))
    }

    /// The calls in memory that match, as they are now. `key` loads all that match in the store.
    fn calls_where(&self, key: Key, matches: impl Fn(&Call) -> bool) -> Step<Vec<Arc<Call>>> {
        self.require([key])?;
        let versions = self.loaded.calls.values().chain(&self.changes.calls);
        let ids: BTreeSet<_> = versions.filter(|call| matches(call)).map(|call| &call.id).collect();
        Ok(ids
            .into_iter()
            .filter_map(|id| self.known_call(id))
            .filter(|call| matches(call))
            .cloned()
            .collect())
    }

    pub(super) fn call(&self, id: &str) -> Step<Option<Arc<Call>>> {
        match self.known_call(id) {
            Some(call) => Ok(Some(Arc::clone(call))),
            None => self.require([Key::Call(id.into())]).map(|()| None),
        }
    }

    pub(super) fn call_by_alias(&self, name: &str) -> Step<Option<Arc<Call>>> {
        self.require([Key::Alias(name.into())])?;
        let written = self.changes.aliases.iter().rfind(|alias| alias.name == name);
        written
            .or_else(|| self.loaded.aliases.get(name))
            .map_or(Ok(None), |Alias { call, .. }| self.call(call))
    }

    pub(super) fn call_by_key(&self, key: &str) -> Step<Option<Arc<Call>>> {
        let holds_it = |call: &Call| call.key.as_deref() == Some(key) && call.may_have_effect();
        Ok(self.calls_where(Key::HolderOf(key.into()), holds_it)?.pop())
    }

    pub(super) fn unsettled_calls(&self, request: &str) -> Step<Vec<Arc<Call>>> {
        self.calls_where(Key::Unsettled(request.into()), |call| {
            matches!(call.state, CallState::InFlight | CallState::Unknown) && call.request == request
        })
    }

    pub(super) fn lapsed_calls(&self) -> Step<Vec<Arc<Call>>> {
        self.calls_where(Key::LapsedCalls, |call| {
            call.state == CallState::InFlight
                && call.attempt.hosted_until.is_some_and(|until| until <= self.now)
        })
    }

    pub(super) fn is_held(&self, lease: &str) -> Step<bool> {
        self.require([Key::Lease(lease.into())])?;
        Ok(self.loaded.held_leases.contains(lease))
    }

    // Approvals.

    pub(super) fn known_approval(&self, id: &str) -> Option<&Arc<ApprovalRow>> {
        let written = self.changes.approvals.iter().rfind(|row| row.approval.id == id);
        written.or_else(|| self.loaded.approvals.get(id))
    }

    /// The rows in memory that match, latest first. `key` loads those that matter from the store.
    pub(super) fn approvals_where(
        &self,
        key: Key,
        matches: impl Fn(&ApprovalRow) -> bool,
    ) -> Step<Vec<&ApprovalRow>> {
        self.require([key])?;
        let versions = self.loaded.approvals.values().chain(&self.changes.approvals);
        let ids: BTreeSet<_> = versions.filter(|row| matches(row)).map(|row| &row.approval.id).collect();
        let rows = ids.into_iter().filter_map(|id| self.known_approval(id)).map(Arc::as_ref);
        let mut rows: Vec<_> = rows.filter(|row| matches(row)).collect();
        rows.sort_by_key(|row| Reverse(row.seq));
        Ok(rows)
    }

    pub(super) fn approval(&self, id: &str) -> Step<Option<Approval>> {
        match self.known_approval(id) {
            Some(row) => Ok(Some(row.approval.clone().at(self.now))),
            None => self.require([Key::Approval(id.into())]).map(|()| None),
        }
    }

    /// The latest request that was opened at one place in a run.
    pub(super) fn approval_at(&self, place: &str) -> Step<Option<Approval>> {
        let is_there = |row: &ApprovalRow| row.approval.bound.place.as_deref() == Some(place);
        let rows = self.approvals_where(Key::ApprovalAt(place.into()), is_there)?;
        Ok(rows.first().map(|row| row.approval.clone().at(self.now)))
    }

    /// The latest request with this request key whose stored form matches. Expiry is applied only after
    /// matching.
    pub(super) fn latest_approval(
        &self,
        request: &str,
        matches: impl Fn(&Approval) -> bool,
    ) -> Step<Option<Approval>> {
        let matches = |row: &ApprovalRow| row.approval.bound.request == request && matches(&row.approval);
        let rows = self.approvals_where(Key::ApprovalsFor(request.into()), matches)?;
        Ok(rows.first().map(|row| row.approval.clone().at(self.now)))
    }

    /// How many of a requester's requests wait for people.
    pub(super) fn pending_count(&self, requester: &str) -> Step<i64> {
        self.require([Key::PendingCount(requester.into())])?;
        let counts = |row: Option<&Arc<ApprovalRow>>| {
            let approval = row.map(|row| &row.approval).filter(|approval| !approval.has_lapsed(self.now));
            i64::from(approval.is_some_and(|approval| approval.status == ApprovalStatus::Pending))
        };
        let theirs = self.changes.approvals.iter().filter(|row| row.requester == requester);
        let changed: BTreeSet<_> = theirs.map(|row| row.approval.id.as_str()).collect();
        let change = |id: &str| counts(self.known_approval(id)) - counts(self.loaded.approvals.get(id));
        let stored = self.loaded.pending_counts.get(requester).copied().unwrap_or(0);
        Ok(stored + changed.into_iter().map(change).sum::<i64>())
    }

    // Budgets.

    pub(super) fn last_charge(&self, account: &str) -> Step<Option<&Charge>> {
        self.require([Key::LastCharge(account.into())])?;
        let written = self.changes.charges.iter().rfind(|charge| charge.account == account);
        Ok(written.or_else(|| self.loaded.last_charges.get(account)))
    }

    /// The sum of the charges from before `since`, less the refunds of those charges.
    pub(super) fn spent_before(&self, account: &str, since: i64) -> Step<Decimal> {
        self.require([Key::SpentBefore(account.into(), since)])?;
        let stored = self.loaded.spent_before.get(&(account.to_owned(), since)).copied().unwrap_or_default();
        let is_earlier = |row: &&Charge| row.refunds.unwrap_or(row.at) < since && row.account == account;
        let written = self.changes.charges.iter().filter(is_earlier);
        Ok(written.fold(stored, |sum, row| sum.saturating_add(row.amount)))
    }

    /// The charges of a call that have not been given back.
    pub(super) fn open_charges(&self, call: &str) -> Step<Vec<Charge>> {
        self.require([Key::ChargesOf(call.into())])?;
        let written = self.changes.charges.iter().filter(|row| row.call.as_deref() == Some(call));
        let rows: Vec<_> = self.loaded.charges_of.get(call).into_iter().flatten().chain(written).collect();
        let is_refunded = |charge: &Charge| {
            rows.iter().any(|row| row.refunds == Some(charge.at) && row.account == charge.account)
        };
        Ok(rows.iter().filter(|row| row.refunds.is_none() && !is_refunded(row)).copied().cloned().collect())
    }

    // The rest.

    /// The halts in force, each with the key of its row.
    pub(super) fn halts(&self) -> Step<Vec<(&String, &Halt)>> {
        self.require([Key::Halts])?;
        let mut halts: Vec<_> = self.loaded.halts.iter().map(|row| (&row.key, &row.halt)).collect();
        for (key, halt) in &self.changes.halts {
            halts.retain(|(earlier, _)| *earlier != key);
            halts.extend(halt.as_ref().map(|halt| (key, halt)));
        }
        Ok(halts)
    }

    pub(super) fn is_definition_unreviewed(&self, tool: &str) -> Step<bool> {
        self.require([Key::Pin(tool.into())])?;
        Ok(self.loaded.unreviewed_definitions.contains(tool))
    }

    pub(super) fn has_bundle(&self, digest: &str) -> Step<bool> {
        self.require([Key::Bundle(digest.into())])?;
        Ok(self.loaded.bundles.contains(digest)
            || self.changes.bundles.iter().any(|new| new.digest == digest))
    }

    pub(super) fn published_bundle(&self) -> Step<Option<&str>> {
        self.require([Key::PublishedBundle])?;
        Ok(self.loaded.published_bundle.as_deref())
    }

    /// `None` for a part that has never been written, and for an entry that has expired.
    pub(super) fn tenant_state_version(&self, id: &TenantStateId) -> Step<Option<&str>> {
        let mut written = self.changes.tenant_state.iter();
        if let Some(row) = written.rfind(|row| [&row.entry, &row.collection, &row.tenant].contains(&id)) {
            return Ok(Some(&row.version.stamp));
        }
        self.require([Key::TenantState(id.clone())])?;
        let stored = self.loaded.tenant_state.get(id);
        Ok(stored
            .filter(|version| !version.has_expired(self.now.timestamp_micros()))
            .map(|version| &*version.stamp))
    }

    pub(super) fn history(&self, session: &str, entry: &'static str) -> Step<Option<&Value>> {
        let mut written = self.changes.state.iter();
        match written
            .rfind(|row| row.owner.session == session && row.part == Part::History && row.key == entry)
        {
            Some(row) => Ok(Some(&row.value)),
            None => {
                self.require([Key::History(session.into(), entry)])?;
                Ok(self.loaded.history.get(&(session.to_owned(), entry)))
            }
        }
    }
}
