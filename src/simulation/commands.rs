//! Making a sequence of commands from a seed.
//!
//! Bugs appear where two requests interact, so a sequence uses only a few people and mostly one action. Each
//! sequence also uses only some kinds of command (swarm testing), so that those kinds interact more often.

use std::collections::{BTreeMap, BTreeSet};

use super::model::Model;
use super::situations::Situation;
use super::world::{
    APPROVAL_LIFETIME, Action, Answer, BUDGET_WINDOW, COUNTED_AMOUNT, Command, Effect, GUARDED_ITEM, Halt,
    LARGE_AMOUNT, LEASE, Name, Outcome, Person, Request, Requester, Settlement, Step, StepId, Tenant, Text,
    Tool,
};

const FEWEST_COMMANDS: usize = 8;
const MOST_COMMANDS: usize = 16;
/// Ends the search for a situation that the generator cannot reach.
const MOST_SEEDS_SEARCHED: u64 = 50_000;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Ask,
    AskAgain,
    AskOtherTenant,
    Settle,
    SettleAgain,
    Crash,
    Vote,
    ApproveStanding,
    Revoke,
    LogDue,
    Resolve,
    Probe,
    Halt,
    Erase,
    MoveClock,
    ListUnknown,
}

/// Each kind of command, the percentage of sequences that use it, and its weight in those.
const KINDS: [(Kind, usize, usize); 16] = [
    (Kind::Ask, 100, 5),
    (Kind::AskAgain, 100, 4),
    (Kind::AskOtherTenant, 5, 1),
    (Kind::Settle, 100, 10),
    (Kind::SettleAgain, 50, 3),
    (Kind::Crash, 50, 3),
    (Kind::Vote, 100, 9),
    (Kind::ApproveStanding, 35, 18),
    (Kind::Revoke, 25, 2),
    (Kind::LogDue, 25, 1),
    (Kind::Resolve, 50, 4),
    (Kind::Probe, 40, 6),
    (Kind::Halt, 25, 2),
    // Erasing rewrites the whole store, which costs as much as several sequences.
    (Kind::Erase, 5, 3),
    (Kind::MoveClock, 55, 4),
    (Kind::ListUnknown, 20, 1),
];

/// The sequence for `seed`. It ends by reading every session and every count that it used.
pub(super) fn generate(seed: u64) -> Vec<Step> {
    Generator::run(seed).steps
}

/// The first `examples` seeds that reach each situation. Only the model runs, so the search is quick.
pub(super) fn seeds_for_every_situation(examples: usize) -> Vec<u64> {
    let mut wanted: BTreeMap<_, _> = Situation::ALL.iter().map(|situation| (situation, examples)).collect();
    let mut seeds = Vec::new();
    for seed in 0..MOST_SEEDS_SEARCHED {
        let reached = Generator::run(seed).model.reached;
        if reached.iter().any(|situation| wanted.contains_key(situation)) {
            seeds.push(seed);
        }
        wanted.retain(|situation, left| {
            *left -= usize::from(reached.contains(situation));
            *left > 0
        });
        if wanted.is_empty() {
            break;
        }
    }
    seeds
}

/// SplitMix64. It is written out here so that no new version of a crate changes what a seed means.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// One of `made`, and most often the latest.
    fn recent<T: Copy>(&mut self, made: &[T]) -> Option<T> {
        let latest = *made.last()?;
        Some(if self.percent(60) { latest } else { self.pick(made) })
    }

    fn action(&mut self) -> Action {
        let effect =
            self.pick(&[Effect::Read, Effect::Idempotent, Effect::Idempotent, Effect::Write, Effect::Write]);
        let item = if self.percent(15) { GUARDED_ITEM } else { 1 };
        Action { tool: Tool { effect, is_keyed: self.percent(70) }, item, amount: self.pick(&[0, 1, 2]) }
    }
}

struct Generator {
    random: Random,
    /// The kinds that this sequence uses, each as many times as its weight.
    kinds: Vec<Kind>,
    usual_action: Action,
    percent_hosted: usize,
    percent_in_south: usize,
    /// Tracks what the steps so far have created, so that later steps can refer to it.
    model: Model,
    steps: Vec<Step>,
    requests: Vec<Request>,
    permits: Vec<(StepId, Request)>,
    calls: Vec<(StepId, Request)>,
    approvals: Vec<(StepId, Request)>,
    settlements: Vec<Settlement>,
    unanswered_probes: Vec<StepId>,
    halt: Option<Halt>,
}

impl Generator {
    fn new(seed: u64) -> Self {
        let mut random = Random(seed);
        let used = KINDS.into_iter().filter(|(_, chance, _)| random.percent(*chance));
        Self {
            kinds: used.flat_map(|(kind, _, weight)| std::iter::repeat_n(kind, weight)).collect(),
            usual_action: random.action(),
            percent_hosted: random.pick(&[0, 50, 100, 100]),
            percent_in_south: random.pick(&[0, 0, 30]),
            random,
            model: Model::default(),
            steps: Vec::new(),
            requests: Vec::new(),
            permits: Vec::new(),
            calls: Vec::new(),
            approvals: Vec::new(),
            settlements: Vec::new(),
            unanswered_probes: Vec::new(),
            halt: None,
        }
    }

    fn run(seed: u64) -> Self {
        let mut generator = Self::new(seed);
        let length = FEWEST_COMMANDS + generator.random.below(MOST_COMMANDS - FEWEST_COMMANDS + 1);
        while generator.steps.len() < length {
            if let Some(command) = generator.draw() {
                generator.push(command);
            }
        }
        let mut sessions: Vec<_> = generator.requests.iter().map(|request| request.requester).collect();
        sessions.retain(|requester| requester.session.is_some());
        sessions.sort();
        sessions.dedup();
        sessions.into_iter().for_each(|requester| generator.push(Command::Recall(requester)));
        let counted = generator.requests.iter().filter(|request| request.action.amount == COUNTED_AMOUNT);
        let items: BTreeSet<_> = counted.map(|request| (request.tenant(), request.action.item)).collect();
        items.into_iter().for_each(|(tenant, item)| generator.push(Command::RecallCount(tenant, item)));
        generator
    }

    fn next_id(&self) -> StepId {
        self.steps.len() as StepId + 1
    }

    /// Adds the command, unless there is nothing for it to act on.
    fn push(&mut self, command: Command) {
        let id = self.next_id();
        let step = Step { id, command };
        match (command, self.model.predict(step, None).answer) {
            (_, Answer::Skipped) => return,
            (Command::Ask(request), answer) => {
                self.requests.push(request);
                match answer {
                    Answer::Permitted { call, .. } => {
                        self.permits.push((id, request));
                        self.calls.push((call, request));
                    }
                    Answer::Paused { approval } => self.approvals.push((approval, request)),
                    _ => {}
                }
            }
            (Command::Settle(settlement), _) => self.settlements.push(settlement),
            (Command::BeginProbe { .. }, Answer::Accepted) => self.unanswered_probes.push(id),
            _ => {}
        }
        self.steps.push(step);
    }

    fn draw(&mut self) -> Option<Command> {
        Some(match self.random.pick(&self.kinds) {
            Kind::Ask => Command::Ask(self.request()),
            Kind::AskAgain => Command::Ask(self.random.recent(&self.requests)?),
            Kind::AskOtherTenant => Command::AskOtherTenant(self.request()),
            Kind::Settle => Command::Settle(self.settlement()?),
            Kind::SettleAgain => {
                // A duplicate settlement does most harm when other commands come between the two deliveries.
                let again = Command::Settle(self.random.recent(&self.settlements)?);
                let is_next = self.steps.last()?.command == again;
                (!is_next || self.random.percent(20)).then_some(again)?
            }
            Kind::Crash => Command::Crash { permit: self.random.recent(&self.permits)?.0 },
            Kind::Vote => self.vote()?,
            Kind::ApproveStanding => {
                let Command::Approve { approval, by } = self.vote()? else { return None };
                Command::ApproveStanding {
                    approval,
                    by,
                    most: LARGE_AMOUNT - u8::from(self.random.percent(20)),
                }
            }
            Kind::Revoke => {
                let (approval, request) = self.random.recent(&self.approvals)?;
                Command::Revoke { approval, by: self.someone_near(request) }
            }
            Kind::LogDue => self.approvals.first().map(|_| Command::LogDue)?,
            Kind::Resolve => {
                let (call, request) = self.call_in_doubt()?;
                // Now and then the answer comes from a form that was opened at the first attempt.
                let attempt = self.next_id().is_multiple_of(4).then_some(1);
                Command::Resolve { call, by: self.someone_near(request), result: self.result(), attempt }
            }
            Kind::Probe => match self.unanswered_probes.pop() {
                Some(probe) => Command::AnswerProbe { probe, result: self.result() },
                None => {
                    let (call, request) = self.call_in_doubt()?;
                    let by = Requester { person: self.someone_near(request), ..request.requester };
                    Command::BeginProbe { call, by }
                }
            },
            Kind::Halt => match self.halt.take() {
                Some(halt) => Command::Unhalt(halt),
                None => {
                    let halts = [Halt::All, Halt::Person(Name::Alice), Halt::Tool(self.usual_action.tool)];
                    Command::Halt(*self.halt.insert(self.random.pick(&halts)))
                }
            },
            Kind::Erase => {
                let request = self.random.recent(&self.requests)?;
                Command::Erase(self.someone_near(request))
            }
            Kind::MoveClock => {
                let forwards = [LEASE - 1, LEASE, LEASE, APPROVAL_LIFETIME, BUDGET_WINDOW, BUDGET_WINDOW];
                let backwards = [-LEASE, -BUDGET_WINDOW + 1, -5 * BUDGET_WINDOW];
                let jumps: &[_] = if self.random.percent(70) { &forwards } else { &backwards };
                Command::MoveClock(self.random.pick(jumps))
            }
            Kind::ListUnknown => Command::ListUnknown(self.random.pick(&Tenant::ALL)),
        })
    }

    fn request(&mut self) -> Request {
        let random = &mut self.random;
        let tenant = if random.percent(self.percent_in_south) { Tenant::South } else { Tenant::North };
        let name = random.pick(&[Name::Alice, Name::Alice, Name::Alice, Name::Bob, Name::Bob]);
        let action = match random.below(10) {
            0 => random.action(),
            1 => Action { amount: random.pick(&[0, 1, 2]), ..self.usual_action },
            2 | 3 => Action { item: random.pick(&[2, 3]), ..self.usual_action },
            _ => self.usual_action,
        };
        Request {
            requester: Requester {
                person: Person { tenant, name },
                session: random.pick(&Requester::SESSIONS),
            },
            action,
            is_hosted: random.percent(self.percent_hosted),
            id: random.pick(&[None, None, Some(1), Some(1), Some(2)]),
        }
    }

    fn settlement(&mut self) -> Option<Settlement> {
        let (permit, request) = self.random.recent(&self.permits)?;
        let is_settled = self.settlements.iter().any(|earlier| earlier.permit == permit);
        if is_settled && self.random.percent(75) {
            return None;
        }
        let may_be_by_another = request.is_hosted && self.random.percent(15);
        Some(Settlement {
            permit,
            by: if may_be_by_another { self.someone_near(request) } else { request.requester.person },
            outcome: self.random.pick(&[Outcome::Done, Outcome::DidNotHappen, Outcome::Unknown]),
            text: self.text(),
            is_numbered: !request.is_hosted || self.random.percent(60),
        })
    }

    fn vote(&mut self) -> Option<Command> {
        let (approval, request) = self.random.recent(&self.approvals)?;
        if !self.model.is_pending(approval) && self.random.percent(90) {
            return None;
        }
        let manager = Person { tenant: request.tenant(), name: Name::Carol };
        let chance = if request.action.item == GUARDED_ITEM { 20 } else { 70 };
        let by = if self.random.percent(chance) { manager } else { self.someone_near(request) };
        let approves = self.random.percent(85);
        Some(if approves { Command::Approve { approval, by } } else { Command::Reject { approval, by } })
    }

    /// A call that is usually one whose outcome is unknown.
    fn call_in_doubt(&mut self) -> Option<(StepId, Request)> {
        let (call, request) = self.random.recent(&self.calls)?;
        (self.model.is_unknown(call) || self.random.percent(10)).then_some((call, request))
    }

    /// The requester, a colleague, or the person of the same name in the other tenant.
    fn someone_near(&mut self, request: Request) -> Person {
        let person = request.requester.person;
        match self.random.below(5) {
            0 => {
                Person { tenant: person.tenant.other(), name: self.random.pick(&[person.name, Name::Carol]) }
            }
            1 | 2 => Person { name: self.random.pick(&Name::ALL), ..person },
            _ => person,
        }
    }

    fn text(&mut self) -> Text {
        Text { written_at: self.next_id(), is_secret: self.random.percent(50) }
    }

    fn result(&mut self) -> Option<Text> {
        self.random.percent(40).then(|| self.text())
    }
}
