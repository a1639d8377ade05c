//! Settling one attempt of a call: its outcome, its budget and approval, and then its result.

use std::sync::Arc;

use serde_json::{Value, json};

use super::events::SessionNews;
use super::outcome::{log_outcome, no_such_call};
use super::release::Source;
use super::session::{self, History, history_key};
use super::{Alert, CallResult, Command, Context, Event, GateTx, Learned, Release, Step, approvals};
use crate::audit::{Entry, Kind};
use crate::chain::GATE;
use crate::contract::json;
use crate::ledger::{Call, CallState, Key, StoredBody};

pub(crate) struct Settle {
    pub call: String,
    pub attempt: u32,
    /// Whether the settlement gave no attempt number, and so could also belong to an earlier attempt.
    pub is_ambiguous: bool,
    /// The state that the requester reports for the attempt.
    pub reported: CallState,
    /// The call's body, now with the result.
    pub body: Arc<StoredBody>,
    pub release: Release,
}

pub(crate) enum Settled {
    Answered(CallResult),
    /// The attempt was settled before. The first outcome stands, and its stored result is the answer.
    Before(Arc<Call>),
}

impl Command for Settle {
    type Reply = Settled;
    const IS_URGENT: bool = true;

    fn keys(&self, context: &Context) -> Vec<Key> {
        let mut keys = self.release.keys(context);
        keys.push(Key::Call(self.call.clone()));
        match self.reported {
            CallState::Done => keys.extend(history_key(context, History::TOOLS)),
            CallState::DidNotHappen => keys.push(Key::ChargesOf(self.call.clone())),
            _ => {}
        }
        keys
    }

    fn likely_events(&self) -> Vec<Event> {
        let tool = Some(self.release.judged.input.tool().to_owned());
        let status = Some(json::word(&self.reported));
        let outcome = Entry { kind: Kind::Outcome, status, tool: tool.clone(), ..Entry::default() };
        let news = SessionNews {
            tool_ran: tool.filter(|_| self.reported == CallState::Done),
            user_said: Vec::new(),
        };
        vec![Event::of(&outcome, &Value::Null), Event { news, ..self.release.likely_event() }]
    }

    fn bytes(&self) -> usize {
        self.release.bytes() + self.body.text().len()
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<Settled> {
        let (stored, recorded) = own_attempt(tx, &self.call, self.attempt)?;
        if !awaits(&stored, self.attempt) {
            return self.too_late(tx, stored, recorded);
        }
        let findings = self.release.judged.current_findings(tx)?;
        let mut call = Call::clone(&stored);

        // The failure may be an earlier attempt's. Applying it to this attempt would free the business key
        // while this attempt may be paying.
        if self.is_ambiguous && self.reported != CallState::Done {
            let mut result =
                self.release.decide(tx, findings, &mut call, Source::Ignored(CallState::Unknown))?;
            result.warnings.push(format!(
                "a settlement of {} names no `attempt`, and could be an earlier one's, so it changed nothing",
                call.id
            ));
            return Ok(Settled::Answered(result));
        }

        call.state = self.reported;
        // A call that has been erased stays erased.
        call.body = call.body.and(Some(Arc::clone(&self.body)));
        let error = self.reported == CallState::Done && self.release.is_error;
        log_outcome(tx, &call, Entry { error, ..Entry::default() }, &Value::Null)?;
        match self.reported {
            CallState::Done => session::learn(tx, &Learned::tool_ran(&call.tool))?,
            CallState::DidNotHappen => approvals::give_back(tx, &call, None)?,
            _ => {}
        }
        let result = self.release.decide(tx, findings, &mut call, Source::Settlement)?;
        tx.save_call(call);
        Ok(Settled::Answered(result))
    }
}

impl Settle {
    /// Answers a settlement of an attempt that has already been settled, resolved or replaced, and whose
    /// state is `recorded`. No state changes.
    fn too_late(&self, tx: &mut GateTx<'_>, call: Arc<Call>, recorded: CallState) -> Step<Settled> {
        if tx.actor.scope.hosting.is_none() {
            if self.reported == call.state {
                return Ok(Settled::Answered(CallResult::without_result(&call)));
            }
            self.raise_late_alert(tx, &call, call.state)?;
            return Ok(Settled::Answered(CallResult::unknown(&call, "its answer came too late")));
        }

        let is_repeated = match recorded {
            CallState::Done => true,
            _ => self.reported != CallState::Done && self.attempt == call.attempt.number,
        };
        if is_repeated && call.body().is_some_and(|body| body.text.is_some()) {
            return Ok(Settled::Before(call));
        }
        let findings = self.release.judged.current_findings(tx)?;
        // The call's business key and budget have been given back, so an operator must learn that it ran
        // after all.
        if recorded == CallState::DidNotHappen && self.reported == CallState::Done {
            self.raise_late_alert(tx, &call, recorded)?;
        }
        // A host must not read "no effect" while another attempt of the call may be taking effect.
        let state = match self.reported {
            CallState::DidNotHappen if recorded != CallState::DidNotHappen => CallState::Unknown,
            reported => reported,
        };
        let mut result =
            self.release.decide(tx, findings, &mut Call::clone(&call), Source::Ignored(state))?;
        // A model that read only "no effect" might try to have the same effect in another way.
        if state == CallState::DidNotHappen && call.may_have_effect() {
            let number = self.attempt;
            let now = call.state.in_words();
            result.message += &format!(
                "\nThat was attempt {number}. The call has been sent again since, and its state is \"{now}\"."
            );
        }
        Ok(Settled::Answered(result))
    }

    fn raise_late_alert(&self, tx: &mut GateTx<'_>, call: &Call, recorded: CallState) -> Step<()> {
        let rule = format!("{GATE}:late");
        let reported = self.reported.in_words();
        let recorded = recorded.in_words();
        let message = format!(
            "{} answered \"{reported}\" after it had been recorded as \"{recorded}\"; check the other system",
            call.id
        );
        let entry = Entry {
            call: Some(call.id.clone()),
            tool: Some(call.tool.clone()),
            rules: vec![rule.clone()],
            ..tx.actor.entry(Kind::Alert, Some("raised"))
        };
        tx.append(entry, Some(json!({"message": message}).to_string()))?;
        tx.trace.alerts.push(Alert { rule, id: None, title: None, message });
        Ok(())
    }
}

/// The call and the recorded state of one attempt, which must be the actor's own.
fn own_attempt(tx: &GateTx<'_>, id: &str, number: u32) -> Step<(Arc<Call>, CallState)> {
    let call = tx.view.call(id)?.ok_or_else(|| no_such_call(id))?;
    let attempt = call.attempts().find(|attempt| attempt.number == number);
    let attempt = attempt.filter(|attempt| {
        attempt.principal == tx.actor.principal && attempt.agent.as_deref() == tx.actor.scope.token_agent()
    });
    Ok((call, attempt.ok_or_else(|| no_such_call(id))?.state))
}

fn awaits(call: &Call, attempt: u32) -> bool {
    call.attempt.number == attempt && call.awaits_an_answer()
}

/// Suspends a delegated task whose agent has paused. The call is judged and charged again when it resumes.
pub(crate) struct Suspend {
    pub call: String,
    pub attempt: u32,
}

impl Command for Suspend {
    type Reply = ();
    const IS_URGENT: bool = true;

    fn keys(&self, _: &Context) -> Vec<Key> {
        vec![Key::Call(self.call.clone()), Key::ChargesOf(self.call.clone())]
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<()> {
        let (stored, _) = own_attempt(tx, &self.call, self.attempt)?;
        if !awaits(&stored, self.attempt) {
            return Ok(());
        }
        let call = tx.save_call(Call { state: CallState::Suspended, ..Call::clone(&stored) });
        log_outcome(tx, &call, Entry::default(), &Value::Null)?;
        approvals::give_back(tx, &call, None)
    }
}
