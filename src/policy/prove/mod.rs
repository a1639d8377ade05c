//! Proves claims about every call, and that a change of policies loosens nothing.
//!
//! For one tool at a time, the rules are evaluated on a symbolic input ([`rules`]), and combined as
//! the chain combines them ([`decision`]). That gives a formula for "some call breaks the claim", which
//! a solver refutes or finds a model of ([`goal`]).
//!
//! The formula may hold of calls that do not exist, but never misses one that does: whatever has no
//! exact encoding is a free value. So "unsatisfiable" is a proof, and a model is only a candidate, which
//! the caller replays through the gate.

mod bodies;
mod calls;
mod collections;
mod decision;
mod edits;
mod evaluator;
mod example;
mod expressions;
#[cfg(all(fuzzing, seamgate_targets))]
#[path = "../../../fuzz/targets/solver.rs"]
pub(crate) mod fuzzing;
mod goal;
mod grounding;
mod loosening;
mod outputs;
mod patterns;
mod references;
mod rules;
mod shape;
mod situation;
mod smtlib;
mod terms;
mod values;

use std::collections::HashMap;
use std::time::Duration;

use decision::Decision;
use evaluator::Evaluator;
pub(crate) use goal::{Answer, Goal, Outcome, Solver};
pub(crate) use loosening::is_as_strict;
use regorus::Value;
use regorus::unstable::{Rule, RuleHead};
pub(crate) use situation::{BudgetTerms, GateSettings, Situation, ToolTerms};
use terms::Term;

use super::claims;
use super::outputs::Output;
use super::program::{RuleAt, rule_id};
use super::syntax::string_literal;
use super::{Bundle, Diagnostic, Loaded};
use crate::chain::ByTool;
use crate::contract::Seam;

/// A bundle, ready to be reasoned about.
pub(crate) struct Prover {
    bundle: Bundle,
    loaded: Loaded,
    data: Value,
    /// The rules that the chain reads and enforces.
    enforced: HashMap<Seam, ByTool<(Output, RuleAt)>>,
    claims: Vec<RuleAt>,
    /// Positions in `claims`.
    claims_by_tool: ByTool<usize>,
}

/// A `never` rule.
pub(crate) struct Claim {
    /// Its message, or the expression that makes one.
    pub text: String,
    /// Its file and line.
    pub rule: String,
}

impl Prover {
    pub(crate) fn new(mut bundle: Bundle) -> Result<Self, Vec<Diagnostic>> {
        bundle.sources.retain(|source| !source.is_test());
        let loaded = Loaded::new(&bundle, false)?;
        let only = |at: &RuleAt| loaded.index.body(at)?.matters_for(loaded.engines.guards());
        let enforced = |seam| {
            let is_enforced = |path: &[String]| !bundle.shadow.contains(&path.join("."));
            let packages =
                loaded.packages.iter().filter(|package| package.seam == seam && is_enforced(&package.path));
            let rules = packages.flat_map(|package| &package.rules).filter(
                |rule| !matches!(&*rule.at.rule, Rule::Default { value, .. } if value.span().text() == "false"),
            );
            (seam, rules.map(|rule| ((rule.output, rule.at.clone()), only(&rule.at))).collect())
        };
        let claims = claims::rules(&loaded.program);
        Ok(Self {
            enforced: Seam::ALL.into_iter().map(enforced).collect(),
            claims_by_tool: claims.iter().map(only).enumerate().collect(),
            claims,
            data: super::index::convert(&bundle.data),
            bundle,
            loaded,
        })
    }

    pub(crate) fn warnings_about_claims(&self) -> impl Iterator<Item = &Diagnostic> {
        let warnings = self.loaded.warnings.iter();
        warnings.filter(|warning| super::claims::is_file_of_claims(&self.loaded.program, &warning.file))
    }

    pub(crate) fn claims(&self) -> Vec<Claim> {
        let describe = |at: &RuleAt| {
            let text = match &*at.rule {
                Rule::Spec { head: RuleHead::Set { key: Some(key), .. }, .. } => {
                    string_literal(key).unwrap_or(key.span().text())
                }
                _ => "",
            };
            Claim { text: text.into(), rule: rule_id(&at.rule) }
        };
        self.claims.iter().map(describe).collect()
    }

    /// For each of the `wanted` claims that concerns the tool, its position and what would break it.
    pub(crate) fn claim_goals(
        &self,
        situation: &Situation<'_>,
        wanted: impl Fn(usize) -> bool,
    ) -> Vec<(usize, Goal)> {
        let positions: Vec<_> =
            self.claims_by_tool.get(situation.tool_name()).copied().filter(|at| wanted(*at)).collect();
        if positions.is_empty() {
            return Vec::new();
        }
        let input = situation.input(&self.bundle);
        let decision = Decision::of(self, situation, &input, false).with_delegators(&input);
        let mut evaluator = Evaluator::new(self, situation.tool_name(), decision.as_claims_see_it());
        let goal = |position: usize| {
            let (holds, may_hold) = evaluator.claim(self.claims.get(position)?);
            Some((position, Goal::new(&input, &decision.is_judged.and(&may_hold), holds)))
        };
        positions.into_iter().filter_map(goal).collect()
    }

    /// Whether the real interpreter finds that the claim at `position` is broken by `input`.
    pub(crate) fn breaks(
        &self,
        position: usize,
        input: serde_json::Value,
        time_limit: Duration,
    ) -> Result<bool, String> {
        let Some((at, file)) =
            self.claims.get(position).and_then(|at| Some((at, self.loaded.program.files.get(at.file)?)))
        else {
            return Ok(false);
        };
        let mut engine = self.loaded.engines.take(time_limit);
        engine.set_input(input.into());
        let value = self.loaded.engines.evaluate(&mut engine, at.file, at.index, &file.path_of(&at.rule));
        super::guards::take_traces();
        let value =
            value.map_err(|error| Diagnostic::from_engine(at.rule.span().source.file(), &error).brief())?;
        Ok(value.as_set().is_ok_and(|messages| !messages.is_empty()))
    }

    /// What it takes for `new` to judge something more loosely than these policies do.
    pub(crate) fn loosening_goal(&self, new: &Self, situation: &Situation<'_>) -> Option<Goal> {
        let has_rules = |prover: &Self| prover.rules(situation).next().is_some();
        if !(has_rules(self) || has_rules(new)) || self.has_same_rules(new) {
            return None;
        }
        let input = situation.input(&self.bundle);
        let [old, new] = [self, new].map(|prover| Decision::of(prover, situation, &input, true));
        Some(Goal::new(&input, &loosening::between(&old, &new, &input.value), Term::from(true)))
    }

    /// Whether the sources and the data are identical. Because of free values, the solver could not prove
    /// even identical rules equivalent.
    fn has_same_rules(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|prover| prover.bundle.sources.iter().map(|source| &source.text));
        own.eq(others) && self.bundle.data == other.bundle.data
    }

    fn rules(&self, situation: &Situation<'_>) -> impl Iterator<Item = &(Output, RuleAt)> {
        self.enforced.get(&situation.seam).map(|rules| rules.get(situation.tool_name())).into_iter().flatten()
    }
}
