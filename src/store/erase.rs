//! Removing what people and models wrote. Ids and digests stay, so nothing can happen twice.

use super::{Tx, params};
use crate::audit::Stretch;
use crate::contract::{Result, json};
use crate::ledger::Approval;

impl Tx<'_> {
    /// Puts a pointer to the record `by` in place of each payload in the stretch.
    pub(crate) fn erase_payloads(&self, (first, last): Stretch, by: u64) -> Result<()> {
        let sql = "UPDATE payloads SET salt = NULL, body = NULL, erased_by = ?3 WHERE seq BETWEEN ?1 AND ?2";
        self.defer(sql, params![first as i64, last as i64, by as i64])
    }

    /// Also takes the keys off the accounts that the call drew on, which stay as full as they were.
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
        let (status, body) = (json::word(&approval.status), json::text(approval));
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

    /// Takes a principal's name off their budgets, which stay as full as they were.
    pub(crate) fn erase_accounts(&self, principal: &str) -> Result<()> {
        self.defer("UPDATE accounts SET body = NULL WHERE principal = ?1", params![principal])
    }
}
