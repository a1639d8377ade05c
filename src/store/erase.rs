//! Removing what people and models wrote. Ids and digests stay, so nothing can happen twice.

use std::ops::Range;

use chrono::{DateTime, Utc};
use rusqlite::types::Type::Integer;

use super::tx::Insert;
use super::{Tx, params};
use crate::audit::SeqRange;
use crate::contract::{Result, json};
use crate::ledger::Approval;

const ERASED_PAYLOAD: Insert =
    Insert { sql: "INSERT INTO payloads (seq, erased_by) VALUES (?1, ?2)", types: &[Integer, Integer] };

impl Tx<'_> {
    /// Replaces each payload in the range with a pointer to the erasure record `by`. All of the payloads must
    /// exist.
    pub(crate) fn erase_payloads(&self, (first, last): SeqRange, by: u64) -> Result<()> {
        // Delete and insert, rather than update: SQLite merges pages only after a deletion, so only this
        // frees their space.
        self.defer("DELETE FROM payloads WHERE seq BETWEEN ?1 AND ?2", params![first as i64, last as i64])?;
        (first..=last).try_for_each(|seq| self.insert(&ERASED_PAYLOAD, params![seq as i64, by as i64]))
    }

    /// The number and the size of the first `most` payloads in `seqs` that have not been erased.
    pub(crate) fn payload_sizes(&self, seqs: Range<u64>, most: i64) -> Result<Vec<(u64, u64)>> {
        let sql = "SELECT seq, CAST(length(body) AS BIGINT) FROM payloads
                   WHERE seq >= ?1 AND seq < ?2 AND salt IS NOT NULL ORDER BY seq LIMIT ?3";
        self.all(sql, params![seqs.start as i64, seqs.end as i64, most], |row| {
            Ok((row.get::<i64>(0)?.unsigned_abs(), row.get::<Option<i64>>(1)?.unwrap_or(0).unsigned_abs()))
        })
    }

    /// Erases a call that ended before `cut_off`. Its row goes too, unless it holds a business key or its run
    /// could still ask for it. An account keeps its key while it has later charges.
    pub(crate) fn erase_old_call(&self, id: &str, cut_off: DateTime<Utc>) -> Result<()> {
        let keys = "UPDATE accounts SET body = NULL
                    WHERE id IN (SELECT account FROM charges WHERE call = ?1) AND scope = 'key'
                        AND NOT EXISTS (SELECT 1 FROM charges WHERE account = accounts.id AND at >= ?2)";
        self.defer(keys, params![id, cut_off.timestamp_micros()])?;
        let ended = "id = ?1 AND state NOT IN ('in_flight', 'unknown')";
        let is_needless = "key IS NULL AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = calls.run)";
        self.defer(&format!("DELETE FROM calls WHERE {ended} AND {is_needless}"), params![id])?;
        self.defer(&format!("UPDATE calls SET body = NULL WHERE {ended}"), params![id])?;
        let aliases =
            "DELETE FROM aliases WHERE call = ?1 AND NOT EXISTS (SELECT 1 FROM calls WHERE id = ?1)";
        self.defer(aliases, params![id])
    }

    /// Each account with several charges before `time`: its id, when the latest of them was, and how many they are.
    pub(crate) fn accounts_with_charges_before(
        &self,
        time: DateTime<Utc>,
    ) -> Result<Vec<(String, i64, i64)>> {
        let sql = "SELECT account, max(at), count(*) FROM charges WHERE at < ?1 GROUP BY account HAVING count(*) > 1";
        self.all(sql, params![time.timestamp_micros()], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))
    }

    /// Deletes up to `most` of an account's charges from before `at`, but none that may yet be given back.
    pub(crate) fn delete_charges(&self, account: &str, at: i64, most: i64) -> Result<()> {
        let sql = "DELETE FROM charges WHERE account = ?1 AND at IN (
                       SELECT old.at FROM charges old WHERE old.account = ?1 AND old.at < ?2 AND NOT EXISTS (
                           SELECT 1 FROM calls WHERE calls.id = old.call AND state IN ('in_flight', 'unknown')
                       ) ORDER BY old.at LIMIT ?3
                   )";
        self.defer(sql, params![account, at, most])
    }

    /// Erases a call's body, and the keys of the accounts that it drew on. The accounts keep their balances.
    pub(crate) fn erase_call(&self, id: &str) -> Result<()> {
        let keys = "UPDATE accounts SET body = NULL
                    WHERE id IN (SELECT account FROM charges WHERE call = ?1) AND scope = 'key'";
        self.defer(keys, params![id])?;
        self.defer("UPDATE calls SET body = NULL WHERE id = ?1", params![id])
    }

    pub(crate) fn erase_approval(&self, id: &str) -> Result<()> {
        self.defer("DELETE FROM approvals WHERE id = ?1", params![id])
    }

    /// Saves a request from which a person's votes, or their name, have been taken.
    pub(crate) fn erase_votes(&self, approval: &Approval) -> Result<()> {
        let status = json::word(&approval.status);
        let body = json::text(approval);
        let (due, standing_until) = super::approvals::times(approval);
        self.defer(
            "UPDATE approvals SET status = ?1, body = ?2, due = ?3, standing_until = ?4 WHERE id = ?5",
            params![status, body, due, standing_until, approval.id],
        )
    }

    /// Forgets a session's conversation, its runs and what policies remembered of it.
    pub(crate) fn erase_session(&self, session: &str) -> Result<()> {
        for table in ["entries", "sessions", "runs", "session_state", "mark_sets"] {
            // The conversations of the agents that it delegated to are called `session.run`.
            let filter = "session = ?1 OR (session > ?1 || '.' AND session < ?1 || '/')";
            self.defer(&format!("DELETE FROM {table} WHERE {filter}"), params![session])?;
        }
        Ok(())
    }

    /// A principal's tokens and sign-ins hold their name, so they are revoked.
    pub(crate) fn erase_tokens(&self, principal: &str) -> Result<()> {
        self.execute("DELETE FROM sign_ins WHERE principal = ?1", params![principal])?;
        self.defer("DELETE FROM tokens WHERE principal = ?1", params![principal])
    }

    /// Removes a principal's name from their budget accounts. The accounts keep their balances.
    pub(crate) fn erase_accounts(&self, principal: &str) -> Result<()> {
        self.defer("UPDATE accounts SET body = NULL WHERE principal = ?1", params![principal])
    }
}
