//! Rules that nothing reads. Rego takes a misspelt `deny` for a new helper, and says nothing.

use super::{Context, Gathered};
use crate::contract::Seam;
use crate::contract::text::nearest;
use crate::policy::Diagnostic;
use crate::policy::outputs::Output;
use crate::policy::program::RegoFile;
use crate::policy::structure::seam_of;
use crate::policy::syntax::{head, rule_name};

/// Other words for a verdict, and the rule that the chain reads instead.
const SYNONYMS: [(&str, &str); 14] = [
    ("allowed", "allow"),
    ("permit", "allow"),
    ("grant", "allow"),
    ("denied", "deny"),
    ("denies", "deny"),
    ("denial", "deny"),
    ("forbid", "deny"),
    ("block", "deny"),
    ("reject", "deny"),
    ("violation", "deny"),
    ("ask", "pause"),
    ("escalate", "pause"),
    ("require_approval", "pause"),
    ("redact", "mask"),
];

pub(super) fn problems(context: &Context<'_>, gathered: &Gathered) -> Vec<Diagnostic> {
    let check = |file: &RegoFile| match seam_of(&file.package) {
        Ok(Some(_)) => unread_rules(context, gathered, file),
        _ => stray_library(gathered, file).into_iter().collect(),
    };
    context.program.files.iter().filter(|file| !file.is_test).flat_map(check).collect()
}

fn unread_rules(context: &Context<'_>, gathered: &Gathered, file: &RegoFile) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for rule in file.module.policy.iter().filter(|rule| !file.is_for_tests(rule)) {
        let name = rule_name(rule);
        let path = file.path_of(rule);
        if Output::named(name).is_some() || gathered.used.contains(&path) {
            continue;
        }
        let read = context.program.under(&file.package).filter(|(path, _)| gathered.used.contains(*path));
        let helpers = read
            .filter_map(|(path, _)| path.get(file.package.len()))
            .map(String::as_str)
            .filter(|other| *other != name);
        let meant = meant_output(name).or_else(|| nearest(name, helpers));
        let span = head(rule).span();
        problems.push(match meant {
            Some(meant) => Diagnostic::at(
                span,
                format!("nothing reads `{name}`, so this rule has no effect; did you mean `{meant}`?"),
            ),
            None if gathered.used_by_tests.contains(&path) => continue,
            None => Diagnostic::at(span, format!("nothing reads `{name}`, so this rule has no effect"))
                .into_warning(),
        });
    }
    problems
}

/// The output that `name` is a near miss of: `denny`, `Deny`, `denied`, `deny_large_refunds`.
fn meant_output(name: &str) -> Option<&'static str> {
    let lower = name.to_lowercase();
    let outputs = Output::ALL.map(Output::name);
    let prefixed =
        || ["allow", "deny", "pause"].into_iter().find(|verdict| lower.split('_').next() == Some(verdict));
    let synonym = || {
        nearest(&lower, SYNONYMS.map(|(word, _)| word))
            .and_then(|word| SYNONYMS.into_iter().find(|(known, _)| *known == word))
    };
    let exact_synonym = SYNONYMS.into_iter().find(|(word, _)| *word == lower).map(|(_, output)| output);
    exact_synonym.or_else(|| nearest(&lower, outputs)).or_else(prefixed).or_else(|| Some(synonym()?.1))
}

/// A library that makes verdicts and that nothing uses is a policy with a misspelt package.
fn stray_library(gathered: &Gathered, file: &RegoFile) -> Option<Diagnostic> {
    let names_a_seam = file.package.iter().any(|part| Seam::ALL.iter().any(|seam| seam.name() == part));
    let is_verdict = |output: Output| {
        names_a_seam || [Output::Allow, Output::Deny, Output::Pause, Output::Charge].contains(&output)
    };
    let verdict = file
        .module
        .policy
        .iter()
        .filter_map(|rule| Output::named(rule_name(rule)))
        .find(|output| is_verdict(*output))?
        .name();
    let message = format!(
        "this package defines `{verdict}`, but is not under `seamgate.<seam>.` and no policy refers to it, so it would never run"
    );
    (!gathered.reached.iter().any(|path| path.starts_with(&file.package)))
        .then(|| Diagnostic::at(file.module.package.refr.span(), message))
}
