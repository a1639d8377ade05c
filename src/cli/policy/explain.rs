//! `--explain`: each rule that had something to say, with its source and the values that it saw.

use std::collections::BTreeSet;

use crate::chain::{Decision, Input};
use crate::cli::output::{field, one_line};
use crate::policy::{Explainer, Explanation};

const VALUE_CHARS: usize = 200;

pub(super) fn gather(explainer: &Explainer, input: Option<&Input>, decision: &Decision) -> Vec<Explanation> {
    let input = input.map_or(&serde_json::Value::Null, Input::json);
    // Those that decided come first.
    let others: BTreeSet<_> = decision
        .findings
        .iter()
        .map(|finding| &finding.rule)
        .filter(|rule| !decision.rules.contains(rule))
        .collect();
    decision.rules.iter().chain(others).filter_map(|rule| explainer.explain(rule, input)).collect()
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
