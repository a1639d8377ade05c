//! The queue of alerts that wait to be delivered.

use super::{Tx, params};
use crate::contract::Result;

impl Tx<'_> {
    /// The next alert of those that have failed at most `tries` times. The least tried comes first,
    /// so one that the receiver always refuses holds up no other.
    pub(crate) fn next_alert(&self, tries: i64) -> Result<Option<u64>> {
        let sql = "SELECT seq FROM alerts WHERE tried <= ?1 ORDER BY tried, seq LIMIT 1";
        self.first(sql, params![tries], |row| Ok(row.get::<i64>(0)?.unsigned_abs()))
    }

    pub(crate) fn note_alert(&self, seq: u64, delivered: bool) -> Result<()> {
        let sql = match delivered {
            true => "DELETE FROM alerts WHERE seq = ?1",
            false => "UPDATE alerts SET tried = tried + 1 WHERE seq = ?1",
        };
        self.execute(sql, params![seq as i64]).map(drop)
    }

    pub(crate) fn queued_alerts(&self) -> Result<u64> {
        let count = self.first("SELECT count(*) FROM alerts", &[], |row| row.get::<i64>(0))?;
        Ok(count.unwrap_or(0).unsigned_abs())
    }
}
