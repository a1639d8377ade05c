//! The calls in the log, and whether anyone refused them.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};
use serde::Deserialize;

use super::PastCall;
use crate::audit::Kind;
use crate::auditor::{ParsedRecord, Scan};
use crate::contract::{Result, Seam, Verdict};
use crate::gate::DecisionPayload;
use crate::store::Store;

/// Each call that was denied, or that opened a request for approval. Refused calls are included even if they
/// are older than `since`.
pub(crate) fn from_log(store: &Store, since: Option<DateTime<Utc>>) -> Result<Vec<PastCall>> {
    let mut calls: Vec<(PastCall, bool)> = Vec::new();
    let mut by_approval = HashMap::new();
    let mut by_call = HashMap::new();
    let mut edited = HashSet::new();
    Scan::whole(store)?.visit(store, |logged| {
        let ParsedRecord { record, body, .. } = ParsedRecord::read(&logged)?;
        let is_recent =
            since.is_none_or(|since| record.time.parse().is_ok_and(|time: DateTime<Utc>| time >= since));
        let entry = record.entry;
        let of_approval = entry.approval.as_ref().and_then(|id| by_approval.get(id)).copied();
        let (index, was_refused) = match (entry.kind, entry.verdict, entry.status.as_deref()) {
            (Kind::Decision, ..) if entry.seam != Some(Seam::BeforeTool) => return Ok(true),
            // A host never reports what its user answered. So the call counts as refused until an outcome
            // shows that it ran.
            (Kind::Decision, Some(Verdict::Allow), _) => {
                let is_edited = entry.approval.as_ref().is_some_and(|id| edited.contains(id));
                by_call.extend(entry.call.zip(of_approval).filter(|_| !is_edited));
                (of_approval, true)
            }
            (Kind::Decision, Some(verdict), _) if of_approval.is_none() => {
                if let Ok(DecisionPayload { input, asked: true, .. }) = DecisionPayload::deserialize(body) {
                    by_approval.extend(entry.approval.map(|id| (id, calls.len())));
                    calls.push((PastCall { input, was_refused: verdict == Verdict::Deny }, is_recent));
                }
                return Ok(true);
            }
            (Kind::Approval, _, Some("rejected")) => (of_approval, true),
            // An approver who edits a call has refused the original, whatever happens to the edited one.
            (Kind::Approval, ..) if body.get("edited_args").is_some_and(|args| !args.is_null()) => {
                edited.extend(entry.approval);
                (of_approval, true)
            }
            (Kind::Outcome, _, Some("done" | "failed")) => {
                (entry.call.and_then(|call| by_call.remove(&call)), false)
            }
            _ => return Ok(true),
        };
        if let Some((call, _)) = index.and_then(|index: usize| calls.get_mut(index)) {
            call.was_refused = was_refused;
        }
        Ok(true)
    })?;
    Ok(calls
        .into_iter()
        .filter(|(call, is_recent)| *is_recent || call.was_refused)
        .map(|(call, _)| call)
        .collect())
}
