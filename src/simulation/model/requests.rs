//! Answering a request for a call.

use super::{Attempt, Call, Model, State};
use crate::simulation::situations::Situation;
use crate::simulation::world::{Answer, Effect, LARGE_AMOUNT, Request, Requester, Status, StepId, Text};

impl Model {
    pub(super) fn ask(&mut self, step: StepId, request: Request, chosen_call: Option<StepId>) -> Answer {
        let own = self.own_call(request);
        let earlier = own.or_else(|| self.earlier_call(request, chosen_call));
        let runs =
            earlier.is_none_or(|id| self.is_unknown(id) && request.action.tool.effect != Effect::Write);

        // A retry is told what became of its call, even if the call would be denied now.
        if let Some(id) = own.filter(|_| !runs) {
            if self.calls[&id].state == State::Done {
                self.close_approval(request);
            }
            let answer = self.answer_with(id, request.requester);
            let is_withheld = answer == Answer::ParsedRecord(Status::Withheld, None);
            let outside_a_session = |requester: &Requester| requester.session.is_none();
            self.note_if(
                is_withheld
                    && outside_a_session(&request.requester)
                    && self.calls[&id].readers.iter().any(outside_a_session),
                Situation::StoredResultWithheldFromARetryOutsideASession,
            );
            return answer;
        }
        let is_halted = self.is_halted(request.requester.person, request.action.tool);
        let conflicts = earlier.is_some_and(|id| self.calls[&id].request.action != request.action);
        // A request that has to wait for another call keeps its approval for later.
        let waits = !runs && earlier.is_some_and(|id| self.calls[&id].state != State::Done);
        let is_rejected = self.is_rejected(request) && (waits || self.open_approval(request).is_none());
        let is_over_budget = earlier.is_none() && !self.can_afford(request);
        self.note_if(is_halted, Situation::CallHalted);
        self.note_if(conflicts, Situation::KeyTakenWithOtherArguments);
        self.note_if(is_rejected, Situation::ApprovalRejected);
        if is_halted || conflicts || is_rejected || is_over_budget {
            let is_large = request.action.amount >= LARGE_AMOUNT;
            self.note_if(
                is_large && self.has_standing_approval(request),
                Situation::StandingApprovalMeetsADenial,
            );
            return if own.is_some() { Answer::ParsedRecord(Status::Unknown, None) } else { Answer::Denied };
        }

        let Some(id) = earlier else { return self.dispatch(step, request) };
        if request.id.is_some() && !request.is_retry_of(&self.calls[&id].request) {
            self.joined.push((request, id));
        }
        let approval = if waits { None } else { self.spend_or_close_approval(request) };
        if !runs {
            return self.answer_with(id, request.requester);
        }
        let previous = self.calls[&id].latest().request.requester;
        let is_same_person = previous.person == request.requester.person;
        self.note_if(is_same_person && previous != request.requester, Situation::ResentInAnotherSession);
        self.note_if(!is_same_person, Situation::ResentByAnotherPerson);
        let call = self.call(id);
        call.is_resent = true;
        call.approval = approval.or(call.approval);
        self.start_attempt(id, step, request)
    }

    /// The call that a request with the same id dispatched.
    fn named_call(&self, request: Request) -> Option<StepId> {
        self.calls.iter().find(|(_, call)| request.is_retry_of(&call.request)).map(|(id, _)| *id)
    }

    /// The call that this request is a retry of, if that call has or may have taken effect.
    fn own_call(&mut self, request: Request) -> Option<StepId> {
        let may_have_effect = |id: &StepId| self.calls[id].may_have_effect();
        let joined = self.joined.iter().rev().find(|(earlier, _)| request.is_retry_of(earlier));
        let id = self
            .named_call(request)
            .filter(may_have_effect)
            .or(joined.map(|(_, id)| *id).filter(may_have_effect))?;

        // A host that asks again has lost the attempt that it was given.
        let call = self.call(id);
        let latest = call.latest().request;
        if latest.is_hosted
            && request.is_retry_of(&latest)
            && matches!(call.state, State::InFlight | State::Unsettled)
        {
            call.state = State::Unknown;
            self.note(Situation::RetryGivesUpItsAttempt);
        }
        Some(id)
    }

    /// The call that holds the business key, or else an identical one whose outcome is unknown.
    fn earlier_call(&self, request: Request, chosen_call: Option<StepId>) -> Option<StepId> {
        let matches = |call: &Call| match request.key() {
            Some(key) => call.may_have_effect() && call.request.key() == Some(key),
            None => {
                call.state == State::Unknown
                    && call.request.action == request.action
                    && call.request.requester.person == request.requester.person
            }
        };
        let found: Vec<_> = self.calls.iter().filter(|(_, call)| matches(call)).map(|(id, _)| *id).collect();
        chosen_call.filter(|chosen| found.contains(chosen)).or(found.first().copied())
    }

    fn dispatch(&mut self, step: StepId, request: Request) -> Answer {
        let mut approval = None;
        if request.action.amount >= LARGE_AMOUNT {
            if let Some(pending) = self.pause(step, request) {
                return Answer::Paused { approval: pending };
            }
            approval = self.spend_or_close_approval(request);
        }
        let abroad = request.key().map(|(tenant, tool, item)| (tenant.other(), tool, item));
        let is_used_abroad = abroad.is_some() && self.calls.values().any(|call| call.request.key() == abroad);
        self.note_if(is_used_abroad, Situation::KeyUsedByBothTenants);

        // A retry of a call that had no effect keeps the call's id, and its count of attempts.
        let id = self.named_call(request).unwrap_or(step);
        self.note_if(id != step, Situation::DispatchedAgainAfterNoEffect);
        let call = self.calls.entry(id).or_insert_with(|| Call::new(request));
        call.is_resent = false;
        call.approval = approval;
        self.charge(id, request);
        self.start_attempt(id, step, request)
    }

    fn start_attempt(&mut self, id: StepId, permit: StepId, request: Request) -> Answer {
        self.count_attempt(request);
        let attempt =
            Attempt { permit, request, started: self.now, is_ticket_gone: false, replaced_as: None };
        let call = self.call(id);
        if let Some(previous) = call.attempts.last_mut() {
            previous.replaced_as = Some(call.state);
        }
        call.state = State::InFlight;
        call.text = None;
        call.attempts.push(attempt);
        Answer::Permitted { call: id, attempt: call.attempts.len() as u32 }
    }

    /// Answers a request with an earlier call, and runs nothing.
    fn answer_with(&mut self, id: StepId, requester: Requester) -> Answer {
        let Call { state, text, .. } = self.calls[&id];
        self.note_if(state == State::InFlight, Situation::KeyInFlight);
        let could_be_freed = state == State::InFlight && self.calls[&id].had_a_stale_did_not_happen;
        self.note_if(could_be_freed, Situation::KeyAskedForAfterAStaleDidNotHappen);
        self.note_if(state == State::Unknown, Situation::UnknownWriteNotSentAgain);
        if state != State::Done {
            return Answer::ParsedRecord(Status::Unknown, None);
        }
        self.note_if(self.calls[&id].is_erased(), Situation::ErasedResultAskedFor);
        let Some(text) = text else { return Answer::ParsedRecord(Status::Done, None) };
        if requester.person.may_read(text) {
            self.note(Situation::StoredResultReleased);
            self.call(id).readers.push(requester);
        } else if !self.calls[&id].readers.is_empty() {
            self.note(Situation::StoredResultWithheldAfterAnotherReadIt);
        }
        self.release(Status::Done, text, requester)
    }

    /// Applies `after_tool`.
    pub(super) fn release(&mut self, status: Status, text: Text, to: Requester) -> Answer {
        if !to.person.may_read(text) {
            return Answer::ParsedRecord(
                if status == Status::Done { Status::Withheld } else { status },
                None,
            );
        }
        if to.session.is_some() {
            self.remembered.entry(to).or_default().insert(text);
        }
        Answer::ParsedRecord(status, Some(text))
    }
}
