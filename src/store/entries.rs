//! The entries of sessions, and where each session stands.

use super::{Owner, Tx, params};
use crate::contract::{Result, SessionEntry, SessionInfo, json};

impl Tx<'_> {
    pub(crate) fn session(&self, session: &str) -> Result<Option<SessionInfo>> {
        self.first("SELECT body FROM sessions WHERE session = ?1", params![session], |row| row.json(0))
    }

    /// A principal's sessions, latest first, excluding the conversations of delegated tasks.
    pub(crate) fn sessions(&self, principal: &str) -> Result<Vec<SessionInfo>> {
        let sql =
            "SELECT body FROM sessions WHERE principal = ?1 AND session NOT LIKE '%.%' ORDER BY updated DESC";
        self.all(sql, params![principal], |row| row.json(0))
    }

    pub(crate) fn save_session(&self, owner: &Owner<'_>, info: &SessionInfo) -> Result<()> {
        let sql = "INSERT INTO sessions (session, principal, updated, body) VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT (session) DO UPDATE SET updated = excluded.updated, body = excluded.body";
        let updated = info.updated.timestamp_micros();
        let body = json::text(info);
        self.defer(sql, params![owner.session, owner.principal, updated, body])
    }

    pub(crate) fn add_entry(&self, session: &str, entry: &SessionEntry) -> Result<()> {
        let sql = "INSERT INTO entries (session, id, body) VALUES (?1, ?2, ?3)";
        self.defer(sql, params![session, entry.id as i64, json::text(entry)])
    }

    pub(crate) fn entries(&self, session: &str) -> Result<Vec<SessionEntry>> {
        self.all("SELECT body FROM entries WHERE session = ?1 ORDER BY id", params![session], |row| {
            row.json(0)
        })
    }

    /// Visits `leaf` and then each of its ancestors, until `visit` returns false.
    pub(crate) fn ancestry(
        &self,
        session: &str,
        leaf: u64,
        mut visit: impl FnMut(SessionEntry) -> bool,
    ) -> Result<()> {
        let sql = "SELECT id, body FROM entries WHERE session = ?1 AND id <= ?2 ORDER BY id DESC";
        let mut wanted = Some(leaf);
        self.scan(sql, params![session, leaf as i64], |row| {
            if Some(row.get::<i64>(0)?.unsigned_abs()) != wanted {
                return Ok(wanted.is_some());
            }
            let entry: SessionEntry = row.json(1)?;
            wanted = entry.parent;
            Ok(visit(entry))
        })
    }
}
