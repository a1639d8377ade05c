//! The small world that is simulated, and the terms in which its commands and answers are given.
//!
//! Everything is named by the step that made it, so a sequence still makes sense when shrinking
//! has removed some of its steps.

use std::collections::BTreeSet;
use std::fmt;

/// The number of a step. A permit, a call, an approval, a probe and a text are each named by one.
pub(super) type StepId = u8;
/// A time or a length of time.
pub(super) type Minutes = i64;

pub(super) const LEASE: Minutes = 10;
pub(super) const APPROVAL_LIFETIME: Minutes = 30;
/// A charge counts against the budget while it is younger than this.
pub(super) const BUDGET_WINDOW: Minutes = 60;
/// What each tenant may spend in one window.
pub(super) const BUDGET_CAP: u8 = 3;
/// What each tenant may ever spend on the items 1, 2 and 3. The rule gives these limits to a budget by key.
pub(super) const ITEM_LIMITS: [u8; 3] = [4, 1, 2];
/// The tenant's state counts the attempts for this amount, by item.
pub(super) const COUNTED_AMOUNT: u8 = 1;
/// A count is forgotten this long after it last changed.
pub(super) const COUNT_LIFETIME: Minutes = 40;
/// A call for this amount or more needs a manager's approval.
pub(super) const LARGE_AMOUNT: u8 = 2;
/// The pause for this item excludes Carol, allows no standing approval, and is escalated to everyone.
pub(super) const GUARDED_ITEM: u8 = 3;
pub(super) const ESCALATES_AFTER: Minutes = 10;
/// It outlasts a budget's window, so that a second large call can be afforded.
pub(super) const STANDING_LIFETIME: Minutes = 70;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tenant {
    North,
    South,
}

/// Both tenants have people of the same names, so that only the tenant tells them apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Name {
    Alice,
    Bob,
    Carol,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Person {
    pub tenant: Tenant,
    pub name: Name,
}

/// A person, and the session that they act in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Requester {
    pub person: Person,
    pub session: Option<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Read,
    Idempotent,
    Write,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Tool {
    pub effect: Effect,
    /// Whether the argument `item` is its business key.
    pub is_keyed: bool,
}

/// A tool with its arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Action {
    pub tool: Tool,
    pub item: u8,
    /// What it draws from the budget.
    pub amount: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Request {
    pub requester: Requester,
    pub action: Action,
    /// Whether a host runs the tool. Otherwise the call is enforced, with a permit and a ticket.
    pub is_hosted: bool,
    /// The id that makes a retry the same call.
    pub id: Option<u8>,
}

/// What a tool, a probe or a person gave as a result. No two are alike, so each can be traced.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Text {
    pub written_at: StepId,
    pub is_secret: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
    DidNotHappen,
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Settlement {
    pub permit: StepId,
    pub by: Person,
    pub outcome: Outcome,
    pub text: Text,
    /// Whether it gives the attempt's number. Only a host can leave that out.
    pub is_numbered: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    All,
    /// The people of this name, in every tenant.
    Person(Name),
    Tool(Tool),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Command {
    Ask(Request),
    /// Makes the request through the handle of the other tenant.
    AskOtherTenant(Request),
    /// Settles an attempt. A lost settlement is modelled by leaving this command out.
    Settle(Settlement),
    /// Drops the permit and the ticket of an enforced call, as the death of its process would.
    Crash {
        permit: StepId,
    },
    Approve {
        approval: StepId,
        by: Person,
    },
    Reject {
        approval: StepId,
        by: Person,
    },
    /// Approves, and lets the requester's similar calls pass if their amount is at most `most`.
    ApproveStanding {
        approval: StepId,
        by: Person,
        most: u8,
    },
    Revoke {
        approval: StepId,
        by: Person,
    },
    /// Logs the expiries and escalations that are due, as a running server does.
    LogDue,
    /// Resolves the call by hand: it happened with `result`, or it did not happen if `result` is `None`.
    Resolve {
        call: StepId,
        by: Person,
        result: Option<Text>,
        /// The attempt that they checked, if they say.
        attempt: Option<u32>,
    },
    BeginProbe {
        call: StepId,
        by: Requester,
    },
    /// Other commands may come between a probe's start and its answer.
    AnswerProbe {
        probe: StepId,
        result: Option<Text>,
    },
    Halt(Halt),
    Unhalt(Halt),
    Erase(Person),
    /// Moves the clock forwards, or backwards if the number is negative.
    MoveClock(Minutes),
    /// Lists the tenant's calls that wait for a probe or a person.
    ListUnknown(Tenant),
    /// Reads what the policies have remembered in the session.
    Recall(Requester),
    /// Reads the count for one item in the tenant's state.
    RecallCount(Tenant, u8),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Step {
    pub id: StepId,
    pub command: Command,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Done,
    Failed,
    Unknown,
    /// The tool ran, and `after_tool` keeps its result from this requester.
    Withheld,
}

/// What a command is answered with.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Answer {
    Permitted {
        call: StepId,
        attempt: u32,
    },
    Paused {
        approval: StepId,
    },
    Denied,
    /// What became of a call, with the text that was released, if any.
    ParsedRecord(Status, Option<Text>),
    Accepted,
    Refused,
    Unknown(BTreeSet<StepId>),
    Remembered(BTreeSet<Text>),
    /// The count for one item, or 0 if there is none.
    Count(u8),
    /// The command names something that no earlier step made, and so was not run.
    Skipped,
}

/// One record of the audit log, with its pseudonyms and ids looked up.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Record {
    pub event: Event,
    pub tenant: Option<Tenant>,
    pub requester: Option<Requester>,
    pub call: Option<StepId>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Event {
    /// `before_tool` allowed the tool to run, for the first time or again.
    RunAllowed {
        approval: Option<StepId>,
    },
    /// `before_tool` allowed a request that an earlier call answers, so that nothing runs.
    Joined,
    /// `after_tool` allowed this text to be released.
    TextAllowed(Text),
    StandingUsed(StepId),
    Probe,
    LateAlert,
    Other,
}

/// All that can be seen of one step from outside the gate.
#[derive(Debug)]
pub(super) struct Observation {
    pub answer: Answer,
    pub records: Vec<Record>,
}

impl Tenant {
    pub(super) const ALL: [Self; 2] = [Self::North, Self::South];

    pub(super) fn other(self) -> Self {
        if self == Self::North { Self::South } else { Self::North }
    }
}

impl Name {
    pub(super) const ALL: [Self; 3] = [Self::Alice, Self::Bob, Self::Carol];
}

impl Person {
    pub(super) fn is_manager(self) -> bool {
        self.name != Name::Alice
    }

    pub(super) fn may_read_secrets(self) -> bool {
        self.name == Name::Bob
    }

    pub(super) fn may_read(self, text: Text) -> bool {
        !text.is_secret || self.may_read_secrets()
    }

    /// Whether they may approve a request for approval that has waited for so long.
    pub(super) fn may_approve(self, request: Request, waited: Minutes) -> bool {
        let requester = request.requester.person;
        let is_guarded = request.action.item == GUARDED_ITEM;
        self.tenant == requester.tenant
            && self != requester
            && !(is_guarded && self.name == Name::Carol)
            && (self.is_manager() || (is_guarded && waited >= ESCALATES_AFTER))
    }
}

impl Requester {
    pub(super) const SESSIONS: [Option<u8>; 3] = [None, Some(1), Some(2)];
}

impl Tool {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let effects = [Effect::Read, Effect::Idempotent, Effect::Write];
        effects.into_iter().flat_map(|effect| [true, false].map(|is_keyed| Self { effect, is_keyed }))
    }

    pub(super) fn name(self) -> &'static str {
        match (self.effect, self.is_keyed) {
            (Effect::Read, true) => "keyed_read",
            (Effect::Read, false) => "read",
            (Effect::Idempotent, true) => "keyed_idempotent",
            (Effect::Idempotent, false) => "idempotent",
            (Effect::Write, true) => "keyed_write",
            (Effect::Write, false) => "write",
        }
    }
}

impl Action {
    pub(super) fn item_limit(self) -> u8 {
        ITEM_LIMITS[usize::from(self.item - 1)]
    }
}

impl Request {
    /// The business key, which belongs to one tenant and one tool.
    pub(super) fn key(&self) -> Option<(Tenant, Tool, u8)> {
        let Action { tool, item, .. } = self.action;
        tool.is_keyed.then_some((self.tenant(), tool, item))
    }

    pub(super) fn tenant(&self) -> Tenant {
        self.requester.person.tenant
    }

    /// Whether the two ask for the same thing in the same session, and so share an approval.
    pub(super) fn asks_the_same_as(&self, other: &Self) -> bool {
        self.requester == other.requester && self.action == other.action
    }

    /// Whether a standing approval of up to `most` that was given with `first` is meant for this request.
    pub(super) fn is_like(&self, first: &Self, most: u8) -> bool {
        self.requester.person == first.requester.person
            && self.action.tool == first.action.tool
            && ![self.action.item, first.action.item].contains(&GUARDED_ITEM)
            && self.action.amount <= most
    }

    pub(super) fn is_retry_of(&self, other: &Self) -> bool {
        self.id.is_some() && self.id == other.id && self.asks_the_same_as(other)
    }
}

impl Observation {
    /// The call that a request was permitted to run, or that the log says it joined.
    pub(super) fn chosen_call(&self) -> Option<StepId> {
        match self.answer {
            Answer::Permitted { call, .. } => Some(call),
            _ => self.records.iter().find(|record| record.event == Event::Joined)?.call,
        }
    }
}

impl Halt {
    pub(super) fn stops(self, person: Person, tool: Tool) -> bool {
        self == Self::All || self == Self::Person(person.name) || self == Self::Tool(tool)
    }
}

impl Text {
    /// Finds the text in a message or a payload.
    pub(super) fn find(within: &str) -> Option<Self> {
        let (before, after) = within.split_once("-text-")?;
        let digits = after.split(|character: char| !character.is_ascii_digit()).next()?;
        Some(Self { written_at: digits.parse().ok()?, is_secret: before.ends_with("secret") })
    }
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-text-{}", if self.is_secret { "secret" } else { "plain" }, self.written_at)
    }
}

// The forms below are short, so that each step of a failing sequence fits on one line.

impl fmt::Debug for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl fmt::Debug for Person {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}/{:?}", self.tenant, self.name)
    }
}

impl fmt::Debug for Requester {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}", self.person)?;
        self.session.map_or(Ok(()), |session| write!(formatter, " in s{session}"))
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Action { tool, item, amount } = self.action;
        let mode = if self.is_hosted { "hosted" } else { "enforced" };
        write!(formatter, "{:?}, {tool:?}(item {item}, amount {amount}), {mode}", self.requester)?;
        self.id.map_or(Ok(()), |id| write!(formatter, ", id {id}"))
    }
}
