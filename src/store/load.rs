//! Loading the rows that the state machine asks for, in one round trip.

use std::sync::Arc;

use rusqlite::types::ValueRef::{self, Integer};

use super::lease::LeaseStatus;
use super::sessions::{STATE_ENTRY, StateEntry, part_name};
use super::tx::Select;
use super::{Head, Pin, Row, Tx, calls, charges, halts, log, tenant_state};
use crate::contract::{Result, lock};
use crate::ledger::{Alias, Approval, ApprovalRow, Key, Loaded, Part};

macro_rules! approvals_where {
    ($filter:literal) => {
        concat!("SELECT seq, principal, body, answered FROM approvals WHERE ", $filter)
    };
}

macro_rules! charges_where {
    ($filter:literal) => {
        concat!(
            "SELECT account, at, call, amount, total, refunds, clock_offset, rule_limit FROM charges WHERE ",
            $filter
        )
    };
}

impl Tx<'_> {
    /// Adds the rows of `keys` to `loaded`.
    pub(crate) fn load(&self, keys: Vec<Key>, loaded: &mut Loaded) -> Result<()> {
        self.load_after(None, keys, loaded).map(drop)
    }

    /// Like [`Self::load`], but also returns the head of the log and the store's secret.
    pub(super) fn load_with_head(&self, keys: Vec<Key>, loaded: &mut Loaded) -> Result<(Head, String)> {
        self.load_after(Some(Select::new(log::HEAD, [])), keys, loaded)?.ok_or_else(Head::missing)
    }

    fn load_after(
        &self,
        head: Option<Select<'static>>,
        mut keys: Vec<Key>,
        loaded: &mut Loaded,
    ) -> Result<Option<(Head, String)>> {
        keys.retain(|key| !loaded.keys.contains(key) && loaded.keys.insert(key.clone()));
        let mut asked = Vec::new();
        for key in &keys {
            if let Some(digests) = self.answer_or_parameters(key, loaded)? {
                asked.push((key, digests));
            }
        }
        // `None` stands for the head.
        let mut owners = Vec::from_iter(head.as_ref().map(|_| None));
        let mut selects = Vec::from_iter(head);
        for (key, digests) in &asked {
            self.add_selects(key, digests, &mut selects);
            owners.resize(selects.len(), Some(*key));
        }
        let mut found_head = None;
        self.select_each(&selects, &mut |index, row| match owners.get(index).copied().flatten() {
            Some(key) => self.keep(key, &row, loaded),
            None => {
                found_head = Some((Head::read(&row)?, row.get::<Option<String>>(3)?.unwrap_or_default()));
                Ok(())
            }
        })?;
        Ok(found_head)
    }

    /// If `key` needs no query, stores its answer in `loaded` and returns `None`. Otherwise returns the
    /// query's derived parameters.
    fn answer_or_parameters(&self, key: &Key, loaded: &mut Loaded) -> Result<Option<Vec<String>>> {
        Ok(match key {
            Key::Bundle(digest) if lock(&self.store.stored_bundles).contains(digest) => {
                loaded.bundles.insert(digest.clone());
                None
            }
            Key::Lease(name) => match self.store.leases.holder(name)? {
                LeaseStatus::Known(is_held) => {
                    loaded.held_leases.extend(is_held.then(|| name.clone()));
                    None
                }
                #[cfg(feature = "postgres")]
                LeaseStatus::InRow(row) => Some(vec![row]),
            },
            Key::History(_, entry) => Some(vec![self.state_key(""), self.state_key(entry)]),
            _ => Some(Vec::new()),
        })
    }

    fn add_selects<'a>(&self, key: &'a Key, derived: &'a [String], selects: &mut Vec<Select<'a>>) {
        let text = |text: &'a String| ValueRef::from(text.as_str());
        let now = Integer(self.now.timestamp_micros());
        let mut add = |sql, values: &[ValueRef<'a>]| selects.push(Select::new(sql, values.iter().copied()));
        match key {
            Key::Call(id) => add(calls::CALL, &[text(id)]),
            Key::Alias(name) => add(calls::CALL_BY_ALIAS, &[text(name)]),
            Key::HolderOf(key) => add("SELECT call, body FROM calls WHERE key = ?1", &[text(key)]),
            Key::Unsettled(request) => add(
                "SELECT call, body FROM calls WHERE state IN ('in_flight', 'unknown') AND request = ?1",
                &[text(request)],
            ),
            Key::LapsedCalls => {
                add("SELECT call, body FROM calls WHERE until <= ?1 ORDER BY until LIMIT 32", &[now])
            }
            Key::Lease(_) => selects.extend(derived.first().and_then(|row| self.store.leases.select(row))),
            Key::Approval(id) => add(approvals_where!("id = ?1"), &[text(id)]),
            Key::ApprovalsFor(request) => add(
                approvals_where!(
                    "request = ?1 AND (status IN ('pending', 'approved')
                     OR seq = (SELECT max(seq) FROM approvals WHERE request = ?1 AND place IS NULL)
                     OR seq = (SELECT max(seq) FROM approvals WHERE request = ?1 AND status = 'rejected'))"
                ),
                &[text(request)],
            ),
            Key::ApprovalAt(place) => {
                add(approvals_where!("place = ?1 ORDER BY seq DESC LIMIT 1"), &[text(place)])
            }
            Key::OpenApprovalsOf(requester) => add(
                approvals_where!(
                    "status IN ('pending', 'approved') AND until >= ?2 AND principal = ?1 AND run IS NOT NULL"
                ),
                &[text(requester), now],
            ),
            Key::PendingApprovalsOf(requester) => add(
                approvals_where!("status = 'pending' AND principal = ?1 AND until > ?2"),
                &[text(requester), now],
            ),
            Key::StandingApprovalsOf(requester) => {
                add(approvals_where!("principal = ?1 AND standing_until >= ?2"), &[text(requester), now]);
                add(
                    approvals_where!("status = 'rejected' AND principal = ?1 AND until > ?2"),
                    &[text(requester), now],
                );
            }
            Key::PendingCount(requester) => add(
                "SELECT count(*) FROM approvals WHERE status = 'pending' AND principal = ?1 AND until > ?2",
                &[text(requester), now],
            ),
            Key::LastCharge(account) => {
                add(charges_where!("account = ?1 ORDER BY at DESC LIMIT 1"), &[text(account)])
            }
            Key::SpentBefore(account, since) => {
                let values = [text(account), Integer(*since)];
                add(
                    "SELECT total FROM charges WHERE account = ?1 AND at < ?2 ORDER BY at DESC LIMIT 1",
                    &values,
                );
                add(
                    "SELECT amount FROM charges WHERE refunds IS NOT NULL AND account = ?1 AND at >= ?2 AND refunds < ?2",
                    &values,
                );
            }
            Key::ChargesOf(call) => add(charges_where!("call = ?1"), &[text(call)]),
            Key::Halts => add(halts::HALTS, &[]),
            Key::Pin(tool) => add("SELECT body FROM pins WHERE tool = ?1", &[text(tool)]),
            Key::Bundle(digest) => add("SELECT digest FROM bundles WHERE digest = ?1", &[text(digest)]),
            Key::TenantState(id) => add(tenant_state::VERSION, &[text(&id.0)]),
            Key::PublishedBundle => add(log::PUBLISHED_BUNDLE, &[]),
            Key::History(session, _) => {
                let names = [text(session), part_name(Part::History).into()];
                selects.push(Select::new(STATE_ENTRY, names.into_iter().chain(derived.iter().map(text))));
            }
        }
    }

    fn keep(&self, key: &Key, row: &Row<'_>, loaded: &mut Loaded) -> Result<()> {
        match key {
            Key::Call(_) | Key::Alias(_) | Key::HolderOf(_) | Key::Unsettled(_) | Key::LapsedCalls => {
                let call = calls::read(row)?;
                if let Key::Alias(name) = key {
                    let alias = Alias { name: name.clone(), call: call.id.clone(), attempt: row.get(2)? };
                    loaded.aliases.insert(name.clone(), alias);
                }
                loaded.calls.insert(call.id.clone(), Arc::new(call));
            }
            Key::Lease(name) => {
                let is_held = self.store.leases.is_held_by(name, &row.get::<String>(0)?);
                loaded.held_leases.extend(is_held.then(|| name.clone()));
            }
            Key::Approval(_)
            | Key::ApprovalsFor(_)
            | Key::ApprovalAt(_)
            | Key::OpenApprovalsOf(_)
            | Key::PendingApprovalsOf(_)
            | Key::StandingApprovalsOf(_) => {
                let answered = row.get::<i64>(3)?.unsigned_abs();
                let seq = row.get::<i64>(0)?.unsigned_abs();
                let approval = row.json::<Approval>(2)?;
                loaded.approvals.insert(
                    approval.id.clone(),
                    Arc::new(ApprovalRow { seq, answered, requester: row.get(1)?, approval }),
                );
            }
            Key::PendingCount(requester) => _ = loaded.pending_counts.insert(requester.clone(), row.get(0)?),
            Key::LastCharge(account) => {
                drop(loaded.last_charges.insert(account.clone(), charges::read(row)?))
            }
            Key::SpentBefore(account, since) => {
                let sum = loaded.spent_before.entry((account.clone(), *since)).or_default();
                *sum = sum.saturating_add(charges::decimal(row, 0)?);
            }
            Key::ChargesOf(call) => {
                loaded.charges_of.entry(call.clone()).or_default().push(charges::read(row)?)
            }
            Key::Halts => loaded.halts.push(halts::read(row)?),
            Key::Pin(tool) => {
                loaded.unreviewed_definitions.extend(row.json::<Pin>(0)?.held.map(|_| tool.clone()))
            }
            Key::Bundle(digest) => {
                loaded.bundles.insert(digest.clone());
                // Do not cache a bundle that this transaction may have saved, because it may yet be rolled
                // back.
                if !self.has_saved_bundle.get() {
                    lock(&self.store.stored_bundles).insert(digest.clone());
                }
            }
            Key::TenantState(id) => drop(loaded.tenant_state.insert(id.clone(), tenant_state::version(row)?)),
            Key::PublishedBundle => loaded.published_bundle = Some(row.get(0)?),
            Key::History(session, entry) => {
                let (_, _, value): StateEntry = row.json(0)?;
                loaded.history.insert((session.clone(), entry), value);
            }
        }
        Ok(())
    }
}
