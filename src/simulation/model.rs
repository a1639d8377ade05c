//! What the gate should answer, as `docs/lifecycle.md` describes it. It shares no code with the gate.
//!
//! The invariants would hold for a gate that denied everything. The model is what rules that out.

use std::collections::{BTreeMap, BTreeSet};

use super::situations::Situation;
use super::world::{
    APPROVAL_LIFETIME, Answer, BUDGET_CAP, BUDGET_WINDOW, Command, Effect, Halt, LARGE_AMOUNT, LEASE,
    Minutes, Outcome, Person, Request, Requester, Settlement, Status, Step, StepId, Tenant, Text,
};

#[derive(Default)]
pub(super) struct Model {
    now: Minutes,
    calls: BTreeMap<StepId, Call>,
    /// The requests with an id that another request's call has answered, oldest first.
    joined: Vec<(Request, StepId)>,
    approvals: BTreeMap<StepId, Approval>,
    charges: Vec<Charge>,
    probes: BTreeMap<StepId, Probe>,
    halts: Vec<Halt>,
    /// The `after_tool` policy remembers each text that it releases.
    remembered: BTreeMap<Requester, BTreeSet<Text>>,
    raises_late_alert: bool,
    pub reached: BTreeSet<Situation>,
}

/// The part of an observation that the model predicts.
#[derive(Debug, PartialEq)]
pub(super) struct Reply {
    pub answer: Answer,
    pub raises_late_alert: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    InFlight,
    Unknown,
    Unsettled,
    Done,
    DidNotHappen,
    Failed,
}

struct Call {
    /// The request that first dispatched it.
    request: Request,
    state: State,
    attempts: Vec<Attempt>,
    /// Whether the latest attempt was sent while the outcome of the one before was unknown.
    is_resent: bool,
    approval: Option<StepId>,
    text: Option<Text>,
    is_erased: bool,
    /// These two change no answer. They only tell which situations have been reached.
    readers: Vec<Requester>,
    had_a_stale_did_not_happen: bool,
}

#[derive(Clone, Copy)]
struct Attempt {
    permit: StepId,
    request: Request,
    started: Minutes,
    /// Whether its ticket has been handed in or dropped.
    is_ticket_gone: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum ApprovalState {
    Pending,
    Approved,
    Rejected,
    Used,
    Closed,
}

struct Approval {
    request: Request,
    state: ApprovalState,
    expires: Minutes,
    approver: Option<Person>,
    was_given_back: bool,
}

struct Charge {
    tenant: Tenant,
    call: StepId,
    amount: u8,
    at: Minutes,
}

struct Probe {
    call: StepId,
    attempt: usize,
}

impl Call {
    /// Whether it has taken effect or still may have, and so holds its business key.
    fn stands(&self) -> bool {
        !matches!(self.state, State::DidNotHappen | State::Failed)
    }

    fn awaits_an_outcome(&self) -> bool {
        matches!(self.state, State::InFlight | State::Unknown | State::Unsettled)
    }

    fn latest(&self) -> &Attempt {
        self.attempts.last().unwrap()
    }

    fn status(&self) -> Status {
        match self.state {
            State::Done => Status::Done,
            State::DidNotHappen | State::Failed => Status::Failed,
            State::InFlight | State::Unknown | State::Unsettled => Status::Unknown,
        }
    }
}

impl Approval {
    fn is_open(&self) -> bool {
        matches!(self.state, ApprovalState::Pending | ApprovalState::Approved)
    }
}

impl Model {
    /// Takes the step. Where several calls could be sent again, the gate may choose, and
    /// `chosen_call` is the one that it did.
    pub(super) fn predict(&mut self, step: Step, chosen_call: Option<StepId>) -> Reply {
        let answer = match step.command {
            Command::Ask(request) => Some(self.ask(step.id, request, chosen_call)),
            Command::AskOtherTenant(_) => Some(Answer::Denied),
            Command::Settle(settlement) => self.settle(settlement),
            Command::Crash { permit } => self.crash(permit),
            Command::Approve { approval, by } => self.vote(approval, by, true),
            Command::Reject { approval, by } => self.vote(approval, by, false),
            Command::Resolve { call, by, result } => self.resolve(call, by, result),
            Command::BeginProbe { call, by } => self.begin_probe(step.id, call, by.person),
            Command::AnswerProbe { probe, result } => self.answer_probe(probe, result),
            Command::Halt(halt) => {
                self.halts.push(halt);
                Some(Answer::Accepted)
            }
            Command::Unhalt(halt) => {
                let was_halted = self.halts.contains(&halt);
                self.halts.retain(|other| *other != halt);
                Some(if was_halted { Answer::Accepted } else { Answer::Refused })
            }
            Command::Erase(person) => Some(self.erase(person)),
            Command::MoveClock(minutes) => Some(self.move_clock(minutes)),
            Command::ListUnknown(tenant) => Some(self.list_unknown(tenant)),
            Command::Recall(requester) => {
                Some(Answer::Remembered(self.remembered.get(&requester).cloned().unwrap_or_default()))
            }
        };
        Reply {
            answer: answer.unwrap_or(Answer::Skipped),
            raises_late_alert: std::mem::take(&mut self.raises_late_alert),
        }
    }

    pub(super) fn is_unknown(&self, call: StepId) -> bool {
        self.calls[&call].state == State::Unknown
    }

    pub(super) fn is_pending(&self, approval: StepId) -> bool {
        self.approvals[&approval].state == ApprovalState::Pending
    }

    fn call(&mut self, id: StepId) -> &mut Call {
        self.calls.get_mut(&id).unwrap()
    }

    fn note(&mut self, situation: Situation) {
        self.reached.insert(situation);
    }

    fn note_if(&mut self, condition: bool, situation: Situation) {
        self.reached.extend(condition.then_some(situation));
    }

    // Requests.

    fn ask(&mut self, step: StepId, request: Request, chosen_call: Option<StepId>) -> Answer {
        let own = self.own_call(request);
        let earlier = own.or_else(|| self.earlier_call(request, chosen_call));
        let runs =
            earlier.is_none_or(|id| self.is_unknown(id) && request.action.tool.effect != Effect::Write);

        // A retry is told what became of its call, even if the call would be denied now.
        if let Some(id) = own.filter(|_| !runs) {
            if self.calls[&id].state == State::Done {
                self.set_open_approval(request, ApprovalState::Closed);
            }
            let answer = self.answer_with(id, request.requester);
            let is_withheld = answer == Answer::Told(Status::Withheld, None);
            let outside_a_session = |requester: &Requester| requester.session.is_none();
            self.note_if(
                is_withheld
                    && outside_a_session(&request.requester)
                    && self.calls[&id].readers.iter().any(outside_a_session),
                Situation::StoredResultWithheldFromARetryOutsideASession,
            );
            return answer;
        }
        let is_halted =
            self.halts.iter().any(|halt| halt.stops(request.requester.person, request.action.tool));
        let conflicts = earlier.is_some_and(|id| self.calls[&id].request.action != request.action);
        // A request that has to wait for another call keeps its approval for later.
        let waits = !runs && earlier.is_some_and(|id| self.calls[&id].state != State::Done);
        let is_rejected = self.is_rejected(request) && (waits || self.open_approval(request).is_none());
        let is_over_budget = earlier.is_none() && !self.can_afford(request);
        self.note_if(is_halted, Situation::CallHalted);
        self.note_if(conflicts, Situation::KeyTakenWithOtherArguments);
        self.note_if(is_rejected, Situation::ApprovalRejected);
        if is_halted || conflicts || is_rejected || is_over_budget {
            return if own.is_some() { Answer::Told(Status::Unknown, None) } else { Answer::Denied };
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

    /// The standing call that this request is a retry of.
    fn own_call(&mut self, request: Request) -> Option<StepId> {
        let stands = |id: &StepId| self.calls[id].stands();
        let joined = self.joined.iter().rev().find(|(earlier, _)| request.is_retry_of(earlier));
        let id = self.named_call(request).filter(stands).or(joined.map(|(_, id)| *id).filter(stands))?;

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
            Some(key) => call.stands() && call.request.key() == Some(key),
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
            let id = self.open_approval(request).unwrap_or_else(|| self.request_approval(step, request));
            if self.is_pending(id) {
                return Answer::Paused { approval: id };
            }
            approval = self.spend_or_close_approval(request);
            self.note(Situation::ApprovalUsed);
            self.note_if(self.approvals[&id].was_given_back, Situation::ApprovalUsedAgainAfterNoEffect);
        }
        let abroad = request.key().map(|(tenant, tool, item)| (tenant.other(), tool, item));
        let is_used_abroad = abroad.is_some() && self.calls.values().any(|call| call.request.key() == abroad);
        self.note_if(is_used_abroad, Situation::KeyUsedByBothTenants);

        // A retry of a call that had no effect keeps the call's id, and its count of attempts.
        let id = self.named_call(request).unwrap_or(step);
        self.note_if(id != step, Situation::DispatchedAgainAfterNoEffect);
        let attempts = self.calls.remove(&id).map(|call| call.attempts).unwrap_or_default();
        let state = State::InFlight;
        let call = Call {
            request,
            state,
            attempts,
            is_resent: false,
            approval,
            text: None,
            is_erased: false,
            readers: Vec::new(),
            had_a_stale_did_not_happen: false,
        };
        self.calls.insert(id, call);
        self.charge(id, request);
        self.start_attempt(id, step, request)
    }

    fn start_attempt(&mut self, id: StepId, permit: StepId, request: Request) -> Answer {
        let attempt = Attempt { permit, request, started: self.now, is_ticket_gone: false };
        let call = self.call(id);
        call.state = State::InFlight;
        call.attempts.push(attempt);
        Answer::Permitted { call: id, attempt: call.attempts.len() as u32 }
    }

    /// Answers a request with an earlier call, and runs nothing.
    fn answer_with(&mut self, id: StepId, requester: Requester) -> Answer {
        let Call { state, text, is_erased, .. } = self.calls[&id];
        self.note_if(state == State::InFlight, Situation::KeyInFlight);
        let could_be_freed = state == State::InFlight && self.calls[&id].had_a_stale_did_not_happen;
        self.note_if(could_be_freed, Situation::KeyAskedForAfterAStaleDidNotHappen);
        self.note_if(state == State::Unknown, Situation::UnknownWriteNotSentAgain);
        if state != State::Done {
            return Answer::Told(Status::Unknown, None);
        }
        self.note_if(is_erased, Situation::ErasedResultAskedFor);
        let Some(text) = text else { return Answer::Told(Status::Done, None) };
        if requester.person.may_read(text) {
            self.note(Situation::StoredResultReleased);
            self.call(id).readers.push(requester);
        } else if !self.calls[&id].readers.is_empty() {
            self.note(Situation::StoredResultWithheldAfterAnotherReadIt);
        }
        self.release(Status::Done, text, requester)
    }

    /// Applies `after_tool`.
    fn release(&mut self, status: Status, text: Text, to: Requester) -> Answer {
        if !to.person.may_read(text) {
            return Answer::Told(if status == Status::Done { Status::Withheld } else { status }, None);
        }
        if to.session.is_some() {
            self.remembered.entry(to).or_default().insert(text);
        }
        Answer::Told(status, Some(text))
    }

    // Settlements.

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

    fn crash(&mut self, permit: StepId) -> Option<Answer> {
        let (id, position) = self.find_attempt(permit)?;
        self.take_ticket(id, position)?;
        let call = self.call(id);
        if call.state == State::InFlight && call.latest().permit == permit {
            call.state = State::Unknown;
        }
        self.note(Situation::Crashed);
        Some(Answer::Accepted)
    }

    fn settle(&mut self, settlement: Settlement) -> Option<Answer> {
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
                && request.requester.person == settlement.by
                && (*other == position || !settlement.is_numbered)
        };
        let meant: Vec<_> = (0..call.attempts.len()).filter(could_be_meant).collect();
        let Some(&latest) = meant.last().filter(|_| !call.is_erased) else {
            self.note_if(meant.is_empty(), Situation::SettledBySomeoneElse);
            return Some(Answer::Refused);
        };
        Some(self.settle_attempt(id, latest, settlement, meant.len() > 1))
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
        let status_as_told = if outcome == Outcome::Done { Status::Done } else { Status::Failed };

        if !is_latest || !call.awaits_an_outcome() {
            let agrees = call.state == State::Done || (!call.stands() && outcome != Outcome::Done);
            let stored = call.text.filter(|_| is_latest && agrees);
            let status = if stored.is_some() { call.status() } else { status_as_told };
            self.raises_late_alert = outcome == Outcome::Done && call.state == State::DidNotHappen;
            self.note_if(self.raises_late_alert, Situation::DoneAfterDidNotHappen);
            self.note(if is_latest { Situation::SettledTwice } else { Situation::SettledAnEarlierAttempt });
            return self.release(status, stored.unwrap_or(text), request.requester);
        }
        if is_ambiguous && outcome != Outcome::Done {
            self.note(Situation::SettledWithoutANumberAmbiguously);
            return self.release(status_as_told, text, request.requester);
        }

        let state = match outcome {
            Outcome::Done => State::Done,
            // That a resend had no effect says nothing about the attempt before it.
            Outcome::DidNotHappen if !call.is_resent => State::DidNotHappen,
            _ if request.action.tool.effect == Effect::Read => State::Failed,
            _ => State::Unknown,
        };
        self.note_if(request.is_hosted && self.now >= started + LEASE, Situation::SettledAfterTheLease);
        self.conclude(id, state, Some(text), None);
        self.release(self.calls[&id].status(), text, request.requester)
    }

    /// Records an outcome. `witness` is the person on whose word it rests, if it does.
    fn conclude(&mut self, id: StepId, state: State, text: Option<Text>, witness: Option<Person>) {
        let call = self.call(id);
        call.state = state;
        call.text = text.filter(|_| !call.is_erased);
        if state == State::DidNotHappen {
            self.refund(id);
            self.give_back_approval(id, witness);
        }
    }

    // Probes and people.

    fn resolve(&mut self, id: StepId, by: Person, result: Option<Text>) -> Option<Answer> {
        let is_foreign = self.calls.get(&id)?.request.tenant() != by.tenant;
        self.note_if(is_foreign && self.is_unknown(id), Situation::OtherTenantRefused);
        if is_foreign || !self.is_unknown(id) {
            return Some(Answer::Refused);
        }
        self.note(Situation::ResolvedByHand);
        self.conclude(id, if result.is_some() { State::Done } else { State::DidNotHappen }, result, Some(by));
        Some(Answer::Accepted)
    }

    fn begin_probe(&mut self, step: StepId, id: StepId, by: Person) -> Option<Answer> {
        let call = self.calls.get(&id)?;
        if call.request.tenant() != by.tenant || call.state != State::Unknown || call.is_erased {
            return Some(Answer::Refused);
        }
        if self.halts.iter().any(|halt| halt.stops(by, call.request.action.tool)) {
            self.note(Situation::ProbeHalted);
            return Some(Answer::Refused);
        }
        self.probes.insert(step, Probe { call: id, attempt: call.attempts.len() });
        Some(Answer::Accepted)
    }

    fn answer_probe(&mut self, probe: StepId, result: Option<Text>) -> Option<Answer> {
        let Probe { call: id, attempt } = self.probes.remove(&probe)?;
        if !self.is_unknown(id) || self.calls[&id].attempts.len() != attempt {
            self.note(Situation::ProbeOvertaken);
            return Some(Answer::Refused);
        }
        self.note(Situation::ProbeAnswered);
        self.conclude(id, if result.is_some() { State::Done } else { State::DidNotHappen }, result, None);
        Some(Answer::Accepted)
    }

    fn list_unknown(&self, tenant: Tenant) -> Answer {
        let is_listed = |call: &Call| {
            call.state == State::Unknown
                && call.request.tenant() == tenant
                && call.request.action.tool.effect != Effect::Read
        };
        Answer::Unknown(self.calls.iter().filter(|(_, call)| is_listed(call)).map(|(id, _)| *id).collect())
    }

    fn erase(&mut self, person: Person) -> Answer {
        let is_theirs = |call: &Call| call.request.requester.person == person;
        if self.calls.values().any(|call| is_theirs(call) && call.state == State::InFlight) {
            self.note(Situation::ErasureRefused);
            return Answer::Refused;
        }
        for call in self.calls.values_mut().filter(|call| is_theirs(call)) {
            call.is_erased = true;
            call.text = None;
        }
        self.remembered.retain(|requester, _| requester.person != person);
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
        Answer::Accepted
    }

    fn move_clock(&mut self, minutes: Minutes) -> Answer {
        self.now += minutes;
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

    // Approvals.

    /// The latest open approval for the request, unless that has expired.
    fn open_approval(&self, request: Request) -> Option<StepId> {
        let is_for_it =
            |approval: &Approval| approval.is_open() && approval.request.asks_the_same_as(&request);
        let (id, latest) = self.approvals.iter().rfind(|(_, approval)| is_for_it(approval))?;
        (self.now < latest.expires).then_some(*id)
    }

    fn is_rejected(&self, request: Request) -> bool {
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
    fn spend_or_close_approval(&mut self, request: Request) -> Option<StepId> {
        if self.is_pending(self.open_approval(request)?) {
            self.set_open_approval(request, ApprovalState::Closed);
            return None;
        }
        self.set_open_approval(request, ApprovalState::Used)
    }

    fn give_back_approval(&mut self, call: StepId, witness: Option<Person>) {
        let spent = self.calls[&call].approval.and_then(|id| self.approvals.get_mut(&id));
        let Some(approval) = spent.filter(|approval| approval.state == ApprovalState::Used) else { return };
        if witness == Some(approval.request.requester.person) {
            return self.note(Situation::ApprovalKeptOnRequestersWord);
        }
        approval.state = ApprovalState::Approved;
        approval.was_given_back = true;
    }

    fn vote(&mut self, id: StepId, by: Person, approves: bool) -> Option<Answer> {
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

    // Budgets.

    fn charges_of(&mut self, tenant: Tenant) -> impl Iterator<Item = &mut Charge> {
        self.charges.iter_mut().filter(move |charge| charge.tenant == tenant)
    }

    fn latest_charge(&mut self, tenant: Tenant) -> Minutes {
        self.charges_of(tenant).map(|charge| charge.at).max().unwrap_or(Minutes::MIN)
    }

    fn can_afford(&mut self, request: Request) -> bool {
        let (tenant, amount) = (request.tenant(), request.action.amount);
        if amount == 0 {
            return true;
        }
        let now = self.now;
        let ahead = self.latest_charge(tenant).saturating_sub(now);
        if ahead >= BUDGET_WINDOW {
            self.charges_of(tenant).for_each(|charge| charge.at -= ahead);
            self.note(Situation::BudgetHistoryMovedBack);
        }
        let in_all: u8 = self.charges_of(tenant).map(|charge| charge.amount).sum();
        let recent = self.charges_of(tenant).filter(|charge| now - charge.at < BUDGET_WINDOW);
        let fits = recent.map(|charge| charge.amount).sum::<u8>() + amount <= BUDGET_CAP;
        self.note_if(!fits, Situation::BudgetSpent);
        self.note_if(fits && in_all + amount > BUDGET_CAP, Situation::BudgetRenewed);
        fits
    }

    fn charge(&mut self, call: StepId, request: Request) {
        let (tenant, amount) = (request.tenant(), request.action.amount);
        if amount > 0 {
            // A charge is never dated before an earlier one, even if the clock has stepped back.
            let at = self.now.max(self.latest_charge(tenant));
            self.charges.push(Charge { tenant, call, amount, at });
        }
    }

    fn refund(&mut self, call: StepId) {
        let before = self.charges.len();
        self.charges.retain(|charge| charge.call != call);
        self.note_if(self.charges.len() < before, Situation::BudgetRefunded);
    }
}
