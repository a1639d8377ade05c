//! Which packages are policies, and which of their rules the chain reads.

use std::collections::BTreeMap;

use regorus::unstable::{Expr, Rule, RuleHead};

use super::outputs::Output;
use super::program::{Program, RegoFile, RuleAt};
use super::syntax::{constant_path, head, rule_name};
use super::{Bundle, Diagnostic, claims};
use crate::contract::Seam;
use crate::contract::text::did_you_mean;

/// A package named `seamgate.<seam>.<name>`, which may span files.
pub(super) struct PolicyPackage {
    pub path: Vec<String>,
    pub seam: Seam,
    pub rules: Vec<OutputRule>,
}

pub(super) struct OutputRule {
    pub output: Output,
    pub at: RuleAt,
}

pub(super) fn packages(program: &Program, bundle: &Bundle) -> Result<Vec<PolicyPackage>, Vec<Diagnostic>> {
    let mut packages = BTreeMap::new();
    let mut problems = Vec::new();
    for (number, file) in program.files.iter().enumerate() {
        problems.extend(file.module.policy.iter().filter_map(|rule| clash(file, rule, bundle)));
        problems.extend(claims::problems(file));
        let seam = match seam_of(&file.package) {
            Ok(Some(seam)) => seam,
            Err(message) if !file.is_test => {
                problems.push(Diagnostic::at(file.module.package.refr.span(), message));
                continue;
            }
            _ => continue,
        };
        for (index, rule) in file.module.policy.iter().enumerate() {
            let Some(output) = Output::named(rule_name(rule)) else { continue };
            let checked = match file.is_test {
                true => Err(format!(
                    "a test file is not loaded for decisions, so this `{}` would never apply; move it",
                    output.name()
                )),
                false => check_shape(output, seam, rule),
            };
            problems.extend(checked.err().map(|message| Diagnostic::at(head(rule).span(), message)));
            let declared = || PolicyPackage { path: file.package.clone(), seam, rules: Vec::new() };
            let at = RuleAt { file: number, index, rule: rule.clone() };
            packages.entry(&file.package).or_insert_with(declared).rules.push(OutputRule { output, at });
        }
    }
    problems.extend(packages.values().flat_map(mixed_shapes));
    problems.extend(ambiguous_imports(program).into_iter().chain(overlapping_heads(program)));
    if problems.is_empty() { Ok(packages.into_values().collect()) } else { Err(problems) }
}

/// Reports an alias with two meanings in one package. The interpreter keeps imports by package and not by
/// file, and a rule shadows an import.
fn ambiguous_imports(program: &Program) -> Vec<Diagnostic> {
    let mut meanings = BTreeMap::new();
    let mut problems = Vec::new();
    for file in &program.files {
        for (alias, (path, span)) in &file.imports {
            let own = [file.package.as_slice(), std::slice::from_ref(alias)].concat();
            let is_rule = !program.rules(&own).is_empty() && path.get(1..) != Some(&own);
            if is_rule || *meanings.entry(own).or_insert(path) != path {
                let message = format!(
                    "`{alias}` means something else in this package too; import it `as` another name"
                );
                problems.push(Diagnostic::at(span, message));
            }
        }
    }
    problems
}

/// Reports rules such as `c.a` and `c[key]` together. The interpreter evaluates `c.a` without `c[key]`, which
/// may define the same key.
fn overlapping_heads(program: &Program) -> impl Iterator<Item = Diagnostic> {
    program.under(&[]).filter_map(|(path, rules)| {
        let open = rules.iter().find(|at| constant_path(head(&at.rule)).is_none())?;
        let inner = program.under(path).nth(1)?.0.last()?;
        let message = format!(
            "this may define the key `{inner}`, which has a rule of its own; give one of them another name"
        );
        Some(Diagnostic::at(head(&open.rule).span(), message))
    })
}

/// A rule whose name is taken, by a guard or by a data file.
fn clash(file: &RegoFile, rule: &Rule, bundle: &Bundle) -> Option<Diagnostic> {
    let path = file.path_of(rule);
    let (first, rest) = path.split_first()?;
    let in_data = || {
        rest.iter().try_fold(bundle.data.get(first)?, |value, name| {
            if value.is_object() { value.get(name) } else { Some(value) }
        })
    };
    let message = match rule_name(rule).starts_with("__") {
        true => "names that start with `__` are reserved; rename this rule".into(),
        false => in_data()
            .map(|_| format!("a data file defines `data.{}` too; rename one of them", path.join(".")))?,
    };
    Some(Diagnostic::at(head(rule).span(), message))
}

pub(super) fn seam_of(path: &[String]) -> Result<Option<Seam>, String> {
    let [root, rest @ ..] = path else { return Ok(None) };
    if root != "seamgate" || claims::is_of_claims(path) {
        return Ok(None);
    }
    let names = Seam::ALL.map(Seam::name);
    let name = rest.first().map_or("", String::as_str);
    match Seam::ALL.into_iter().find(|seam| seam.name() == name) {
        Some(seam) if rest.len() > 1 => Ok(Some(seam)),
        Some(seam) => {
            Err(format!("the package needs a name after its seam, such as `seamgate.{seam}.rules`"))
        }
        None => Err(format!(
            "`{name}` is not a seam ({}){}",
            names.join(", "),
            did_you_mean(name, names.into_iter().chain(["prove"]))
        )),
    }
}

/// Whether a rule is `deny if { … }`, which gives no reason, or the `default` of `false` beside one.
pub(super) fn is_bare(rule: &Rule) -> bool {
    match rule {
        Rule::Spec { head: RuleHead::Compr { assign: None, .. }, bodies, .. } => {
            !bodies.is_empty() && bodies.iter().all(|body| body.assign.is_none())
        }
        Rule::Default { args, value, .. } => args.is_empty() && value.span().text() == "false",
        Rule::Spec { .. } => false,
    }
}

/// Reports an output that is both a set and a single value. In Rego a name must be one or the other.
fn mixed_shapes(package: &PolicyPackage) -> impl Iterator<Item = Diagnostic> {
    let is_set = |rule: &OutputRule| matches!(*rule.at.rule, Rule::Spec { head: RuleHead::Set { .. }, .. });
    let is_mixed = move |rule: &&OutputRule| {
        is_bare(&rule.at.rule)
            && package.rules.iter().any(|other| other.output == rule.output && is_set(other))
    };
    package.rules.iter().filter(is_mixed).map(|OutputRule { output, at }| {
        let name = output.name();
        let example = output.example();
        let message = format!(
            "`{name}` has the wrong shape: it is a set of reasons in this package; write `{example}`"
        );
        Diagnostic::at(head(&at.rule).span(), message)
    })
}

fn check_shape(output: Output, seam: Seam, rule: &Rule) -> Result<(), String> {
    let name = output.name();
    if !output.fits(seam) {
        return Err(format!("`{name}` has no meaning at {seam}; {}", output.where_it_fits()));
    }
    let plain = matches!(head(rule), Expr::Var { .. });
    let well_formed = match rule {
        Rule::Spec { head: RuleHead::Set { key: Some(_), .. }, .. } => output != Output::Allow,
        _ if matches!(output, Output::Deny | Output::Pause) => is_bare(rule),
        Rule::Spec { head: RuleHead::Compr { .. }, .. } => output == Output::Allow,
        Rule::Default { args, .. } => output == Output::Allow && args.is_empty(),
        Rule::Spec { .. } => false,
    };
    if plain && well_formed {
        return Ok(());
    }
    Err(format!("`{name}` has the wrong shape; write `{}`", output.example()))
}
