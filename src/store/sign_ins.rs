//! Who is signed in to the console. Any server on the store knows them.

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Tx, params};
use crate::contract::{Principal, Result, json};
use crate::ledger::Token;

impl Tx<'_> {
    /// Saves a sign-in, and deletes those that have expired.
    pub(crate) fn save_sign_in(
        &self,
        digest: &str,
        who: &Principal,
        until: DateTime<Utc>,
        basis: &impl Serialize,
    ) -> Result<()> {
        self.execute("DELETE FROM sign_ins WHERE until <= ?1", params![self.now.timestamp_micros()])?;
        let sql = "INSERT INTO sign_ins (digest, principal, until, body) VALUES (?1, ?2, ?3, ?4)";
        let owner = self.store.pseudonym(who);
        let body = json::of(basis).to_string();
        self.execute(sql, params![digest, owner, until.timestamp_micros(), body]).map(drop)
    }

    pub(crate) fn sign_in<T: DeserializeOwned>(&self, digest: &str) -> Result<Option<T>> {
        let sql = "SELECT body FROM sign_ins WHERE digest = ?1 AND until > ?2";
        self.first(sql, params![digest, self.now.timestamp_micros()], |row| row.json(0))
    }

    pub(crate) fn remove_sign_in(&self, digest: &str) -> Result<()> {
        self.execute("DELETE FROM sign_ins WHERE digest = ?1", params![digest]).map(drop)
    }

    pub(crate) fn token_by_id(&self, id: &str) -> Result<Option<Token>> {
        self.first("SELECT body FROM tokens WHERE id = ?1", params![id], |row| row.json(0))
    }
}
