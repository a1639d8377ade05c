//! From findings to a verdict, by way of the request for approval that may stand between them.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::judge::{Judged, held_field};
use super::{Scope, Work};
use crate::audit::{Entry, Kind};
use crate::chain::{Decision, Finding, combine};
use crate::contract::{Principal, Provenance, Result, Seam, Verdict};
use crate::ledger::{Approval, ApprovalStatus, Binding, Call, Demand};
use crate::store::new_id;

/// What an approval for this decision would be bound to, and the one that may exist already.
pub(super) struct Hold {
    pub bound: Binding,
    pub existing: Option<Approval>,
    /// Pauses that need no approval, because they have had one or nothing is going to run.
    pub waived: BTreeSet<String>,
}

pub(super) struct Ruling {
    pub decision: Decision,
    /// The pauses that did not count.
    pub approved: BTreeSet<String>,
    /// The request that a pause waits for, that an allow has used, or that was rejected.
    pub approval: Option<Approval>,
}

impl Work<'_> {
    /// The approval that was opened at `bound`'s place in a run, or that a retry matches.
    pub(super) fn find_approval(&self, bound: &Binding) -> Result<Option<Approval>> {
        let Some(place) = &bound.place else { return self.tx.approval_for(&bound.request) };
        match self.tx.approval_at(place)? {
            None => self.tx.restored_approval(&bound.request),
            own => Ok(own),
        }
    }

    /// Gives the verdict, and opens, uses or closes the request for approval to match. With no
    /// `hold`, nothing can be approved and no request is opened.
    pub(super) fn rule(&self, judged: &Judged, hold: Option<Hold>) -> Result<Ruling> {
        let (seam, tool) = (judged.input.seam(), judged.input.tool());
        let mut findings = judged.findings.clone();
        let Some(Hold { bound, existing, waived: mut approved }) = hold else {
            let approved = BTreeSet::new();
            return Ok(Ruling {
                decision: combine(seam, tool, findings, &approved),
                approved,
                approval: None,
            });
        };

        if let Some(rejected) = self.rejection(&bound, existing.as_ref())? {
            findings.extend(rejected.refusal().map(|reason| Finding::refusal("rejected", reason)));
            return Ok(Ruling {
                decision: combine(seam, tool, findings, &approved),
                approved,
                approval: Some(rejected),
            });
        }

        let pauses = findings.iter().filter(|finding| !finding.shadow);
        let mut demands: Vec<_> =
            pauses.filter_map(|finding| self.gate.settings.approvals.demand(finding)).collect();
        demands.retain(|demand| !approved.contains(&demand.key));
        demands.sort_by(|a, b| (&a.reason, &a.rule).cmp(&(&b.reason, &b.rule)));

        // Showing a value again has no effect, so a step that is retried keeps its approval.
        let reusable =
            |approval: &Approval| seam != Seam::BeforeTool && approval.status == ApprovalStatus::Used;
        let existing = existing.filter(|approval| approval.is_open() || reusable(approval));
        let covering = existing.as_ref().filter(|approval| approval.covers(&bound, &demands));
        match covering {
            Some(approval) if approval.status != ApprovalStatus::Pending => {
                approved.extend(approval.pause_keys())
            }
            // One approver's edit does not run on its own while the others have yet to answer.
            Some(approval) if approval.edited_args.is_some() && demands.is_empty() => {
                findings.extend(approval.unmet().map(Demand::reminder));
            }
            _ => {}
        }
        let mut decision = combine(seam, tool, findings, &approved);
        // A request that takes the place of another makes the queue no longer.
        if decision.verdict == Verdict::Pause
            && existing.is_none()
            && let Some(full) = self.full_queue()?
        {
            decision.findings.push(full);
            decision = combine(seam, tool, decision.findings, &approved);
        }

        let approval = match (decision.verdict, covering) {
            (Verdict::Pause, Some(pending)) => Some(pending.clone()),
            (Verdict::Allow, Some(given)) if given.status != ApprovalStatus::Pending => {
                let used = Approval { status: ApprovalStatus::Used, ..given.clone() };
                self.tx.save_approval(&used)?;
                Some(used)
            }
            // A retry may come when the halt is lifted or the budget renewed. A run has moved on.
            (Verdict::Deny, _) if bound.place.is_none() => None,
            (verdict, _) => {
                let overtaken = existing.filter(Approval::is_open);
                if let Some(overtaken) = &overtaken {
                    self.close_approval(overtaken.clone())?;
                }
                let paused = verdict == Verdict::Pause;
                paused.then(|| self.open_approval(judged, bound, demands, overtaken)).transpose()?
            }
        };
        Ok(Ruling { decision, approved, approval })
    }

    /// The refusal of one more request, if the requester has as many waiting as they may.
    fn full_queue(&self) -> Result<Option<Finding>> {
        let most = self.gate.settings.approvals.max_pending;
        let is_full = most > 0 && self.tx.count_pending(&self.scope.principal)? >= most.into();
        Ok(is_full.then(|| {
            let reason = format!(
                "this needs approval, and the requester has reached the limit of {most} pending; \
                 ask again once a request is answered"
            );
            Finding::refusal("max_pending", reason)
        }))
    }

    /// A rejection is final where it was given. Elsewhere it holds until the request expires.
    fn rejection(&self, bound: &Binding, existing: Option<&Approval>) -> Result<Option<Approval>> {
        match existing {
            Some(own) if own.status == ApprovalStatus::Rejected => Ok(Some(own.clone())),
            Some(own) if own.is_open() => Ok(None),
            _ => Ok(self
                .tx
                .last_rejection(&bound.request)?
                .filter(|rejected| !rejected.has_lapsed(self.tx.now))),
        }
    }

    fn open_approval(
        &self,
        judged: &Judged,
        bound: Binding,
        demands: Vec<Demand>,
        overtaken: Option<Approval>,
    ) -> Result<Approval> {
        let (input, seam) = (&judged.input, judged.input.seam());
        let lasts =
            self.gate.settings.approvals.expires_after.and_then(|lasts| TimeDelta::from_std(lasts).ok());
        // An approver's edit stays in force, so the new request shows it as one too.
        let (args, edited_args) = match overtaken {
            Some(Approval { args, edited_args: Some(edited), .. }) => (args, Some(edited)),
            _ => (input.args().clone(), None),
        };
        let approval = Approval {
            id: new_id("apr")?,
            status: ApprovalStatus::Pending,
            seam,
            principal: Principal::clone(&self.scope.principal),
            tool: Some(input.tool().to_owned()).filter(|tool| !tool.is_empty()),
            args,
            edited_args,
            held: input
                .json()
                .get(held_field(seam))
                .filter(|_| seam != Seam::BeforeTool)
                .cloned()
                .unwrap_or_default(),
            provenance: input
                .json()
                .get("provenance")
                .and_then(|traced| Provenance::deserialize(traced).ok())
                .filter(|traced| *traced != Provenance::UNKNOWN),
            demands,
            votes: Vec::new(),
            rejection: None,
            run: self.scope.run.clone(),
            session: self.scope.session.clone(),
            created: self.tx.now,
            expires: lasts.and_then(|lasts| self.tx.now.checked_add_signed(lasts)),
            bound,
        };
        self.log_approval(&approval, "requested", json!({"approval": approval}))?;
        Ok(approval)
    }

    pub(super) fn close_approval(&self, approval: Approval) -> Result<()> {
        self.log_approval(&Approval { status: ApprovalStatus::Closed, ..approval }, "closed", Value::Null)
    }

    /// Gives back the approval of a `call` that had no effect. If that is only the word of
    /// `witness`, it must not be the requester's, who could have one approval pay many times.
    pub(super) fn restore_approval(&self, call: &Call, witness: Option<&Principal>) -> Result<()> {
        let spent = call.approval.as_deref().map(|id| self.tx.approval(id)).transpose()?.flatten();
        let Some(mut approval) = spent.filter(|spent| spent.status == ApprovalStatus::Used) else {
            return Ok(());
        };
        if approval.needs_another_person() && witness.is_some_and(|witness| witness.is(&approval.principal)) {
            return Ok(());
        }
        (approval.status, approval.bound.restored) = (ApprovalStatus::Approved, true);
        self.log_approval(&approval, "restored", Value::Null)
    }

    /// Saves `approval`, with the record of what has just happened to it.
    pub(super) fn log_approval(&self, approval: &Approval, status: &str, payload: Value) -> Result<()> {
        self.tx.save_approval(approval)?;
        let requester = Scope { session: approval.session.clone(), ..Scope::of(approval.principal.clone()) };
        let entry = Entry {
            tenant: self.tx.store.tenant_pseudonym(&approval.principal.tenant),
            session: requester.session_key(self.tx.store),
            run: approval.run.clone(),
            tool: approval.tool.clone(),
            seam: Some(approval.seam),
            approval: Some(approval.id.clone()),
            ..self.entry(Kind::Approval, status)
        };
        self.record(entry, &payload)
    }
}
