//! Taking a scenario's steps through the gate.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Datelike, TimeDelta, Utc};
use rust_decimal::Decimal;
use serde_json::{Value, json};

use super::expect::{Observed, sorted};
use super::format::{Action, Scenario, Step};
use super::{Failure, Played, Stage};
use crate::audit::Kind;
use crate::auditor::ParsedRecord;
use crate::contract::{Error, Message, Reply, Result, ToolCall, ToolError, ToolResult, json, lock};
use crate::gate::{Admission, Approving, CallRequest, CallStatus, Gate, Passage, Prompt, Scope, Trace, Turn};
use crate::ledger::Approval;
use crate::store::Store;

/// RFC 3339 has four digits for the year.
const LAST_YEAR: i32 = 9999;

struct Runner<'a> {
    stage: &'a Stage,
    gate: Gate,
    clock: Arc<Mutex<DateTime<Utc>>>,
    /// The request for approval that the latest pause waits for.
    request: Option<String>,
    /// How many prompts and replies there have been. Each is a step of its own in the run.
    step: u32,
    /// The step number of each prompt or reply that is paused. Repeating one resumes it at that step.
    held: BTreeMap<String, u32>,
}

impl Stage {
    pub(crate) fn play(&self, scenario: &Scenario) -> Result<Played> {
        let clock = Arc::new(Mutex::new(scenario.now));
        let shared_clock = Arc::clone(&clock);
        let store = Store::in_memory()?.with_clock(move || *lock(&shared_clock));
        let gate = Gate::new(Arc::new(store), Arc::clone(&self.rules), self.settings.clone());
        let mut play = Runner { stage: self, gate, clock, request: None, step: 0, held: BTreeMap::new() };
        let failure = scenario.steps.iter().zip(1..).find_map(|(step, number)| {
            let failure = match play.take(step) {
                Ok(seen) => step.expect.check(&seen)?,
                Err(error) => Failure { notes: vec![error.to_string()], ..Failure::default() },
            };
            Some(Failure { step: Some(number), message: step.title.clone(), ..failure })
        });
        Ok(Played { failure, fired: fired(play.gate.store())? })
    }
}

impl Runner<'_> {
    fn take(&mut self, step: &Step) -> Result<Observed> {
        let scope = Scope { session: Some(step.session.clone()), ..Scope::of(step.who.clone()) };
        let nothing = || Observed::new(String::new(), Trace::default());
        let seen = match &step.action {
            Action::Call { request, outcome } => self.call(request.clone().session(&step.session), outcome),
            Action::User(text) => self.observe_user(&scope, text).map(|()| nothing()),
            Action::Prompt(message) => self.prompt(scope, message),
            Action::Reply(reply) => self.reply(scope, reply),
            Action::Approve { args, reason, standing } => self.answer(|id| {
                let approving =
                    Approving { edit: args.as_deref(), reason, standing: standing.clone(), is_as_seen: None };
                self.gate.give_approval(id, &step.who, approving)
            }),
            Action::Reject { reason } => self.answer(|id| self.gate.reject(id, &step.who, reason)),
            Action::Wait(length) => self.wait(*length).map(|()| nothing()),
        };
        Ok(seen?.with("used", self.used()?))
    }

    fn call(&mut self, request: CallRequest, outcome: &Result<ToolResult, ToolError>) -> Result<Observed> {
        let (args, result) = match self.gate.admit(request) {
            Admission::Permitted(permit, ticket) => {
                (Some(permit.dispatch().args.clone()), self.gate.settle(ticket, outcome.clone()))
            }
            Admission::InFlight(result) | Admission::Answered(result) => (None, result),
        };
        if let Some(cause) = result.store_failure {
            return Err(Error::failed(cause));
        }
        let message = [&result.approval, &result.call]
            .into_iter()
            .flatten()
            .fold(result.message, |message, id| without_id(&message, id));
        self.request = result.approval.or(self.request.take());
        let released =
            matches!(result.status, CallStatus::Done | CallStatus::Failed).then(|| message.clone());
        let seen = Observed::new(message, Trace { decisions: result.decisions, alerts: result.alerts });
        Ok(seen
            .with("status", result.status)
            .with("ran", args.is_some())
            .with("args", args)
            .with("result", released))
    }

    fn observe_user(&self, scope: &Scope, text: &str) -> Result<()> {
        self.gate.observe_user(scope, text)
    }

    fn prompt(&mut self, scope: Scope, message: &Message) -> Result<Observed> {
        let key = json!([scope.principal, scope.session, message]).to_string();
        let scope = self.in_run(scope, &key).0;
        let prompt = Prompt { messages: vec![message.clone()], ..self.stage.prompt.clone() };
        let (passage, trace) = self.gate.before_model(&scope, &self.stage.model, prompt)?;
        let prompt = match self.pass(passage, key, &scope) {
            Ok(prompt) => prompt,
            Err(message) => return Ok(Observed::new(message, trace)),
        };
        if let Some(Message::User { text }) = prompt.messages.first() {
            self.observe_user(&scope, text)?;
        }
        Ok(Observed::new(prompt.messages.iter().map(Message::text).collect(), trace)
            .with("system", prompt.system)
            .with("tools", sorted(prompt.tools))
            .with("temperature", prompt.temperature)
            .with("max_output_tokens", prompt.max_output_tokens))
    }

    fn reply(&mut self, scope: Scope, reply: &Reply) -> Result<Observed> {
        let key = json!([scope.principal, scope.session, reply]).to_string();
        let (scope, resumed) = self.in_run(scope, &key);
        let (passage, trace) = self.gate.after_model(
            &scope,
            &self.stage.model,
            reply.clone(),
            if resumed { Turn::Held } else { Turn::Fresh },
        )?;
        let call = |call: &ToolCall| json!({"tool": call.name, "args": json::parse(&call.arguments).ok()});
        let passed = self.pass(passage, key, &scope);
        Ok(match passed {
            Ok(reply) => Observed::new(reply.text, trace)
                .with("calls", reply.calls.iter().map(call).collect::<Value>()),
            Err(message) => Observed::new(message, trace),
        })
    }

    /// Puts `scope` in a run, which the model seams require. Also returns whether `key` was paused and is now
    /// resumed.
    fn in_run(&mut self, scope: Scope, key: &str) -> (Scope, bool) {
        let held = self.held.remove(key);
        self.step += u32::from(held.is_none());
        let run = scope.session_key(self.gate.pseudonyms()).map(|session| format!("run_{session}"));
        (Scope { run, step: held.unwrap_or(self.step), ..scope }, held.is_some())
    }

    /// Returns the released value, or the message that replaces it after a denial or a pause.
    fn pass<T>(&mut self, passage: Passage<T>, key: String, scope: &Scope) -> Result<T, String> {
        match passage {
            Passage::Released(value) => Ok(value.into_inner()),
            Passage::Denied { message } => Err(message),
            Passage::Paused { approval, message, .. } => {
                self.held.insert(key, scope.step);
                Err(without_id(&message, self.request.insert(approval)))
            }
        }
    }

    fn answer(&self, answer: impl FnOnce(&str) -> Result<Approval>) -> Result<Observed> {
        let id = self
            .request
            .as_ref()
            .ok_or_else(|| Error::usage("no earlier step paused, so there is nothing to answer"))?;
        let (status, message) = match answer(id) {
            Ok(approval) => (json::word(&approval.status), String::new()),
            Err(refusal) => ("refused".into(), without_id(&refusal.to_string(), id)),
        };
        Ok(Observed::new(message, Trace::default()).with("status", status))
    }

    fn wait(&self, length: TimeDelta) -> Result<()> {
        let mut now = lock(&self.clock);
        let later = now.checked_add_signed(length).filter(|later| later.year() <= LAST_YEAR);
        *now = later.ok_or_else(|| Error::usage(format!("that is after the year {LAST_YEAR}; wait less")))?;
        Ok(())
    }

    /// What all holders together have used of each budget, in its current window.
    fn used(&self) -> Result<BTreeMap<String, Option<Value>>> {
        let mut totals = BTreeMap::<_, Decimal>::new();
        for held in self.gate.budgets()? {
            let total = totals.entry(held.budget).or_default();
            *total = total.saturating_add(held.used.parse().map_err(Error::failed)?);
        }
        Ok(totals
            .into_iter()
            .map(|(name, total)| (name, json::parse_rounding(&total.to_string()).ok()))
            .collect())
    }
}

/// Ids are random, so an expected message could not name them.
fn without_id(message: &str, id: &str) -> String {
    message.replace(id, "<id>")
}

/// The rules that fired. They are read from the log, because only it has the edits and the alerts of shadow
/// mode.
fn fired(store: &Store) -> Result<BTreeSet<String>> {
    let mut fired = BTreeSet::new();
    store.read(|tx| {
        tx.records_from(0, |logged| {
            let ParsedRecord { record, body, .. } = ParsedRecord::read(&logged)?;
            if record.entry.kind == Kind::Alert && record.entry.status.as_deref() != Some("fault") {
                fired.extend(record.entry.rules);
            }
            let outputs =
                ["findings", "edits"].into_iter().filter_map(|key| body.get(key)?.as_array()).flatten();
            let without_faults =
                outputs.filter(|output| output.get("kind").is_none_or(|kind| kind != "fault"));
            fired.extend(without_faults.filter_map(|output| Some(output.get("rule")?.as_str()?.to_owned())));
            Ok(true)
        })
    })?;
    Ok(fired)
}
