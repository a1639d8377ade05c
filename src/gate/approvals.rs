//! People's answers to requests for approval.

use serde_json::Value;

use super::admit::{Parsed, preview_call};
use super::judge::Evaluation;
use super::{CallRequest, Gate, Scope};
use crate::chain::{Decision, EditLimit};
use crate::contract::{Error, Principal, Result, Seam, ToolCall, Verdict, json};
use crate::ledger::{Approval, ApprovalStatus, Demand, StandingTerms, Vote};
use crate::machine::{Answer, ApproverReply, LogDue, no_such_request};

/// How many expiries and escalations one command logs. The limit keeps it from holding the lock for long.
const LOGGED_AT_ONCE: usize = 64;

/// The optional parts of an approver's answer.
#[derive(Default)]
pub(crate) struct Approving<'a> {
    /// The edited arguments, as JSON text.
    pub edit: Option<&'a str>,
    pub reason: &'a str,
    pub standing: Option<StandingTerms>,
    /// Says whether the request is still what the approver was shown.
    pub is_as_seen: Option<&'a dyn Fn(&Approval) -> bool>,
}

impl Gate {
    /// The requests that wait for people, oldest first.
    pub fn pending_approvals(&self) -> Result<Vec<Approval>> {
        let mut open = self.store().read_once(|tx| tx.open_approvals())?;
        let system_actor = self.system_actor();
        open.retain(|approval| {
            approval.status == ApprovalStatus::Pending && system_actor.sees(Some(&approval.principal))
        });
        Ok(open)
    }

    /// One request, whatever has become of it.
    pub fn approval(&self, id: &str) -> Result<Approval> {
        let found = self.store().read_once(|tx| tx.approval(id))?;
        found
            .filter(|approval| self.system_actor().sees(Some(&approval.principal)))
            .ok_or_else(|| no_such_request(id))
    }

    /// Adds one person's approval. Nothing runs until the call is resumed or repeated.
    pub fn approve(&self, id: &str, by: &Principal) -> Result<Approval> {
        self.approve_with(id, by, None, "")
    }

    /// Approves the call with other arguments. They are refused now if the policies would deny them, and
    /// are judged again before the call runs.
    pub fn approve_edited(&self, id: &str, by: &Principal, args: Value) -> Result<Approval> {
        self.approve_with(id, by, Some(&args.to_string()), "")
    }

    /// Refuses a request, for good. The model is told `reason`.
    pub fn reject(&self, id: &str, by: &Principal, reason: &str) -> Result<Approval> {
        self.answer(id, by, reason, ApproverReply::Reject)
    }

    /// Approves the call, and offers to let similar calls pass too. The standing approval begins once the
    /// request is approved, if enough of its approvers have offered one.
    pub fn approve_standing(&self, id: &str, by: &Principal, terms: StandingTerms) -> Result<Approval> {
        self.give_approval(id, by, Approving { standing: Some(terms), ..Approving::default() })
    }

    /// The requests whose standing approvals are in force, oldest first.
    pub fn standing_approvals(&self) -> Result<Vec<Approval>> {
        let mut standing = self.store().read_once(|tx| tx.standing_approvals())?;
        let system_actor = self.system_actor();
        standing.retain(|approval| system_actor.sees(Some(&approval.principal)));
        Ok(standing)
    }

    /// Ends the standing approval that was given with a request.
    pub fn revoke(&self, id: &str, by: &Principal, reason: &str) -> Result<Approval> {
        self.answer(id, by, reason, ApproverReply::Revoke)
    }

    /// Logs the expiries and escalations that are due. Returns whether there may be more.
    pub(crate) fn log_due_approvals(&self) -> Result<bool> {
        let due = self.store().read_once(|tx| tx.due_approvals(LOGGED_AT_ONCE as i64))?;
        let is_full = due.len() == LOGGED_AT_ONCE;
        if !due.is_empty() {
            self.submit(&self.system_actor(), LogDue(due))?;
        }
        Ok(is_full)
    }

    pub(crate) fn approve_with(
        &self,
        id: &str,
        by: &Principal,
        edit: Option<&str>,
        reason: &str,
    ) -> Result<Approval> {
        self.give_approval(id, by, Approving { edit, reason, ..Approving::default() })
    }

    pub(crate) fn give_approval(
        &self,
        id: &str,
        by: &Principal,
        approving: Approving<'_>,
    ) -> Result<Approval> {
        let Approving { edit, reason, standing, is_as_seen } = approving;
        self.settings().approvals.check_identity(by)?;
        let approval = self.approval(id)?;
        if is_as_seen.is_some_and(|is_as_seen| !is_as_seen(&approval)) {
            return Err(Answer::values_changed());
        }
        let edit = edit.map(|arguments| self.parse_edit(&approval, arguments)).transpose()?;
        let is_new =
            |edit: &&Parsed| json::canonical(&edit.args) != json::canonical(approval.args_in_force());
        let new_edit = edit.as_ref().filter(is_new);
        if new_edit.is_some() || standing.is_some() {
            // Check the vote on a copy first, so that someone who may not answer can neither learn about the
            // arguments nor trigger look-ups.
            let vote = Vote { standing: standing.clone(), ..Vote::new(by.clone(), self.store().now(), "") };
            let mut answered = approval.clone();
            answered.approve(vote, new_edit.map(|edit| edit.args.clone()))?;
            standing.iter().try_for_each(|terms| terms.check_against(answered.args_in_force()))?;
            new_edit.iter().try_for_each(|edit| self.check_edit(&approval, by, edit))?;
        }
        let shown = is_as_seen.map(|_| Box::new(approval));
        self.answer(
            id,
            by,
            reason,
            ApproverReply::Approve { edit: edit.map(|edit| edit.args), shown, standing },
        )
    }

    fn parse_edit(&self, approval: &Approval, arguments: &str) -> Result<Parsed> {
        let tool = approval.tool.as_ref().filter(|_| approval.seam == Seam::BeforeTool).ok_or_else(|| {
            Error::usage(format!(
                "{} is a pause at {}, so it has no arguments to edit",
                approval.id, approval.seam
            ))
        })?;
        let parsed = self.rules().catalog.find(tool).and_then(|tool| {
            let args = tool.parse(arguments)?;
            Ok(Parsed { tool, args, refusal: None })
        });
        parsed.map_err(|refusal| Error::usage(refusal.claim.text()))
    }

    /// Refuses an edit that a rule forbids, or that would produce an approval under which the call could
    /// never run.
    fn check_edit(&self, approval: &Approval, by: &Principal, edit: &Parsed) -> Result<()> {
        let refuse = |problem| {
            Err(Error::forbidden(format!("this edit of {} is not allowed: {problem}", approval.id)))
        };
        // The business key must not be lowered: a lower invoice number names another invoice.
        let key_of = |args| edit.tool.key_of(args);
        if approval.edit_limit() == EditLimit::Lower && key_of(&edit.args) != key_of(&approval.args) {
            return refuse(format!(
                "{} says which call this is, and is no amount",
                edit.tool.spec.key.join(" and ")
            ));
        }
        if let Some(key) = key_of(&edit.args).filter(|key| Some(key) != key_of(&approval.args).as_ref()) {
            let key =
                self.pseudonyms().keyed("key", &[&approval.principal.tenant, &edit.tool.spec.name, &key]);
            if self.store().read_once(|tx| tx.is_key_taken(&key))? {
                let name = &edit.tool.spec.name;
                let key = edit.tool.spec.key.join(" and ");
                return refuse(format!("{name} was already called with this {key}"));
            }
        }
        let asked = Parsed { tool: edit.tool.clone(), args: approval.args.clone(), refusal: None };
        let (edited, were_rules_asked) = self.preview_for_requester(approval, edit)?;
        let (original, _) = self.preview_for_requester(approval, &asked)?;
        // The stored request lacks the pauses that a standing approval passed, and those that the edit itself
        // triggers.
        let findings = edited.findings.iter().chain(&original.findings).filter(|finding| !finding.shadow);
        let demands: Vec<_> = findings.filter_map(|finding| Demand::of(finding, &[])).collect();
        approval.check_edit_against(&demands, by, &edit.args)?;

        let mut reasons = if edited.verdict == Verdict::Deny { edited.reasons } else { Vec::new() };
        // A reason that also denies the original arguments is not caused by the edit. It may be a halt, or a
        // grant that is missing here because a Rust policy gives it in the requester's process.
        if were_rules_asked && original.verdict == Verdict::Deny {
            reasons.retain(|reason| !original.reasons.contains(reason));
        }
        match reasons.is_empty() {
            true => Ok(()),
            false => refuse(format!("the call would be denied: {}", reasons.join("; "))),
        }
    }

    /// The decision that the requester of `approval` would get for `call` now, and whether the policies were
    /// asked.
    fn preview_for_requester(&self, approval: &Approval, call: &Parsed) -> Result<(Decision, bool)> {
        self.load_published_policies()?;
        let scope = Scope {
            session: approval.session.clone(),
            run: approval.run.clone(),
            ..Scope::of(approval.principal.clone())
        };
        let request =
            CallRequest::within(scope, ToolCall::new("", &call.tool.spec.name, call.args.to_string()))
                .in_folder(approval.folder.as_ref().map(Into::into))
                .by_agent(approval.agent.clone());
        // The approver's token is not the requester's.
        let gate = Self { bearer: None, ..self.with_frozen_rules() };
        let actor = gate.actor(&request.scope);
        let preview = preview_call(&mut Evaluation::new(&gate, &actor, None), &request, call)?;
        Ok((gate.dry_run(&actor, &preview)?, preview.judged.asked))
    }

    fn answer(&self, id: &str, by: &Principal, reason: &str, reply: ApproverReply) -> Result<Approval> {
        let answer = Answer { id: id.into(), reason: reason.into(), reply };
        Ok(self.submit(&self.actor(&Scope::of(by.clone())), answer)?.0)
    }
}
