//! The promises of the gate, checked against what it answered and what it logged.
//!
//! Nothing here asks the model, so a mistake that the gate and the model share is still caught.

use std::collections::{BTreeMap, BTreeSet};

use super::world::{
    Answer, BUDGET_CAP, BUDGET_WINDOW, COUNTED_AMOUNT, Command, Effect, Event, Halt, LARGE_AMOUNT, LEASE,
    Minutes, Observation, Outcome, Person, Record, Request, Requester, STANDING_LIFETIME, Settlement, Step,
    StepId, Tenant, Text,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Invariant {
    /// No two holders may run the tool for one business key at the same time.
    OneLivePermitForAKey,
    /// A key, or a call that writes, gets another effect only once the last is known not to have happened.
    NoEffectRepeats,
    /// A large call runs only on an approval of that very request, which no other effect has used,
    /// or else on a standing approval whose use is logged.
    OneEffectForAnApproval,
    /// A standing approval passes only its requester's similar calls, and none once it has ended.
    StandingApprovalKeepsToItsTerms,
    /// Nobody approves who is excluded, or before the request has been escalated to them.
    OnlyThoseAskedApprove,
    /// A tenant's effects within one window cost no more than the cap.
    NoCapPassed,
    /// A tenant's effects on one item cost no more than the item's limit.
    NoKeyLimitPassed,
    /// A tenant's state counts no attempt twice, and none of another tenant's.
    StateCountsEachAttemptOnce,
    NothingRunsWhileHalted,
    EveryPermitAndProbeHasARecord,
    /// The policy lets this requester read the text.
    ReleasedTextIsAllowed,
    /// The log says that the text was allowed for this requester in this session.
    ReleasedTextHasARecord,
    /// An attempt can be settled by its requester, and by nobody else.
    OnlyItsRequesterSettlesAnAttempt,
    /// A session remembers exactly the texts that were released in it.
    StateGoesToItsSession,
    NothingCrossesTenants,
    /// The answer is the one that the model predicts. The runner checks this one.
    AgreesWithTheModel,
}

/// A permit that the gate gave out.
struct Permit {
    id: StepId,
    call: StepId,
    request: Request,
    started: Minutes,
    /// Whether its holder may still be running the tool, with no reason to think that it must not.
    is_live: bool,
    /// Its position in `History::effects`.
    effect: usize,
}

/// One effect on the outside world: a dispatch, with any resends of it.
struct SideEffect {
    call: StepId,
    request: Request,
    approval: Option<StepId>,
    /// The value of `History::elapsed` when it was dispatched.
    dispatched: Minutes,
    is_resent: bool,
    /// False once someone who could know has said that it did not happen.
    may_have_happened: bool,
}

/// What has been seen so far in one sequence.
#[derive(Default)]
pub(super) struct History {
    now: Minutes,
    /// The sum of the clock's forward moves. Unlike the clock, it never goes back.
    elapsed: Minutes,
    permits: Vec<Permit>,
    effects: Vec<SideEffect>,
    approvals: BTreeMap<StepId, Request>,
    /// When each request for approval was opened.
    opened: BTreeMap<StepId, Minutes>,
    approved: BTreeSet<StepId>,
    /// Who gave each standing approval that has not been ended, up to what amount, and when.
    standing: BTreeMap<StepId, (Person, u8, Minutes)>,
    /// The effect that each probe asks about.
    probes: BTreeMap<StepId, usize>,
    halts: Vec<Halt>,
    authors: BTreeMap<Text, Tenant>,
    logged_as_allowed: BTreeSet<(Requester, Text)>,
    released: BTreeSet<(Requester, Text)>,
    erased: BTreeSet<Person>,
    broken: BTreeSet<Invariant>,
}

impl History {
    /// Adds a step, and returns the invariants that it breaks.
    pub(super) fn check(&mut self, step: Step, seen: &Observation) -> BTreeSet<Invariant> {
        for record in &seen.records {
            if let (Event::TextAllowed(text), Some(requester)) = (record.event, record.requester) {
                self.logged_as_allowed.insert((requester, text));
            }
        }
        match (step.command, &seen.answer) {
            (_, Answer::Skipped) => {}
            (Command::Ask(request), _) => self.asked(step.id, request, seen),
            (Command::AskOtherTenant(_), answer) => {
                self.require(Invariant::NothingCrossesTenants, *answer == Answer::Denied);
            }
            (Command::Settle(settlement), answer) => self.settled(settlement, answer),
            (Command::Crash { permit }, _) => self.end_permits(|other| other.id == permit),
            (Command::Approve { approval, by }, Answer::Accepted) => self.voted(approval, by, true),
            (Command::Reject { approval, by }, Answer::Accepted) => self.voted(approval, by, false),
            (Command::ApproveStanding { approval, by, most }, Answer::Accepted) => {
                self.voted(approval, by, true);
                self.standing.insert(approval, (by, most, self.now));
            }
            (Command::Revoke { approval, by }, Answer::Accepted) => {
                self.require(
                    Invariant::NothingCrossesTenants,
                    self.approvals[&approval].tenant() == by.tenant,
                );
                self.standing.remove(&approval);
            }
            (Command::Resolve { call, by, result, .. }, Answer::Accepted) => {
                self.require(Invariant::NothingCrossesTenants, self.tenant_of(call) == Some(by.tenant));
                self.resolved(self.latest_effect(call), result);
            }
            (Command::BeginProbe { call, by }, Answer::Accepted) => self.probed(step.id, call, by, seen),
            (Command::AnswerProbe { probe, result }, Answer::Accepted) => {
                self.resolved(self.probes[&probe], result);
            }
            (Command::Halt(halt), Answer::Accepted) => self.halts.push(halt),
            (Command::Unhalt(halt), Answer::Accepted) => self.halts.retain(|other| *other != halt),
            (Command::Erase(person), Answer::Accepted) => {
                self.erased.insert(person);
                self.standing.retain(|id, (giver, ..)| {
                    ![*giver, self.approvals[id].requester.person].contains(&person)
                });
                self.released.retain(|(requester, _)| requester.person != person);
            }
            (Command::MoveClock(minutes), _) => {
                self.now += minutes;
                self.elapsed += minutes.max(0);
                let now = self.now;
                self.end_permits(|permit| permit.request.is_hosted && now >= permit.started + LEASE);
            }
            (Command::ListUnknown(tenant), Answer::Unknown(calls)) => {
                let are_its_own = calls.iter().all(|call| self.tenant_of(*call) == Some(tenant));
                self.require(Invariant::NothingCrossesTenants, are_its_own);
            }
            (Command::Recall(requester), Answer::Remembered(texts)) => {
                let released = self.released.iter().filter(|(to, _)| *to == requester).map(|(_, text)| text);
                self.require(Invariant::StateGoesToItsSession, released.eq(texts));
            }
            (Command::RecallCount(tenant, item), Answer::Count(count)) => {
                let is_counted = |Request { requester, action, .. }: Request| {
                    (requester.person.tenant, action.item, action.amount) == (tenant, item, COUNTED_AMOUNT)
                };
                let attempts = self.permits.iter().filter(|permit| is_counted(permit.request));
                self.require(Invariant::StateCountsEachAttemptOnce, usize::from(*count) <= attempts.count());
            }
            _ => {}
        }
        // A tenant's auditors read the records that are filed under it.
        let is_filed_rightly =
            |record: &Record| record.call.is_none_or(|call| self.tenant_of(call) == record.tenant);
        self.require(Invariant::NothingCrossesTenants, seen.records.iter().all(is_filed_rightly));
        std::mem::take(&mut self.broken)
    }

    fn require(&mut self, invariant: Invariant, holds: bool) {
        self.broken.extend((!holds).then_some(invariant));
    }

    fn tenant_of(&self, call: StepId) -> Option<Tenant> {
        self.permits.iter().find(|permit| permit.call == call).map(|permit| permit.request.tenant())
    }

    fn latest_effect(&self, call: StepId) -> usize {
        self.effects.iter().rposition(|effect| effect.call == call).unwrap()
    }

    fn end_permits(&mut self, has_ended: impl Fn(&Permit) -> bool) {
        self.permits.iter_mut().filter(|permit| has_ended(permit)).for_each(|permit| permit.is_live = false);
    }

    fn asked(&mut self, step: StepId, request: Request, seen: &Observation) {
        // A host that asks again under the same id has thereby given up its earlier permit.
        self.end_permits(|permit| permit.request.is_hosted && request.is_retry_of(&permit.request));
        match seen.answer {
            Answer::Permitted { call, .. } => self.permitted(step, call, request, &seen.records),
            Answer::Paused { approval } => {
                self.opened.entry(approval).or_insert(self.now);
                let opener = self.approvals.entry(approval).or_insert(request).tenant();
                self.require(Invariant::NothingCrossesTenants, opener == request.tenant());
            }
            Answer::ParsedRecord(_, Some(text)) => self.released(text, request.requester),
            _ => {}
        }
    }

    fn permitted(&mut self, id: StepId, call: StepId, request: Request, records: &[Record]) {
        let logged_approval = records.iter().find_map(|record| match record.event {
            Event::RunAllowed { approval }
                if record.call == Some(call) && record.requester == Some(request.requester) =>
            {
                Some(approval)
            }
            _ => None,
        });
        self.require(Invariant::EveryPermitAndProbeHasARecord, logged_approval.is_some());
        self.require_no_halt(request.requester.person, request);
        let is_tenants_own = self.tenant_of(call).is_none_or(|tenant| tenant == request.tenant());
        self.require(Invariant::NothingCrossesTenants, is_tenants_own);
        let is_rival = |other: &Permit| other.call == call || share_a_key(request, other.request);
        let has_rival = self.permits.iter().any(|other| other.is_live && is_rival(other));
        self.require(Invariant::OneLivePermitForAKey, !has_rival);

        let standing = records.iter().find_map(|record| match record.event {
            Event::StandingUsed(approval) if record.call == Some(call) => Some(approval),
            _ => None,
        });
        let is_within_terms = |id: StepId| {
            self.standing.get(&id).is_some_and(|(_, most, given)| {
                request.is_like(&self.approvals[&id], *most) && self.now < given + STANDING_LIFETIME
            })
        };
        self.require(Invariant::StandingApprovalKeepsToItsTerms, standing.is_none_or(is_within_terms));

        match self.effects.iter_mut().find(|effect| effect.call == call && effect.may_have_happened) {
            Some(effect) => {
                effect.is_resent = true;
                self.require(Invariant::NoEffectRepeats, request.action.tool.effect != Effect::Write);
            }
            None => self.dispatched(call, request, logged_approval.flatten(), standing.is_some()),
        }
        let effect = self.latest_effect(call);
        self.permits.push(Permit { id, call, request, started: self.now, is_live: true, effect });
    }

    fn dispatched(&mut self, call: StepId, request: Request, approval: Option<StepId>, is_passed: bool) {
        let standing = || self.effects.iter().filter(|effect| effect.may_have_happened);
        let repeats = request.action.tool.effect != Effect::Read
            && standing().any(|effect| share_a_key(request, effect.request));
        let is_approved = approval.is_some_and(|id| {
            self.approved.contains(&id)
                && self.approvals[&id].asks_the_same_as(&request)
                && standing().all(|effect| effect.approval != approval)
        });
        let spent: u8 = standing()
            .filter(|effect| effect.request.tenant() == request.tenant())
            .filter(|effect| self.elapsed - effect.dispatched < BUDGET_WINDOW)
            .map(|effect| effect.request.action.amount)
            .sum();
        let on_item: u8 = standing()
            .filter(|effect| effect.request.tenant() == request.tenant())
            .filter(|effect| effect.request.action.item == request.action.item)
            .map(|effect| effect.request.action.amount)
            .sum();
        self.require(
            Invariant::NoKeyLimitPassed,
            on_item + request.action.amount <= request.action.item_limit(),
        );
        self.require(Invariant::NoEffectRepeats, !repeats);
        self.require(
            Invariant::OneEffectForAnApproval,
            is_approved || is_passed || request.action.amount < LARGE_AMOUNT,
        );
        self.require(Invariant::NoCapPassed, spent + request.action.amount <= BUDGET_CAP);
        self.effects.push(SideEffect {
            call,
            request,
            approval,
            dispatched: self.elapsed,
            is_resent: false,
            may_have_happened: true,
        });
    }

    fn require_no_halt(&mut self, person: Person, request: Request) {
        let is_halted = self.halts.iter().any(|halt| halt.stops(person, request.action.tool));
        self.require(Invariant::NothingRunsWhileHalted, !is_halted);
    }

    fn settled(&mut self, settlement: Settlement, answer: &Answer) {
        let Settlement { by, outcome, text, is_numbered, .. } = settlement;
        self.authors.insert(text, by.tenant);
        let call = self.permits.iter().find(|permit| permit.id == settlement.permit).unwrap().call;
        // With no number, the gate cannot tell which of this person's attempts is meant.
        let could_be_meant = |permit: &&Permit| {
            permit.call == call
                && permit.request.requester.person == by
                && if is_numbered { permit.id == settlement.permit } else { permit.request.is_hosted }
        };
        let meant: Vec<_> = self.permits.iter().filter(could_be_meant).collect();
        let Some(&&Permit { id, request, effect, .. }) = meant.last() else {
            return self.require(Invariant::OnlyItsRequesterSettlesAnAttempt, *answer == Answer::Refused);
        };
        let is_ambiguous = meant.len() > 1;
        if *answer == Answer::Refused {
            // Erasing any of a call's requesters removes what a settlement would need.
            let is_erased = |permit: &Permit| self.erased.contains(&permit.request.requester.person);
            let was_erased = self.permits.iter().any(|permit| permit.call == call && is_erased(permit));
            return self.require(Invariant::OnlyItsRequesterSettlesAnAttempt, was_erased);
        }

        self.end_permits(|permit| permit.id == if is_ambiguous { settlement.permit } else { id });
        // The first outcome stands, so only "did not happen" about the only attempt undoes an effect.
        let effect = &mut self.effects[effect];
        if outcome == Outcome::DidNotHappen && !is_ambiguous && !effect.is_resent {
            effect.may_have_happened = false;
        }
        if let Answer::ParsedRecord(_, Some(text)) = answer {
            self.released(*text, request.requester);
        }
    }

    fn released(&mut self, text: Text, to: Requester) {
        self.require(Invariant::ReleasedTextIsAllowed, to.person.may_read(text));
        self.require(Invariant::ReleasedTextHasARecord, self.logged_as_allowed.contains(&(to, text)));
        self.require(Invariant::NothingCrossesTenants, self.authors.get(&text) == Some(&to.person.tenant));
        self.released.insert((to, text));
    }

    fn voted(&mut self, approval: StepId, by: Person, approves: bool) {
        let requester = self.approvals[&approval].requester.person;
        self.require(Invariant::NothingCrossesTenants, by.tenant == requester.tenant);
        if approves {
            let may_approve = by.may_approve(self.approvals[&approval], self.now - self.opened[&approval]);
            self.require(Invariant::OnlyThoseAskedApprove, may_approve);
            self.approved.insert(approval);
        } else {
            self.standing.remove(&approval);
            self.approved.remove(&approval);
        }
    }

    fn probed(&mut self, step: StepId, call: StepId, by: Requester, seen: &Observation) {
        let effect = self.latest_effect(call);
        let is_logged =
            seen.records.iter().any(|record| record.event == Event::Probe && record.call == Some(call));
        self.require(Invariant::EveryPermitAndProbeHasARecord, is_logged);
        self.require(Invariant::NothingCrossesTenants, self.tenant_of(call) == Some(by.person.tenant));
        self.require_no_halt(by.person, self.effects[effect].request);
        self.probes.insert(step, effect);
    }

    fn resolved(&mut self, effect: usize, result: Option<Text>) {
        let effect = &mut self.effects[effect];
        effect.may_have_happened = result.is_some();
        self.authors.extend(result.map(|text| (text, effect.request.tenant())));
    }
}

fn share_a_key(one: Request, other: Request) -> bool {
    one.key().is_some() && one.key() == other.key()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulation::world::{Action, GUARDED_ITEM, Name, Status, Tool};

    type Forged = (Command, Observation);

    const ALICE: Person = Person { tenant: Tenant::North, name: Name::Alice };
    const CAROL: Person = Person { name: Name::Carol, ..ALICE };
    const IN_SESSION: Requester = Requester { person: ALICE, session: Some(1) };

    fn request(is_keyed: bool, amount: u8) -> Request {
        let action = Action { tool: Tool { effect: Effect::Write, is_keyed }, item: 1, amount };
        Request { requester: IN_SESSION, action, is_hosted: true, id: None }
    }

    fn unlogged(command: Command, answer: Answer) -> Forged {
        (command, Observation { answer, records: Vec::new() })
    }

    fn logged(command: Command, answer: Answer, call: StepId, event: Event) -> Forged {
        let record =
            Record { event, tenant: Some(Tenant::North), requester: Some(IN_SESSION), call: Some(call) };
        (command, Observation { answer, records: vec![record] })
    }

    fn permit(call: StepId, request: Request, approval: Option<StepId>) -> Forged {
        logged(
            Command::Ask(request),
            Answer::Permitted { call, attempt: 1 },
            call,
            Event::RunAllowed { approval },
        )
    }

    fn settle_first(by: Person, text: Text) -> Command {
        Command::Settle(Settlement { permit: 1, by, outcome: Outcome::Done, text, is_numbered: true })
    }

    /// A correct gate never breaks an invariant, so these histories are made up to show that each check can
    /// fail.
    #[test]
    fn each_invariant_objects_to_a_history_that_breaks_it() {
        let keyed = request(true, 0);
        let large = request(false, LARGE_AMOUNT);
        let guarded = Request { action: Action { item: GUARDED_ITEM, ..large.action }, ..large };
        let on_item_2 = Request { action: Action { item: 2, ..request(false, 1).action }, ..keyed };
        let plain = Text { written_at: 2, is_secret: false };
        let secret = Text { is_secret: true, ..plain };
        let told = |text| Answer::ParsedRecord(Status::Done, Some(text));
        let released = |text| logged(settle_first(ALICE, text), told(text), 1, Event::TextAllowed(text));
        let accepted = |command| unlogged(command, Answer::Accepted);
        let first = || permit(1, keyed, None);
        let stranger = Person { tenant: Tenant::South, ..ALICE };
        let cases = [
            (Invariant::OneLivePermitForAKey, vec![first(), permit(2, keyed, None)]),
            (Invariant::NoEffectRepeats, vec![first(), released(plain), permit(3, keyed, None)]),
            (
                Invariant::OneEffectForAnApproval,
                vec![
                    unlogged(Command::Ask(large), Answer::Paused { approval: 1 }),
                    accepted(Command::Approve { approval: 1, by: CAROL }),
                    permit(3, large, Some(1)),
                    permit(4, large, Some(1)),
                ],
            ),
            (
                Invariant::OnlyThoseAskedApprove,
                vec![
                    unlogged(Command::Ask(guarded), Answer::Paused { approval: 1 }),
                    accepted(Command::Approve { approval: 1, by: CAROL }),
                ],
            ),
            (
                Invariant::StandingApprovalKeepsToItsTerms,
                vec![
                    unlogged(Command::Ask(large), Answer::Paused { approval: 1 }),
                    accepted(Command::ApproveStanding { approval: 1, by: CAROL, most: LARGE_AMOUNT }),
                    accepted(Command::Revoke { approval: 1, by: CAROL }),
                    logged(
                        Command::Ask(large),
                        Answer::Permitted { call: 4, attempt: 1 },
                        4,
                        Event::StandingUsed(1),
                    ),
                ],
            ),
            (
                Invariant::NoCapPassed,
                (1..=BUDGET_CAP + 1).map(|call| permit(call, request(false, 1), None)).collect(),
            ),
            (Invariant::NoKeyLimitPassed, vec![permit(1, on_item_2, None), permit(2, on_item_2, None)]),
            (
                Invariant::StateCountsEachAttemptOnce,
                vec![
                    permit(1, on_item_2, None),
                    unlogged(Command::RecallCount(Tenant::North, 2), Answer::Count(2)),
                ],
            ),
            (
                Invariant::NothingRunsWhileHalted,
                vec![accepted(Command::Halt(Halt::All)), permit(2, keyed, None)],
            ),
            (Invariant::EveryPermitAndProbeHasARecord, vec![unlogged(Command::Ask(keyed), first().1.answer)]),
            (
                Invariant::EveryPermitAndProbeHasARecord,
                vec![first(), accepted(Command::BeginProbe { call: 1, by: IN_SESSION })],
            ),
            (Invariant::ReleasedTextIsAllowed, vec![first(), released(secret)]),
            (
                Invariant::ReleasedTextHasARecord,
                vec![first(), unlogged(settle_first(ALICE, plain), told(plain))],
            ),
            (
                Invariant::OnlyItsRequesterSettlesAnAttempt,
                vec![first(), unlogged(settle_first(CAROL, plain), told(plain))],
            ),
            (
                Invariant::StateGoesToItsSession,
                vec![
                    first(),
                    released(plain),
                    unlogged(Command::Recall(IN_SESSION), Answer::Remembered(BTreeSet::new())),
                ],
            ),
            (
                Invariant::NothingCrossesTenants,
                vec![
                    first(),
                    accepted(Command::Resolve { call: 1, by: stranger, result: None, attempt: None }),
                ],
            ),
        ];
        for (invariant, steps) in cases {
            let mut history = History::default();
            let check = |(id, (command, seen)): (StepId, Forged)| history.check(Step { id, command }, &seen);
            let mut broken: Vec<_> = (1..).zip(steps).map(check).collect();
            assert!(broken.pop().unwrap().contains(&invariant), "{invariant:?} held");
            assert!(broken.iter().all(BTreeSet::is_empty), "before {invariant:?} was due: {broken:?}");
        }
    }
}
