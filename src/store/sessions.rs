//! Sessions: their runs, and what policies remember about them.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Tx, params};
use crate::contract::{Result, json};

/// Whose a row is, in pseudonyms.
pub(crate) struct Owner<'a> {
    pub session: &'a str,
    pub principal: &'a str,
    pub run: Option<&'a str>,
}

/// One value below `input.session`: `[part][collection][key]`.
pub(crate) type StateEntry = (String, String, Value);

/// The name of the lease that a run holds on its session.
pub(crate) fn session_lease(session: &str) -> String {
    format!("session_{session}")
}

impl Tx<'_> {
    pub(crate) fn save_run(&self, owner: &Owner<'_>, state: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO runs (id, seq, session, principal, body) VALUES (?1, (SELECT size FROM head), ?2, ?3, ?4)
                   ON CONFLICT (id) DO UPDATE SET body = excluded.body";
        self.execute(sql, params![owner.run, owner.session, owner.principal, json::text(state)]).map(drop)
    }

    pub(crate) fn run<T: DeserializeOwned>(&self, id: &str) -> Result<Option<T>> {
        self.first("SELECT body FROM runs WHERE id = ?1", params![id], |row| row.json(0))
    }

    pub(crate) fn latest_run<T: DeserializeOwned>(&self, session: &str) -> Result<Option<T>> {
        self.first(
            "SELECT body FROM runs WHERE session = ?1 ORDER BY seq DESC LIMIT 1",
            params![session],
            |row| row.json(0),
        )
    }

    /// The entries of one `part` of a session's state, narrowed by a collection and then a key.
    pub(crate) fn state(&self, session: &str, part: &str, narrowed: &[&str]) -> Result<Vec<StateEntry>> {
        let digests: Vec<_> = narrowed.iter().map(|name| self.store.keyed("state", &[name])).collect();
        let mut sql = String::from("SELECT body FROM session_state WHERE session = ?1 AND part = ?2");
        let mut values: Vec<&dyn super::Bind> = vec![&session, &part];
        for (digest, filter) in digests.iter().zip([" AND collection = ?3", " AND key = ?4"]) {
            sql.push_str(filter);
            values.push(digest);
        }
        self.all(&sql, &values, |row| row.json(0))
    }

    pub(crate) fn save_state(&self, owner: &Owner<'_>, part: &str, entry: &StateEntry) -> Result<()> {
        let sql = "INSERT INTO session_state (session, part, collection, key, principal, run, body)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                   ON CONFLICT (session, part, collection, key) DO UPDATE SET run = excluded.run, body = excluded.body";
        let [collection, key] = [&entry.0, &entry.1].map(|name| self.store.keyed("state", &[name]));
        let body = json::text(entry);
        self.execute(sql, params![owner.session, part, collection, key, owner.principal, owner.run, body])
            .map(drop)
    }
}
