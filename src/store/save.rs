//! Writing the state machine's changes. On PostgreSQL they go with the commit, one statement a table.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use rusqlite::types::Type::{Integer, Text};

use super::sessions::part_name;
use super::tx::Insert;
use super::{Tx, params};
use crate::audit::Record;
use crate::contract::{Result, json};
use crate::ledger::{Account, ApprovalRow, Call, CallState, Changes, Charge, Loaded, StateRow};

macro_rules! call_upsert {
    ($columns:literal) => {
        Insert {
            sql: concat!(
                "INSERT INTO calls (id, state, key, request, principal, run, call, body, until)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
                 ON CONFLICT (id) DO UPDATE SET state = excluded.state, principal = excluded.principal,
                     run = excluded.run, call = excluded.call, body = excluded.body, until = excluded.until",
                $columns
            ),
            types: &[Text, Text, Text, Text, Text, Text, Text, Text, Integer],
        }
    };
}

const CALL: Insert = call_upsert!(", key = excluded.key, request = excluded.request");
/// Leaves `key` and `request` alone, because setting a column rewrites its indexes even if the value is the
/// same.
const CALL_WITH_SAME_KEY: Insert = call_upsert!("");
const ALIAS: Insert = Insert {
    sql: "INSERT INTO aliases (id, call, attempt) VALUES (?1, ?2, ?3)
          ON CONFLICT (id) DO UPDATE SET call = excluded.call, attempt = excluded.attempt",
    types: &[Text, Text, Integer],
};
const APPROVAL: Insert = Insert {
    sql: "INSERT INTO approvals (id, seq, status, request, place, principal, run, body, until, answered, due, standing_until)
          VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)
          ON CONFLICT (id) DO UPDATE SET status = excluded.status, body = excluded.body,
              answered = excluded.answered, due = excluded.due, standing_until = excluded.standing_until",
    types: &[Text, Integer, Text, Text, Text, Text, Text, Text, Integer, Integer, Integer, Integer],
};
const ACCOUNT: Insert = Insert {
    sql: "INSERT INTO accounts (id, budget, scope, principal, body, tenant) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
          ON CONFLICT (id) DO NOTHING",
    types: &[Text, Text, Text, Text, Text, Text],
};
const CHARGE: Insert = Insert {
    sql: "INSERT INTO charges (account, at, call, amount, total, refunds, clock_offset, rule_limit)
          VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
    types: &[Text, Integer, Text, Text, Text, Integer, Integer, Text],
};
const STATE: Insert = Insert {
    sql:
        "INSERT INTO session_state (session, part, collection, key, principal, run, body)
          VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
          ON CONFLICT (session, part, collection, key) DO UPDATE SET run = excluded.run, body = excluded.body",
    types: &[Text, Text, Text, Text, Text, Text, Text],
};

impl Tx<'_> {
    /// Writes `changes`, which were made to the rows in `loaded`, and gives the records as they were chained.
    pub(crate) fn save(&self, changes: Changes, loaded: &Loaded) -> Result<Vec<Record>> {
        let Changes {
            records,
            bundles,
            calls,
            aliases,
            approvals,
            accounts,
            charges,
            halts,
            state,
            tenant_state,
            marks,
        } = changes;
        bundles.iter().try_for_each(|bundle| self.save_bundle(&bundle.digest, &bundle.text))?;
        self.save_calls(&calls, loaded)?;
        for alias in latest(&aliases, |alias| &alias.name) {
            self.insert(&ALIAS, params![alias.name, alias.call, alias.attempt.map(i64::from)])?;
        }
        latest(&approvals, |row| &row.approval.id).try_for_each(|row| self.save_approval(row))?;
        for Account { id, budget, scope, tenant, principal, holder } in accounts {
            self.insert(&ACCOUNT, params![id, budget, scope, principal, holder, tenant])?;
        }
        for Charge { account, at, call, amount, total, refunds, clock_offset, rule_limit } in charges {
            let limit = rule_limit.map(|limit| limit.to_string());
            let amount = amount.to_string();
            let total = total.to_string();
            self.insert(&CHARGE, params![account, at, call, amount, total, refunds, clock_offset, limit])?;
        }
        for (key, halt) in &halts {
            halt.as_ref().map_or_else(|| self.lift_halt(key), |halt| self.save_halt(key, halt))?;
        }
        latest(&state, |row| (&row.owner.session, row.part, &row.collection, &row.key))
            .try_for_each(|row| self.save_state(row))?;
        self.save_tenant_state(&tenant_state)?;
        marks.iter().try_for_each(|(owner, set)| self.save_mark_set(owner, set))?;
        self.append_all(records)
    }

    fn save_calls(&self, calls: &[Arc<Call>], loaded: &Loaded) -> Result<()> {
        let is_unchanged = |call: &Call| {
            let stored = loaded.calls.get(&call.id);
            stored.is_some_and(|stored| {
                claimed_key(stored) == claimed_key(call) && stored.request == call.request
            })
        };
        let mut calls: Vec<_> =
            latest(calls, |call| &call.id).map(|call| (is_unchanged(call), call)).collect();
        // Write the calls that give up a business key before those that claim one, or the unique index would
        // be violated.
        calls.sort_by_key(|(is_unchanged, call)| (*is_unchanged, claimed_key(call).is_some()));
        for (_, call) in
            calls.iter().filter(|(is_unchanged, call)| !is_unchanged && claimed_key(call).is_some())
        {
            if loaded.calls.get(&call.id).is_some_and(|stored| claimed_key(stored).is_some()) {
                self.defer("UPDATE calls SET key = NULL WHERE id = ?1", params![call.id])?;
            }
        }
        for (is_unchanged, call) in &calls {
            let (insert, key) =
                if *is_unchanged { (&CALL_WITH_SAME_KEY, None) } else { (&CALL, claimed_key(call)) };
            let state = json::word(&call.state);
            let text = json::text(call);
            let attempt = &call.attempt;
            let until = attempt.hosted_until.filter(|_| call.state == CallState::InFlight);
            let until = until.map(|until| until.timestamp_micros());
            let body = call.body.as_ref().map(|body| body.text());
            self.insert(
                insert,
                params![call.id, state, key, call.request, attempt.principal, attempt.run, text, body, until],
            )?;
        }
        let runs_here =
            |(_, call): &(bool, &Arc<Call>)| call.state == CallState::InFlight && !call.is_hosted();
        if calls.iter().any(runs_here) { self.store.leases.renew_within(self) } else { Ok(()) }
    }

    fn save_approval(&self, ApprovalRow { seq, answered, requester, approval }: &ApprovalRow) -> Result<()> {
        let status = json::word(&approval.status);
        let body = json::text(approval);
        let bound = &approval.bound;
        let until = approval.expires.map_or(i64::MAX, |expires| expires.timestamp_micros());
        let (due, standing_until) = super::approvals::times(approval);
        self.insert(
            &APPROVAL,
            params![
                approval.id,
                *seq as i64,
                status,
                bound.request,
                bound.place,
                requester,
                approval.run,
                body,
                until,
                *answered as i64,
                due,
                standing_until
            ],
        )
    }

    fn save_state(&self, StateRow { owner, part, collection, key, value }: &StateRow) -> Result<()> {
        let body = json::text(&(collection, key, value));
        let collection = self.state_key(collection);
        let key = self.state_key(key);
        self.insert(
            &STATE,
            params![owner.session, part_name(*part), collection, key, owner.principal, owner.run, body],
        )
    }
}

/// The `key` column. It is set only while the call has or may have taken effect.
fn claimed_key(call: &Call) -> Option<&String> {
    call.key.as_ref().filter(|_| call.may_have_effect())
}

/// The last row with each id, in the order in which they were written.
fn latest<'a, Row, Id: Hash + Eq>(
    rows: &'a [Row],
    id: impl Fn(&'a Row) -> Id,
) -> impl Iterator<Item = &'a Row> {
    let mut seen = HashSet::new();
    let latest_first: Vec<_> = rows.iter().rev().filter(|row| seen.insert(id(row))).collect();
    latest_first.into_iter().rev()
}
