//! What agents keep for a principal from one session to the next.

use serde::{Deserialize, Serialize};

use super::{Tx, params};
use crate::contract::{Result, json};

#[derive(Serialize, Deserialize)]
pub(crate) struct Note {
    pub name: String,
    pub text: String,
    /// Whether the session that wrote it had read untrusted content, or private data.
    pub untrusted: bool,
    pub private: bool,
}

impl Tx<'_> {
    pub(crate) fn save_note(&self, principal: &str, run: Option<&str>, note: &Note) -> Result<()> {
        let sql = "INSERT INTO notes (principal, name, seq, run, body) VALUES (?1, ?2, (SELECT size FROM head), ?3, ?4)
                   ON CONFLICT (principal, name) DO UPDATE SET seq = excluded.seq, run = excluded.run, body = excluded.body";
        let name = self.store.keyed("note", &[&note.name]);
        self.execute(sql, params![principal, name, run, json::text(note)]).map(drop)
    }

    /// Deletes a note, and returns whether it existed.
    pub(crate) fn delete_note(&self, principal: &str, name: &str) -> Result<bool> {
        let name = self.store.keyed("note", &[name]);
        Ok(self.execute("DELETE FROM notes WHERE principal = ?1 AND name = ?2", params![principal, name])?
            > 0)
    }

    pub(crate) fn count_notes(&self, principal: &str) -> Result<i64> {
        Ok(self
            .first("SELECT COUNT(*) FROM notes WHERE principal = ?1", params![principal], |row| row.get(0))?
            .unwrap_or(0))
    }

    /// Visits a principal's notes, latest first, until `visit` returns false.
    pub(crate) fn notes(&self, principal: &str, mut visit: impl FnMut(Note) -> bool) -> Result<()> {
        let sql = "SELECT body FROM notes WHERE principal = ?1 ORDER BY seq DESC";
        self.scan(sql, params![principal], |row| Ok(visit(row.json(0)?)))
    }

    pub(crate) fn erase_notes(&self, principal: Option<&str>, run: Option<&str>) -> Result<()> {
        self.execute("DELETE FROM notes WHERE principal = ?1 OR run = ?2", params![principal, run]).map(drop)
    }
}
