//! Requests for approval.

use super::{Tx, params};
use crate::contract::{Principal, Result, json};
use crate::ledger::{Approval, ApprovalStatus};

const OPEN: &str = "status IN ('pending', 'approved')";

impl Tx<'_> {
    pub(crate) fn save_approval(&self, approval: &Approval) -> Result<()> {
        let sql = "INSERT INTO approvals (id, seq, status, request, place, principal, run, body, until)
                   VALUES (?1, (SELECT size FROM head), ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                   ON CONFLICT (id) DO UPDATE SET status = excluded.status, body = excluded.body";
        let (status, body) = (json::word(&approval.status), json::text(approval));
        let (bound, principal) = (&approval.bound, self.store.pseudonym(&approval.principal));
        let until = approval.expires.map_or(i64::MAX, |expires| expires.timestamp_micros());
        self.execute(
            sql,
            params![approval.id, status, bound.request, bound.place, principal, approval.run, body, until],
        )
        .map(drop)
    }

    pub(crate) fn approval(&self, id: &str) -> Result<Option<Approval>> {
        Ok(self.approvals("id = ?1", params![id])?.pop())
    }

    /// The latest request that was opened at one place in a run.
    pub(crate) fn approval_at(&self, place: &str) -> Result<Option<Approval>> {
        Ok(self.approvals("place = ?1 ORDER BY seq DESC LIMIT 1", params![place])?.pop())
    }

    /// The latest open request that a retry from outside any run matches.
    pub(crate) fn approval_for(&self, request: &str) -> Result<Option<Approval>> {
        let filter = format!("request = ?1 AND place IS NULL AND {OPEN} ORDER BY seq DESC LIMIT 1");
        Ok(self.approvals(&filter, params![request])?.pop())
    }

    /// An approval for `request` that was given back, because its call had no effect.
    pub(crate) fn restored_approval(&self, request: &str) -> Result<Option<Approval>> {
        let approved =
            self.approvals("request = ?1 AND status = 'approved' ORDER BY seq", params![request])?;
        Ok(approved.into_iter().find(|approval| approval.bound.restored && approval.is_open()))
    }

    /// The call whose result a retry from outside any run is waiting for. Its request may have
    /// expired, which must not make the retry run the tool again.
    pub(crate) fn held_result(&self, request: &str) -> Result<Option<String>> {
        let latest = self
            .approvals("request = ?1 AND place IS NULL ORDER BY seq DESC LIMIT 1", params![request])?
            .pop();
        let waiting = |approval: &Approval| match approval.status {
            ApprovalStatus::Used | ApprovalStatus::Closed => false,
            ApprovalStatus::Rejected => !approval.has_lapsed(self.now),
            _ => true,
        };
        Ok(latest.filter(waiting).and_then(|approval| approval.bound.call))
    }

    pub(crate) fn last_rejection(&self, request: &str) -> Result<Option<Approval>> {
        Ok(self
            .approvals("request = ?1 AND status = 'rejected' ORDER BY seq DESC LIMIT 1", params![request])?
            .pop())
    }

    pub(crate) fn open_approvals(&self) -> Result<Vec<Approval>> {
        let mut open = self.approvals(
            &format!("{OPEN} AND until >= ?1 ORDER BY seq"),
            params![self.now.timestamp_micros()],
        )?;
        open.retain(Approval::is_open);
        Ok(open)
    }

    /// How many of `requester`'s requests wait for people.
    pub(crate) fn count_pending(&self, requester: &Principal) -> Result<i64> {
        let sql = "SELECT count(*) FROM approvals WHERE status = 'pending' AND principal = ?1 AND until > ?2";
        let (requester, now) = (self.store.pseudonym(requester), self.now.timestamp_micros());
        Ok(self.first(sql, params![requester, now], |row| row.get(0))?.unwrap_or(0))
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
