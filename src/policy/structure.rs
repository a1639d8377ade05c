//! Which packages are policies, and which of their rules the chain reads.

use std::collections::BTreeMap;

use regorus::unstable::{Expr, Module, Ref, Rule, RuleHead};

use super::Diagnostic;
use super::outputs::Output;
use super::syntax::{head, package_path, rule_name};
use crate::contract::Seam;
use crate::contract::text::did_you_mean;

/// A package named `seamgate.<seam>.<name>`, which may span files.
pub(super) struct Declared {
    pub path: Vec<String>,
    pub seam: Seam,
    pub rules: Vec<OutputRule>,
}

pub(super) struct OutputRule {
    pub output: Output,
    pub module: Ref<Module>,
    pub rule: Ref<Rule>,
}

pub(super) fn packages(modules: &[Ref<Module>]) -> Result<Vec<Declared>, Vec<Diagnostic>> {
    let mut packages = BTreeMap::new();
    let mut problems = Vec::new();
    for module in modules {
        let path = package_path(module);
        let seam = match seam_of(&path) {
            Ok(Some(seam)) => seam,
            Ok(None) => {
                problems.extend(stray_library(module, &path, modules));
                continue;
            }
            Err(message) => {
                problems.push(Diagnostic::at(module.package.refr.span(), message));
                continue;
            }
        };
        let declared = packages.entry(path.clone()).or_insert(Declared { path, seam, rules: Vec::new() });
        for rule in &module.policy {
            let Some(output) = Output::named(rule_name(rule)) else { continue };
            match check_shape(output, seam, rule) {
                Ok(()) => {
                    declared.rules.push(OutputRule { output, module: module.clone(), rule: rule.clone() })
                }
                Err(message) => problems.push(Diagnostic::at(head(rule).span(), message)),
            }
        }
    }
    if problems.is_empty() { Ok(packages.into_values().collect()) } else { Err(problems) }
}

fn seam_of(path: &[String]) -> Result<Option<Seam>, String> {
    let [root, rest @ ..] = path else { return Ok(None) };
    if root != "seamgate" {
        return Ok(None);
    }
    let names = Seam::ALL.map(Seam::name);
    let name = rest.first().map_or("", String::as_str);
    match Seam::ALL.into_iter().find(|seam| seam.name() == name) {
        Some(seam) if rest.len() > 1 => Ok(Some(seam)),
        Some(seam) => {
            Err(format!("the package needs a name after its seam, such as `seamgate.{seam}.rules`"))
        }
        None => Err(format!("`{name}` is not a seam ({}){}", names.join(", "), did_you_mean(name, names))),
    }
}

/// A library that makes verdicts and that nothing uses is a policy with a misspelt package.
fn stray_library(module: &Module, path: &[String], modules: &[Ref<Module>]) -> Option<Diagnostic> {
    let verdict = module
        .policy
        .iter()
        .map(|rule| rule_name(rule))
        .find(|name| ["allow", "deny", "pause", "charge"].contains(name))?;
    let reference = format!("data.{}", path.join("."));
    if modules.iter().any(|other| other.package.span.source.contents().contains(&reference)) {
        return None;
    }
    let message = format!(
        "this package defines `{verdict}`, but is not under `seamgate.<seam>.` and nothing refers to it, so it would never run"
    );
    Some(Diagnostic::at(module.package.refr.span(), message))
}

fn check_shape(output: Output, seam: Seam, rule: &Rule) -> Result<(), String> {
    let name = output.name();
    if !output.fits(seam) {
        return Err(format!("`{name}` has no meaning at {seam}; {}", output.where_it_fits()));
    }
    let plain = matches!(head(rule), Expr::Var { .. });
    let well_formed = match rule {
        Rule::Spec { head: RuleHead::Set { key: Some(_), .. }, .. } => output != Output::Allow,
        Rule::Spec { head: RuleHead::Compr { .. }, .. } => output == Output::Allow,
        Rule::Default { args, .. } => output == Output::Allow && args.is_empty(),
        Rule::Spec { .. } => false,
    };
    if plain && well_formed {
        return Ok(());
    }
    Err(format!("`{name}` has the wrong shape; write `{}`", output.example()))
}
