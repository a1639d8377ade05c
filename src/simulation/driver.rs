//! Running commands on the real gate. No other file of the simulation calls it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use chrono::DateTime;
use serde_json::json;

use super::world::{
    self, APPROVAL_LIFETIME, Answer, BUDGET_CAP, BUDGET_WINDOW, COUNT_LIFETIME, COUNTED_AMOUNT, Command,
    ESCALATES_AFTER, Event, GUARDED_ITEM, Halt, ITEM_LIMITS, LARGE_AMOUNT, LEASE, Minutes, Observation,
    Outcome, Person, Record, Request, Requester, STANDING_LIFETIME, Settlement, Status, Step, StepId, Tenant,
    Text, Tool,
};
use crate::admin::erase::{Erasure, Target, erase};
use crate::audit::{self, Entry, Kind};
use crate::contract::{Effect, ErrorKind, Principal, Result, Seam, ToolError, ToolSpec, Verdict};
use crate::gate::{
    Admission, CallRequest, CallResult, CallStatus, Catalog, ClearState, Dispatch, Entries, Gate, HostId,
    Hosted, Hosting, Permit, Probing, Resolution, Rules, Scope, Settings, Ticket, UnknownEffect,
};
use crate::ledger::{ApprovalRules, Budget, BudgetScope, HaltTarget, Part, StandingTerms, Window};
use crate::policy::{Bundle, Source};
use crate::store::{Logged, Store, Tx};

/// The start of 2030, in minutes since 1970.
const START: Minutes = 31_557_600;

/// The policies, tools and settings. They are compiled once for a whole run.
pub(super) struct Project {
    rules: Arc<Rules>,
    settings: Settings,
}

impl Project {
    pub(super) fn new() -> Self {
        Self::with_extra_rule("")
    }

    /// The project with one more `before_tool` rule, of which the model knows nothing.
    pub(super) fn with_extra_rule(rule: &str) -> Self {
        let before_tool = format!(
            r#"package seamgate.before_tool.spending

            allow := true

            pause contains {{"reason": "a large amount", "standing": "{STANDING_LIFETIME}m"}} if {{
                input.args.amount >= {LARGE_AMOUNT}
                input.args.item != {GUARDED_ITEM}
            }}

            pause contains {{
                "reason": "a large amount of the guarded item",
                "exclude": ["Carol"],
                "escalate": {{"after": "{ESCALATES_AFTER}m", "roles": ["staff"]}},
            }} if {{
                input.args.amount >= {LARGE_AMOUNT}
                input.args.item == {GUARDED_ITEM}
            }}

            charge contains {{"budget": "spending", "amount": input.args.amount}} if input.args.amount > 0

            charge contains {{
                "budget": "per_item",
                "key": input.args.item,
                "amount": input.args.amount,
                "limit": limits[input.args.item - 1],
            }} if input.args.amount > 0

            limits := {ITEM_LIMITS:?}

            remember contains {{
                "scope": "tenant",
                "collection": "dispatched",
                "key": input.args.item,
                "value": object.get(input.state.dispatched, input.args.item, 0) + 1,
                "for": "{COUNT_LIFETIME}m",
            }} if input.args.amount == {COUNTED_AMOUNT}

            {rule}"#
        );
        let after_tool = r#"package seamgate.after_tool.secrets

            deny contains "only HR reads secrets" if {
                startswith(input.result.text, "secret")
                not "hr" in input.principal.roles
            }

            remember contains {"collection": "seen", "key": input.result.text, "value": true} if true"#;

        // The clock moves in whole minutes, so no charge falls on the very edge of this window.
        let window = Window::Rolling(duration(BUDGET_WINDOW) - Duration::from_secs(30));
        let budget = Budget::new(BUDGET_CAP).unwrap().per(window).scope(BudgetScope::Tenant);
        let settings = Settings {
            approvals: ApprovalRules::default()
                .role("manager")
                .expires_after(Some(duration(APPROVAL_LIFETIME))),
            budgets: [("spending".into(), budget), ("per_item".into(), Budget::by_key())].into(),
            // On a busy machine, a policy that overran would fail a sequence that no seed could repeat.
            time_limit: Duration::from_secs(600),
            ..Settings::default()
        };
        let catalog = Catalog::new(Tool::all().map(spec)).unwrap();
        let sources =
            vec![Source::new("spending.rego", &before_tool), Source::new("secrets.rego", after_tool)];
        let bundle = Bundle { sources, ..Bundle::default() }.for_gate(&[], &catalog, &settings);
        Self { rules: Arc::new(Rules::new(bundle, &[], catalog, &settings).unwrap()), settings }
    }
}

/// A gate on a store in memory. Creating one costs more than a sequence does, so several sequences
/// may use it in turn, each with tenants of its own.
pub(super) struct Deployment {
    gate: Gate,
    clock: Arc<AtomicI64>,
    sequences: u32,
    /// The first record of the log that has not been read yet.
    next_record: u64,
}

impl Deployment {
    pub(super) fn new(project: &Project) -> Self {
        let clock = Arc::new(AtomicI64::new(START));
        let minutes = Arc::clone(&clock);
        let now = move || DateTime::from_timestamp(minutes.load(Ordering::Relaxed) * 60, 0).unwrap();
        let store = Store::in_memory().unwrap().with_clock(now);
        let gate = Gate::new(Arc::new(store), Arc::clone(&project.rules), project.settings.clone());
        Self { gate, clock, sequences: 0, next_record: 0 }
    }

    pub(super) fn begin_sequence(&mut self) -> Driver<'_> {
        for halt in self.gate.halts().unwrap() {
            self.gate.unhalt(halt.target, &operator()).unwrap();
        }
        self.sequences += 1;
        Driver {
            deployment: self,
            calls: BTreeMap::new(),
            approvals: BTreeMap::new(),
            permits: BTreeMap::new(),
            probes: BTreeMap::new(),
            people: BTreeMap::new(),
            sessions: BTreeMap::new(),
            tenants: BTreeMap::new(),
        }
    }
}

/// Runs one sequence, and translates between its names and the gate's ids and pseudonyms.
pub(super) struct Driver<'a> {
    deployment: &'a mut Deployment,
    calls: BTreeMap<String, StepId>,
    approvals: BTreeMap<String, StepId>,
    permits: BTreeMap<StepId, OpenAttempt>,
    probes: BTreeMap<StepId, (UnknownEffect, Requester)>,
    people: BTreeMap<String, Person>,
    sessions: BTreeMap<String, Requester>,
    tenants: BTreeMap<String, Tenant>,
}

/// What the holder of a permit keeps in order to settle it.
enum OpenAttempt {
    Enforced(Box<Permit>, Box<Ticket>),
    Hosted { call: String, attempt: u32 },
}

impl Driver<'_> {
    pub(super) fn run(&mut self, step: Step) -> Observation {
        let answer = self.answer(step).unwrap_or(Answer::Skipped);
        Observation { answer, records: self.new_records() }
    }

    /// `None` if the command names something that does not exist.
    fn answer(&mut self, step: Step) -> Option<Answer> {
        let whole_deployment = &self.deployment.gate;
        Some(match step.command {
            Command::Ask(request) => self.ask(step.id, request, request.tenant()),
            Command::AskOtherTenant(request) => self.ask(step.id, request, request.tenant().other()),
            Command::Settle(settlement) => self.settle(settlement)?,
            Command::Crash { permit } => {
                drop(self.take_ticket(permit)?);
                Answer::Accepted
            }
            Command::Approve { approval, by } => {
                accepted(self.gate(by.tenant).approve(id_of(&self.approvals, approval)?, &self.principal(by)))
            }
            Command::Reject { approval, by } => accepted(self.gate(by.tenant).reject(
                id_of(&self.approvals, approval)?,
                &self.principal(by),
                "",
            )),
            Command::ApproveStanding { approval, by, most } => {
                let terms = StandingTerms::new(duration(STANDING_LIFETIME)).max("amount", most);
                accepted(self.gate(by.tenant).approve_standing(
                    id_of(&self.approvals, approval)?,
                    &self.principal(by),
                    terms,
                ))
            }
            Command::Revoke { approval, by } => accepted(self.gate(by.tenant).revoke(
                id_of(&self.approvals, approval)?,
                &self.principal(by),
                "",
            )),
            Command::LogDue => {
                while whole_deployment.log_due_approvals().unwrap() {}
                Answer::Accepted
            }
            Command::Resolve { call, by, result, attempt } => {
                let id = id_of(&self.calls, call)?;
                let gate = self.gate(by.tenant);
                let by = self.principal(by);
                accepted(match attempt {
                    Some(attempt) => gate.resolve_attempt(id, attempt, resolution(result), &by),
                    None => gate.resolve(id, resolution(result), &by),
                })
            }
            Command::BeginProbe { call, by } => self.begin_probe(step.id, call, by)?,
            Command::AnswerProbe { probe, result } => {
                let (effect, by) = self.probes.remove(&probe)?;
                accepted(self.gate(by.person.tenant).reconcile(&effect, resolution(result), &self.scope(by)))
            }
            Command::Halt(halt) => accepted(whole_deployment.halt(target(halt), &operator(), "")),
            Command::Unhalt(halt) => accepted(whole_deployment.unhalt(target(halt), &operator())),
            Command::Erase(person) => {
                let person = Target::principal(&self.principal(person));
                match erase(whole_deployment, &person, &Erasure::new(&operator(), "")) {
                    Err(error) if error.to_string().contains("still going") => Answer::Refused,
                    // Until an operator clears an erased count, each call that reads it is denied.
                    erased => {
                        for tenant in [Tenant::North, Tenant::South].map(|tenant| self.tenant_name(tenant)) {
                            let what = ClearState {
                                tenant,
                                collection: "dispatched".into(),
                                entries: Entries::Erased,
                            };
                            whole_deployment.clear_state(&what, &operator(), "").unwrap();
                        }
                        accepted(erased)
                    }
                }
            }
            Command::MoveClock(minutes) => {
                // The gate ends a lease only when it next reads the call. Read the calls now, so that whether
                // a lease survives the clock's step back does not depend on which other commands ran.
                if minutes < 0 {
                    whole_deployment.unknown_effects().unwrap();
                    // The same goes for an entry that has expired, and that a later write would delete.
                    whole_deployment.store().write(|tx| tx.delete_expired_tenant_state(i64::MAX)).unwrap();
                }
                self.deployment.clock.fetch_add(minutes, Ordering::Relaxed);
                Answer::Accepted
            }
            Command::ListUnknown(tenant) => {
                let listed = self.gate(tenant).unknown_effects().unwrap();
                Answer::Unknown(listed.iter().map(|effect| self.calls[&effect.id]).collect())
            }
            Command::RecallCount(tenant, item) => {
                let tenant = self.tenant_name(tenant);
                let item = item.to_string();
                let read = |tx: &Tx<'_>| tx.tenant_state(&tenant, &[vec!["dispatched", &item]]);
                let entry = whole_deployment.store().read(read).unwrap().remove(0).entries.pop();
                Answer::Count(entry.map_or(0, |entry| entry.unwrap().2.as_u64().unwrap() as u8))
            }
            Command::Recall(requester) => {
                let session = self.scope(requester).session_key(whole_deployment.pseudonyms())?;
                let read = |tx: &Tx<'_>| tx.state(&session, &[(Part::State, vec!["seen"])]);
                let entries = whole_deployment.store().read(read).unwrap();
                Answer::Remembered(entries.iter().filter_map(|(_, (_, key, _))| Text::find(key)).collect())
            }
        })
    }

    /// The handle that is confined to `tenant`. Everyone but the operator acts through one.
    fn gate(&self, tenant: Tenant) -> Gate {
        self.deployment.gate.tenant(self.tenant_name(tenant))
    }

    fn begin_probe(&mut self, step: StepId, call: StepId, by: Requester) -> Option<Answer> {
        let id = id_of(&self.calls, call)?;
        let gate = self.gate(by.person.tenant);
        // A real probe follows a look at the call, which is what notices that its lease has ended.
        gate.unknown_effects().unwrap();
        Some(match gate.begin_probe(id, &self.scope(by)).unwrap() {
            Probing::Permitted(permit) => {
                assert!(permit.has_stopped, "no tool of the simulation outlives its ticket");
                self.probes.insert(step, (permit.effect, by));
                Answer::Accepted
            }
            Probing::Refused(_) | Probing::NotUnknown => Answer::Refused,
        })
    }

    fn ask(&mut self, step: StepId, request: Request, through: Tenant) -> Answer {
        let gate = self.gate(through);
        self.learn_pseudonyms(request.requester);
        let world::Action { tool, item, amount } = request.action;
        let arguments = json!({"item": item, "amount": amount});
        let mut call = CallRequest::new(self.principal(request.requester.person), tool.name(), arguments);
        if let Some(session) = request.requester.session {
            call = call.session(format!("s{session}"));
        }
        if request.is_hosted {
            let id = request.id.map_or(HostId::None, |id| HostId::Identity(id.to_string()));
            return match gate.admit_hosted(call, hosting(id)) {
                Hosted::Run(dispatch, _) => {
                    self.permits.insert(
                        step,
                        OpenAttempt::Hosted { call: dispatch.id.clone(), attempt: dispatch.attempt },
                    );
                    self.permitted(step, &dispatch)
                }
                Hosted::Answered(result) => self.told(step, &result),
            };
        }
        if let Some(id) = request.id {
            call = call.id(id.to_string());
        }
        match gate.admit(call) {
            Admission::Permitted(permit, ticket) => {
                let answer = self.permitted(step, permit.dispatch());
                self.permits.insert(step, OpenAttempt::Enforced(Box::new(permit), ticket));
                answer
            }
            Admission::InFlight(result) | Admission::Answered(result) => self.told(step, &result),
        }
    }

    fn permitted(&mut self, step: StepId, dispatch: &Dispatch) -> Answer {
        let call = *self.calls.entry(dispatch.id.clone()).or_insert(step);
        Answer::Permitted { call, attempt: dispatch.attempt }
    }

    fn take_ticket(&mut self, permit: StepId) -> Option<(Box<Permit>, Box<Ticket>)> {
        match self.permits.remove(&permit)? {
            OpenAttempt::Enforced(permit, ticket) => Some((permit, ticket)),
            hosted @ OpenAttempt::Hosted { .. } => {
                self.permits.insert(permit, hosted);
                None
            }
        }
    }

    fn settle(&mut self, settlement: Settlement) -> Option<Answer> {
        let gate = self.gate(settlement.by.tenant);
        let text = settlement.text.to_string();
        let outcome = match settlement.outcome {
            Outcome::Done => Ok(text.into()),
            Outcome::DidNotHappen => Err(ToolError::did_not_happen(text)),
            Outcome::Unknown => Err(ToolError::unknown(text)),
        };
        let settled = if let OpenAttempt::Hosted { call, attempt } = self.permits.get(&settlement.permit)? {
            let attempt = settlement.is_numbered.then_some(*attempt);
            gate.settle_hosted(&self.principal(settlement.by), call, attempt, hosting(HostId::None), outcome)
        } else {
            let (permit, ticket) = self.take_ticket(settlement.permit)?;
            let result = gate.settle(ticket, outcome);
            assert!(permit.spend().is_err(), "the permit could still be spent after its settlement");
            Ok(result)
        };
        Some(match settled {
            Ok(result) => self.told(settlement.permit, &result),
            refused => accepted(refused),
        })
    }

    fn told(&mut self, step: StepId, result: &CallResult) -> Answer {
        assert_eq!(result.outage(), None);
        let is_withheld = result.decisions.last().is_some_and(|decision| decision.seam == Seam::AfterTool);
        let status = match result.status {
            CallStatus::Paused => {
                let id = result.approval.clone().unwrap();
                return Answer::Paused { approval: *self.approvals.entry(id).or_insert(step) };
            }
            CallStatus::Denied if is_withheld => Status::Withheld,
            CallStatus::Denied => return Answer::Denied,
            CallStatus::Done => Status::Done,
            CallStatus::Failed => Status::Failed,
            CallStatus::Unknown => Status::Unknown,
        };
        Answer::ParsedRecord(status, Text::find(&result.message))
    }

    fn new_records(&mut self) -> Vec<Record> {
        let mut records = Vec::new();
        let visit = |logged: Logged<'_>| {
            let audit::Record { entry, .. } = serde_json::from_slice(logged.line).unwrap();
            records.push(self.record(&entry, logged.body().unwrap_or_default()));
            Ok(true)
        };
        self.deployment.gate.store().read(|tx| tx.records_from(self.deployment.next_record, visit)).unwrap();
        self.deployment.next_record += records.len() as u64;
        records
    }

    fn record(&self, entry: &Entry, payload: &[u8]) -> Record {
        let is_allowed = entry.kind == Kind::Decision && entry.verdict == Some(Verdict::Allow);
        let event = match (entry.kind, entry.status.as_deref()) {
            (_, Some("dispatch" | "resend")) if is_allowed => {
                Event::RunAllowed { approval: look_up(&self.approvals, &entry.approval) }
            }
            _ if is_allowed && entry.seam == Some(Seam::BeforeTool) => Event::Joined,
            _ if is_allowed && entry.seam == Some(Seam::AfterTool) => {
                Text::find(&String::from_utf8_lossy(payload)).map_or(Event::Other, Event::TextAllowed)
            }
            (Kind::Approval, Some("standing_used")) => {
                look_up(&self.approvals, &entry.approval).map_or(Event::Other, Event::StandingUsed)
            }
            (Kind::Event, Some("probe")) => Event::Probe,
            (Kind::Alert, _) if entry.rules == ["seamgate:late"] => Event::LateAlert,
            _ => Event::Other,
        };
        let person = look_up(&self.people, &entry.principal);
        let requester = match entry.session {
            None => person.map(|person| Requester { person, session: None }),
            Some(_) => look_up(&self.sessions, &entry.session).filter(|owner| Some(owner.person) == person),
        };
        Record {
            event,
            tenant: look_up(&self.tenants, &entry.tenant),
            requester,
            call: look_up(&self.calls, &entry.call),
        }
    }

    fn learn_pseudonyms(&mut self, requester: Requester) {
        let store = self.deployment.gate.store();
        let scope = self.scope(requester);
        self.people.insert(store.pseudonym(&scope.principal), requester.person);
        self.sessions.extend(scope.session_key(store.pseudonyms()).map(|key| (key, requester)));
        let tenant = store.tenant_pseudonym(&scope.principal.tenant);
        self.tenants.extend(tenant.map(|pseudonym| (pseudonym, requester.person.tenant)));
    }

    fn tenant_name(&self, tenant: Tenant) -> String {
        format!("{tenant:?}{}", self.deployment.sequences)
    }

    fn principal(&self, person: Person) -> Principal {
        let roles = [person.is_manager().then_some("manager"), person.may_read_secrets().then_some("hr")];
        let principal = Principal::new(format!("{:?}", person.name)).tenant(self.tenant_name(person.tenant));
        roles.into_iter().flatten().fold(principal.role("staff"), Principal::role)
    }

    fn scope(&self, requester: Requester) -> Scope {
        let session = requester.session.map(|session| format!("s{session}"));
        Scope { session, ..Scope::of(self.principal(requester.person)) }
    }
}

/// Converts a result into an answer. A failure of the store is not a refusal, and stops the run.
fn accepted<T>(result: Result<T>) -> Answer {
    match result {
        Ok(_) => Answer::Accepted,
        Err(error) if matches!(error.kind(), ErrorKind::Usage | ErrorKind::Forbidden) => Answer::Refused,
        Err(error) if error.nuance().is_some() => Answer::Refused,
        Err(error) => panic!("the gate failed: {error}"),
    }
}

fn id_of(ids: &BTreeMap<String, StepId>, step: StepId) -> Option<&str> {
    ids.iter().find(|(_, made_at)| **made_at == step).map(|(id, _)| id.as_str())
}

fn look_up<T: Copy>(known: &BTreeMap<String, T>, id: &Option<String>) -> Option<T> {
    known.get(id.as_ref()?).copied()
}

fn spec(tool: Tool) -> ToolSpec {
    let effect = match tool.effect {
        world::Effect::Read => Effect::Read,
        world::Effect::Idempotent => Effect::Idempotent,
        world::Effect::Write => Effect::Write,
    };
    let key = tool.is_keyed.then(|| "item".into()).into_iter().collect();
    ToolSpec { name: tool.name().into(), effect, key, ..ToolSpec::default() }
}

fn target(halt: Halt) -> HaltTarget {
    match halt {
        Halt::All => HaltTarget::All,
        Halt::Person(name) => HaltTarget::Principal(format!("{name:?}")),
        Halt::Tool(tool) => HaltTarget::Tool(tool.name().into()),
    }
}

fn resolution(result: Option<Text>) -> Resolution {
    result.map_or(Resolution::DidNotHappen, |text| Resolution::Happened(text.to_string().into()))
}

fn hosting(id: HostId) -> Hosting {
    Hosting { lease: duration(LEASE), id }
}

fn duration(minutes: Minutes) -> Duration {
    Duration::from_secs(minutes.unsigned_abs() * 60)
}

fn operator() -> Principal {
    Principal::new("operator")
}
