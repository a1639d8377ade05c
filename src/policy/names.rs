//! A rule's id and title, from its `# METADATA` or from the `id` beside its reason.
//!
//! Ids go into audit records and metric labels, which must hold nothing that a model chose. So an id
//! counts only if it is written out in the policy, and one that is computed is left out.

use std::collections::{BTreeSet, HashSet};

use regorus::unstable::{Expr, Rule};
use yaml_serde::Value as Yaml;

use super::Diagnostic;
use super::outputs::{Output, REASON_KEYS};
use super::program::{Program, RuleAt};
use super::references::{every_expression, helper_of};
use super::structure::{OutputRule, PolicyPackage};
use super::syntax::{head, string_literal};
use crate::chain::Finding;
use crate::contract::bulk::check_yaml;
use crate::contract::text::clipped;

const ID_CHARS: usize = 100;
const TITLE_CHARS: usize = 200;

#[derive(Default)]
pub(super) struct RuleNames {
    id: Option<String>,
    title: Option<String>,
    /// The ids that are written beside a reason, in the rule or in its helpers.
    written_ids: BTreeSet<String>,
    /// None of these stops a load, since a name changes no verdict.
    warnings: Vec<Diagnostic>,
}

pub(super) fn warnings(program: &Program, packages: &[PolicyPackage]) -> BTreeSet<Diagnostic> {
    let rules = packages.iter().flat_map(|package| &package.rules);
    rules.flat_map(|rule| RuleNames::of(program, rule).warnings).collect()
}

impl RuleNames {
    pub(super) fn of(program: &Program, OutputRule { output, at }: &OutputRule) -> Self {
        let mut names = Self::default();
        if let Err(problem) = metadata(&at.rule).map_or(Ok(()), |text| names.read_metadata(&text)) {
            names.warnings.push(Diagnostic::at(head(&at.rule).span(), problem).into_warning());
        }
        if matches!(output, Output::Deny | Output::Pause) {
            names.find_written_ids(program, at);
        }
        names
    }

    /// Adds these names to `finding`. An id beside its reason takes precedence over the one in the metadata.
    pub(super) fn give_to(&self, finding: Finding) -> Finding {
        let id = finding.id.filter(|id| self.written_ids.contains(id)).or_else(|| self.id.clone());
        Finding { id, title: self.title.clone(), ..finding }
    }

    fn read_metadata(&mut self, text: &str) -> Result<(), String> {
        let invalid = |cause: String| {
            format!("this rule's `# METADATA` is not valid YAML ({cause}); quote any text that holds a colon")
        };
        check_yaml(text).map_err(|cause| invalid(cause.to_string()))?;
        let yaml: Yaml = yaml_serde::from_str(text).map_err(|error| invalid(error.to_string()))?;
        let words = |title: String| Vec::from_iter(title.split_whitespace()).join(" ");
        self.title = yaml.get("title").and_then(scalar).map(|title| clipped(&words(title), TITLE_CHARS));
        self.title.take_if(|title| title.is_empty());
        if let Some(id) = yaml.get("custom").and_then(|custom| custom.get("id")) {
            self.id = Some(checked_id(scalar(id).unwrap_or_default())?);
        } else if yaml.get("id").is_some() {
            return Err(
                "this rule's `# METADATA` has `id` at its top level; indent it under `custom:`".into()
            );
        }
        Ok(())
    }

    fn find_written_ids(&mut self, program: &Program, start: &RuleAt) {
        let mut pending = vec![start];
        let mut visited = HashSet::new();
        while let Some(at) = pending.pop() {
            let Some(file) = program.files.get(at.file) else { continue };
            for expr in every_expression(&at.rule) {
                if let Some(helper) =
                    helper_of(program, file, expr).filter(|path| visited.insert(path.clone()))
                {
                    pending.extend(program.rules(&helper));
                }
                let Some(id) = id_beside_reason(expr) else { continue };
                let written = string_literal(id).ok_or_else(|| {
                    "this `id` is left out: ids go into metrics and audit records, so write it as a string, \
                     like `\"id\": \"refund-limit\"`"
                        .to_owned()
                });
                match written.and_then(|id| checked_id(id.into())) {
                    Ok(id) => drop(self.written_ids.insert(id)),
                    Err(problem) => self.warnings.push(Diagnostic::at(id.span(), problem).into_warning()),
                }
            }
        }
    }
}

/// The YAML of the `# METADATA` comment above `rule`. As in OPA, it ends at a blank line.
fn metadata(rule: &Rule) -> Option<String> {
    let before = rule.span().source.contents().get(..rule.span().start as usize)?;
    let mut block = Vec::new();
    for line in before.rsplit('\n').map(str::trim_start) {
        match line.strip_prefix('#') {
            Some(comment) if comment.trim() == "METADATA" => {
                block.reverse();
                return Some(block.join("\n"));
            }
            Some(comment) => block.push(comment),
            None if line.is_empty() => block.clear(),
            None => break,
        }
    }
    None
}

fn scalar(yaml: &Yaml) -> Option<String> {
    match yaml {
        Yaml::String(text) => Some(text.clone()),
        Yaml::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn checked_id(id: String) -> Result<String, String> {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "-_.:/".contains(character);
    match (1..=ID_CHARS).contains(&id.len()) && id.chars().all(is_allowed) {
        true => Ok(id),
        false => Err(format!(
            "this rule's id is left out: write up to {ID_CHARS} ASCII letters, digits and `-_.:/`, like `refund-limit`"
        )),
    }
}

/// The `id` in an object like `{"reason": …, "id": …}`.
fn id_beside_reason(expr: &Expr) -> Option<&Expr> {
    let Expr::Object { fields, .. } = expr else { return None };
    let field = |name: &str| fields.iter().find(|(_, key, _)| string_literal(key) == Some(name));
    REASON_KEYS.into_iter().find_map(field)?;
    field("id").map(|(_, _, id)| &**id)
}
