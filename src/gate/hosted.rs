//! Calls that a host runs itself, such as a coding agent or a Python framework. The gate trusts it
//! to obey, and the log says so. Such a call outlives the process that admitted it, so it holds a
//! lease that ends at a time, and is settled by its id.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};

use super::admit::Parsed;
use super::{Admission, CallRequest, CallResult, CallStatus, Dispatch, Gate, Scope, Trace, Work};
use crate::audit::{Entry, Kind};
use crate::contract::text::clipped;
use crate::contract::{Error, Principal, Result, Seam, ToolError, ToolResult, Verdict};
use crate::ledger::{Call, CallState};

/// The terms on which a host asks.
#[derive(Debug, Clone)]
pub(crate) struct Hosting {
    /// How long it may take to settle a call.
    pub lease: Duration,
    pub id: HostId,
}

/// What the host calls a call.
#[derive(Debug, Clone)]
pub(crate) enum HostId {
    None,
    /// It settles the call by this name, and may use the name again for another.
    Label(String),
    /// The same id with the same arguments is the same call, asked for again after a crash.
    Identity(String),
}

pub(crate) enum Hosted {
    /// The host is to run exactly this, and then settle it.
    Run(Box<Dispatch>, Trace),
    Answered(CallResult),
}

impl Hosting {
    pub(super) fn deadline(&self, now: DateTime<Utc>) -> DateTime<Utc> {
        let lease = TimeDelta::from_std(self.lease).ok();
        lease.and_then(|lease| now.checked_add_signed(lease)).unwrap_or(now)
    }
}

impl Gate {
    pub(crate) fn admit_hosted(&self, request: CallRequest, hosting: Hosting) -> Hosted {
        let gate = self.pin();
        let mut request = gate.named_by_host(request, &hosting.id);
        request.scope.hosting = Some(hosting);
        match gate.admit(request) {
            Admission::Permitted(permit, ticket) => Hosted::Run(Box::new(permit.spend().0), ticket.trace),
            Admission::InFlight(result) | Admission::Answered(result) => Hosted::Answered(result),
        }
    }

    /// Gives `request` the same id each time, if `id` is an identity.
    pub(crate) fn named_by_host(&self, mut request: CallRequest, id: &HostId) -> CallRequest {
        if let (HostId::Identity(id), Ok(parsed)) = (id, self.parse(&request)) {
            let name = format!("{id}/{}", parsed.digest);
            request.id = format!("call_{}", self.host_key(&request.scope, &name));
        }
        request
    }

    /// Logs an event of the host's own, which `on_event` rules then see.
    pub(crate) fn report(&self, scope: &Scope, name: &str, message: &str) -> Result<Trace> {
        let masked = self.redactor().and_then(|redactor| redactor.mask(message));
        let message = masked.as_deref().unwrap_or(message);
        let payload = json!({"name": name, "message": message, "principal": scope.principal});
        Ok(self.transact(scope, |work| work.record(work.entry(Kind::Event, "reported"), &payload))?.1)
    }

    /// The id of the latest call that was admitted in this scope with [`HostId::Label`].
    pub(crate) fn hosted_call(&self, scope: &Scope, label: &str) -> Result<Option<String>> {
        Ok(self.store.read(|tx| tx.call_by_alias(&self.host_key(scope, label)))?.map(|call| call.id))
    }

    /// Records what became of one of `principal`'s hosted calls. A late answer still counts, unless
    /// someone has resolved the call, and a second one gets what the first did.
    pub(crate) fn settle_hosted(
        &self,
        principal: &Principal,
        id: &str,
        hosting: Hosting,
        outcome: Result<ToolResult, ToolError>,
    ) -> Result<CallResult> {
        let gate = self.pin();
        let is_theirs =
            |call: &Call| call.hosted_until.is_some() && call.principal == self.store.pseudonym(principal);
        let call = self.store.read(|tx| tx.call(id))?.filter(is_theirs);
        let Some((call, body)) = call.and_then(|call| Some((call.clone(), call.body?))) else {
            return Err(Error::missing(format!(
                "{} has no call {} to settle",
                principal.id,
                clipped(id, 80)
            )));
        };
        let mut request = CallRequest::new(principal.clone(), &call.tool, &body.args).in_folder(body.folder);
        (request.id, request.scope.session, request.scope.hosting) = (id.into(), body.session, Some(hosting));
        let parsed = gate.parsed(&request, gate.find_or_unknown(&call.tool), body.args);
        let is_told = match call.state {
            CallState::Done => true,
            CallState::DidNotHappen | CallState::Failed => outcome.is_err(),
            _ => false,
        };
        match call.state {
            _ if call.awaits_an_answer() => {
                gate.try_settle(&request, call, gate.describe(&parsed, &parsed.args), outcome)
            }
            _ if is_told && body.text.is_some() => {
                gate.release_stored(&Parsed { digest: call.request.clone(), ..parsed }, &call)
            }
            // Its key and budget have been given back, so someone must hear that it ran after all.
            CallState::DidNotHappen if outcome.is_ok() => {
                let answered = Call { state: CallState::Done, ..call };
                let (_, trace) = gate.transact(&request.scope, |work| work.too_late(&answered))?;
                Ok(gate.screen(&request, outcome.unwrap_or_default())?.after(trace))
            }
            _ => gate.screen(&request, outcome.unwrap_or_else(|error| ToolResult::error(error.message))),
        }
    }

    /// Passes a result through `after_tool` although no call of ours waits for it. Nothing can be
    /// held, so a pause withholds it.
    pub(crate) fn screen(&self, request: &CallRequest, result: ToolResult) -> Result<CallResult> {
        let gate = self.pin();
        let parsed = gate.salvage(request);
        let ToolResult { text, is_error, .. } = result.within_limit();
        let subject =
            gate.rewrite_result(&request.scope, gate.describe(&parsed, &parsed.args), text, is_error)?;
        let tool = gate.rules().catalog.find(&request.call.name).ok().map(|_| request.call.name.clone());
        let (decision, trace) = gate.transact(&request.scope, |work| {
            let judged = work.judge(&subject)?;
            let ruling = work.rule(&judged, None)?;
            work.log_decision(&judged, &ruling, Entry { tool, ..Entry::default() })?;
            if ruling.decision.verdict == Verdict::Allow {
                work.remember(&ruling.decision)?;
            }
            Ok(ruling.decision)
        })?;
        let text = subject.get("/result/text").as_str().unwrap_or_default();
        let screened = match decision.verdict {
            Verdict::Allow => {
                CallResult::new(if is_error { CallStatus::Failed } else { CallStatus::Done }, text)
            }
            _ => CallResult::denied(&decision),
        };
        Ok(screened.after(trace))
    }

    fn host_key(&self, scope: &Scope, name: &str) -> String {
        scope.request_key(&self.store, Seam::BeforeTool, name)
    }
}

impl Work<'_> {
    /// Lets the host find `call` by the name that it gave it.
    pub(super) fn label(&self, call: &Call) -> Result<()> {
        match &self.scope.hosting {
            Some(Hosting { id: HostId::Label(label), .. }) => {
                self.tx.alias_call(&self.gate.host_key(self.scope, label), &call.id)
            }
            _ => Ok(()),
        }
    }

    /// Ends a hosted call's lease if its time is up. Only what may have moved money goes to a person.
    pub(super) fn check_lease(&self, call: Call) -> Result<Call> {
        if call.state != CallState::InFlight || call.hosted_until.is_some_and(|until| self.tx.now < until) {
            return Ok(call);
        }
        let matters = call.key.is_some() || self.tx.is_charged(&call.id)?;
        self.lapse(call, if matters { CallState::Unknown } else { CallState::Unsettled })
    }

    /// A host that asks for the very same call again has lost its first attempt.
    pub(super) fn check_retried(&self, call: Call, request: &CallRequest) -> Result<Call> {
        let lost = matches!(call.state, CallState::InFlight | CallState::Unsettled);
        if lost && call.hosted_until.is_some() && call.id == request.id {
            return self.lapse(call, CallState::Unknown);
        }
        Ok(call)
    }

    /// Ends the leases that are up, since no process is left to do it for each.
    pub(super) fn end_lapsed_leases(&self) -> Result<()> {
        self.tx.lapsed_calls()?.into_iter().try_for_each(|call| self.check_lease(call).map(drop))
    }

    pub(super) fn lapse(&self, call: Call, state: CallState) -> Result<Call> {
        let call = Call { state, ..call };
        self.tx.save_call(&call)?;
        let source: Value = if call.hosted_until.is_some() { "host" } else { "lease" }.into();
        // Whoever notices may be of another tenant, so `on_event` is shown the call's own principal.
        let scope = call.body.as_ref().map_or_else(
            || self.scope.clone(),
            |body| Scope {
                session: body.session.clone(),
                run: call.run.clone(),
                ..Scope::of(body.principal.clone())
            },
        );
        let is_own = call.session == self.scope.session_key(self.tx.store)
            && call.principal == self.tx.store.pseudonym(&self.scope.principal);
        let theirs =
            Work { scope: if is_own { self.scope } else { &scope }, trace: Default::default(), ..*self };
        theirs.record(self.outcome_entry(&call, false), &json!({"source": source}))?;
        self.trace.borrow_mut().alerts.extend(theirs.trace.into_inner().alerts);
        Ok(call)
    }
}
