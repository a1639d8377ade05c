//! The five seams as one chain: every policy is asked, and one function combines the answers.

mod by_tool;
mod combine;
mod delegation;
mod edit;
mod finding;
mod input;
mod merge;
mod pause;
mod policy;
#[cfg(test)]
mod properties;
mod rule_names;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use by_tool::{ByTool, ToolFilter};
pub use combine::Decision;
pub(crate) use combine::combine;
pub use edit::Edit;
pub(crate) use edit::{Change, EditNote, editable};
pub use finding::{Claim, Finding};
pub(crate) use finding::{GATE, charge_mismatch};
pub use input::Input;
pub(crate) use input::StateRequest;
pub use pause::{EditLimit, Escalation, Pause};
pub(crate) use policy::{Answer, MountedPolicy, Phase, RuleFault};
pub use policy::{Findings, Policy, PolicyError};
pub(crate) use rule_names::{RuleIds, deciding_label, rule_label};
use serde_json::Value;

use crate::contract::Seam;

/// Asks policies in turn. The gate's runner adds a deadline, which this level has no clock for.
pub(crate) trait Runner {
    fn ask(&self, policies: Vec<Arc<MountedPolicy>>, phase: Phase, input: &Arc<Input>) -> Vec<Answer>;
}

/// Asks on the caller's thread, for as long as it takes.
#[cfg(test)]
pub(crate) struct Inline;

#[cfg(test)]
impl Runner for Inline {
    fn ask(&self, policies: Vec<Arc<MountedPolicy>>, phase: Phase, input: &Arc<Input>) -> Vec<Answer> {
        policies.iter().map(|policy| policy.ask(phase, input)).collect()
    }
}

/// The outcome of the rewriting phase.
pub(crate) enum Rewritten {
    Unchanged,
    Changed {
        document: Value,
        edits: Vec<EditNote>,
    },
    /// A rewriter failed, or two conflicted, so it is not known what should have been masked.
    Failed(Vec<Finding>),
}

pub(crate) struct Chain {
    policies: Vec<Arc<MountedPolicy>>,
    acting: HashMap<(Phase, Seam), ByTool<Arc<MountedPolicy>>>,
}

impl Chain {
    pub(crate) fn new(policies: impl IntoIterator<Item = MountedPolicy>) -> Self {
        Self::of_shared(policies.into_iter().map(Arc::new).collect())
    }

    /// A chain of only the enforced policies. `None` if no policy is in shadow mode.
    pub(crate) fn without_shadow(&self) -> Option<Self> {
        let enforced: Vec<_> = self.policies.iter().filter(|policy| !policy.is_shadow()).cloned().collect();
        (enforced.len() < self.policies.len()).then(|| Self::of_shared(enforced))
    }

    fn of_shared(policies: Vec<Arc<MountedPolicy>>) -> Self {
        let acting = |(phase, seam)| {
            let concerns = |policy: &Arc<MountedPolicy>| (Arc::clone(policy), policy.only(phase).clone());
            ((phase, seam), policies.iter().filter(|policy| policy.acts(phase, seam)).map(concerns).collect())
        };
        let moments = Seam::ALL.into_iter().flat_map(|seam| [(Phase::Rewrite, seam), (Phase::Judge, seam)]);
        Self { acting: moments.map(acting).collect(), policies }
    }

    /// Whether any policy is asked at `seam`.
    pub(crate) fn watches(&self, seam: Seam) -> bool {
        self.acts(Phase::Judge, seam)
    }

    fn acts(&self, phase: Phase, seam: Seam) -> bool {
        self.acting.get(&(phase, seam)).is_some_and(|acting| !acting.is_empty())
    }

    fn acting_on(&self, phase: Phase, seam: Seam, tool: &str) -> Vec<&Arc<MountedPolicy>> {
        self.acting.get(&(phase, seam)).into_iter().flat_map(|acting| acting.get(tool)).collect()
    }

    /// Whether a policy for `tool` reads `result.json`, and so would miss a result that is not JSON.
    pub(crate) fn needs_result_json(&self, tool: &str) -> bool {
        let mut acting = [Phase::Rewrite, Phase::Judge]
            .into_iter()
            .flat_map(|phase| self.acting_on(phase, Seam::AfterTool, tool));
        acting.any(|policy| policy.needs_result_json())
    }

    /// False only if no call could be granted. `caller` holds only the principal and the tool, and no
    /// arguments.
    pub(crate) fn may_grant(&self, caller: &Input) -> bool {
        self.acting_on(Phase::Judge, Seam::BeforeTool, caller.tool())
            .iter()
            .any(|policy| policy.may_grant(caller))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.policies.iter().map(|policy| policy.name())
    }

    pub(crate) fn mounts(&self, name: &str) -> bool {
        self.names().any(|known| known == name)
    }

    pub(crate) fn rewrites(&self, seam: Seam) -> bool {
        self.acts(Phase::Rewrite, seam)
    }

    /// Shows every rewriter the same original, and merges their edits into `base`.
    pub(crate) fn rewrite(&self, runner: &dyn Runner, input: &Arc<Input>, base: &Value) -> Rewritten {
        let Answer { findings, edits } = self.ask(runner, Phase::Rewrite, input);
        if !findings.is_empty() {
            return Rewritten::Failed(findings);
        }
        if edits.is_empty() {
            return Rewritten::Unchanged;
        }
        match merge::apply(base, &edits) {
            Ok(document) if &document == base => Rewritten::Unchanged,
            Ok(document) => {
                let mut edits: Vec<_> = edits.iter().map(Edit::note).collect();
                edits.sort();
                edits.dedup();
                Rewritten::Changed { document, edits }
            }
            Err(faults) => Rewritten::Failed(faults),
        }
    }

    /// What every policy finds in the final value.
    pub(crate) fn judge(&self, runner: &dyn Runner, input: &Arc<Input>) -> Vec<Finding> {
        let judge = |input: &Arc<Input>| self.ask(runner, Phase::Judge, input).findings;
        let mut findings = judge(input);
        if input.seam() == Seam::BeforeTool {
            for objection in delegation::objections(input, judge) {
                if !findings.contains(&objection) {
                    findings.push(objection);
                }
            }
        }
        findings
    }

    fn ask(&self, runner: &dyn Runner, phase: Phase, input: &Arc<Input>) -> Answer {
        let acting = self.acting.get(&(phase, input.seam())).into_iter();
        let mut answers = Vec::new();
        let mut waiting = Vec::new();
        for policy in acting.flat_map(|acting| acting.get(input.tool())) {
            match policy.ask_at_once(phase, input) {
                Some(answer) => answers.push(answer),
                None => waiting.push(Arc::clone(policy)),
            }
        }
        if !waiting.is_empty() {
            answers.extend(runner.ask(waiting, phase, input));
        }
        let mut all = Answer::default();
        for answer in answers {
            all.findings.extend(answer.findings);
            all.edits.extend(answer.edits);
        }
        all
    }
}
