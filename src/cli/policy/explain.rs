//! `--explain`: each rule that gave a finding or an edit, why no `allow` held, and what the rules printed.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::chain::{Claim, Decision, Finding, Input};
use crate::cli::output::{field, one_line};
use crate::contract::Seam;
use crate::gate::TrialResult;
use crate::policy::{Explainer, Explanation, Unmet};

const VALUE_CHARS: usize = 200;
const PRINT_CHARS: usize = 2000;

pub(super) struct Explained {
    /// The rules that decided come first.
    pub rules: Vec<Explanation>,
    pub unmet: Vec<Unmet>,
    pub prints: Vec<String>,
}

impl Explained {
    pub(super) fn gather(
        explainer: &Explainer,
        TrialResult { decision, input, asked, edits }: &TrialResult,
    ) -> Self {
        let document = input.as_deref().map_or(&Value::Null, Input::json);
        let spoke =
            decision.findings.iter().map(|finding| &finding.rule).chain(edits.iter().map(|edit| &edit.rule));
        let others: BTreeSet<_> = spoke.filter(|rule| !decision.rules.contains(rule)).collect();
        let rules: Vec<_> = decision
            .rules
            .iter()
            .chain(others)
            .filter_map(|rule| explainer.explain(rule, document))
            .collect();

        let input = input.as_deref().filter(|_| *asked);
        let needs_grant = decision.seam == Seam::BeforeTool
            && !decision.enforced().any(|finding| finding.claim == Claim::Allow);
        let mut unmet =
            input.filter(|_| needs_grant).map(|input| explainer.why_not_allowed(input)).unwrap_or_default();
        // A rule that faulted, or that held in shadow mode, has been explained already.
        unmet.retain(|unmet| rules.iter().all(|explained| explained.rule != unmet.rule));
        Self { rules, unmet, prints: input.map(|input| explainer.prints(input)).unwrap_or_default() }
    }

    pub(super) fn show(&self, decision: &Decision) {
        for Explanation { rule, source, values, missing } in &self.rules {
            let finding = decision.findings.iter().find(|finding| finding.rule == *rule);
            let label = finding.map_or_else(|| rule.clone(), Finding::label);
            field(if decision.rules.contains(rule) { "decided" } else { "also" }, label);
            field("", source.replace('\t', "    "));
            let seen = seen(values, missing);
            if !seen.is_empty() {
                field("saw", seen.join("\n"));
            }
        }
        for unmet in &self.unmet {
            field("not met", &unmet.rule);
            field("", failure(unmet).join("\n"));
        }
        self.prints.iter().for_each(|line| field("print", one_line(line, PRINT_CHARS)));
    }
}

fn seen(values: &BTreeMap<String, Value>, missing: &[String]) -> Vec<String> {
    let known = values.iter().map(|(name, value)| format!("{name} = {}", one_line(value, VALUE_CHARS)));
    known.chain(missing.iter().map(|name| format!("{name} is undefined"))).collect()
}

/// The condition, and indented below it its values and the conditions of its helpers.
fn failure(Unmet { at, condition, values, tried, missing, because, .. }: &Unmet) -> Vec<String> {
    let in_turn = tried.iter().map(|(name, values)| {
        let values = Vec::from_iter(values.iter().map(|value| one_line(value, VALUE_CHARS)));
        format!("{name} = {}, in turn", values.join(", "))
    });
    let details = seen(values, missing).into_iter().chain(in_turn).chain(because.iter().flat_map(failure));
    let heading = format!("fails at {at}: {}", one_line(condition, VALUE_CHARS));
    [heading].into_iter().chain(details.map(|line| format!("  {line}"))).collect()
}
