//! Evidence: the few facts about a call that must outlast the erasure of its payloads.
//!
//! A payload can only be erased whole, so these facts get records of their own when the call is sent.

use serde_json::{Value, json};

use super::decision::Ruling;
use super::{GateTx, Step};
use crate::audit::{Entry, Kind};
use crate::contract::field::pruned;
use crate::contract::json;

/// The payload that keeps the `fields` of a policy's `input`, and who asked.
pub(crate) fn of_call(input: &Value, fields: &[String]) -> Value {
    let paths: Vec<_> =
        fields.iter().map(String::as_str).chain(["principal.id", "principal.tenant"]).collect();
    json!({"input": pruned(input, &paths)})
}

/// Each approver has a record to themselves, so that erasing one of them takes nothing else.
pub(crate) fn of_approver(name: &str) -> Value {
    json!({"by": {"id": name}})
}

pub(super) fn log(tx: &mut GateTx<'_>, about: &Entry, payload: &Value, ruling: &Ruling) -> Step<()> {
    let entry = |status| Entry {
        call: about.call.clone(),
        tool: about.tool.clone(),
        ..tx.actor.entry(Kind::Evidence, Some(status))
    };
    let mut records = vec![(entry("call"), json::text(payload))];
    let standing =
        ruling.standing.iter().filter_map(|id| tx.view.known_approval(id)).map(|row| &row.approval);
    for vote in ruling.approval.iter().chain(standing).flat_map(|approval| &approval.votes) {
        let (principal, identity) = (Some(tx.pseudonyms().principal(&vote.by)), Some(vote.by.identity));
        let entry = Entry { principal, identity, token: None, ..entry("approver") };
        records.push((entry, json::text(&of_approver(&vote.by.id))));
    }
    records.into_iter().try_for_each(|(entry, payload)| tx.append(entry, Some(payload)))
}
