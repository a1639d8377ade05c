//! The index terms of a record.

use std::borrow::Cow;

use crate::auditor::ParsedRecord;
use crate::contract::field::normalized;
use crate::contract::json;
use crate::contract::limits::INDEXED_VALUES;
use crate::ledger::Pseudonyms;

/// The field that a term comes from. The numbers are part of the stored index. Odd ones mark fields of the
/// payload.
#[derive(Clone, Copy)]
pub(in crate::auditor) enum Field {
    Tenant = 0,
    Principal = 2,
    Session = 4,
    Run = 6,
    Call = 8,
    Approval = 10,
    Agent = 12,
    Tool = 14,
    Verdict = 16,
    PrincipalName = 1,
    SessionName = 3,
    AgentName = 5,
    /// A tool that the model made up, or that a halt names.
    ToolName = 7,
    HaltedPrincipal = 9,
    Value = 11,
    /// Marks a record that has too many values to index. It is a candidate in every search for a value.
    ManyValues = 13,
}

/// A keyed digest of a field and its value. It has only 32 bits and can collide, so each record that it finds
/// must still be checked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::auditor) struct Term(pub u32);

impl Term {
    pub(in crate::auditor) fn new(pseudonyms: &Pseudonyms, field: Field, value: &str) -> Self {
        let [a, b, c, d, ..] = pseudonyms.digest("search term", &[value]);
        // Mix in the field, so that the same value gives a different term in each field. The lowest bit says
        // whether the field is from the payload.
        let mixed = u32::from_be_bytes([a, b, c, d]) ^ (field as u32).wrapping_mul(0x9e37_79b1);
        Self(mixed & !1 | field as u32 & 1)
    }

    /// Whether the term must be removed when the record's payload is erased.
    pub(super) fn is_from_payload(self) -> bool {
        self.0 & 1 == 1
    }
}

pub(super) fn of(parsed: &ParsedRecord, pseudonyms: &Pseudonyms) -> Vec<Term> {
    let entry = &parsed.record.entry;
    let verdict = entry.verdict.map(|verdict| json::word(&verdict));
    let named = [
        (Field::Tenant, parsed.tenant_pseudonym()),
        (Field::Principal, entry.principal.as_deref()),
        (Field::Session, entry.session.as_deref()),
        (Field::Run, entry.run.as_deref()),
        (Field::Call, entry.call.as_deref()),
        (Field::Approval, entry.approval.as_deref()),
        (Field::Agent, entry.agent.as_deref()),
        (Field::Tool, entry.tool.as_deref()),
        (Field::Verdict, verdict.as_deref()),
        (Field::PrincipalName, parsed.actor()),
        (Field::SessionName, parsed.session_name()),
        (Field::AgentName, parsed.agent().filter(|_| entry.agent.is_none()).or(parsed.halted("agent"))),
        (Field::ToolName, parsed.tool().filter(|_| entry.tool.is_none()).or(parsed.halted("tool"))),
        (Field::HaltedPrincipal, parsed.halted("principal")),
    ];
    let mut values: Vec<_> = parsed
        .call_fields()
        .values()
        .take(INDEXED_VALUES + 1)
        .map(|value| (Field::Value, normalized(value)))
        .collect();
    if values.len() > INDEXED_VALUES {
        values = vec![(Field::ManyValues, Cow::from(""))];
    }
    let named = named.into_iter().filter_map(|(field, value)| Some((field, Cow::from(value?))));
    let mut terms: Vec<_> =
        named.chain(values).map(|(field, value)| Term::new(pseudonyms, field, &value)).collect();
    terms.sort_unstable();
    terms.dedup();
    terms
}
