//! Why a decision came out as it did: the values that a rule saw, the conditions that failed, and
//! what the rules printed. It is all worked out again from the decision's input, so a live decision pays nothing.

mod probe;
mod unmet;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regorus::Value;
use regorus::unstable::{Rule, Span};
use serde::Serialize;

use super::keys::child;
use super::outputs::Output;
use super::program::{Path, RegoFile, RuleAt, parameters, rule_id};
use super::references::{every_expression, full_path, helper_of, written_path};
use super::structure::{OutputRule, PolicyPackage};
use super::{Bundle, Diagnostic, Loaded};
use crate::chain::Input;
use crate::contract::stack::on_stack_for;
use crate::contract::{Seam, json};
pub(crate) use unmet::Unmet;

/// How many `allow` rules for other tools are explained, when there is none for the tool that was called.
const OTHER_TOOLS_RULES: usize = 10;

#[derive(Serialize)]
pub(crate) struct Explanation {
    pub rule: String,
    pub source: String,
    /// What the rule and its helpers read, by name. What is undefined is listed in `missing`.
    pub values: BTreeMap<String, serde_json::Value>,
    pub missing: Vec<String>,
}

pub(crate) struct Explainer {
    loaded: Loaded,
    time_limit: Duration,
}

impl Explainer {
    pub(crate) fn new(bundle: &Bundle, time_limit: Duration) -> Result<Self, Vec<Diagnostic>> {
        Ok(Self { loaded: Loaded::new(bundle, false)?, time_limit })
    }

    /// The text of the Rego rule that `id` names.
    pub(crate) fn source(&self, id: &str) -> Option<String> {
        let mut rules = self.loaded.program.files.iter().flat_map(|file| &file.module.policy);
        rules.find(|rule| rule_id(rule) == id).map(|rule| source_of(rule.span()).into())
    }

    /// `None` unless `id` names a Rego rule. `input` is what the decision recorded.
    pub(crate) fn explain(&self, id: &str, input: &serde_json::Value) -> Option<Explanation> {
        let mut rules = self
            .loaded
            .program
            .files
            .iter()
            .flat_map(|file| file.module.policy.iter().map(move |rule| (file, rule)));
        let (file, rule) = rules.find(|(_, rule)| rule_id(rule) == id)?;
        let mut read = BTreeMap::new();
        self.gather(file, rule, &mut read, &mut BTreeSet::new());
        let mut explanation = Explanation {
            rule: id.into(),
            source: source_of(rule.span()).into(),
            values: BTreeMap::new(),
            missing: Vec::new(),
        };
        for (name, path) in read {
            match self.value(&path, input) {
                Value::Undefined => explanation.missing.push(name),
                value => drop(explanation.values.insert(name, json::of(&value))),
            }
        }
        Some(explanation)
    }

    /// The first failing condition of each `allow` rule that could have granted the call.
    pub(crate) fn why_not_allowed(&self, input: &Input) -> Vec<Unmet> {
        let grants = self
            .rules_at(Seam::BeforeTool)
            .filter(|(_, rule)| rule.output == Output::Allow && matches!(*rule.at.rule, Rule::Spec { .. }));
        let (mut candidates, others): (Vec<_>, Vec<_>) =
            grants.partition(|(_, rule)| self.is_for_tool(&rule.at, input.tool()));
        if candidates.is_empty() {
            candidates.extend(others.into_iter().take(OTHER_TOOLS_RULES));
        }
        let explain = |(package, rule): &(&PolicyPackage, &OutputRule)| {
            unmet::Search::new(self, &package.path, input.json()).rule(&rule.at, &[])
        };
        on_stack_for(0, || candidates.iter().flat_map(explain).collect()).unwrap_or_default()
    }

    /// What the rules at the input's seam pass to `print`, each line after its file and line number.
    pub(crate) fn prints(&self, input: &Input) -> Vec<String> {
        let Loaded { program, engines, .. } = &self.loaded;
        if !program.files.iter().any(|file| file.module.package.span.source.contents().contains("print")) {
            return Vec::new();
        }
        let run_all = || {
            let document = Value::from(input.json().clone());
            let mut lines = Vec::new();
            for (package, OutputRule { output, at }) in self.rules_at(input.seam()) {
                if !self.is_for_tool(at, input.tool()) {
                    continue;
                }
                let mut engine = engines.take(self.time_limit);
                engine.set_input(document.clone());
                // A rule's failure is already a finding. What matters here is what it printed before it
                // failed.
                let path = [package.path.as_slice(), &[output.name().into()]].concat();
                let _ = engines.evaluate(&mut engine, at.file, at.index, &path);
                // Each rule that uses a helper runs it again, so repeated lines are dropped.
                let mut printed = engine.take_prints().unwrap_or_default();
                let earlier: BTreeSet<_> = lines.iter().collect();
                printed.retain(|line| !earlier.contains(line));
                lines.extend(printed);
            }
            lines
        };
        on_stack_for(0, run_all).unwrap_or_default()
    }

    fn rules_at(&self, seam: Seam) -> impl Iterator<Item = (&PolicyPackage, &OutputRule)> {
        let packages = self.loaded.packages.iter().filter(move |package| package.seam == seam);
        packages.flat_map(|package| package.rules.iter().map(move |rule| (package, rule)))
    }

    /// False if the rule starts by naming other tools, so that the gate skips it.
    fn is_for_tool(&self, at: &RuleAt, tool: &str) -> bool {
        let Loaded { index, engines, .. } = &self.loaded;
        let tools = index.body(at).and_then(|body| body.matters_for(engines.guards()));
        tools.is_none_or(|tools| tools.contains(tool))
    }

    /// Adds each reference in `rule`, and in the helpers that it uses, with its path from the root.
    fn gather(
        &self,
        file: &RegoFile,
        rule: &Rule,
        read: &mut BTreeMap<String, Path>,
        visited: &mut BTreeSet<Path>,
    ) {
        let program = &self.loaded.program;
        for expr in every_expression(rule) {
            let Some(path) = full_path(program, file, expr) else { continue };
            let helper = helper_of(program, file, expr);
            let rules = helper.as_ref().map(|helper| program.rules(helper)).unwrap_or_default();
            if !rules.iter().any(|at| parameters(&at.rule).is_some()) {
                read.insert(written_path(expr).join("."), path);
            }
            if helper.is_some_and(|helper| visited.insert(helper)) {
                rules
                    .iter()
                    .filter_map(|at| Some((program.files.get(at.file)?, at)))
                    .for_each(|(file, at)| self.gather(file, &at.rule, read, visited));
            }
        }
    }

    fn value(&self, path: &[String], input: &serde_json::Value) -> Value {
        let input = Value::from(input.clone());
        match path.split_first() {
            Some((root, rest)) if root == "input" => {
                rest.iter().fold(input, |value, name| child(&value, &name.as_str().into()))
            }
            _ => {
                let query = path
                    .iter()
                    .skip(1)
                    .fold("data".into(), |query: String, name| format!("{query}[{}]", json::of(name)));
                let mut engine = self.loaded.engines.take(self.time_limit);
                engine.set_input(input);
                let results = engine.eval_query(format!("[{query}]"), false).unwrap_or_default();
                let value = results.result.first().and_then(|result| result.expressions.first());
                value.map_or(Value::Undefined, |expression| child(&expression.value, &Value::from(0)))
            }
        }
    }
}

/// The text of `span`, with any enclosing quote restored. The parser leaves a string's quotes out of its
/// span.
fn source_of(span: &Span) -> &str {
    let text = span.source.contents();
    let start = span.start as usize;
    let end = span.end as usize;
    let quotes = |side: Option<char>| usize::from(matches!(side, Some('"' | '`')));
    let before = quotes(text.get(..start).and_then(|before| before.chars().next_back()));
    let after = quotes(text.get(end..).and_then(|after| after.chars().next()));
    text.get(start - before..end + after).unwrap_or_default()
}
