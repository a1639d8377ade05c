//! Whether one logged verdict follows from its input and the policy bundle that its record names.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::audit::Entry;
use crate::chain::{Claim, Finding, Policy, combine};
use crate::contract::{Result, Seam, Verdict};
use crate::gate::{DecisionPayload, ReplayEvaluator};
use crate::policy::Bundle;

/// Longer than a gate's usual limit, since an auditor's machine may be slower.
const TIME_LIMIT: Duration = Duration::from_secs(20);
/// How many compiled bundles are cached. Several may be needed, since processes with different policies can
/// share a log.
const BUNDLES_KEPT: usize = 16;

/// The result of checking one record. Each text completes the sentence "record 7 …".
pub(super) enum Assessment {
    Matches,
    Differs(String),
    Unauthorised(String),
    Erased,
    NotReplayable(String),
}

pub(super) struct Verdicts<'a> {
    /// The Rust policies that this program has.
    native: &'a [Arc<dyn Policy>],
    evaluators: HashMap<String, Result<ReplayEvaluator, String>>,
}

impl<'a> Verdicts<'a> {
    pub(super) fn new(native: &'a [Arc<dyn Policy>]) -> Self {
        Self { native, evaluators: HashMap::new() }
    }

    /// The arguments that an approval of this call is not bound to. Call [`Self::check`] first, which loads
    /// the bundle.
    pub(super) fn arguments_without_effect(&self, entry: &Entry) -> &[String] {
        let evaluator = entry.bundle.as_ref().and_then(|digest| self.evaluators.get(digest)?.as_ref().ok());
        evaluator
            .zip(entry.tool.as_ref())
            .map_or(&[], |(evaluator, tool)| evaluator.arguments_without_effect(tool))
    }

    /// `load` gives the bytes of the bundle that `entry` names.
    pub(super) fn check(
        &mut self,
        entry: &Entry,
        logged: &DecisionPayload,
        load: impl FnOnce(&str) -> Result<Vec<u8>>,
    ) -> Result<Assessment> {
        let (Some(seam), Some(verdict), Some(digest)) = (entry.seam, entry.verdict, &entry.bundle) else {
            return Ok(Assessment::Differs("lacks its seam, its verdict or its policy bundle".into()));
        };
        if !self.evaluators.contains_key(digest) {
            if self.evaluators.len() >= BUNDLES_KEPT {
                self.evaluators.clear();
            }
            let bundle = serde_json::from_slice::<Bundle>(&load(digest)?).map_err(|error| error.to_string());
            let compile = |bundle| {
                ReplayEvaluator::new(&bundle, self.native, TIME_LIMIT).map_err(|error| error.to_string())
            };
            self.evaluators.insert(digest.clone(), bundle.and_then(compile));
        }
        Ok(match self.evaluators.get(digest) {
            Some(Ok(evaluator)) => compare(evaluator, entry, (seam, verdict), logged),
            Some(Err(cause)) => {
                Assessment::NotReplayable(format!("has policies that do not load here: {cause}"))
            }
            None => Assessment::NotReplayable("has no policies".into()),
        })
    }
}

fn compare(
    evaluator: &ReplayEvaluator,
    entry: &Entry,
    (seam, verdict): (Seam, Verdict),
    logged: &DecisionPayload,
) -> Assessment {
    let tool = logged.input.pointer("/tool/name").and_then(|name| name.as_str()).unwrap_or_default();
    // A host may report the result of a tool that is not declared, which a record never names.
    let is_unnamed = seam == Seam::AfterTool && entry.tool.is_none();
    let is_same_tool = is_unnamed || entry.tool.as_deref().unwrap_or_default() == tool;
    if verdict != Verdict::Deny && !(logged.asked && is_same_tool) {
        return Assessment::Differs(format!("says {verdict}, but no policy was asked about that"));
    }
    let mut findings = if logged.asked { evaluator.judge(seam, logged.input.clone()) } else { Vec::new() };
    let overran =
        |finding: &Finding| !finding.shadow && matches!(finding.claim, Claim::Fault { overran: true, .. });
    if findings.iter().any(overran) || (verdict == Verdict::Deny && logged.findings.iter().any(overran)) {
        return Assessment::NotReplayable("has a policy that ran out of time".into());
    }

    // The gate's own findings depend on its ledger, so they are taken from the log. None of them can allow a
    // call.
    let absent: Vec<_> = evaluator.absent(seam).collect();
    let is_given = |finding: &&Finding| match finding.claim {
        _ if absent.contains(&finding.policy.as_str()) => true,
        Claim::Deny { .. } | Claim::Pause(_) => finding.is_of_the_gate(),
        Claim::Fault { .. } => true,
        _ => false,
    };
    findings.extend(logged.findings.iter().filter(is_given).cloned());
    let again = combine(seam, tool, findings.clone(), &logged.approved);
    let named = |rules: &[String]| if rules.is_empty() { "no rule".into() } else { rules.join(", ") };
    if (again.verdict, &again.rules) != (verdict, &entry.rules) {
        let (said, given) = (named(&entry.rules), named(&again.rules));
        return Assessment::Differs(format!(
            "says {verdict} by {said}, but its policies give {} by {given}",
            again.verdict
        ));
    }
    // A record from before rules had ids has none, whatever its policies' comments say.
    if !entry.rule_ids.is_empty() && entry.rule_ids != again.rule_ids() {
        return Assessment::Differs("gives its rules other ids than its policies do".into());
    }
    // Approvals are checked against the logged pauses, so those must be the real ones.
    let is_logged = |pause: &Finding| logged.findings.iter().any(|found| found.is_same_but_for_names(pause));
    if !findings.iter().filter(|finding| finding.pause_key().is_some()).all(is_logged) {
        return Assessment::Differs("leaves out a pause that its policies ask for".into());
    }
    match absent.as_slice() {
        [_, ..] if logged.asked => {
            Assessment::NotReplayable(format!("was decided with Rust code ({})", absent.join(", ")))
        }
        _ => Assessment::Matches,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::Source;

    #[test]
    fn a_record_may_lack_its_rules_ids_but_not_have_others() {
        let rules = "package seamgate.after_model.p\n# METADATA\n# title: Review\n# custom: {id: review}\npause contains \"ask\"";
        let bundle = Bundle { sources: vec![Source::new("p.rego", rules)], ..Bundle::default() };
        let evaluator = ReplayEvaluator::new(&bundle, &[], TIME_LIMIT).unwrap();
        let named = evaluator.judge(Seam::AfterModel, json!({})).remove(0);
        assert_eq!(named.id.as_deref(), Some("review"));
        let logged = json!({
            "input": {}, "asked": true, "edits": [], "approved": [], "reasons": ["ask"],
            "findings": [Finding { id: None, title: None, ..named }],
        });
        let logged = serde_json::from_value(logged).unwrap();
        let assessment = |ids| {
            let entry = serde_json::from_value(json!({"rules": ["p.rego:5"], "rule_ids": ids})).unwrap();
            compare(&evaluator, &entry, (Seam::AfterModel, Verdict::Pause), &logged)
        };
        assert!(matches!(assessment(json!({})), Assessment::Matches));
        assert!(matches!(assessment(json!({"p.rego:5": ["review"]})), Assessment::Matches));
        assert!(matches!(assessment(json!({"p.rego:5": ["other"]})), Assessment::Differs(_)));
    }
}
