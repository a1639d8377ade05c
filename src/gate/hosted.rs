//! Calls that a host runs itself, such as a coding agent or a Python framework. The gate trusts it
//! to obey, and the log says so. Such a call outlives the process that admitted it, so it holds a
//! lease that ends at a time, and is settled by its id.

use serde_json::{Value, json};

use super::admit::{Decided, label_of};
use super::judge::Evaluation;
use super::settle::{Settlement, rewrite_result};
use super::{CallRequest, CallResult, CallStatus, Dispatch, Gate, HostId, Hosting, Scope, Trace};
use crate::audit::Kind;
use crate::chain::Decision;
use crate::contract::text::clipped;
use crate::contract::{Error, Principal, Result, ToolCall, ToolError, ToolResult, Verdict};
use crate::machine::{Log, Screen};

pub(crate) enum Hosted {
    /// The host is to run exactly this, and then settle it.
    Run(Box<Dispatch>, Trace),
    Answered(CallResult),
}

impl Gate {
    pub(crate) fn admit_hosted(&self, mut request: CallRequest, hosting: Hosting) -> Hosted {
        if let HostId::Identity(id) = &hosting.id {
            request.retry_id = Some(id.clone());
        }
        request.scope.hosting = Some(hosting);
        match self.admit_or_deny(request) {
            Decided::Granted(granted, _) => Hosted::Run(Box::new(granted.dispatch()), granted.trace),
            Decided::InFlight(result) | Decided::Answered(result) => Hosted::Answered(result),
        }
    }

    /// Logs an event of the host's own, which `on_event` rules then see.
    pub(crate) fn report(&self, scope: &Scope, name: &str, message: &str) -> Result<Trace> {
        let masked = self.redactor().and_then(|redactor| redactor.mask(message));
        let message = masked.as_deref().unwrap_or(message);
        let actor = self.actor(scope);
        let payload = json!({"name": name, "message": message, "principal": scope.principal});
        Ok(self.submit(&actor, Log::record(actor.entry(Kind::Event, Some("reported")), payload))?.1)
    }

    /// The id and the attempt of the latest call that was admitted in this scope under `id`.
    pub(crate) fn hosted_call(
        &self,
        scope: &Scope,
        id: &HostId,
        tool: &str,
        args: &Value,
    ) -> Result<Option<(String, Option<u32>)>> {
        let label = if let HostId::Label(label) = id { label.clone() } else { label_of(tool, args) };
        let name = self.caller_name(&self.actor(scope), &label);
        Ok(self.store().read_once(|tx| tx.call_by_alias(&name))?.map(|(call, attempt)| (call.id, attempt)))
    }

    /// Records the outcome of one of `principal`'s attempts of a hosted call: the attempt with this `number`,
    /// or else their latest. A late settlement still counts, unless the call has been resolved or sent again.
    /// A repeated settlement gets the same answer as the first.
    pub(crate) fn settle_hosted(
        &self,
        principal: &Principal,
        id: &str,
        number: Option<u32>,
        hosting: Hosting,
        outcome: Result<ToolResult, ToolError>,
    ) -> Result<CallResult> {
        let gate = self.with_frozen_rules();
        let requester = self.pseudonyms().principal(principal);
        let call = gate.call(id)?;
        let agent = self.bearer.as_ref().and_then(|bearer| bearer.agent.as_deref());
        let found = call.as_ref().and_then(|call| {
            let mut theirs = call.attempts().filter(|attempt| {
                attempt.is_hosted && attempt.principal == requester && attempt.agent.as_deref() == agent
            });
            Some((
                call,
                call.body()?,
                theirs.rfind(|attempt| number.is_none_or(|number| number == attempt.number))?.number,
            ))
        });
        let Some((call, body, attempt)) = found else {
            let which = number.map(|number| format!("attempt {number} of a ")).unwrap_or_default();
            return Err(Error::missing(format!(
                "{} has no {which}call {} to settle",
                principal.id,
                clipped(id, 80)
            )));
        };

        let session = body.earlier_sessions.get(&attempt).unwrap_or(&body.session).clone();
        let scope = Scope { session, hosting: Some(hosting), ..Scope::of(principal.clone()) };
        let mut request =
            CallRequest::within(scope, ToolCall::new("", &call.tool, "")).in_folder(body.folder.clone());
        request.id = call.request_id().into();
        let settlement = Settlement {
            request: &request,
            actor: &gate.actor(&request.scope),
            call,
            attempt,
            is_ambiguous: number.is_none() && call.has_several_attempts_by(&requester),
            described: &gate.find_or_unknown(&call.tool).describe(
                &body.args,
                &gate.settings().workspace,
                body.folder.as_deref(),
            ),
            body: &body.with_args(()),
        };
        gate.settle_attempt(&settlement, outcome)
    }

    /// Passes a result through `after_tool` although no admitted call is waiting for it. The result is not
    /// stored and so cannot wait for approval: a pause withholds it.
    pub(crate) fn screen(&self, request: &CallRequest, result: ToolResult) -> Result<CallResult> {
        let gate = self.with_frozen_rules();
        let parsed = gate.parse_leniently(request);
        let ToolResult { text, is_error, .. } = result.within_limit();
        let described =
            parsed.tool.describe(&parsed.args, &gate.settings().workspace, request.folder.as_deref());
        let (decision, text, trace) =
            gate.screen_text(request, |_| Ok(described.clone()), &text, is_error, false)?;
        let screened = match decision.verdict {
            Verdict::Allow => {
                CallResult::new(if is_error { CallStatus::Failed } else { CallStatus::Done }, text)
            }
            _ => CallResult::denied(&decision),
        };
        Ok(screened.after(trace))
    }

    /// Passes a tool's notification, such as a progress message, through `after_tool`, and returns the text
    /// that may be shown. Policies remember nothing from it, and a pause withholds it. A denial is returned
    /// as the error.
    #[cfg(feature = "mcp")]
    pub(crate) fn screen_server_message(&self, request: &CallRequest, text: String) -> Result<String> {
        use crate::contract::Seam;

        // Policies from the store cannot take this shortcut, because only a decision notices a newly
        // published bundle.
        if !self.watches(Seam::AfterTool) && !self.rules().are_from_store() {
            return Ok(self.redactor().and_then(|redactor| redactor.mask(&text)).unwrap_or(text));
        }
        let parsed = self.parse(request).map_err(|refusal| Error::forbidden(refusal.claim.text()))?;
        let describe = |evaluation: &mut Evaluation<'_>| {
            // The look-ups matter here only if an edit of the arguments may depend on them.
            let skips_lookups = !evaluation.rules.chain.rewrites(Seam::BeforeTool);
            let request = CallRequest { skips_lookups, ..request.clone() };
            let mut fields = super::admit::rewrite_call(evaluation, &request, &parsed)?.fields;
            fields.as_object_mut().map(|fields| fields.remove("lookups"));
            Ok(fields)
        };
        match self.screen_text(request, describe, &text, false, true)? {
            (Decision { verdict: Verdict::Allow, .. }, text, _) => Ok(text),
            (decision, ..) => {
                Err(Error::forbidden(format!("DENIED by policy: {}", decision.reasons.join("; "))))
            }
        }
    }

    /// Returns the decision, and the text as it was judged.
    fn screen_text(
        &self,
        request: &CallRequest,
        describe: impl Fn(&mut Evaluation<'_>) -> Result<Value>,
        text: &str,
        is_error: bool,
        is_notification: bool,
    ) -> Result<(Decision, String, Trace)> {
        let name = &request.call.name;
        let mut judged_text = String::new();
        let (decision, trace) = self.decide(&self.actor(&request.scope), |evaluation| {
            let described = describe(evaluation)?;
            let subject = rewrite_result(evaluation, described, text.into(), is_error)?;
            judged_text = subject.get("/result/text").as_str().unwrap_or_default().into();
            let tool = evaluation.rules.catalog.find(name).ok().map(|_| name.clone());
            Ok(Screen { judged: evaluation.judge(subject)?, tool, is_notification })
        })?;
        Ok((decision, judged_text, trace))
    }
}
