//! `after_tool`: the second transaction, which records the outcome and says what may be released.

use serde_json::{Value, json};

use super::admit::Parsed;
use super::judge::Subject;
use super::memory::put;
use super::rule::Hold;
use super::{Alert, CallRequest, CallResult, CallStatus, Gate, Scope, Ticket, Work};
use crate::audit::{Entry, Kind};
use crate::chain::GATE;
use crate::contract::{Effect, Error, Result, Seam, ToolError, ToolResult, Verdict, json};
use crate::ledger::{Binding, Call, CallBody, CallState};
use crate::store::Origin;

impl Gate {
    /// Records what became of a permitted call, and returns what the model may be told.
    pub fn settle(&self, ticket: Box<Ticket>, outcome: Result<ToolResult, ToolError>) -> CallResult {
        let Ticket { request, call, described, trace, lease: _held, settler: _also_held } = *ticket;
        let settled =
            self.pin().try_settle(&request, call.clone(), described, outcome).unwrap_or_else(|error| {
                let unknown = CallResult::unknown(&call, "its outcome could not be recorded");
                CallResult { store_failure: Some(error.to_string()), ..unknown }
            });
        settled.after(trace)
    }

    pub(super) fn try_settle(
        &self,
        request: &CallRequest,
        mut call: Call,
        described: Value,
        outcome: Result<ToolResult, ToolError>,
    ) -> Result<CallResult> {
        let (state, result) = match outcome {
            Ok(result) => (CallState::Done, result),
            Err(ToolError { waits_for: Some(approval), message, .. }) => {
                return self.suspend(request, call, approval, message);
            }
            // That this attempt had no effect says nothing about the one before it.
            Err(error) if error.did_not_happen && !call.resent => {
                (CallState::DidNotHappen, ToolResult::error(error.message))
            }
            Err(error) if call.effect == Effect::Read => {
                (CallState::Failed, ToolResult::error(error.message))
            }
            Err(error) => (CallState::Unknown, ToolResult::error(error.message)),
        };
        let result = result.within_limit();
        let subject = self.rewrite_result(&request.scope, described, result.text, result.is_error)?;
        self.ask_early(&request.scope, &subject)?;
        call.state = state;
        if let Some(body) = &mut call.body {
            body.text = subject.get("/result/text").as_str().map(String::from);
            body.is_error = result.is_error;
        }
        let (released, trace) = self.transact(&request.scope, |work| {
            if let Some(late) = work.too_late(&call)? {
                return Ok(late);
            }
            work.log_outcome(&call, None)?;
            match state {
                CallState::Done => work.note_tool_ran(&call.tool)?,
                CallState::DidNotHappen => work.restore_approval(&call, None)?,
                _ => {}
            }
            work.release(request, &call.request.clone(), call, &subject, false)
        })?;
        Ok(released.after(trace))
    }

    /// Sets aside a call whose agent has paused. It is judged and charged again when it goes on.
    fn suspend(
        &self,
        request: &CallRequest,
        call: Call,
        approval: String,
        message: String,
    ) -> Result<CallResult> {
        let call = Call { state: CallState::Suspended, ..call };
        let ((), trace) = self.transact(&request.scope, |work| {
            work.log_outcome(&call, None)?;
            work.restore_approval(&call, None)?;
            work.tx.save_call(&call)
        })?;
        Ok(CallResult { approval: Some(approval), ..CallResult::new(CallStatus::Paused, message).of(&call) }
            .after(trace))
    }

    /// Passes the result of a finished call through `after_tool` again, for this requester.
    pub(super) fn release_stored(&self, parsed: &Parsed<'_>, call: &Call) -> Result<CallResult> {
        let request = parsed.request;
        let Some(CallBody { args, text: Some(text), is_error, .. }) = &call.body else {
            return Ok(no_stored_result(call));
        };
        if call.released && call.id == request.id {
            return Ok(tell(call, text, false));
        }
        let subject =
            self.rewrite_result(&request.scope, self.describe(parsed, args), text.clone(), *is_error)?;
        let (released, trace) = self.transact(&request.scope, |work| {
            // Read again under the lock, since it may have been erased meanwhile.
            let call = work
                .tx
                .call(&call.id)?
                .ok_or_else(|| Error::failed(format!("{} is no longer in the store", call.id)))?;
            work.release(request, &parsed.digest, call, &subject, true)
        })?;
        Ok(released.after(trace))
    }

    pub(super) fn rewrite_result(
        &self,
        scope: &Scope,
        mut described: Value,
        text: String,
        is_error: bool,
    ) -> Result<Subject> {
        put(&mut described, &["result"], json::of(&ToolResult { is_error, ..ToolResult::new(text) }));
        let mut subject = self.rewrite(scope, Seam::AfterTool, described)?;
        subject.read::<ToolResult>("/result");
        Ok(subject)
    }
}

impl Work<'_> {
    fn release(
        &self,
        request: &CallRequest,
        digest: &str,
        mut call: Call,
        subject: &Subject,
        stored: bool,
    ) -> Result<CallResult> {
        let store = self.tx.store;
        let text = subject.get("/result/text").as_str().unwrap_or_default();
        let bound = Binding {
            request: self.scope.request_key(store, Seam::AfterTool, digest),
            place: request.place().map(|place| format!("{place}.result")),
            definition: call.id.clone(),
            value: store.keyed("result", &[text]),
            call: Some(call.id.clone()),
            restored: false,
        };
        // The text of a failure is not worth a person's time, so a pause just withholds it.
        let done = call.state == CallState::Done;
        let existing = self.find_approval(&bound)?;
        let hold = (done && !request.observed).then(|| Hold { bound, existing, waived: Default::default() });
        let judged = self.judge(subject)?;
        let ruling = self.rule(&judged, hold)?;
        let about = Entry { call: Some(call.id.clone()), tool: Some(call.tool.clone()), ..Entry::default() };
        self.log_decision(&judged, &ruling, about)?;

        // The model has read an observed result, whatever is said of it now.
        let verdict = if request.observed { Verdict::Allow } else { ruling.decision.verdict };
        let result = match (verdict, &ruling.approval) {
            (Verdict::Allow, _) => {
                let known_here = call.released && call.session == self.scope.session_key(store);
                if !known_here {
                    self.remember(&ruling.decision)?;
                }
                let origin = Origin { tool: call.tool.clone(), call: call.id.clone() };
                self.mark_result(
                    &origin,
                    subject.get("/args"),
                    text,
                    subject.get("/result/is_error") != false,
                )?;
                let repeat =
                    stored && call.key.is_some() && call.id != request.id && ruling.approval.is_none();
                call.released |= done && call.session == self.scope.session_key(store);
                tell(&call, text, repeat)
            }
            _ if !done => tell(
                &call,
                &format!("the details are withheld by policy: {}", ruling.decision.reasons.join("; ")),
                false,
            ),
            (Verdict::Pause, Some(approval)) => CallResult::paused(&ruling.decision, approval).of(&call),
            _ => CallResult::denied(&ruling.decision).of(&call),
        };
        self.tx.save_call(&call)?;
        Ok(result)
    }

    /// Once a lease has ended, someone may resolve the call or send it again before this answer comes.
    pub(super) fn too_late(&self, answered: &Call) -> Result<Option<CallResult>> {
        let is_open = |call: &Call| call.attempt == answered.attempt && call.awaits_an_answer();
        let Some(call) = self.tx.call_without_body(&answered.id)?.filter(|call| !is_open(call)) else {
            return Ok(None);
        };
        let [told, recorded] = [answered, &call].map(|call| json::word(&call.state).replace('_', " "));
        if told != recorded {
            let message = format!(
                "{} answered \"{told}\" after it had been recorded as \"{recorded}\"; check the other system",
                call.id
            );
            let entry = Entry {
                call: Some(call.id.clone()),
                tool: Some(call.tool.clone()),
                rules: vec![format!("{GATE}:late")],
                ..self.entry(Kind::Alert, "raised")
            };
            self.append(entry, &json!({"message": message}))?;
            self.trace.borrow_mut().alerts.push(Alert { rule: format!("{GATE}:late"), message });
            return Ok(Some(CallResult::unknown(&call, "its answer came too late")));
        }
        Ok(Some(self.without_result(&call)))
    }

    /// What can be said of a call without releasing anything that it returned.
    pub(super) fn without_result(&self, call: &Call) -> CallResult {
        match call.state {
            CallState::InFlight => CallResult::in_flight(call),
            CallState::Unknown => CallResult::unknown(call, "it was sent, and no answer was recorded"),
            _ => no_stored_result(call),
        }
    }
}

fn no_stored_result(call: &Call) -> CallResult {
    let message =
        format!("This {} call has already run, as {}. Its result is not available.", call.tool, call.id);
    CallResult { repeat: true, ..CallResult::new(CallStatus::Done, message).of(call) }
}

/// The words for a call whose `text` has passed `after_tool`.
fn tell(call: &Call, text: &str, repeat: bool) -> CallResult {
    let mut result = match call.state {
        CallState::Done if call.body.as_ref().is_some_and(|body| body.is_error) => {
            CallResult::new(CallStatus::Failed, text)
        }
        CallState::Done => CallResult::new(CallStatus::Done, text),
        CallState::Failed => CallResult::new(CallStatus::Failed, format!("FAILED: {text}")),
        CallState::DidNotHappen => {
            CallResult::new(CallStatus::Failed, format!("FAILED, with no effect: {text}"))
        }
        CallState::InFlight | CallState::Unknown | CallState::Suspended | CallState::Unsettled => {
            CallResult::unknown(call, text)
        }
    };
    if let Some(body) = call.body.as_ref().filter(|body| body.edited) {
        result.message =
            format!("An approver changed the arguments to {}.\n{}", json!(body.args), result.message);
    }
    CallResult { repeat, ..result.of(call) }
}
