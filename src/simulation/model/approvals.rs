//! Requests for approval, each with a quorum of one.

use super::Model;
use crate::simulation::situations::Situation;
use crate::simulation::world::{
    APPROVAL_LIFETIME, Answer, ESCALATES_AFTER, GUARDED_ITEM, Minutes, Name, Person, Request,
    STANDING_LIFETIME, StepId,
};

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
    standing: Option<Standing>,
}

#[derive(Clone, Copy)]
struct Standing {
    giver: Person,
    most: u8,
    expires: Minutes,
    is_revoked: bool,
}

impl Approval {
    fn waited(&self, now: Minutes) -> Minutes {
        now - (self.expires - APPROVAL_LIFETIME)
    }

    fn end_standing(&mut self) {
        self.standing.iter_mut().for_each(|standing| standing.is_revoked = true);
    }

    /// An expiry that has been logged is final, even if the clock then steps back.
    fn log_expiry(&mut self, now: Minutes) -> bool {
        let is_due = self.is_open() && now >= self.expires;
        self.state = if is_due { ApprovalState::Closed } else { self.state };
        is_due
    }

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
        self.approvals.insert(
            step,
            Approval { request, state, expires, approver: None, was_given_back: false, standing: None },
        );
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
        let approval = self.approvals.get(&id)?;
        let request = approval.request;
        let waited = approval.waited(self.now);
        let may_approve = by.may_approve(request, waited);
        let is_possible = if approves {
            approval.state == ApprovalState::Pending && may_approve
        } else {
            approval.is_open() && (may_approve || by == request.requester.person)
        };
        if self.now >= approval.expires {
            return Some(Answer::Refused);
        }
        let is_guarded = request.action.item == GUARDED_ITEM && approval.state == ApprovalState::Pending;
        let is_excluded = by == Person { name: Name::Carol, ..request.requester.person };
        self.note_if(
            is_guarded && is_excluded && waited >= ESCALATES_AFTER,
            Situation::ExcludedApproverRefused,
        );
        self.note_if(
            is_guarded && !may_approve && by.may_approve(request, ESCALATES_AFTER),
            Situation::RefusedBeforeEscalation,
        );
        if !is_possible {
            return Some(Answer::Refused);
        }
        self.note_if(approves && !by.is_manager(), Situation::ApprovedAfterEscalation);
        let approval = self.approvals.get_mut(&id)?;
        approval.state = if approves { ApprovalState::Approved } else { ApprovalState::Rejected };
        approval.approver = Some(by);
        if !approves {
            approval.end_standing();
        }
        Some(Answer::Accepted)
    }

    pub(super) fn approve_standing(&mut self, id: StepId, by: Person, most: u8) -> Option<Answer> {
        let first = self.approvals.get(&id)?.request;
        if first.action.item == GUARDED_ITEM || self.vote(id, by, true)? == Answer::Refused {
            return Some(Answer::Refused);
        }
        let standing = &mut self.approvals.get_mut(&id)?.standing;
        if standing.is_some() {
            return Some(Answer::Accepted);
        }
        *standing =
            Some(Standing { giver: by, most, expires: self.now + STANDING_LIFETIME, is_revoked: false });
        for other in self.approvals.values_mut() {
            if other.state == ApprovalState::Pending
                && self.now < other.expires
                && other.request.is_like(&first, most)
            {
                other.state = ApprovalState::Closed;
                self.reached.insert(Situation::StandingApprovalClosesARequest);
            }
        }
        Some(Answer::Accepted)
    }

    pub(super) fn revoke(&mut self, id: StepId, by: Person) -> Option<Answer> {
        let approval = self.approvals.get_mut(&id)?;
        let is_in_force =
            approval.standing.is_some_and(|standing| !standing.is_revoked && self.now < standing.expires);
        if !is_in_force || !(by == approval.request.requester.person || by.may_approve(approval.request, 0)) {
            return Some(Answer::Refused);
        }
        approval.log_expiry(self.now);
        approval.end_standing();
        Some(Answer::Accepted)
    }

    pub(super) fn log_due(&mut self) -> Answer {
        for approval in self.approvals.values_mut() {
            self.reached.extend(approval.log_expiry(self.now).then_some(Situation::ExpiryLogged));
        }
        Answer::Accepted
    }

    /// Why each standing approval does or does not pass `request`.
    fn standing_for(&self, request: Request) -> Vec<Situation> {
        let judge = |approval: &Approval| {
            let standing = approval.standing?;
            Some(match () {
                () if !request.is_like(&approval.request, u8::MAX) => {
                    Situation::StandingApprovalIsAnothersOrForAnotherRule
                }
                () if standing.is_revoked => Situation::StandingApprovalRevoked,
                () if self.now >= standing.expires => Situation::StandingApprovalExpired,
                () if request.action.amount > standing.most => Situation::StandingApprovalTooSmall,
                () => Situation::StandingApprovalUsed,
            })
        };
        self.approvals.values().filter_map(judge).collect()
    }

    pub(super) fn has_standing_approval(&self, request: Request) -> bool {
        let rejects_it = |approval: &Approval| {
            approval.state == ApprovalState::Rejected
                && self.now < approval.expires
                && approval.request.requester.person == request.requester.person
                && (approval.request.action == request.action
                    || (request.key().is_some() && approval.request.key() == request.key()))
        };
        !self.approvals.values().any(rejects_it)
            && self.standing_for(request).contains(&Situation::StandingApprovalUsed)
    }

    pub(super) fn erase_approvals(&mut self, person: Person) {
        for approval in self.approvals.values_mut() {
            if approval.request.requester.person == person
                || approval.standing.is_some_and(|it| it.giver == person)
            {
                approval.end_standing();
            }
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
        if self.open_approval(request).is_none_or(|id| self.is_pending(id)) {
            self.reached.extend(self.standing_for(request));
            if self.has_standing_approval(request) {
                return None;
            }
        }
        let id = self.open_approval(request).unwrap_or_else(|| self.request_approval(step, request));
        if self.is_pending(id) {
            return Some(id);
        }
        self.note(Situation::ApprovalUsed);
        self.note_if(self.approvals[&id].was_given_back, Situation::ApprovalUsedAgainAfterNoEffect);
        None
    }
}
