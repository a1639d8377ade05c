//! `--explain`: each rule that had something to say, with its source and the values that it saw.

use std::collections::BTreeSet;

use crate::auditor::Told;
use crate::chain::Decision;
use crate::cli::output::{field, one_line};
use crate::contract::{Result, Seam};
use crate::policy::{Explainer, Explanation};
use crate::store::Store;

const VALUE_CHARS: usize = 200;

/// `store` holds this decision alone.
pub(super) fn gather(explainer: &Explainer, store: &Store, decision: &Decision) -> Result<Vec<Explanation>> {
    let mut input = serde_json::Value::Null;
    store.read(|tx| {
        tx.records_from(0, |logged| {
            let told = Told::read(&logged)?;
            input = told
                .body
                .get("input")
                .filter(|_| told.is_decision_at(Seam::BeforeTool))
                .cloned()
                .unwrap_or_default();
            Ok(input.is_null())
        })
    })?;
    // Those that decided come first.
    let others: BTreeSet<_> = decision
        .findings
        .iter()
        .map(|finding| &finding.rule)
        .filter(|rule| !decision.rules.contains(rule))
        .collect();
    Ok(decision.rules.iter().chain(others).filter_map(|rule| explainer.explain(rule, &input)).collect())
}

pub(super) fn show(decision: &Decision, explanations: &[Explanation]) {
    for Explanation { rule, source, values, missing } in explanations {
        field(if decision.rules.contains(rule) { "decided" } else { "also" }, rule);
        field("", source.replace('\t', "    "));
        let seen = values.iter().map(|(name, value)| format!("{name} = {}", one_line(value, VALUE_CHARS)));
        let seen: Vec<_> = seen.chain(missing.iter().map(|name| format!("{name} is undefined"))).collect();
        if !seen.is_empty() {
            field("saw", seen.join("\n"));
        }
    }
}
