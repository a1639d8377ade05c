//! Reading the store a page at a time, for the console and the API.

use super::{Tx, params};
use crate::contract::Result;
use crate::ledger::{Approval, ApprovalStatus};

impl Tx<'_> {
    /// Visits the requests that wait for people, oldest first, from `seq` on, until `visit` returns false.
    pub(crate) fn waiting_approvals(
        &self,
        seq: i64,
        mut visit: impl FnMut(i64, Approval) -> bool,
    ) -> Result<()> {
        let filter = "status IN ('pending', 'approved') AND seq >= ?1 AND until >= ?2 ORDER BY seq";
        self.visit_approvals(filter, params![seq, self.now.timestamp_micros()], |seq, found| {
            found.status != ApprovalStatus::Pending || visit(seq, found)
        })
    }

    /// Visits the requests that are no longer pending, latest answer first, going back from the answer at
    /// `seq`.
    pub(crate) fn past_approvals(
        &self,
        seq: i64,
        mut visit: impl FnMut(i64, Approval) -> bool,
    ) -> Result<()> {
        let sql = "SELECT answered, body FROM approvals WHERE answered <= ?1 ORDER BY answered DESC";
        self.scan(sql, params![seq], |row| {
            let found = row.json::<Approval>(1)?.at(self.now);
            Ok(found.status == ApprovalStatus::Pending || visit(row.get(0)?, found))
        })
    }

    /// Visits every request, oldest first, from `seq` on.
    pub(crate) fn approvals_from(&self, seq: i64, visit: impl FnMut(i64, Approval) -> bool) -> Result<()> {
        self.visit_approvals("seq >= ?1 ORDER BY seq", params![seq], visit)
    }

    fn visit_approvals(
        &self,
        filter: &str,
        values: &[&dyn super::Bind],
        mut visit: impl FnMut(i64, Approval) -> bool,
    ) -> Result<()> {
        let sql = format!("SELECT seq, body FROM approvals WHERE {filter}");
        self.scan(&sql, values, |row| Ok(visit(row.get(0)?, row.json::<Approval>(1)?.at(self.now))))
    }

    /// Where in the log a request was opened.
    pub(crate) fn approval_seq(&self, id: &str) -> Result<Option<u64>> {
        self.first("SELECT seq FROM approvals WHERE id = ?1", params![id], |row| {
            Ok(row.get::<i64>(0)?.unsigned_abs())
        })
    }

    /// Visits the records from `seq` on, without their payloads.
    pub(crate) fn lines_from(&self, seq: u64, mut visit: impl FnMut(&[u8])) -> Result<()> {
        self.scan("SELECT line FROM records WHERE seq >= ?1", params![seq as i64], |row| {
            visit(row.bytes(0)?.unwrap_or_default());
            Ok(true)
        })
    }
}
