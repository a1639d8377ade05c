//! `after_tool`: preparing the settlement of an attempt, and the release of its result to one requester.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde_json::Value;

use super::json_path::put;
use super::judge::{Evaluation, Subject};
use super::permit::Granted;
use super::{CallRequest, CallResult, CallStatus, Gate, Ticket, provenance, unstructured};
use crate::chain::Finding;
use crate::contract::{Effect, Error, Result, Seam, ToolError, ToolResult, json};
use crate::ledger::{Binding, Call, CallBody, CallState, Origin, StoredBody};
use crate::machine::{Actor, Release, ReleaseStored, Settle, Settled, Suspend, released_before};

/// One attempt that its requester is settling.
pub(super) struct Settlement<'a> {
    pub request: &'a CallRequest,
    pub actor: &'a Arc<Actor>,
    pub call: &'a Call,
    pub attempt: u32,
    /// Whether the settlement gave no attempt number, and so could also belong to an earlier attempt.
    pub is_ambiguous: bool,
    /// A document with the call's `tool`, `args` and `facts`.
    pub described: &'a Value,
    pub body: &'a CallBody<()>,
}

impl Gate {
    /// Records what became of a permitted call, and returns what the model may be told.
    ///
    /// The call's [`Permit`](super::Permit) ends here, if it has not been used. A tool that was started with
    /// it and has not answered may yet take effect, so its outcome is unknown even if `outcome` says that it
    /// did not happen.
    pub fn settle(&self, ticket: Box<Ticket>, mut outcome: Result<ToolResult, ToolError>) -> CallResult {
        let Ticket { granted: Granted { request, actor, call, input, body, trace, .. }, leases, usage } =
            *ticket;
        if let (true, Err(error)) = (usage.end(), &mut outcome) {
            error.did_not_happen = false;
        }
        let attempt = call.attempt.number;
        let settlement = Settlement {
            request: &request,
            actor: &actor,
            call: &call,
            attempt,
            is_ambiguous: false,
            described: input.json(),
            body: &body,
        };
        // The tool has run, so whatever goes wrong from here on must not read as a denial.
        let settled =
            catch_unwind(AssertUnwindSafe(|| self.with_frozen_rules().settle_attempt(&settlement, outcome)));
        let result = match settled.unwrap_or_else(|_| Err(Error::failed("the gate panicked"))) {
            Ok(result) => result,
            Err(error) => CallResult::unsettled(&call, &error),
        };
        leases.set_watched(result.status == CallStatus::Unknown);
        result.after(trace)
    }

    /// Does what [`settle`](Self::settle) does, without blocking a Tokio runtime. Once it has been
    /// polled, the call is settled even if the future is dropped.
    pub async fn settle_async(
        &self,
        ticket: Box<Ticket>,
        outcome: Result<ToolResult, ToolError>,
    ) -> CallResult {
        let call = Arc::clone(&ticket.granted.call);
        let settled = self.blocking(|gate| gate.settle(ticket, outcome)).await;
        settled.unwrap_or_else(|error| CallResult::unsettled(&call, &error))
    }

    pub(super) fn settle_attempt(
        &self,
        settlement: &Settlement<'_>,
        outcome: Result<ToolResult, ToolError>,
    ) -> Result<CallResult> {
        let Settlement { request, actor, call, attempt, is_ambiguous, described, body } = *settlement;
        // If a resend had no effect, the attempt before it may still have had one.
        let is_resent = attempt == call.attempt.number && call.attempt.resent;
        let (reported, result) = match outcome {
            Ok(result) => (CallState::Done, result),
            Err(ToolError { waits_for: Some(approval), message, .. }) => {
                let ((), trace) = self.submit(actor, Suspend { call: call.id.clone(), attempt })?;
                let paused = CallResult::new(CallStatus::Paused, message).of(call);
                return Ok(CallResult { approval: Some(approval), ..paused }.after(trace));
            }
            Err(error) if error.did_not_happen && !is_resent => {
                (CallState::DidNotHappen, ToolResult::error(error.message))
            }
            Err(error) if call.effect == Effect::Read => {
                (CallState::Failed, ToolResult::error(error.message))
            }
            Err(error) => (CallState::Unknown, ToolResult::error(error.message)),
        };
        let ToolResult { text, is_error, .. } = result.within_limit();
        let args = described.get("args").unwrap_or(&Value::Null);
        let digest = call.request_digest();

        let prepare = |evaluation: &mut Evaluation<'_>, refusal: Option<Finding>| {
            let field = |name: &str| (name.to_owned(), described.get(name).cloned().unwrap_or_default());
            let fields = ["tool", "args", "facts"].map(field).into_iter().collect();
            let mut subject = rewrite_result(evaluation, fields, text.clone(), is_error)?;
            let masked = subject.get("/result/text").as_str().map(String::from);
            subject.refusals.extend(refusal);
            // `after_tool` counts this call among those that have run.
            evaluation.session.news.tool_ran = (reported == CallState::Done).then(|| call.tool.clone());
            Ok(Settle {
                call: call.id.clone(),
                attempt,
                is_ambiguous,
                reported,
                body: StoredBody::of(&CallBody { text: masked, is_error, ..body.with_args(args) }),
                release: judge_result(evaluation, request, digest, call, subject, is_error, body.edited)?,
            })
        };
        let (settled, trace) = match self.try_to_decide(actor, |evaluation| prepare(evaluation, None))? {
            Some(committed) => committed,
            // Other processes keep changing the session or the tenant's state. The outcome must be recorded all the same.
            None => self.decide(actor, |evaluation| {
                let reason = "the state kept changing while the policies judged the result";
                let mut settle = prepare(evaluation, Some(Finding::refusal("stale", reason)))?;
                settle.release.judged.read.clear();
                settle.release.judged.tenant_state_read.clear();
                Ok(settle)
            })?,
        };
        Ok(match settled {
            Settled::Answered(result) => result,
            Settled::Before(call) => self.release_stored(request, actor, digest, &call)?,
        }
        .after(trace))
    }

    /// Gives the result of a finished call to this requester, if `after_tool` lets them have it.
    pub(super) fn release_stored(
        &self,
        request: &CallRequest,
        actor: &Arc<Actor>,
        digest: &str,
        call: &Arc<Call>,
    ) -> Result<CallResult> {
        if let Some(result) = released_before(self.pseudonyms(), actor, &request.id, call) {
            return Ok(result);
        }
        let Some(CallBody { args, text: Some(text), is_error, edited, .. }) = call.body() else {
            return Ok(CallResult::without_result(call));
        };
        let tool = self.find_or_unknown(&call.tool);
        let released = self.decide(actor, |evaluation| {
            let described = tool.describe(args, &self.settings().workspace, request.folder.as_deref());
            let subject = rewrite_result(evaluation, described, text.clone(), *is_error)?;
            let release = judge_result(evaluation, request, digest, call, subject, *is_error, *edited)?;
            Ok(ReleaseStored { call: Arc::clone(call), release })
        });
        Ok(match released {
            Ok((result, trace)) => result.after(trace),
            // A denial would say that the call had not run.
            Err(error) => CallResult::unsettled(call, &error),
        })
    }
}

pub(super) fn rewrite_result(
    evaluation: &mut Evaluation<'_>,
    mut described: Value,
    text: String,
    is_error: bool,
) -> Result<Subject> {
    let result = ToolResult { is_error, ..ToolResult::new(text) };
    let refusal = unstructured::refusal(evaluation, &described, &result);
    put(&mut described, &["result"], json::of(&result));
    let mut subject = evaluation.rewrite(Seam::AfterTool, described)?;
    subject.refusals.extend(refusal);
    if !subject.edits.is_empty() {
        subject.read::<ToolResult>("/result");
    }
    Ok(subject)
}

fn judge_result(
    evaluation: &mut Evaluation<'_>,
    request: &CallRequest,
    digest: &str,
    call: &Call,
    subject: Subject,
    is_error: bool,
    is_edited: bool,
) -> Result<Release> {
    let gate = evaluation.gate;
    let actor = evaluation.actor;
    let text = subject.get("/result/text").as_str().unwrap_or_default().to_owned();
    let args = subject.get("/args");
    let origin = Origin::new(&call.tool, &call.id);
    let mut learned =
        provenance::of_result(evaluation, &origin, args, &text, subject.get("/result/is_error") != false)?;
    // Approved values are marked now, and not at admission. For a hook, an approval only means that the
    // person is prompted, and they may still refuse.
    if call.attempt.approval.is_some() && call.attempt.session == actor.session {
        learned.marks.extend(provenance::of_approved(evaluation, &origin, args));
    }
    Ok(Release {
        bound: Binding {
            request: gate.paused_result_key(actor, digest),
            place: request.place().map(|place| format!("{place}.result")),
            definition: call.id.clone(),
            value: gate.pseudonyms().keyed("result", &[&text]),
            call: Some(call.id.clone()),
            restored: false,
        },
        receipt: Release::receipt_for(gate.pseudonyms(), actor, &text),
        edited_args: is_edited.then(|| args.to_string()),
        request_id: request.id.clone(),
        is_observed: request.observed,
        judged: evaluation.judge(subject)?,
        text,
        is_error,
        learned,
    })
}
