//! Calls whose outcome is unknown: noticing them, and settling them afterwards.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;

use super::judge::Evaluation;
use super::settle::rewrite_result;
use super::{CallRequest, CallResult, Dispatch, Gate, Scope};
use crate::contract::text::clipped;
use crate::contract::{Effect, Principal, Result, Seam, ToolResult};
use crate::ledger::{Call, CallBody, CallState, StoredBody};
use crate::machine::{Abandon, BeginProbe, Expire, ProbeAnswer, Resolve, ToolTerms, no_such_call};

/// How many calls of dead processes one command expires. The limit keeps it from holding the lock for long.
const EXPIRED_AT_ONCE: usize = 64;
/// How much of the result that a person gives is logged with their answer.
const LOGGED_RESULT_CHARS: usize = 4000;

/// The state of this gate's sweep, which expires hosted calls that were never settled.
#[derive(Default)]
pub(super) struct LapsedCallSweep {
    is_being_ended: AtomicBool,
    may_use_thread: AtomicBool,
}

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
    /// The number of that attempt, which [`Gate::resolve_attempt`] takes.
    pub attempt: u32,
    /// Whether it has a business key, so that a new call for the same effect would not run.
    #[serde(skip)]
    pub(crate) has_key: bool,
}

/// The calls whose outcome is not known yet.
pub(crate) struct OpenCalls {
    /// Oldest first.
    pub unknown: Vec<UnknownEffect>,
    /// How many are still running.
    pub in_flight: usize,
}

/// A person's resolution of a call whose outcome is unknown.
pub(crate) struct ManualResolution {
    pub resolution: Resolution,
    /// The attempt that they checked, or `None` for whichever is the latest.
    pub attempt: Option<u32>,
    /// The evidence that they give, or an empty string.
    pub reason: String,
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
    /// A person's confirmation that the call took effect, with or without a result.
    pub(crate) fn confirmed(result: Option<String>) -> Self {
        Self::Happened(
            result.as_deref().unwrap_or("A person has confirmed that this call took effect.").into(),
        )
    }
}

/// The gate's answer to a request to run a tool's reconcile probe.
pub(crate) enum Probing {
    Permitted(Box<ProbePermit>),
    /// The probe may not run. The text gives the reason, such as a halt.
    Refused(String),
    /// Someone has settled the call meanwhile.
    NotUnknown,
}

/// The right to run a probe once. It exists only after the probe's record is committed.
pub(crate) struct ProbePermit {
    pub effect: UnknownEffect,
    /// The call as it was sent.
    pub dispatch: Dispatch,
    /// Whether every Seamgate process has stopped working on the attempt. A tool that timed out may still be
    /// running.
    pub has_stopped: bool,
}

impl UnknownEffect {
    fn of(call: &Call) -> Self {
        let body = call.body();
        Self {
            id: call.id.clone(),
            tool: call.tool.clone(),
            args: body.map(|body| body.args.clone()).unwrap_or_default(),
            principal: body.map(|body| Principal::clone(&body.principal)),
            idempotency_key: call.idempotency_key.clone(),
            failure: body.and_then(|body| body.text.clone()),
            run: call.attempt.run.clone(),
            started: call.attempt.started,
            attempt: call.attempt.number,
            has_key: call.key.is_some(),
        }
    }
}

impl Gate {
    /// The calls that wait for a probe or a person, oldest first.
    pub fn unknown_effects(&self) -> Result<Vec<UnknownEffect>> {
        Ok(self.open_calls()?.unknown)
    }

    pub(crate) fn open_calls(&self) -> Result<OpenCalls> {
        let system_actor = self.system_actor();
        let mut in_flight = 0;
        let mut calls = Vec::new();
        let mut dead = Vec::new();
        self.store().read(|tx| {
            let mut unsettled = tx.unsettled_calls()?;
            unsettled.retain(|call| system_actor.sees_call(call));
            let running = tx.running_among(&unsettled)?;
            for call in unsettled {
                match call.state {
                    CallState::InFlight if running.contains(&call.id) => in_flight += 1,
                    CallState::InFlight => dead.push(call.id),
                    _ => calls.push(Arc::new(call)),
                }
            }
            Ok(())
        })?;
        // Only under the lock is it possible to distinguish a call whose process has died from one that has
        // just been settled.
        for ids in dead.chunks(EXPIRED_AT_ONCE) {
            calls.extend(self.submit(&system_actor, Expire(ids.into()))?.0);
        }
        calls.retain(|call| call.state == CallState::Unknown && call.effect != Effect::Read);
        calls.sort_by_key(|call| call.attempt.started);
        Ok(OpenCalls { unknown: calls.iter().map(|call| UnknownEffect::of(call)).collect(), in_flight })
    }

    /// Expires lapsed calls on a background thread, so that no request waits while `on_event` is asked about
    /// other tenants' calls. Use it only in a process that lives long enough for the thread to finish.
    #[cfg(feature = "server")]
    pub(crate) fn expire_calls_in_background(&self) {
        self.shared.lapsed_calls.may_use_thread.store(true, Ordering::Relaxed);
    }

    /// Expires these hosted calls, whose leases have ended. No process is left to do that for each of them.
    /// If it fails, a later request finds the calls again.
    pub(super) fn expire_lapsed_calls(&self, ids: Vec<String>) {
        let state = &self.shared.lapsed_calls;
        if ids.is_empty() || state.is_being_ended.swap(true, Ordering::Relaxed) {
            return;
        }
        let gate = Self { confined_to: None, bearer: None, ..self.clone() };
        let expire = move || {
            let _ = gate.submit(&gate.system_actor(), Expire(ids));
            gate.shared.lapsed_calls.is_being_ended.store(false, Ordering::Relaxed);
        };
        if !(state.may_use_thread.load(Ordering::Relaxed) && self.watches(Seam::OnEvent)) {
            expire();
        } else if std::thread::Builder::new().spawn(expire).is_err() {
            state.is_being_ended.store(false, Ordering::Relaxed);
        }
    }

    /// Records a person's resolution of the latest attempt of a call whose outcome is unknown. If the call
    /// may have been sent again since they checked, use [`resolve_attempt`](Self::resolve_attempt).
    pub fn resolve(&self, id: &str, resolution: Resolution, by: &Principal) -> Result<()> {
        self.resolve_call(id, ManualResolution { resolution, attempt: None, reason: String::new() }, by)
            .map(drop)
    }

    /// Records a person's resolution of one attempt. It is refused if the call has been sent again since.
    pub fn resolve_attempt(
        &self,
        id: &str,
        attempt: u32,
        resolution: Resolution,
        by: &Principal,
    ) -> Result<()> {
        let manual = ManualResolution { resolution, attempt: Some(attempt), reason: String::new() };
        self.resolve_call(id, manual, by).map(drop)
    }

    /// Records a person's resolution, and returns the call as it was before.
    pub(crate) fn resolve_call(&self, id: &str, manual: ManualResolution, by: &Principal) -> Result<Call> {
        self.settings().approvals.check_identity(by)?;
        let call = self.call(id)?.ok_or_else(|| no_such_call(id))?;
        let resolve = Resolve {
            attempt: manual.attempt.unwrap_or(call.attempt.number),
            reason: manual.reason,
            ..self.resolution_of(&call, manual.resolution)?
        };
        self.submit(&self.actor(&Scope::of(by.clone())), resolve).map(|_| call)
    }

    /// The call with this id, unless it is another tenant's.
    pub(crate) fn call(&self, id: &str) -> Result<Option<Call>> {
        let call = self.store().read_once(|tx| tx.call(id))?;
        Ok(call.filter(|call| self.confined_to.is_none() || self.system_actor().sees_call(call)))
    }

    pub(crate) fn is_unknown(&self, id: &str) -> Result<bool> {
        Ok(self.call(id)?.is_some_and(|call| call.state == CallState::Unknown))
    }

    /// Whether a live process is still working on the call. Asking takes no lock.
    pub(crate) fn is_in_flight(&self, id: &str) -> Result<bool> {
        self.store().read_once(|tx| {
            let in_flight = tx.call(id)?.filter(|call| call.state == CallState::InFlight);
            Ok(!tx.running_among(in_flight.as_slice())?.is_empty())
        })
    }

    /// Asks to run the reconcile probe of a call whose outcome is unknown.
    pub(crate) fn begin_probe(&self, id: &str, scope: &Scope) -> Result<Probing> {
        let Some(call) = self.call(id)?.filter(|call| call.state == CallState::Unknown).map(Arc::new) else {
            return Ok(Probing::NotUnknown);
        };
        let Some(body) = call.body() else {
            return Ok(Probing::Refused("the call's arguments have been erased".into()));
        };
        let grant = match self.settings().privileges.grant(&body.principal, &call.tool) {
            Ok(grant) => grant,
            Err(refusal) => return Ok(Probing::Refused(refusal.claim.text())),
        };
        let tool = ToolTerms { credential: grant.name(), ..self.find_or_unknown(&call.tool).terms() };
        Ok(match self.submit(&self.actor(scope), BeginProbe { call: Arc::clone(&call), tool })?.0 {
            ProbeAnswer::NotUnknown => Probing::NotUnknown,
            ProbeAnswer::Refused(reason) => Probing::Refused(reason),
            ProbeAnswer::Permitted { has_stopped } => {
                let dispatch =
                    Dispatch::of(&call, body.args.clone(), Scope::of(Arc::clone(&body.principal)), grant);
                Probing::Permitted(Box::new(ProbePermit {
                    effect: UnknownEffect::of(&call),
                    dispatch,
                    has_stopped,
                }))
            }
        })
    }

    /// Records a probe's answer, unless the call has been sent again since the probe was asked.
    pub(crate) fn reconcile(
        &self,
        effect: &UnknownEffect,
        resolution: Resolution,
        scope: &Scope,
    ) -> Result<()> {
        let call = self.call(&effect.id)?.ok_or_else(|| no_such_call(&effect.id))?;
        let grant =
            call.body().and_then(|body| self.settings().privileges.grant(&body.principal, &call.tool).ok());
        let resolve = Resolve {
            attempt: effect.attempt,
            by_probe: true,
            credential: grant.and_then(|grant| grant.name()),
            ..self.resolution_of(&call, resolution)?
        };
        self.submit(&self.actor(scope), resolve).map(drop)
    }

    /// Closes a call whose run will not continue. The result says whether the call ran.
    pub(crate) fn abandon(&self, request: &CallRequest, why: &str) -> Result<CallResult> {
        let abandon = Abandon { request: request.identity(false), why: why.into() };
        let (result, trace) = self.submit(&self.actor(&request.scope), abandon)?;
        Ok(result.after(trace))
    }

    fn resolution_of(&self, call: &Call, resolution: Resolution) -> Result<Resolve> {
        let result = if let Resolution::Happened(result) = resolution { Some(result) } else { None };
        let happened = result.is_some();
        let masked =
            call.body().zip(result).map(|(body, result)| self.mask_late_result(&call.tool, body, result));
        let text = masked.transpose()?.flatten();
        let result = text.as_deref().map(|text| clipped(text, LOGGED_RESULT_CHARS));
        let body = call.body().map(|body| StoredBody::of(&CallBody { text, ..body.with_args(&body.args) }));
        Ok(Resolve {
            call: call.id.clone(),
            attempt: call.attempt.number,
            happened,
            body,
            by_probe: false,
            credential: None,
            result,
            reason: String::new(),
        })
    }

    /// A result that comes with a resolution is masked before it is stored, like any other.
    fn mask_late_result(&self, tool: &str, body: &CallBody, result: ToolResult) -> Result<Option<String>> {
        let Ok(declared) = self.rules().catalog.find(tool) else { return Ok(None) };
        let described = declared.describe(&body.args, &self.settings().workspace, None);
        let requester = self.actor(&Scope::of(Arc::clone(&body.principal)));
        let subject =
            rewrite_result(&mut Evaluation::new(self, &requester, None), described, result.text, false)?;
        Ok(subject.get("/result/text").as_str().map(String::from))
    }
}
