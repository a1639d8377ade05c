//! Calls whose outcome is unknown: noticing them, probing them, and resolving them afterwards.

use std::sync::Arc;

use serde_json::json;

use super::settle::{log_outcome, outcome_entry};
use super::{
    CallResult, CallStatus, Command, Context, GateTx, Learned, RequestId, Scope, Step, ToolTerms, approvals,
    halts, session,
};
use crate::audit::{Entry, Kind};
use crate::contract::Error;
use crate::contract::text::clipped;
use crate::ledger::{Bearer, Call, CallState, Key, StoredBody};

pub(crate) fn no_such_call(id: &str) -> Error {
    Error::usage(format!(
        "there is no call {}; `seamgate effects list` shows those to resolve",
        clipped(id, 80)
    ))
}

/// The call, no longer in flight if its lease has ended.
pub(super) fn expire_if_dead(tx: &mut GateTx<'_>, call: Arc<Call>) -> Step<Arc<Call>> {
    if call.state != CallState::InFlight {
        return Ok(call);
    }
    match call.attempt.hosted_until {
        Some(until) if tx.view.now < until => Ok(call),
        // Only what may have moved money goes to a person.
        Some(_) if call.key.is_none() && tx.view.open_charges(&call.id)?.is_empty() => {
            lapse(tx, &call, CallState::Unsettled)
        }
        None if is_running(tx, &call)? => Ok(call),
        _ => lapse(tx, &call, CallState::Unknown),
    }
}

/// Whether a process of ours is still working on the latest attempt, as a tool that timed out may be.
fn is_running(tx: &GateTx<'_>, call: &Call) -> Step<bool> {
    call.runner_lease().map_or(Ok(false), |lease| tx.view.is_held(&lease))
}

fn expire_all(tx: &mut GateTx<'_>, calls: Vec<Arc<Call>>) -> Step<Vec<Arc<Call>>> {
    let key =
        |call: &Arc<Call>| call.runner_lease().map_or_else(|| Key::ChargesOf(call.id.clone()), Key::Lease);
    tx.view.require(calls.iter().map(key))?;
    calls.into_iter().map(|call| expire_if_dead(tx, call)).collect()
}

/// Records that nobody is left to settle `call`. The actor only noticed that, and has no part in it.
pub(super) fn lapse(tx: &mut GateTx<'_>, call: &Call, state: CallState) -> Step<Arc<Call>> {
    let call = tx.save_call(Call { state, ..call.clone() });
    let attempt = &call.attempt;
    let is_own = attempt.principal == tx.actor.principal
        && attempt.session == tx.actor.session
        && attempt.agent.as_deref() == tx.actor.scope.token_agent();
    let bearer = |id: &String| Bearer { id: id.clone(), name: String::new(), agent: attempt.agent.clone() };
    let owner = call.body().filter(|_| !is_own).map(|body| Scope {
        session: body.session.clone(),
        run: attempt.run.clone(),
        bearer: attempt.token.as_ref().map(bearer).map(Arc::new),
        ..Scope::of(Arc::clone(&body.principal))
    });
    let entry = Entry {
        principal: Some(attempt.principal.clone()),
        identity: None,
        token: attempt.token.clone(),
        ..outcome_entry(tx, &call)
    };
    let entry = if is_own { entry } else { Entry { agent: attempt.agent.clone(), parent: None, ..entry } };
    tx.record_about(owner, entry, &json!({"source": if call.is_hosted() { "host" } else { "lease" }}))?;
    Ok(call)
}

/// The call with this id, unless it is another tenant's.
fn visible_call(tx: &GateTx<'_>, id: &str) -> Step<Option<Arc<Call>>> {
    Ok(tx.view.call(id)?.filter(|call| tx.actor.sees_call(call)))
}

/// Ends those of these calls whose leases have ended, and gives the calls as they then are.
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
        /// Whether nothing of ours is still working on the attempt.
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
        // `on_event` rules take a record of this kind for a host's own, so they are not shown it.
        let credential = &self.tool.credential;
        let payload =
            json!({"name": "probe", "message": "", "principal": principal, "credential": credential});
        tx.append(entry, Some(payload.to_string()))?;
        Ok(ProbeAnswer::Permitted { has_stopped: !is_running(tx, &call)? })
    }
}

/// Records a probe's or a person's word on one attempt whose outcome is unknown.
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
    /// How that person knows, or an empty string.
    pub reason: String,
}

impl Command for Resolve {
    type Reply = ();
    const IS_URGENT: bool = true;

    fn keys(&self, _: &Context) -> Vec<Key> {
        vec![Key::Call(self.call.clone()), Key::ChargesOf(self.call.clone())]
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<()> {
        let (id, by) = (&self.call, &tx.actor.scope.principal);
        if !self.by_probe {
            tx.context.config.approvals.check_identity(by)?;
        }
        let stored = visible_call(tx, id)?.ok_or_else(|| no_such_call(id))?;
        let stored = expire_if_dead(tx, stored)?;
        let problem = if stored.state != CallState::Unknown {
            Some(format!("cannot be resolved: its state is \"{}\", not \"unknown\"", stored.state.in_words()))
        } else if stored.attempt.number != self.attempt {
            let (named, latest) = (self.attempt, stored.attempt.number);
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
        // "Did not happen" covers the attempts that were sent again, so a late "done" from one is an alert.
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

/// Closes a call of a run that will not go on, and says truthfully whether it ran.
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
        Ok(match self.request.standing_call(tx)? {
            Some(call) => CallResult::without_result(&call),
            None => CallResult::new(CallStatus::Failed, format!("{fate}: {}", self.why)),
        })
    }
}
