//! Recording a call's outcome, including the unknown outcome of a call whose lease has ended.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{GateTx, Scope, Step, budgets};
use crate::audit::{Entry, Kind};
use crate::contract::text::clipped;
use crate::contract::{Error, json};
use crate::ledger::{Bearer, Call, CallState};

pub(crate) fn no_such_call(id: &str) -> Error {
    Error::usage(format!(
        "there is no call {}; `seamgate effects list` shows those to resolve",
        clipped(id, 80)
    ))
}

/// Records the state that `call` has reached, and gives back the budget of one that had no effect.
/// `about` may name the credential of a probe, or say that the answer was an error.
pub(super) fn log_outcome(tx: &mut GateTx<'_>, call: &Call, about: Entry, payload: &Value) -> Step<()> {
    if matches!(call.state, CallState::DidNotHappen | CallState::Suspended) {
        budgets::refund(tx, &call.id)?;
    }
    let by_hand = payload.get("source").is_some_and(|source| source == "person");
    tx.record(
        Entry { credential: about.credential, error: about.error, by_hand, ..outcome_entry(tx, call) },
        payload,
    )
}

fn outcome_entry(tx: &GateTx<'_>, call: &Call) -> Entry {
    let tenant = match call.attempt.principal == tx.actor.principal {
        true => tx.actor.tenant.clone(),
        false => call
            .body()
            .map_or(call.attempt.tenant.clone(), |body| tx.pseudonyms().tenant(&body.principal.tenant)),
    };
    Entry {
        call: Some(call.id.clone()),
        tool: Some(call.tool.clone()),
        run: call.attempt.run.clone(),
        approval: call.attempt.approval.clone(),
        tenant,
        session: call.attempt.session.clone(),
        step: None,
        ..tx.actor.entry(Kind::Outcome, Some(&json::word(&call.state)))
    }
}

/// Takes the call out of flight if its lease has ended, and returns it.
pub(super) fn expire_if_dead(tx: &mut GateTx<'_>, call: Arc<Call>) -> Step<Arc<Call>> {
    if call.state != CallState::InFlight {
        return Ok(call);
    }
    match call.attempt.hosted_until {
        Some(until) if tx.view.now < until => Ok(call),
        // A call with no business key and no charge cannot have moved money, so no person has to resolve it.
        Some(_) if call.key.is_none() && tx.view.open_charges(&call.id)?.is_empty() => {
            lapse(tx, &call, CallState::Unsettled)
        }
        None if is_running(tx, &call)? => Ok(call),
        _ => lapse(tx, &call, CallState::Unknown),
    }
}

/// Whether a Seamgate process is still working on the latest attempt. A tool that timed out may still be
/// running.
pub(super) fn is_running(tx: &GateTx<'_>, call: &Call) -> Step<bool> {
    call.runner_lease().map_or(Ok(false), |lease| tx.view.is_held(&lease))
}

/// Records that nobody is left to settle `call`. The record is attributed to the attempt's requester, because
/// the actor only noticed the lapse.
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
