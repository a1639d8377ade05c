//! Calls whose outcome is unknown: noticing them, probing them, and resolving them afterwards.

use std::sync::Arc;

use serde_json::json;

use super::outcome::{expire_if_dead, is_running, log_outcome, no_such_call};
use super::{
    CallResult, CallStatus, Command, Context, GateTx, Learned, RequestId, Step, ToolTerms, approvals, halts,
    session,
};
use crate::audit::{Entry, Kind};
use crate::contract::Error;
use crate::ledger::{Call, CallState, Key, StoredBody};

fn expire_all(tx: &mut GateTx<'_>, calls: Vec<Arc<Call>>) -> Step<Vec<Arc<Call>>> {
    let key =
        |call: &Arc<Call>| call.runner_lease().map_or_else(|| Key::ChargesOf(call.id.clone()), Key::Lease);
    tx.view.require(calls.iter().map(key))?;
    calls.into_iter().map(|call| expire_if_dead(tx, call)).collect()
}

/// The call with this id, unless it is another tenant's.
fn visible_call(tx: &GateTx<'_>, id: &str) -> Step<Option<Arc<Call>>> {
    Ok(tx.view.call(id)?.filter(|call| tx.actor.sees_call(call)))
}

/// Expires those of the listed calls whose leases have ended, and returns all the calls in their new states.
pub(crate) struct Expire(pub Vec<String>);

impl Command for Expire {
    type Reply = Vec<Arc<Call>>;

    fn keys(&self, _: &Context) -> Vec<Key> {
        self.0.iter().cloned().map(Key::Call).collect()
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<Self::Reply> {
        let calls = self.0.iter().map(|id| visible_call(tx, id)).collect::<Step<Vec<_>>>()?;
        expire_all(tx, calls.into_iter().flatten().collect())
    }
}

/// Asks to run a tool's reconcile probe. A probe reaches the other system, so it obeys halts and is logged.
pub(crate) struct BeginProbe {
    /// The call as it was read before the lock.
    pub call: Arc<Call>,
    pub tool: ToolTerms,
}

pub(crate) enum ProbeAnswer {
    Permitted {
        /// Whether every Seamgate process has stopped working on the attempt.
        has_stopped: bool,
    },
    Refused(String),
    NotUnknown,
}

impl Command for BeginProbe {
    type Reply = ProbeAnswer;

    fn keys(&self, _: &Context) -> Vec<Key> {
        let lease = self.call.runner_lease().map(Key::Lease);
        self.tool.keys().chain([Key::Call(self.call.id.clone())]).chain(lease).collect()
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<ProbeAnswer> {
        let is_as_read = |call: &Arc<Call>| {
            call.state == CallState::Unknown
                && call.attempt.number == self.call.attempt.number
                && call.body.is_some()
        };
        let Some(call) = visible_call(tx, &self.call.id)?.filter(is_as_read) else {
            return Ok(ProbeAnswer::NotUnknown);
        };
        let principal = &tx.actor.scope.principal;
        let mut refusals = self.tool.refusals(tx, principal)?;
        // The probe runs with the name and the credential of whoever made the attempt.
        if let Some(body) = self.call.body() {
            refusals.extend(halts::refusals(tx, &body.principal, None)?);
        }
        if let Some(refusal) = refusals.first() {
            return Ok(ProbeAnswer::Refused(refusal.claim.text()));
        }
        let entry = Entry {
            call: Some(call.id.clone()),
            tool: Some(call.tool.clone()),
            ..tx.actor.entry(Kind::Event, Some("probe"))
        };
        // `on_event` is not shown this record, because rules treat records of this kind as events that a host
        // reported.
        let credential = &self.tool.credential;
        let payload =
            json!({"name": "probe", "message": "", "principal": principal, "credential": credential});
        tx.append(entry, Some(payload.to_string()))?;
        Ok(ProbeAnswer::Permitted { has_stopped: !is_running(tx, &call)? })
    }
}

/// Records a probe's or a person's resolution of one attempt whose outcome is unknown.
pub(crate) struct Resolve {
    pub call: String,
    pub attempt: u32,
    pub happened: bool,
    /// The call's body, now with the result if there is one.
    pub body: Option<Arc<StoredBody>>,
    pub by_probe: bool,
    /// The name of the probe's credential.
    pub credential: Option<String>,
    /// The result that a person gave, after masking, for the log.
    pub result: Option<String>,
    /// The evidence that the person gives, or an empty string.
    pub reason: String,
}

impl Command for Resolve {
    type Reply = ();
    const IS_URGENT: bool = true;

    fn keys(&self, _: &Context) -> Vec<Key> {
        vec![Key::Call(self.call.clone()), Key::ChargesOf(self.call.clone())]
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<()> {
        let id = &self.call;
        let by = &tx.actor.scope.principal;
        if !self.by_probe {
            tx.context.config.approvals.check_identity(by)?;
        }
        let stored = visible_call(tx, id)?.ok_or_else(|| no_such_call(id))?;
        let stored = expire_if_dead(tx, stored)?;
        let problem = if stored.state != CallState::Unknown {
            Some(format!("cannot be resolved: its state is \"{}\", not \"unknown\"", stored.state.in_words()))
        } else if stored.attempt.number != self.attempt {
            let named = self.attempt;
            let latest = stored.attempt.number;
            Some(match (1..latest).contains(&named) {
                true => format!(
                    "has been sent again since attempt {named}; check the other system again, and answer for attempt {latest}"
                ),
                false => format!("has no attempt {named}; its latest is attempt {latest}"),
            })
        } else if !self.happened && is_running(tx, &stored)? {
            Some("is still running, and may yet happen; try again when it has stopped".into())
        } else {
            None
        };
        if let Some(problem) = problem {
            return Err(Error::conflict(format!("{id} {problem}")).into());
        }

        let state = if self.happened { CallState::Done } else { CallState::DidNotHappen };
        // A call that has been erased stays erased.
        let body = stored.body.as_ref().and(self.body.clone());
        let about = Entry { credential: self.credential.clone(), ..Entry::default() };
        let payload = match self.by_probe {
            true => json!({"source": "probe", "by": by}),
            false => json!({
                "source": "person", "by": by, "attempt": self.attempt, "reason": self.reason,
                "result": body.as_ref().and(self.result.as_ref()),
            }),
        };
        let mut call = Call { state, body, ..Call::clone(&stored) };
        // "Did not happen" also covers the earlier attempts that were resent, so that a late "done" from one
        // of them raises an alert.
        if !self.happened {
            let resent = call.earlier.iter_mut().filter(|attempt| attempt.state == CallState::Unknown);
            resent.for_each(|attempt| attempt.state = CallState::DidNotHappen);
        }
        let call = tx.save_call(call);
        log_outcome(tx, &call, about, &payload)?;
        if !self.happened {
            approvals::give_back(tx, &call, (!self.by_probe).then_some(by))
        } else if call.attempt.session == tx.actor.session {
            session::learn(tx, &Learned::tool_ran(&call.tool))
        } else {
            Ok(())
        }
    }
}

/// Closes a call whose run will not continue. The reply says whether the call ran.
pub(crate) struct Abandon {
    pub request: RequestId,
    pub why: String,
}

impl Command for Abandon {
    type Reply = CallResult;

    fn keys(&self, _: &Context) -> Vec<Key> {
        self.request
            .keys()
            .into_iter()
            .chain(self.request.places().into_iter().map(Key::ApprovalAt))
            .collect()
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<CallResult> {
        approvals::close_at(tx, &self.request.places())?;
        let has_begun = self.request.call(tx)?.is_some_and(|call| call.state == CallState::Suspended);
        let fate = if has_begun { "STOPPED part of the way through" } else { "NOT RUN" };
        Ok(match self.request.existing_call(tx)? {
            Some(call) => CallResult::without_result(&call),
            None => CallResult::new(CallStatus::Failed, format!("{fate}: {}", self.why)),
        })
    }
}
