//! People's answers to requests for approval.

use serde_json::{Value, json};

use super::{Gate, Scope};
use crate::contract::{Error, Principal, Result, Seam};
use crate::ledger::{Approval, ApprovalStatus, Vote};
use crate::store::Tx;

impl Gate {
    /// The requests that wait for people, oldest first.
    pub fn pending_approvals(&self) -> Result<Vec<Approval>> {
        let mut open = self.store.read(|tx| tx.open_approvals())?;
        open.retain(|approval| approval.status == ApprovalStatus::Pending);
        Ok(open)
    }

    /// One request, whatever has become of it.
    pub fn approval(&self, id: &str) -> Result<Approval> {
        self.store.read(|tx| find(tx, id))
    }

    /// Adds one person's approval. Nothing runs until the call is resumed or repeated.
    pub fn approve(&self, id: &str, by: &Principal) -> Result<Approval> {
        self.approve_with(id, by, None, "")
    }

    /// Approves the call with other arguments, which are judged again before it runs.
    pub fn approve_edited(&self, id: &str, by: &Principal, args: Value) -> Result<Approval> {
        self.approve_with(id, by, Some(&args.to_string()), "")
    }

    /// Refuses a request, for good. The model is told `reason`.
    pub fn reject(&self, id: &str, by: &Principal, reason: &str) -> Result<Approval> {
        self.answer(id, by, reason, |approval, vote| approval.reject(vote))
    }

    pub(crate) fn approve_with(
        &self,
        id: &str,
        by: &Principal,
        edit: Option<&str>,
        reason: &str,
    ) -> Result<Approval> {
        self.approve_if(id, by, edit, reason, |_| true)
    }

    /// `is_as_seen` says whether the request is still what the approver was shown.
    pub(crate) fn approve_if(
        &self,
        id: &str,
        by: &Principal,
        edit: Option<&str>,
        reason: &str,
        is_as_seen: impl FnOnce(&Approval) -> bool + Send,
    ) -> Result<Approval> {
        self.answer(id, by, reason, |approval, vote| {
            if !is_as_seen(approval) {
                return Err(Error::conflict("someone changed the values after you opened this; look again"));
            }
            let edit = edit.map(|arguments| self.parse_edit(approval, arguments)).transpose()?;
            approval.approve(vote, edit)
        })
    }

    fn parse_edit(&self, approval: &Approval, arguments: &str) -> Result<Value> {
        let tool = approval.tool.as_ref().filter(|_| approval.seam == Seam::BeforeTool).ok_or_else(|| {
            Error::usage(format!(
                "{} is a pause at {}, so it has no arguments to edit",
                approval.id, approval.seam
            ))
        })?;
        let parsed = self.rules().catalog.find(tool).and_then(|tool| tool.parse(arguments));
        parsed.map_err(|refusal| Error::usage(refusal.claim.text()))
    }

    fn answer(
        &self,
        id: &str,
        by: &Principal,
        reason: &str,
        apply: impl FnOnce(&mut Approval, Vote) -> Result<()> + Send,
    ) -> Result<Approval> {
        self.settings.approvals.check_identity(by)?;
        let answered = self.transact(&Scope::of(by.clone()), |work| {
            let mut approval = find(work.tx, id)?;
            apply(&mut approval, Vote { by: by.clone(), at: work.tx.now, reason: reason.into() })?;
            let status = match approval.status {
                ApprovalStatus::Pending => "vote",
                ApprovalStatus::Rejected => "rejected",
                _ => "approved",
            };
            let payload = json!({"by": by, "reason": reason, "args": approval.args, "edited_args": approval.edited_args});
            work.log_approval(&approval, status, payload)?;
            Ok(approval)
        });
        Ok(answered?.0)
    }
}

fn find(tx: &Tx<'_>, id: &str) -> Result<Approval> {
    let missing =
        || Error::usage(format!("there is no request {id}; `seamgate approvals list` shows the open ones"));
    tx.approval(id)?.ok_or_else(missing)
}
