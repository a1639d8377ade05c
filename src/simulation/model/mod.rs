//! What the gate should answer, as `docs/lifecycle.md` describes it. It shares no code with the gate.
//!
//! The invariants would hold for a gate that denied everything. The model is what rules that out.

mod approvals;
mod budgets;
mod recovery;
mod requests;
mod settlements;
mod tenant_state;

use std::collections::{BTreeMap, BTreeSet};

use approvals::Approval;
use budgets::Account;

use super::situations::Situation;
use super::world::{
    Answer, Command, Halt, Minutes, Person, Request, Requester, Status, Step, StepId, Tenant, Text, Tool,
};

#[derive(Default)]
pub(super) struct Model {
    now: Minutes,
    calls: BTreeMap<StepId, Call>,
    /// The requests with an id that another request's call has answered, oldest first.
    joined: Vec<(Request, StepId)>,
    approvals: BTreeMap<StepId, Approval>,
    accounts: BTreeMap<Tenant, Account>,
    counts: BTreeMap<(Tenant, u8), tenant_state::Count>,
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
    /// How many attempts it had when it was last erased.
    erased_attempts: usize,
    /// These two fields affect no answer. They only track which situations have been reached.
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
    /// What is recorded of it, once another attempt has taken its place.
    replaced_as: Option<State>,
}

struct Probe {
    call: StepId,
    attempt: usize,
}

impl Call {
    fn new(request: Request) -> Self {
        Self {
            request,
            state: State::InFlight,
            attempts: Vec::new(),
            is_resent: false,
            approval: None,
            text: None,
            erased_attempts: 0,
            readers: Vec::new(),
            had_a_stale_did_not_happen: false,
        }
    }

    /// Whether it has taken effect or still may have, and so holds its business key.
    fn may_have_effect(&self) -> bool {
        !matches!(self.state, State::DidNotHappen | State::Failed)
    }

    /// Whether the call is erased. A later attempt brings its own arguments and requester, so the call is
    /// then no longer erased.
    fn is_erased(&self) -> bool {
        self.erased_attempts == self.attempts.len()
    }

    fn awaits_an_outcome(&self) -> bool {
        matches!(self.state, State::InFlight | State::Unknown | State::Unsettled)
    }

    fn latest(&self) -> &Attempt {
        self.attempts.last().unwrap()
    }
}

impl State {
    fn status(self) -> Status {
        match self {
            State::Done => Status::Done,
            State::DidNotHappen | State::Failed => Status::Failed,
            State::InFlight | State::Unknown | State::Unsettled => Status::Unknown,
        }
    }
}

impl Model {
    /// Applies the step, and returns the expected reply. If several identical calls are unknown, the gate may
    /// pick any of them, and `chosen_call` is the one that it picked.
    pub(super) fn predict(&mut self, step: Step, chosen_call: Option<StepId>) -> Reply {
        let answer = match step.command {
            Command::Ask(request) => Some(self.ask(step.id, request, chosen_call)),
            Command::AskOtherTenant(_) => Some(Answer::Denied),
            Command::Settle(settlement) => self.settle(settlement),
            Command::Crash { permit } => self.crash(permit),
            Command::Approve { approval, by } => self.vote(approval, by, true),
            Command::Reject { approval, by } => self.vote(approval, by, false),
            Command::ApproveStanding { approval, by, most } => self.approve_standing(approval, by, most),
            Command::Revoke { approval, by } => self.revoke(approval, by),
            Command::LogDue => Some(self.log_due()),
            Command::Resolve { call, by, result, attempt } => self.resolve(call, by, result, attempt),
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
            Command::RecallCount(tenant, item) => Some(self.recall_count(tenant, item)),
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

    fn call(&mut self, id: StepId) -> &mut Call {
        self.calls.get_mut(&id).unwrap()
    }

    fn is_halted(&self, person: Person, tool: Tool) -> bool {
        self.halts.iter().any(|halt| halt.stops(person, tool))
    }

    fn note(&mut self, situation: Situation) {
        self.reached.insert(situation);
    }

    fn note_if(&mut self, condition: bool, situation: Situation) {
        self.reached.extend(condition.then_some(situation));
    }
}
