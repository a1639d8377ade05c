//! Settling an attempt, or losing it in a crash.

use super::{Attempt, Model, State};
use crate::simulation::situations::Situation;
use crate::simulation::world::{Answer, Effect, LEASE, Outcome, Person, Settlement, Status, StepId, Text};

impl Model {
    /// The call that `permit` was for, and the position of its attempt.
    fn find_attempt(&self, permit: StepId) -> Option<(StepId, usize)> {
        self.calls.iter().find_map(|(id, call)| {
            Some((*id, call.attempts.iter().position(|attempt| attempt.permit == permit)?))
        })
    }

    /// Gives up the ticket of an enforced attempt. `None` if there is no ticket to give up.
    fn take_ticket(&mut self, id: StepId, position: usize) -> Option<()> {
        let attempt = &mut self.call(id).attempts[position];
        let had_ticket = !attempt.request.is_hosted && !attempt.is_ticket_gone;
        attempt.is_ticket_gone = true;
        had_ticket.then_some(())
    }

    pub(super) fn crash(&mut self, permit: StepId) -> Option<Answer> {
        let (id, position) = self.find_attempt(permit)?;
        self.take_ticket(id, position)?;
        let call = self.call(id);
        if call.state == State::InFlight && call.latest().permit == permit {
            call.state = State::Unknown;
        }
        self.note(Situation::Crashed);
        Some(Answer::Accepted)
    }

    pub(super) fn settle(&mut self, settlement: Settlement) -> Option<Answer> {
        let (id, position) = self.find_attempt(settlement.permit)?;
        let call = self.call(id);
        call.had_a_stale_did_not_happen |=
            settlement.outcome == Outcome::DidNotHappen && call.latest().permit != settlement.permit;
        let call = &self.calls[&id];
        if !call.attempts[position].request.is_hosted {
            self.take_ticket(id, position)?;
            return Some(self.settle_attempt(id, position, settlement, false));
        }
        let could_be_meant = |other: &usize| {
            let request = call.attempts[*other].request;
            request.is_hosted
                && *other >= call.erased_attempts
                && request.requester.person == settlement.by
                && (*other == position || !settlement.is_numbered)
        };
        let meant: Vec<_> = (0..call.attempts.len()).filter(could_be_meant).collect();
        let Some(&latest) = meant.last() else {
            self.note_if(call.erased_attempts == 0, Situation::SettledBySomeoneElse);
            return Some(Answer::Refused);
        };
        // Nobody knows any more who made the attempts that were erased.
        let is_ambiguous = !settlement.is_numbered && meant.len() + call.erased_attempts > 1;
        Some(self.settle_attempt(id, latest, settlement, is_ambiguous))
    }

    fn settle_attempt(
        &mut self,
        id: StepId,
        position: usize,
        settlement: Settlement,
        is_ambiguous: bool,
    ) -> Answer {
        let Settlement { outcome, text, .. } = settlement;
        let call = &self.calls[&id];
        let Attempt { request, started, .. } = call.attempts[position];
        let is_latest = position + 1 == call.attempts.len();
        let state = match outcome {
            Outcome::Done => State::Done,
            // If a resend had no effect, the attempt before it may still have had one.
            Outcome::DidNotHappen if !(is_latest && call.is_resent) => State::DidNotHappen,
            _ if request.action.tool.effect == Effect::Read => State::Failed,
            _ => State::Unknown,
        };
        if !is_latest || !call.awaits_an_outcome() {
            return self.settle_too_late(id, position, state, text);
        }
        if is_ambiguous && outcome != Outcome::Done {
            self.note(Situation::SettledWithoutANumberAmbiguously);
            return self.release(Status::Unknown, text, request.requester);
        }
        self.note_if(request.is_hosted && self.now >= started + LEASE, Situation::SettledAfterTheLease);
        self.conclude(id, state, Some(text), None);
        self.release(state.status(), text, request.requester)
    }

    /// Answers a settlement of an attempt that already has its outcome, or has been replaced.
    fn settle_too_late(&mut self, id: StepId, position: usize, reported: State, text: Text) -> Answer {
        let call = &self.calls[&id];
        let attempt = call.attempts[position];
        let recorded = attempt.replaced_as.unwrap_or(call.state);
        let is_latest = attempt.replaced_as.is_none();
        let is_repeated = recorded == State::Done || (is_latest && reported != State::Done);
        let stored = call.text.filter(|_| is_repeated);
        self.raises_late_alert = reported == State::Done && recorded == State::DidNotHappen;
        self.note_if(self.raises_late_alert, Situation::DoneAfterDidNotHappen);
        self.note_if(self.raises_late_alert && !is_latest, Situation::EarlierAttemptDoneAfterDidNotHappen);
        self.note(if is_latest { Situation::SettledTwice } else { Situation::SettledAnEarlierAttempt });
        let state = match reported {
            _ if stored.is_some() => recorded,
            // The host must not read "no effect" about an attempt that is recorded otherwise.
            State::DidNotHappen if recorded != State::DidNotHappen => State::Unknown,
            reported => reported,
        };
        self.release(state.status(), stored.unwrap_or(text), attempt.request.requester)
    }

    /// Records an outcome. `witness` is the person who resolved the call, if a person did.
    pub(super) fn conclude(&mut self, id: StepId, state: State, text: Option<Text>, witness: Option<Person>) {
        let call = self.call(id);
        call.state = state;
        call.text = text.filter(|_| !call.is_erased());
        if state == State::DidNotHappen {
            self.refund(id);
            self.give_back_approval(id, witness);
        }
    }
}
