//! Removing what people and models wrote. Ids and digests stay, so nothing can happen twice.

use super::{Tx, params};
use crate::audit::Stretch;
use crate::contract::Result;

impl Tx<'_> {
    /// Puts a pointer to the record `by` in place of each payload in the stretch.
    pub(crate) fn erase_payloads(&self, (first, last): Stretch, by: u64) -> Result<()> {
        let sql = "UPDATE payloads SET salt = NULL, body = NULL, erased_by = ?3 WHERE seq BETWEEN ?1 AND ?2";
        self.execute(sql, params![first as i64, last as i64, by as i64]).map(drop)
    }

    pub(crate) fn erase_call(&self, id: &str) -> Result<()> {
        self.execute("UPDATE calls SET body = NULL WHERE id = ?1", params![id]).map(drop)
    }

    pub(crate) fn erase_approval(&self, id: &str) -> Result<()> {
        self.execute("DELETE FROM approvals WHERE id = ?1", params![id]).map(drop)
    }

    /// Forgets a session's conversation, its runs and what policies remembered of it.
    pub(crate) fn erase_session(&self, session: &str) -> Result<()> {
        for table in ["entries", "sessions", "runs", "session_state"] {
            // The conversations of the agents that it delegated to are called `session.run`.
            let filter = "session = ?1 OR (session > ?1 || '.' AND session < ?1 || '/')";
            self.execute(&format!("DELETE FROM {table} WHERE {filter}"), params![session])?;
        }
        Ok(())
    }

    /// A principal's tokens and sign-ins hold their name, so they are revoked.
    pub(crate) fn erase_tokens(&self, principal: &str) -> Result<()> {
        self.execute("DELETE FROM sign_ins WHERE principal = ?1", params![principal])?;
        self.execute("DELETE FROM tokens WHERE principal = ?1", params![principal]).map(drop)
    }

    /// Takes a principal's name off their budgets, which stay as full as they were.
    pub(crate) fn erase_accounts(&self, principal: &str) -> Result<()> {
        self.execute("UPDATE accounts SET body = NULL WHERE principal = ?1", params![principal]).map(drop)
    }
}
