//! Requests for approval.

use super::{Tx, params};
use crate::contract::Result;
use crate::ledger::{Approval, ApprovalStatus};

const OPEN: &str = "status IN ('pending', 'approved')";

impl Tx<'_> {
    pub(crate) fn approval(&self, id: &str) -> Result<Option<Approval>> {
        Ok(self.approvals("id = ?1", params![id])?.pop())
    }

    pub(crate) fn open_approvals(&self) -> Result<Vec<Approval>> {
        let mut open = self.approvals(
            &format!("{OPEN} AND until >= ?1 ORDER BY seq"),
            params![self.now.timestamp_micros()],
        )?;
        open.retain(Approval::is_open);
        Ok(open)
    }

    pub(crate) fn all_approvals(&self) -> Result<Vec<Approval>> {
        self.approvals("1 = 1 ORDER BY seq", &[])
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
