//! Legal holds.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Tx, params};
use crate::contract::{Result, json};

impl Tx<'_> {
    pub(crate) fn holds<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.all("SELECT body FROM legal_holds ORDER BY id", &[], |row| row.json(0))
    }

    pub(crate) fn save_hold(&self, id: &str, hold: &impl Serialize) -> Result<()> {
        self.defer("INSERT INTO legal_holds (id, body) VALUES (?1, ?2)", params![id, json::text(hold)])
    }

    pub(crate) fn delete_hold(&self, id: &str) -> Result<()> {
        self.defer("DELETE FROM legal_holds WHERE id = ?1", params![id])
    }
}
