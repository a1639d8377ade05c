//! Calls whose outcome is unknown: noticing them, and settling them afterwards.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::{Value, json};

use super::{CallRequest, CallResult, CallStatus, Dispatch, Gate, Scope, Work};
use crate::audit::{Entry, Kind};
use crate::contract::{Effect, Error, Principal, Result, ToolResult, json};
use crate::ledger::{Approval, Call, CallState};

/// A call that may or may not have taken effect.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct UnknownEffect {
    /// What [`Gate::resolve`] takes.
    pub id: String,
    /// The tool.
    pub tool: String,
    /// What was sent, or null if that has been erased.
    pub args: Value,
    /// Whom it was for, unless that has been erased.
    pub principal: Option<Principal>,
    /// What to look for in the other system.
    pub idempotency_key: String,
    /// How the tool failed, or `None` if its process died.
    pub failure: Option<String>,
    /// The run that made it.
    pub run: Option<String>,
    /// When it was last sent.
    pub started: DateTime<Utc>,
    #[serde(skip)]
    attempt: u32,
}

/// What the other system says became of a call.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Resolution {
    /// It took effect. A repeat gets this result.
    Happened(ToolResult),
    /// It did not, and now never will. Its budget, business key and approval are given back.
    DidNotHappen,
}

impl Resolution {
    /// A person's word that it happened, with or without a result.
    pub(crate) fn confirmed(result: Option<String>) -> Self {
        Self::Happened(
            result.as_deref().unwrap_or("A person has confirmed that this call took effect.").into(),
        )
    }
}

impl UnknownEffect {
    fn of(call: Call) -> Self {
        let (args, principal, failure) = call.body.map_or((Value::Null, None, None), |body| {
            (body.args, Some(Arc::unwrap_or_clone(body.principal)), body.text)
        });
        let Call { id, tool, idempotency_key, run, started, attempt, .. } = call;
        Self { id, tool, args, principal, idempotency_key, failure, run, started, attempt }
    }

    /// The call as it was sent, for a probe to ask about.
    pub(crate) fn dispatch(&self, gate: &Gate) -> Option<Dispatch> {
        let Self { id, tool, args, principal, idempotency_key, .. } = self.clone();
        let scope = Box::new(Scope::of(principal.clone()?));
        let grant = gate.settings.privileges.grant(&scope.principal, &tool).ok()?.into();
        Some(Dispatch { id, tool, args, principal: principal?, idempotency_key, scope, grant })
    }
}

impl Gate {
    /// The calls that wait for a probe or a person, oldest first.
    pub fn unknown_effects(&self) -> Result<Vec<UnknownEffect>> {
        let (mut unknown, _) = self.transact(&Scope::of(Principal::new("")), |work| {
            let calls = work.tx.unsettled_calls()?.into_iter().map(|call| work.check_alive(call));
            calls.collect::<Result<Vec<_>>>()
        })?;
        unknown.retain(|call| call.state == CallState::Unknown && call.effect != Effect::Read);
        unknown.sort_by_key(|call| call.started);
        Ok(unknown.into_iter().map(UnknownEffect::of).collect())
    }

    /// Records a person's word on a call whose outcome is unknown.
    pub fn resolve(&self, id: &str, resolution: Resolution, by: &Principal) -> Result<()> {
        self.settings.approvals.check_identity(by)?;
        self.conclude(id, None, resolution, &Scope::of(by.clone()))
    }

    pub(crate) fn unknown_effect(&self, id: &str) -> Result<Option<UnknownEffect>> {
        let call = self.store.read(|tx| tx.call(id))?;
        Ok(call.filter(|call| call.state == CallState::Unknown).map(UnknownEffect::of))
    }

    /// Whether nothing of ours is still working on the attempt, as a tool that timed out may be.
    pub(crate) fn has_stopped(&self, effect: &UnknownEffect) -> Result<bool> {
        // As a writer, so that this brief hold of the lease is not mistaken for the tool's.
        self.store.write(|tx| {
            let call = tx.call(&effect.id)?.filter(|call| call.attempt == effect.attempt);
            call.map_or(Ok(true), |call| Ok(tx.store.try_lease(&call.lease())?.is_some()))
        })
    }

    /// Records a probe's answer, unless the call has been sent again since the probe was asked.
    pub(crate) fn reconcile(
        &self,
        effect: &UnknownEffect,
        resolution: Resolution,
        scope: &Scope,
    ) -> Result<()> {
        self.conclude(&effect.id, Some(effect.attempt), resolution, scope)
    }

    /// Whether a live process is still working on the call.
    pub(crate) fn is_in_flight(&self, id: &str, scope: &Scope) -> Result<bool> {
        let checked =
            self.transact(scope, |work| work.tx.call(id)?.map(|call| work.check_alive(call)).transpose())?;
        Ok(checked.0.is_some_and(|call| call.state == CallState::InFlight))
    }

    /// Closes a call of a run that will not go on, and says truthfully whether it ran.
    pub(crate) fn abandon(&self, request: &CallRequest, why: &str) -> Result<CallResult> {
        let (result, trace) = self.transact(&request.scope, |work| {
            work.abandon_approvals(request)?;
            let begun = work.tx.call(&request.id)?.is_some_and(|call| call.state == CallState::Suspended);
            let fate = if begun { "STOPPED part of the way through" } else { "NOT RUN" };
            let not_run = || CallResult::new(CallStatus::Failed, format!("{fate}: {why}"));
            Ok(work.own_call(request)?.map_or_else(not_run, |call| work.without_result(&call)))
        })?;
        Ok(result.after(trace))
    }

    fn conclude(
        &self,
        id: &str,
        probed_attempt: Option<u32>,
        resolution: Resolution,
        scope: &Scope,
    ) -> Result<()> {
        // Masked before it is stored, like any result.
        let text = match &resolution {
            Resolution::Happened(result) => self.mask_late_result(id, result)?,
            Resolution::DidNotHappen => None,
        };
        let concluded = self.transact(scope, |work| {
            let missing = || {
                Error::usage(format!("there is no call {id}; `seamgate effects list` shows those to resolve"))
            };
            let mut call = work.check_alive(work.tx.call(id)?.ok_or_else(missing)?)?;
            if call.state != CallState::Unknown
                || probed_attempt.is_some_and(|attempt| attempt != call.attempt)
            {
                let state = json::word(&call.state).replace('_', " ");
                return Err(Error::conflict(format!(
                    "{id} cannot be resolved: its state is \"{state}\", not \"unknown\""
                )));
            }
            if resolution == Resolution::DidNotHappen && work.tx.store.try_lease(&call.lease())?.is_none() {
                return Err(Error::conflict(format!(
                    "{id} is still running, and may yet happen; try again when it has stopped"
                )));
            }
            call.state = if resolution == Resolution::DidNotHappen {
                CallState::DidNotHappen
            } else {
                CallState::Done
            };
            if let Some(body) = &mut call.body {
                (body.text, body.is_error) = (text, false);
            }
            let source = if probed_attempt.is_some() { "probe" } else { "person" };
            work.log_outcome(&call, Some(json!({"source": source, "by": scope.principal})))?;
            work.tx.save_call(&call)?;
            if !call.stands() {
                work.restore_approval(&call, probed_attempt.is_none().then_some(&scope.principal))?;
            } else if call.session == scope.session_key(work.tx.store) {
                work.note_tool_ran(&call.tool)?;
            }
            Ok(())
        });
        concluded.map(drop)
    }

    fn mask_late_result(&self, id: &str, result: &ToolResult) -> Result<Option<String>> {
        let Some(Call { tool, body: Some(body), .. }) = self.store.read(|tx| tx.call(id))? else {
            return Ok(None);
        };
        let Ok(declared) = self.rules().catalog.find(&tool) else { return Ok(None) };
        let subject = self.rewrite_result(
            &Scope::of(body.principal),
            declared.describe(&body.args, &self.settings.workspace, None),
            result.text.clone(),
            false,
        )?;
        Ok(subject.get("/result/text").as_str().map(String::from))
    }
}

impl Work<'_> {
    /// The call, marked unknown if it is in flight and nobody holds its lease.
    pub(super) fn check_alive(&self, call: Call) -> Result<Call> {
        if call.hosted_until.is_some() {
            return self.check_lease(call);
        }
        if call.state == CallState::InFlight && self.tx.store.try_lease(&call.lease())?.is_some() {
            // Taking the other lease also removes the file that the dead process left.
            self.is_orphan(&call)?;
            return self.lapse(call, CallState::Unknown);
        }
        Ok(call)
    }

    /// Whether nobody is left to settle the call.
    pub(super) fn is_orphan(&self, call: &Call) -> Result<bool> {
        call.settler_lease().map_or(Ok(false), |name| Ok(self.tx.store.try_lease(&name)?.is_some()))
    }

    /// Records the state that `call` has reached, and gives back the budget of one that had no
    /// effect. `resolved` says who found that out, if it was not the tool itself.
    pub(super) fn log_outcome(&self, call: &Call, resolved: Option<Value>) -> Result<()> {
        if matches!(call.state, CallState::DidNotHappen | CallState::Suspended) {
            self.tx.refund(&call.id)?;
        }
        let resolved = resolved.unwrap_or_default();
        let probed = call.body.as_ref().filter(|_| resolved.get("source").is_some_and(|by| by == "probe"));
        let credential = probed
            .and_then(|body| self.gate.settings.privileges.grant(&body.principal, &call.tool).ok()?.name());
        self.record(Entry { credential, ..self.outcome_entry(call, true) }, &resolved)
    }

    pub(super) fn outcome_entry(&self, call: &Call, by_actor: bool) -> Entry {
        let entry = Entry {
            call: Some(call.id.clone()),
            tool: Some(call.tool.clone()),
            run: call.run.clone(),
            tenant: self
                .tx
                .store
                .tenant_pseudonym(call.body.as_ref().map_or("", |body| &body.principal.tenant)),
            session: call.session.clone(),
            step: None,
            ..self.entry(Kind::Outcome, &json::word(&call.state))
        };
        // Whoever notices that a process has died has no part in its call.
        if by_actor {
            entry
        } else {
            Entry { principal: Some(call.principal.clone()), identity: None, ..entry }
        }
    }

    /// Closes the requests for approval of a call in a run, or of its result.
    pub(super) fn abandon_approvals(&self, request: &CallRequest) -> Result<()> {
        for place in request.place().into_iter().flat_map(|place| [format!("{place}.result"), place]) {
            self.abandon_place(&place)?;
        }
        Ok(())
    }

    pub(super) fn abandon_place(&self, place: &str) -> Result<()> {
        self.tx.approval_at(place)?.filter(Approval::is_open).map_or(Ok(()), |open| self.close_approval(open))
    }
}
