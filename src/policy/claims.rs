//! Claims: the `never` rules of the packages below `seamgate.prove`. Only `policy prove` evaluates them.

use std::collections::BTreeSet;

use regorus::unstable::{Expr, Rule, RuleHead};

use super::Diagnostic;
use super::outputs::Output;
use super::program::{Program, RegoFile, RuleAt};
use super::syntax::{head, rule_name};
use crate::contract::text::nearest;

pub(super) const NEVER: &str = "never";
const EXAMPLE: &str = r#"never contains "what must not happen" if { … }"#;

/// Whether `path` is a package of claims, or is inside one.
pub(super) fn is_of_claims(path: &[String]) -> bool {
    matches!(path, [root, kind, ..] if root == "seamgate" && kind == "prove")
}

/// Every claim, in the order of the files.
pub(super) fn rules(program: &Program) -> Vec<RuleAt> {
    let files =
        program.files.iter().enumerate().filter(|(_, file)| is_of_claims(&file.package) && !file.is_test);
    let rules = files.flat_map(|(file, unit)| {
        unit.module.policy.iter().enumerate().map(move |(index, rule)| RuleAt {
            file,
            index,
            rule: rule.clone(),
        })
    });
    rules.filter(|at| rule_name(&at.rule) == NEVER).collect()
}

/// The files that decisions need, if that is not all of them.
pub(super) fn other_files(program: &Program) -> Option<BTreeSet<usize>> {
    let others = program.files.iter().enumerate().filter(|(_, file)| !is_of_claims(&file.package));
    Some(others.map(|(place, _)| place).collect::<BTreeSet<_>>())
        .filter(|others| others.len() < program.files.len())
}

/// What is wrong with the shape of a file of claims, or of one that was meant to be.
pub(super) fn problems(file: &RegoFile) -> Vec<Diagnostic> {
    if !is_of_claims(&file.package) {
        let is_misspelt = matches!(file.package.as_slice(), [root, kind, ..] if kind == "prove" && nearest(root, ["seamgate"]).is_some());
        let message = "this package is not under `seamgate.prove.`, so its claims would never be proved";
        return is_misspelt
            .then(|| Diagnostic::at(file.module.package.refr.span(), message))
            .into_iter()
            .collect();
    }
    if file.package.len() < 3 {
        let message = "the package needs a name after `prove`, such as `seamgate.prove.limits`";
        return vec![Diagnostic::at(file.module.package.refr.span(), message)];
    }
    let problem = |rule: &Rule| {
        let is_set = matches!(rule, Rule::Spec { head: RuleHead::Set { key: Some(_), .. }, .. });
        let message = match rule_name(rule) {
            NEVER if file.is_test => {
                "a test file is not loaded for proofs, so this claim would never be proved; move it".into()
            }
            NEVER if is_set && matches!(head(rule), Expr::Var { .. }) => return None,
            NEVER => format!("`never` has the wrong shape; write `{EXAMPLE}`"),
            name => format!(
                "claims have no effect on decisions, so this `{}` would never apply; move it to `seamgate.<seam>.<name>`",
                Output::named(name)?.name()
            ),
        };
        Some(Diagnostic::at(head(rule).span(), message))
    };
    file.module.policy.iter().filter_map(|rule| problem(rule)).collect()
}

pub(super) fn is_file_of_claims(program: &Program, name: &str) -> bool {
    program
        .files
        .iter()
        .any(|file| is_of_claims(&file.package) && file.module.package.span.source.file() == name)
}
