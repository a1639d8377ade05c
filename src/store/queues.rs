//! The queues of records that wait to be delivered.

use rusqlite::types::Type::Integer;

use super::tx::Insert;
use super::{Tx, params};
use crate::contract::Result;
use crate::ledger::Queue;

impl Tx<'_> {
    pub(super) fn enqueue(&self, queue: Queue, seq: u64) -> Result<()> {
        let insert: &'static Insert = match queue {
            Queue::Alerts => &Insert { sql: "INSERT INTO alerts (seq) VALUES (?1)", types: &[Integer] },
            Queue::ApprovalEvents => {
                &Insert { sql: "INSERT INTO approval_events (seq) VALUES (?1)", types: &[Integer] }
            }
            Queue::SlackUpdates => {
                &Insert { sql: "INSERT INTO slack_updates (seq) VALUES (?1)", types: &[Integer] }
            }
        };
        self.insert(insert, params![seq as i64])
    }

    /// The next queued record that has failed at most `tries` times. The least tried comes first, so that a
    /// record which the receiver always refuses blocks no others.
    pub(crate) fn next_queued(&self, queue: Queue, tries: i64) -> Result<Option<u64>> {
        let sql = format!("SELECT seq FROM {} WHERE tried <= ?1 ORDER BY tried, seq LIMIT 1", queue.name());
        self.first(&sql, params![tries], |row| Ok(row.get::<i64>(0)?.unsigned_abs()))
    }

    pub(crate) fn note_delivery(&self, queue: Queue, seq: u64, delivered: bool) -> Result<()> {
        let sql = match delivered {
            true => format!("DELETE FROM {} WHERE seq = ?1", queue.name()),
            false => format!("UPDATE {} SET tried = tried + 1 WHERE seq = ?1", queue.name()),
        };
        self.execute(&sql, params![seq as i64]).map(drop)
    }

    /// How many records wait, in all the queues.
    pub(crate) fn queued_records(&self) -> Result<u64> {
        let count = |queue: Queue| {
            let count =
                self.first(&format!("SELECT count(*) FROM {}", queue.name()), &[], |row| row.get::<i64>(0))?;
            Ok(count.unwrap_or(0).unsigned_abs())
        };
        Queue::ALL.into_iter().map(count).sum()
    }
}
