//! Leases that end, probes, resolving by hand, and erasure.

use super::{Attempt, Call, Model, Probe, State};
use crate::simulation::situations::Situation;
use crate::simulation::world::{Answer, Effect, LEASE, Minutes, Person, Request, StepId, Tenant, Text};

impl Model {
    pub(super) fn resolve(
        &mut self,
        id: StepId,
        by: Person,
        result: Option<Text>,
        attempt: Option<u32>,
    ) -> Option<Answer> {
        let is_foreign = self.calls.get(&id)?.request.tenant() != by.tenant;
        self.note_if(is_foreign && self.is_unknown(id), Situation::OtherTenantRefused);
        // An erased call no longer says whose it is, so no tenant's handle can see it.
        if is_foreign || !self.is_unknown(id) || self.calls[&id].is_erased() {
            return Some(Answer::Refused);
        }
        if attempt.is_some_and(|attempt| attempt as usize != self.calls[&id].attempts.len()) {
            return Some(Answer::Refused);
        }
        self.note(Situation::ResolvedByHand);
        self.take_word_on(id, result, Some(by));
        Some(Answer::Accepted)
    }

    pub(super) fn begin_probe(&mut self, step: StepId, id: StepId, by: Person) -> Option<Answer> {
        let call = self.calls.get(&id)?;
        if call.request.tenant() != by.tenant || call.state != State::Unknown || call.is_erased() {
            return Some(Answer::Refused);
        }
        // A probe runs with the name and the credential of whoever made the attempt.
        let Request { requester, action, .. } = call.latest().request;
        if self.is_halted(by, action.tool) || self.is_halted(requester.person, action.tool) {
            self.note(Situation::ProbeHalted);
            return Some(Answer::Refused);
        }
        self.probes.insert(step, Probe { call: id, attempt: call.attempts.len() });
        Some(Answer::Accepted)
    }

    pub(super) fn answer_probe(&mut self, probe: StepId, result: Option<Text>) -> Option<Answer> {
        let Probe { call: id, attempt } = self.probes.remove(&probe)?;
        let call = &self.calls[&id];
        if call.state != State::Unknown || call.attempts.len() != attempt || call.is_erased() {
            self.note(Situation::ProbeOvertaken);
            return Some(Answer::Refused);
        }
        self.note(Situation::ProbeAnswered);
        self.take_word_on(id, result, None);
        Some(Answer::Accepted)
    }

    /// Applies a probe's or a person's resolution. It covers the whole effect, including the attempts that
    /// were resent, whereas a settlement covers only its own attempt.
    fn take_word_on(&mut self, id: StepId, result: Option<Text>, witness: Option<Person>) {
        let attempts = self.call(id).attempts.iter_mut();
        for attempt in
            attempts.filter(|attempt| result.is_none() && attempt.replaced_as == Some(State::Unknown))
        {
            attempt.replaced_as = Some(State::DidNotHappen);
        }
        self.conclude(id, if result.is_some() { State::Done } else { State::DidNotHappen }, result, witness);
    }

    pub(super) fn list_unknown(&self, tenant: Tenant) -> Answer {
        let is_listed = |call: &Call| {
            call.state == State::Unknown
                && call.request.tenant() == tenant
                && !call.is_erased()
                && call.request.action.tool.effect != Effect::Read
        };
        Answer::Unknown(self.calls.iter().filter(|(_, call)| is_listed(call)).map(|(id, _)| *id).collect())
    }

    pub(super) fn erase(&mut self, person: Person) -> Answer {
        let is_theirs =
            |call: &Call| call.attempts.iter().any(|attempt| attempt.request.requester.person == person);
        if self.calls.values().any(|call| is_theirs(call) && call.state == State::InFlight) {
            self.note(Situation::ErasureRefused);
            return Answer::Refused;
        }
        for call in self.calls.values_mut().filter(|call| is_theirs(call)) {
            call.erased_attempts = call.attempts.len();
            call.text = None;
        }
        self.remembered.retain(|requester, _| requester.person != person);
        self.erase_approvals(person);
        self.erase_counts(person);
        Answer::Accepted
    }

    pub(super) fn move_clock(&mut self, minutes: Minutes) -> Answer {
        self.now += minutes;
        self.expire_counts();
        for call in self.calls.values_mut().filter(|call| call.state == State::InFlight) {
            let Attempt { request, started, .. } = *call.latest();
            if request.is_hosted && self.now >= started + LEASE {
                let needs_a_person = request.key().is_some() || request.action.amount > 0;
                call.state = if needs_a_person { State::Unknown } else { State::Unsettled };
                self.reached.insert(Situation::LeaseEnded);
            }
        }
        Answer::Accepted
    }
}
