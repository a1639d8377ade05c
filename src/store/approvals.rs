//! Requests for approval.

use super::{Tx, params};
use crate::contract::Result;
use crate::ledger::{Approval, ApprovalStatus};

const OPEN: &str = "status IN ('pending', 'approved')";

/// The columns `due` and `standing_until`.
pub(super) fn times(approval: &Approval) -> (Option<i64>, Option<i64>) {
    let standing = approval.standing.as_ref().filter(|standing| standing.revoked.is_none());
    (
        approval.due().map(|due| due.timestamp_micros()),
        standing.map(|standing| standing.expires.timestamp_micros()),
    )
}

impl Tx<'_> {
    pub(crate) fn approval(&self, id: &str) -> Result<Option<Approval>> {
        Ok(self.approvals("id = ?1", params![id])?.pop())
    }

    /// Reads a request exactly as it is stored, in order to save it again. An expiry that has not been logged
    /// is not applied.
    pub(crate) fn stored_approval(&self, id: &str) -> Result<Option<Approval>> {
        self.first("SELECT body FROM approvals WHERE id = ?1", params![id], |row| row.json(0))
    }

    pub(crate) fn open_approvals(&self) -> Result<Vec<Approval>> {
        let mut open = self.approvals(
            &format!("{OPEN} AND until >= ?1 ORDER BY seq"),
            params![self.now.timestamp_micros()],
        )?;
        open.retain(Approval::is_open);
        Ok(open)
    }

    /// The open requests of the requester with this pseudonym.
    pub(crate) fn open_approvals_of(&self, requester: &str) -> Result<Vec<Approval>> {
        let condition = format!("{OPEN} AND until >= ?1 AND principal = ?2 ORDER BY seq");
        let mut open = self.approvals(&condition, params![self.now.timestamp_micros(), requester])?;
        open.retain(Approval::is_open);
        Ok(open)
    }

    pub(crate) fn all_approvals(&self) -> Result<Vec<Approval>> {
        self.approvals("1 = 1 ORDER BY seq", &[])
    }

    /// The requests whose standing approvals are in force, oldest first.
    pub(crate) fn standing_approvals(&self) -> Result<Vec<Approval>> {
        self.approvals("standing_until > ?1 ORDER BY seq", params![self.now.timestamp_micros()])
    }

    /// The ids of up to `most` requests whose expiry or escalation has yet to be logged.
    pub(crate) fn due_approvals(&self, most: i64) -> Result<Vec<String>> {
        let sql = "SELECT id FROM approvals WHERE due <= ?1 ORDER BY due LIMIT ?2";
        self.all(sql, params![self.now.timestamp_micros(), most], |row| row.get(0))
    }

    /// The requests that were opened or answered from the record `seq` on, each with that record's number.
    pub(crate) fn approvals_answered_from(&self, seq: u64) -> Result<Vec<(String, u64)>> {
        let sql = "SELECT id, answered FROM approvals WHERE answered >= ?1";
        self.all(sql, params![seq as i64], |row| Ok((row.get(0)?, row.get::<i64>(1)?.unsigned_abs())))
    }

    pub(crate) fn unannounced_approvals(&self) -> Result<Vec<Approval>> {
        let filter = format!("{OPEN} AND until >= ?1 AND announced = 0 ORDER BY seq");
        let mut waiting = self.approvals(&filter, params![self.now.timestamp_micros()])?;
        waiting.retain(|approval| approval.status == ApprovalStatus::Pending);
        Ok(waiting)
    }

    pub(crate) fn is_announced(&self, id: &str) -> Result<bool> {
        Ok(self
            .first("SELECT 1 FROM approvals WHERE id = ?1 AND announced = 1", params![id], |_| Ok(()))?
            .is_some())
    }

    pub(crate) fn mark_announced(&self, id: &str) -> Result<()> {
        self.execute("UPDATE approvals SET announced = 1 WHERE id = ?1", params![id]).map(drop)
    }

    fn approvals(&self, filter: &str, values: &[&dyn super::Bind]) -> Result<Vec<Approval>> {
        let sql = format!("SELECT body FROM approvals WHERE {filter}");
        self.all(&sql, values, |row| Ok(row.json::<Approval>(0)?.at(self.now)))
    }
}
