//! The database's own check of its file. The log's hashes do not cover the ledger or the indexes.

use super::Tx;
use super::tx::Driver;
use crate::contract::Result;

impl Tx<'_> {
    /// The first faults that SQLite finds in its pages and indexes, if any. It reads the whole file.
    /// PostgreSQL has no such check built in.
    pub(crate) fn corruption(&self) -> Result<Option<String>> {
        if !matches!(self.driver, Driver::Sqlite(_)) {
            return Ok(None);
        }
        // `quick_check` does not compare indexes with their tables, and the gate relies on an index to find a
        // used business key.
        let found: Vec<String> = self.all("PRAGMA integrity_check(3)", &[], |row| row.get(0))?;
        Ok((found != ["ok"]).then(|| found.join(", ").replace('\n', " ")))
    }
}
