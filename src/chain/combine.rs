//! The only place where findings become a verdict.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Claim, Finding};
use crate::contract::{Seam, Verdict, json};

/// The chain's verdict at one seam, and how it came about.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// Where it was made.
    pub seam: Seam,
    /// What was decided.
    pub verdict: Verdict,
    /// The verdict that policies in shadow mode would have led to, if that is another.
    pub shadow: Option<Verdict>,
    /// Why it is a denial or a pause, sorted. Safe to show to the model.
    pub reasons: Vec<String>,
    /// The rules that decided, sorted.
    pub rules: Vec<String>,
    /// Everything that any policy found. For operators: a fault's detail may quote input.
    pub findings: Vec<Finding>,
}

impl Decision {
    /// What the model is told of a denial.
    pub(crate) fn denial(&self) -> String {
        let reasons = self.reasons.join("; ");
        match self.seam {
            Seam::AfterTool => {
                format!("DENIED by policy: {reasons}. The tool ran, and its result is withheld.")
            }
            _ => format!("DENIED by policy: {reasons}"),
        }
    }

    /// The findings that are not in shadow mode.
    pub(crate) fn enforced(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| !finding.shadow)
    }
}

/// Combines findings in any order. `approved` holds the keys of pauses that need no more approval.
///
/// | deny or fault | grant (`before_tool` only) | unapproved pause | verdict |
/// |---------------|----------------------------|------------------|---------|
/// | any           |                            |                  | deny    |
/// | none          | none                       |                  | deny    |
/// | none          | some                       | any              | pause   |
/// | none          | some                       | none             | allow   |
pub(crate) fn combine(
    seam: Seam,
    tool: &str,
    mut findings: Vec<Finding>,
    approved: &BTreeSet<String>,
) -> Decision {
    // If a rule has several findings, sort by content first. The stable sort by rule then keeps that order.
    if findings.iter().map(|finding| &finding.rule).collect::<BTreeSet<_>>().len() < findings.len() {
        findings.sort_by_cached_key(|finding| json::canonical(&json::of(finding)));
    }
    findings.sort_by(|one, other| one.rule.cmp(&other.rule));

    let mut objections = Grounds::default();
    let mut pauses = Grounds::default();
    let mut grants = Grounds::default();
    let mut granted = seam != Seam::BeforeTool;
    for finding in findings.iter().filter(|finding| !finding.shadow) {
        match &finding.claim {
            Claim::Deny { reason } => objections.add(finding, Some(reason.clone())),
            Claim::Fault { .. } => objections.add(finding, Some(finding.fault_reason())),
            Claim::Pause(_) if finding.pause_key().is_some_and(|key| approved.contains(&key)) => {
                grants.add(finding, None);
            }
            Claim::Pause(pause) => pauses.add(finding, Some(pause.reason.clone())),
            Claim::Allow => {
                granted = true;
                grants.add(finding, None);
            }
            Claim::Charge { .. }
            | Claim::Remember { .. }
            | Claim::RememberForTenant { .. }
            | Claim::Alert { .. } => {}
        }
    }

    let (verdict, grounds) = if !objections.rules.is_empty() {
        (Verdict::Deny, objections)
    } else if !granted {
        (
            Verdict::Deny,
            Grounds { reasons: [format!("no policy allows {tool}")].into(), ..Grounds::default() },
        )
    } else if !pauses.rules.is_empty() {
        (Verdict::Pause, pauses)
    } else {
        (Verdict::Allow, grants)
    };
    let reasons = grounds.reasons.into_iter().collect();
    let rules = grounds.rules.into_iter().collect();
    let enforced = || findings.iter().map(|finding| Finding { shadow: false, ..finding.clone() }).collect();
    let shadow = findings
        .iter()
        .any(|finding| finding.shadow)
        .then(|| combine(seam, tool, enforced(), approved).verdict);
    Decision { seam, verdict, shadow: shadow.filter(|shadow| *shadow != verdict), reasons, rules, findings }
}

#[derive(Default)]
struct Grounds {
    reasons: BTreeSet<String>,
    rules: BTreeSet<String>,
}

impl Grounds {
    fn add(&mut self, finding: &Finding, reason: Option<String>) {
        self.rules.insert(finding.rule.clone());
        self.reasons.extend(reason);
    }
}
