//! Rego policies: checking a bundle, hardening it, and mounting its packages on the chain.

mod arithmetic;
mod builtins;
mod bundle;
mod check;
mod claims;
mod diagnostic;
mod engine;
mod explain;
mod guards;
mod harden;
mod imports;
mod index;
mod input;
mod keys;
mod memory;
mod messages;
mod names;
mod outputs;
mod package;
mod program;
pub(crate) mod prove;
mod references;
mod state_paths;
mod structure;
mod syntax;
mod testing;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use bundle::{Bundle, Semantics, Source, ToolShape};
pub(crate) use diagnostic::Diagnostic;
use engine::Engines;
pub(crate) use explain::{Explainer, Explanation, Unmet};
use index::Index;
#[cfg(all(fuzzing, seamgate_targets))]
pub(crate) use index::fuzzing;
pub(crate) use input::input_schema;
use package::Package;
use program::{Program, rule_id};
use structure::PolicyPackage;
pub(crate) use testing::run_unit_tests;

use crate::chain::MountedPolicy;
use crate::contract::stack::on_stack_for;

/// A bundle's Rego, ready to decide.
pub(crate) struct Compiled {
    /// One for each package that names a seam.
    pub policies: Vec<MountedPolicy>,
    /// Every rule that the chain reads.
    pub rules: Vec<RuleInfo>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Debug, Clone)]
pub(crate) struct RuleInfo {
    pub id: String,
    pub policy: String,
    /// Its first line.
    pub head: String,
}

/// The error holds the warnings too.
pub(crate) fn compile(bundle: &Bundle, time_limit: Duration) -> Result<Compiled, Vec<Diagnostic>> {
    compile_with(bundle, time_limit, Index::of)
}

/// Builds the index. The last argument is the bundle's data in the interpreter's form.
type Indexer = fn(&Program, &Bundle, &regorus::Value) -> Index;

fn compile_with(
    bundle: &Bundle,
    time_limit: Duration,
    indexer: Indexer,
) -> Result<Compiled, Vec<Diagnostic>> {
    let Loaded { program, packages, engines, index, mut warnings, .. } =
        Loaded::with(bundle, false, indexer)?;
    warnings.extend(names::warnings(&program, &packages));
    // Each loaded file slows the interpreter, and no decision needs a claim, so the files of claims are left
    // out.
    let without_claims = claims::other_files(&program)
        .and_then(|files| on_stack_for(bundle.source_bytes(), || engines.narrowed(&files))?);
    let engines = Arc::new(without_claims.unwrap_or(engines));
    let mut rules = Vec::new();
    let mut policies = Vec::new();
    for declared in packages {
        let written = declared
            .rules
            .iter()
            .map(|output| &output.at.rule)
            .filter(|rule| matches!(***rule, regorus::unstable::Rule::Spec { .. }));
        rules.extend(written.map(|rule| RuleInfo {
            id: rule_id(rule),
            policy: declared.path.join("."),
            head: rule.span().text().lines().next().unwrap_or_default().into(),
        }));
        policies.push(Package::new(declared, &program, &index, Arc::clone(&engines), time_limit).mount());
    }
    Ok(Compiled { policies, rules, warnings })
}

struct Loaded {
    program: Program,
    packages: Vec<PolicyPackage>,
    index: Index,
    engines: Engines,
    /// The `[index]` steps at which a number also finds the key with the same digits.
    numbered: HashSet<syntax::Node>,
    warnings: Vec<Diagnostic>,
}

impl Loaded {
    fn new(bundle: &Bundle, trace_rules: bool) -> Result<Self, Vec<Diagnostic>> {
        Self::with(bundle, trace_rules, Index::of)
    }

    fn with(bundle: &Bundle, trace_rules: bool, indexer: Indexer) -> Result<Self, Vec<Diagnostic>> {
        let crashed = || {
            vec![Diagnostic::from_engine(
                "the policies",
                &"the Rego engine could not check them; is memory capped too low?",
            )]
        };
        on_stack_for(bundle.source_bytes(), || Self::load(bundle, trace_rules, indexer))
            .ok_or_else(crashed)?
    }

    fn load(bundle: &Bundle, trace_rules: bool, indexer: Indexer) -> Result<Self, Vec<Diagnostic>> {
        if bundle.semantics > Semantics::LATEST {
            let problem = "a later version of seamgate wrote them; upgrade seamgate";
            return Err(vec![Diagnostic::from_engine("the policies", &problem)]);
        }
        let program = Program::parse(&bundle.sources)?;
        let packages = structure::packages(&program, bundle)?;
        let data = index::convert(&bundle.data);
        let index = indexer(&program, bundle, &data);
        let analysis = check::analyse(&program, bundle, &index);
        let problems: Vec<_> = analysis.problems.iter().cloned().collect();
        if problems.iter().any(|problem| !problem.is_warning()) {
            return Err(problems);
        }
        let harden = |(file, source): (_, &Source)| Source {
            path: source.path.clone(),
            text: harden::harden(&program, file, &analysis, bundle.semantics, trace_rules),
        };
        let hardened: Vec<_> = program.files.iter().zip(&bundle.sources).map(harden).collect();
        let engines = Engines::new(bundle, hardened, data, analysis.guards)?;
        Ok(Self { program, packages, index, engines, numbered: analysis.numbered, warnings: problems })
    }
}
