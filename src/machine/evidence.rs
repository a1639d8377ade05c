//! Evidence: the few facts about a call that must outlast the erasure of its payloads.
//!
//! A payload can only be erased whole, so these facts get records of their own when the call is sent.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::decision::Ruling;
use super::{GateTx, Step};
use crate::audit::{Entry, Kind};
use crate::contract::field::{normalized, pruned, values_at};
use crate::contract::{ToolSpec, json};
use crate::ledger::Pseudonyms;

/// What a tool declares: the fields to keep, and the path of each kind of subject.
#[derive(Clone)]
pub(crate) struct EvidenceTerms {
    fields: Vec<String>,
    subjects: BTreeMap<String, String>,
}

impl EvidenceTerms {
    /// `None` if the tool's calls get no records of evidence.
    pub(crate) fn of(tool: &ToolSpec) -> Option<Self> {
        let fields = tool.evidence.clone();
        let subjects = tool.subjects.clone();
        (!fields.is_empty() || !subjects.is_empty()).then_some(Self { fields, subjects })
    }

    /// The evidence payload: the declared fields of a policy's `input`, and the requester. It includes
    /// digests of the data subjects, so that a legal hold or an erasure can find the call after everything
    /// else is erased.
    pub(crate) fn payload(&self, input: &Value, pseudonyms: &Pseudonyms) -> Value {
        let paths: Vec<_> =
            self.fields.iter().map(String::as_str).chain(["principal.id", "principal.tenant"]).collect();
        let tenant = input.pointer("/principal/tenant").and_then(Value::as_str).unwrap_or_default();
        let ids = self
            .subjects
            .iter()
            .flat_map(|(kind, path)| values_at(input, path).into_iter().map(move |id| (kind, id)));
        let subjects: BTreeSet<_> =
            ids.map(|(kind, id)| subject_digest(pseudonyms, tenant, kind, &normalized(id))).collect();
        json!({"input": pruned(input, &paths), "subjects": subjects})
    }
}

/// The digest of a data subject. `id` must already be normalised.
pub(crate) fn subject_digest(pseudonyms: &Pseudonyms, tenant: &str, kind: &str, id: &str) -> String {
    pseudonyms.keyed("subject", &[tenant, kind, id])
}

/// The evidence payload for one approver. Each has a separate record, so that erasing one of them erases
/// nothing else.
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
        let principal = Some(tx.pseudonyms().principal(&vote.by));
        let identity = Some(vote.by.identity);
        let entry = Entry { principal, identity, token: None, ..entry("approver") };
        records.push((entry, json::text(&of_approver(&vote.by.id))));
    }
    records.into_iter().try_for_each(|(entry, payload)| tx.append(entry, Some(payload)))
}
