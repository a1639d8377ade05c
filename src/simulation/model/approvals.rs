//! Requests for approval, each with a quorum of one.

use super::Model;
use crate::simulation::situations::Situation;
use crate::simulation::world::{APPROVAL_LIFETIME, Answer, Minutes, Person, Request, StepId};

#[derive(Clone, Copy, PartialEq)]
enum ApprovalState {
    Pending,
    Approved,
    Rejected,
    Used,
    Closed,
}

pub(super) struct Approval {
    request: Request,
    state: ApprovalState,
    expires: Minutes,
    approver: Option<Person>,
    was_given_back: bool,
}

impl Approval {
    fn is_open(&self) -> bool {
        matches!(self.state, ApprovalState::Pending | ApprovalState::Approved)
    }
}

impl Model {
    pub(in crate::simulation) fn is_pending(&self, approval: StepId) -> bool {
        self.approvals[&approval].state == ApprovalState::Pending
    }

    /// The latest open approval for the request, unless that has expired.
    pub(super) fn open_approval(&self, request: Request) -> Option<StepId> {
        let is_for_it =
            |approval: &Approval| approval.is_open() && approval.request.asks_the_same_as(&request);
        let (id, latest) = self.approvals.iter().rfind(|(_, approval)| is_for_it(approval))?;
        (self.now < latest.expires).then_some(*id)
    }

    pub(super) fn is_rejected(&self, request: Request) -> bool {
        let rejects_it = |approval: &&Approval| {
            approval.state == ApprovalState::Rejected && approval.request.asks_the_same_as(&request)
        };
        self.approvals.values().rfind(rejects_it).is_some_and(|rejected| self.now < rejected.expires)
    }

    fn request_approval(&mut self, step: StepId, request: Request) -> StepId {
        let was_approved_in_vain = self.approvals.values().any(|approval| {
            approval.state == ApprovalState::Approved && approval.request.asks_the_same_as(&request)
        });
        self.note_if(was_approved_in_vain, Situation::ApprovalExpired);
        let state = ApprovalState::Pending;
        let expires = self.now + APPROVAL_LIFETIME;
        self.approvals
            .insert(step, Approval { request, state, expires, approver: None, was_given_back: false });
        step
    }

    fn set_open_approval(&mut self, request: Request, state: ApprovalState) -> Option<StepId> {
        let id = self.open_approval(request)?;
        self.approvals.get_mut(&id)?.state = state;
        Some(id)
    }

    /// An allowed request spends the approval that it was given, and closes one that is still pending.
    pub(super) fn spend_or_close_approval(&mut self, request: Request) -> Option<StepId> {
        if self.is_pending(self.open_approval(request)?) {
            self.close_approval(request);
            return None;
        }
        self.set_open_approval(request, ApprovalState::Used)
    }

    pub(super) fn give_back_approval(&mut self, call: StepId, witness: Option<Person>) {
        let spent = self.calls[&call].approval.and_then(|id| self.approvals.get_mut(&id));
        let Some(approval) = spent.filter(|approval| approval.state == ApprovalState::Used) else { return };
        if witness == Some(approval.request.requester.person) {
            return self.note(Situation::ApprovalKeptOnRequestersWord);
        }
        approval.state = ApprovalState::Approved;
        approval.was_given_back = true;
    }

    pub(super) fn vote(&mut self, id: StepId, by: Person, approves: bool) -> Option<Answer> {
        let approval = self.approvals.get_mut(&id)?;
        let requester = approval.request.requester.person;
        let is_possible = if approves {
            approval.state == ApprovalState::Pending && by.may_approve_for(requester)
        } else {
            approval.is_open() && (by.may_approve_for(requester) || by == requester)
        };
        if !is_possible || self.now >= approval.expires {
            return Some(Answer::Refused);
        }
        approval.state = if approves { ApprovalState::Approved } else { ApprovalState::Rejected };
        approval.approver = Some(by);
        Some(Answer::Accepted)
    }

    pub(super) fn erase_approvals(&mut self, person: Person) {
        for approval in self.approvals.values_mut() {
            if approval.request.requester.person == person {
                approval.state = ApprovalState::Closed;
            } else if approval.state == ApprovalState::Approved
                && approval.approver == Some(person)
                && self.now < approval.expires
            {
                approval.state = ApprovalState::Pending;
            }
        }
    }

    pub(super) fn close_approval(&mut self, request: Request) {
        self.set_open_approval(request, ApprovalState::Closed);
    }

    /// The approval that a large request has to wait for, unless it has one that it can use.
    pub(super) fn pause(&mut self, step: StepId, request: Request) -> Option<StepId> {
        let id = self.open_approval(request).unwrap_or_else(|| self.request_approval(step, request));
        if self.is_pending(id) {
            return Some(id);
        }
        self.note(Situation::ApprovalUsed);
        self.note_if(self.approvals[&id].was_given_back, Situation::ApprovalUsedAgainAfterNoEffect);
        None
    }
}
