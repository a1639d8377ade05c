//! People's answers to requests for approval.

use serde_json::Value;

use super::{Gate, Scope};
use crate::contract::{Error, Principal, Result, Seam};
use crate::ledger::{Approval, ApprovalStatus};
use crate::machine::{Answer, ApproverReply, no_such_request};

impl Gate {
    /// The requests that wait for people, oldest first.
    pub fn pending_approvals(&self) -> Result<Vec<Approval>> {
        let (mut open, nobody) = (self.store().read_once(|tx| tx.open_approvals())?, self.nobody());
        open.retain(|approval| {
            approval.status == ApprovalStatus::Pending && nobody.sees(Some(&approval.principal))
        });
        Ok(open)
    }

    /// One request, whatever has become of it.
    pub fn approval(&self, id: &str) -> Result<Approval> {
        let found = self.store().read_once(|tx| tx.approval(id))?;
        found
            .filter(|approval| self.nobody().sees(Some(&approval.principal)))
            .ok_or_else(|| no_such_request(id))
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
        self.answer(id, by, reason, ApproverReply::Reject)
    }

    pub(crate) fn approve_with(
        &self,
        id: &str,
        by: &Principal,
        edit: Option<&str>,
        reason: &str,
    ) -> Result<Approval> {
        self.settings().approvals.check_identity(by)?;
        let edit = edit.map(|arguments| self.parse_edit(&self.approval(id)?, arguments)).transpose()?;
        self.answer(id, by, reason, ApproverReply::Approve { edit, shown: None })
    }

    /// `is_as_seen` says whether the request is still what the approver was shown.
    pub(crate) fn approve_if(
        &self,
        id: &str,
        by: &Principal,
        edit: Option<&str>,
        reason: &str,
        is_as_seen: impl FnOnce(&Approval) -> bool,
    ) -> Result<Approval> {
        self.settings().approvals.check_identity(by)?;
        let shown = Some(self.approval(id)?).filter(is_as_seen).ok_or_else(Answer::values_changed)?;
        let edit = edit.map(|arguments| self.parse_edit(&shown, arguments)).transpose()?;
        self.answer(id, by, reason, ApproverReply::Approve { edit, shown: Some(Box::new(shown)) })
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

    fn answer(&self, id: &str, by: &Principal, reason: &str, reply: ApproverReply) -> Result<Approval> {
        let answer = Answer { id: id.into(), reason: reason.into(), reply };
        Ok(self.submit(&self.actor(&Scope::of(by.clone())), answer)?.0)
    }
}
