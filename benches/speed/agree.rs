//! Whether the engines give the same answers, without which their times cannot be compared.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Context, Result, ensure};
use seamgate::Claim;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::engines::{Answer, Engines};
use crate::workload::{self, ALLOWED, RULES};

/// A line of `workload/cases.jsonl`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    /// The input to start from.
    from: String,
    /// What to change in it, by JSON pointer.
    set: BTreeMap<String, Value>,
    verdict: String,
    /// One of the reasons.
    reason: Option<String>,
    /// Seamgate denies it before any rule runs, and in its own words.
    #[serde(default)]
    breaks_schema: bool,
    /// Where Cedar's port cannot agree: its verdict, and for what.
    cedar: Option<(String, String)>,
}

pub(crate) fn cases() -> Result<Vec<Case>> {
    let lines = fs::read_to_string(workload::path("cases.jsonl"))?;
    lines.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

/// Fails unless every case is answered as it says, and every rule fires in one.
pub(crate) fn check(engines: &mut Engines, cases: &[Case]) -> Result<()> {
    let mut fired = BTreeSet::new();
    for case in cases {
        fired.extend(case.check(engines).with_context(|| format!("at {} rules, {case:?}", engines.rules))?);
    }
    let unreachable = cases.iter().filter(|case| case.breaks_schema).count();
    ensure!(fired.len() + unreachable == RULES, "the cases do not fire every rule, but only {fired:?}");
    if engines.rules > RULES {
        for number in [RULES, engines.rules - 1] {
            let (tool, reason) = workload::added(number);
            let set = json!({"/tool": tool, "/args": {"amount": number + 1}});
            let case = json!({"from": ALLOWED, "set": set, "verdict": "deny", "reason": reason});
            Case::deserialize(&case)?.check(engines).with_context(|| format!("an added rule, {case}"))?;
        }
    }
    Ok(())
}

/// Says what [`check`] has shown, and where it has made an exception.
pub(crate) fn describe(cases: &[Case]) {
    println!(
        "\nAt each size, the engines agree on {} inputs that fire all {RULES} rules, except that:\n",
        cases.len()
    );
    for case in cases {
        if let Some((verdict, what)) = &case.cedar {
            println!("- Cedar says {verdict}, not {}, to {what}.", case.verdict);
        }
        if let (true, Some(reason)) = (case.breaks_schema, &case.reason) {
            println!("- Seamgate denies by the tool's schema where the others say \"{reason}\".");
        }
    }
}

impl Case {
    /// Returns the rules of ours that fired.
    fn check(&self, engines: &mut Engines) -> Result<Vec<String>> {
        let mut input = workload::input(&self.from)?;
        for (pointer, value) in &self.set {
            *input.pointer_mut(pointer).with_context(|| format!("there is no {pointer}"))? = value.clone();
        }
        let opa = engines.opa.decide(&input)?;
        let expected = opa.verdict == self.verdict && self.reason.iter().all(|one| opa.reasons.contains(one));
        ensure!(expected, "OPA says {opa:?}");
        let acs = engines.acs.decide(&input)?;
        ensure!(acs == opa, "agent-control-spec says {acs:?}, and OPA {opa:?}");
        let cedar = engines.cedar.decide(&input)?.verdict;
        ensure!(
            &cedar == self.cedar.as_ref().map_or(&self.verdict, |differs| &differs.0),
            "Cedar says {cedar}"
        );

        let decision = engines.ours.decide(&input)?;
        let ours =
            Answer { verdict: decision.verdict.to_string(), reasons: decision.reasons.into_iter().collect() };
        let agrees = if self.breaks_schema { ours.verdict == opa.verdict } else { ours == opa };
        ensure!(agrees, "Seamgate says {ours:?}, and OPA {opa:?}");
        let objections = decision.findings.into_iter().filter(|finding| {
            !self.breaks_schema && matches!(finding.claim, Claim::Deny { .. } | Claim::Pause(_))
        });
        Ok(objections.map(|finding| finding.rule).collect())
    }
}
