//! Judging a logged input again, on a scratch store that follows the history in the log.

use serde::Deserialize;
use serde_json::Value;

use super::json_path::put;
use super::session_input;
use super::{Gate, Scope, budgets};
use crate::chain::Finding;
use crate::contract::{Error, Principal, Provenance, Result, Seam, json};
use crate::ledger::Bearer;
use crate::machine::{Learned, Log, Refund, Replay};

/// A decision as the log records it.
pub(crate) struct LoggedDecision<'a> {
    pub seam: Seam,
    pub input: &'a Value,
    /// The call's id, if it would have been sent and so charged.
    pub dispatch: Option<&'a str>,
    /// Whether it was allowed at the time. Its effects are replayed whatever the policies say now.
    pub went_ahead: bool,
    /// Whether it adds to the session's history: a tool's first result, or the user's latest message.
    pub is_news: bool,
    pub is_resend: bool,
    /// The token that its request came with.
    pub token: Option<&'a Bearer>,
}

/// Returns the findings of `gate`'s policies and budgets on `logged`. The session and the budgets are in the
/// state that the previously replayed decisions have built up.
///
/// `None` if the tool has a look-up whose result the log lacks.
pub(crate) fn judge_again(gate: &Gate, logged: &LoggedDecision<'_>) -> Result<Option<Vec<Finding>>> {
    let text = |pointer| logged.input.pointer(pointer).and_then(Value::as_str).filter(|id| !id.is_empty());
    let principal = Principal::deserialize(logged.input.get("principal").unwrap_or(&Value::Null))
        .map_err(|error| Error::failed(format!("its principal cannot be read: {error}")))?;
    let scope = Scope {
        session: text("/session/id").map(String::from),
        run: text("/run/id").map(String::from),
        bearer: logged.token.cloned().map(Into::into),
        ..Scope::of(principal)
    };
    let actor = gate.actor(&scope);
    let tool = text("/tool/name").unwrap_or_default();
    if logged.seam == Seam::BeforeTool && !has_lookups(gate, tool, logged.input) {
        return Ok(None);
    }
    if logged.is_news {
        gate.submit(&actor, Log { learned: news(gate, &scope, logged, tool), record: None })?;
    }
    let replayed = gate.decide(&actor, |evaluation| {
        let mut document = logged.input.clone();
        put(&mut document, &["session"], session_input::unloaded(&scope));
        put(&mut document, &["state"], serde_json::json!({}));
        add_new_facts(gate, tool, &mut document);
        if logged.seam == Seam::BeforeTool && document.get("lookups").is_none() {
            put(&mut document, &["lookups"], serde_json::json!({}));
        }
        if logged.seam == Seam::BeforeTool && document.get("provenance").is_none() {
            put(&mut document, &["provenance"], json::of(&Provenance::UNKNOWN));
        }
        let judged = evaluation.judge_document(logged.seam, document)?;
        let dispatch =
            logged.dispatch.map(|call| (call.into(), budgets::for_call(evaluation, tool, &judged.findings)));
        let is_repeat = match logged.seam {
            Seam::BeforeTool => dispatch.is_none() && !logged.is_resend,
            Seam::AfterTool => !logged.is_news,
            _ => false,
        };
        Ok(Replay { judged, dispatch, went_ahead: logged.went_ahead, is_repeat })
    });
    Ok(Some(replayed?.0))
}

/// Whether `input` has a result that fits each look-up which `tool` declares today.
fn has_lookups(gate: &Gate, tool: &str, input: &Value) -> bool {
    gate.find_or_unknown(tool).spec.lookups.iter().all(|(name, lookup)| {
        let result = input.get("lookups").and_then(|results| results.get(name));
        result.is_some_and(|result| gate.check_lookup(lookup, result).is_ok())
    })
}

/// Gives back what [`judge_again`] charged for a call that had no effect.
pub(crate) fn refund(gate: &Gate, call: &str) -> Result<()> {
    gate.submit(&gate.system_actor(), Refund(call.into())).map(drop)
}

fn news(gate: &Gate, scope: &Scope, logged: &LoggedDecision<'_>, tool: &str) -> Learned {
    if logged.seam == Seam::AfterTool {
        return Learned::tool_ran(tool);
    }
    let messages = logged.input.pointer("/request/messages").and_then(Value::as_array).into_iter().flatten();
    let said = messages.filter(|message| message.get("role").is_some_and(|role| role == "user"));
    gate.marker(scope).user_said(said.filter_map(|message| message.get("text")?.as_str()))
}

/// Adds the facts that have been declared since the decision. Logged facts are kept, because they were true
/// at the time.
fn add_new_facts(gate: &Gate, tool: &str, document: &mut Value) {
    let (Ok(declared), Some(args)) = (gate.rules().catalog.find(tool), document.get("args")) else {
        return;
    };
    let described = declared.describe(args, &gate.settings().workspace, None);
    for (argument, facts) in described.get("facts").and_then(Value::as_object).into_iter().flatten() {
        if document.get("facts").and_then(|known| known.get(argument)).is_none() {
            put(document, &["facts", argument], facts.clone());
        }
    }
}
