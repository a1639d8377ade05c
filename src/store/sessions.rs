//! Sessions: their runs, and what policies remember about them.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::tx::Select;
use super::{Tx, params};
use crate::contract::{Result, json};
use crate::ledger::Part;

/// The owner of a row, as pseudonyms.
pub(crate) struct Owner<'a> {
    pub session: &'a str,
    pub principal: &'a str,
    pub run: Option<&'a str>,
}

/// One value below `input.session`: `[part][collection][key]`.
pub(crate) type StateEntry = (String, String, Value);

/// One part of a session's state, narrowed by a collection and then by a key.
pub(crate) type StateQuery<'a> = (Part, Vec<&'a str>);

pub(super) const STATE_ENTRY: &str =
    "SELECT body FROM session_state WHERE session = ?1 AND part = ?2 AND collection = ?3 AND key = ?4";

/// The name of the lease that a run holds on its session.
pub(crate) fn session_lease(session: &str) -> String {
    format!("session_{session}")
}

impl Tx<'_> {
    pub(crate) fn save_run(&self, owner: &Owner<'_>, state: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO runs (id, seq, session, principal, body) VALUES (?1, (SELECT size FROM head), ?2, ?3, ?4)
                   ON CONFLICT (id) DO UPDATE SET body = excluded.body";
        self.defer(sql, params![owner.run, owner.session, owner.principal, json::text(state)])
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

    /// The entries that each query finds in a session, in one round trip.
    pub(crate) fn state(&self, session: &str, queries: &[StateQuery<'_>]) -> Result<Vec<(Part, StateEntry)>> {
        let digests: Vec<Vec<_>> =
            queries.iter().map(|(_, path)| path.iter().map(|name| self.state_key(name)).collect()).collect();
        let selects = queries.iter().zip(&digests).map(|((part, _), digests)| {
            let sql = match digests.len() {
                0 => "SELECT body FROM session_state WHERE session = ?1 AND part = ?2",
                1 => "SELECT body FROM session_state WHERE session = ?1 AND part = ?2 AND collection = ?3",
                _ => STATE_ENTRY,
            };
            let names = [session, part_name(*part)].into_iter().chain(digests.iter().map(String::as_str));
            Select::new(sql, names.map(Into::into))
        });
        let mut found = Vec::new();
        self.select_each(&selects.collect::<Vec<_>>(), &mut |index, row| {
            found.extend(
                queries.get(index).map(|(part, _)| row.json(0).map(|entry| (*part, entry))).transpose()?,
            );
            Ok(())
        })?;
        Ok(found)
    }

    pub(super) fn state_key(&self, name: &str) -> String {
        self.store.keyed("state", &[name])
    }
}

pub(super) fn part_name(part: Part) -> &'static str {
    match part {
        Part::State => "state",
        Part::History => "history",
    }
}
