//! A rule's source, and the values that it saw.

use std::collections::BTreeMap;
use std::time::Duration;

use regorus::Value;
use regorus::unstable::{Expr, Literal, Query, Rule, RuleHead};
use serde::Serialize;

use super::lookups::child;
use super::program::{Path, Unit, parameters, rule_id};
use super::syntax::{children, constant_prefix, root};
use super::{Bundle, Diagnostic, Loaded};
use crate::contract::json;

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
    #[cfg(feature = "server")]
    pub(crate) fn source(&self, id: &str) -> Option<String> {
        let mut rules = self.loaded.program.files.iter().flat_map(|file| &file.module.policy);
        rules.find(|rule| rule_id(rule) == id).map(|rule| rule.span().text().into())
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
        self.gather(file, rule, &mut read, &mut Vec::new());
        let mut explanation = Explanation {
            rule: id.into(),
            source: rule.span().text().into(),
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

    /// Adds each reference in `rule`, and in the helpers that it uses, with its path from the root.
    fn gather(&self, file: &Unit, rule: &Rule, read: &mut BTreeMap<String, Path>, visited: &mut Vec<Path>) {
        let program = &self.loaded.program;
        let mut pending = expressions(rule);
        while let Some(expr) = pending.pop() {
            let written = match expr {
                Expr::Call { fcn, .. } => constant_prefix(fcn),
                _ if matches!(root(expr), Expr::Var { .. }) => constant_prefix(expr),
                _ => Vec::new(),
            };
            pending.extend(inner(expr));
            let Some(path) = written
                .split_first()
                .and_then(|(first, rest)| Some([&program.resolve(file, first)?, rest].concat()))
            else {
                continue;
            };
            let below_data =
                path.get(1..).filter(|_| path.first().is_some_and(|root| root == "data")).unwrap_or_default();
            let helper = (1..=below_data.len())
                .filter_map(|length| below_data.get(..length))
                .find(|prefix| !program.rules(prefix).is_empty());
            let rules = helper.map(|helper| program.rules(helper)).unwrap_or_default();
            if !rules.iter().any(|at| parameters(&at.rule).is_some()) {
                read.insert(written.join("."), path.clone());
            }
            if let Some(helper) = helper.filter(|helper| !visited.iter().any(|seen| seen == helper)) {
                visited.push(helper.into());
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

fn expressions(rule: &Rule) -> Vec<&Expr> {
    let Rule::Spec { head, bodies, .. } = rule else { return Vec::new() };
    let value = match head {
        RuleHead::Set { key, .. } => key.as_ref(),
        RuleHead::Compr { assign, .. } | RuleHead::Func { assign, .. } => {
            assign.as_ref().map(|assign| &assign.value)
        }
    };
    let alternatives = bodies.iter().filter_map(|body| Some(&body.assign.as_ref()?.value));
    value
        .into_iter()
        .chain(alternatives)
        .map(AsRef::as_ref)
        .chain(bodies.iter().flat_map(|body| statements(&body.query)))
        .collect()
}

fn statements(query: &Query) -> Vec<&Expr> {
    let of_statement = |literal| match literal {
        &Literal::Expr { ref expr, .. }
        | &Literal::NotExpr { ref expr, .. }
        | &Literal::SomeIn { collection: ref expr, .. } => vec![&**expr],
        Literal::Every { domain, query, .. } => [vec![&**domain], statements(query)].concat(),
        Literal::SomeVars { .. } => Vec::new(),
    };
    query.stmts.iter().map(|statement| &statement.literal).flat_map(of_statement).collect()
}

/// The expressions inside `expr`, but for the shorter references that a reference starts with.
fn inner(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::ArrayCompr { term, query, .. } | Expr::SetCompr { term, query, .. } => {
            [vec![&**term], statements(query)].concat()
        }
        Expr::ObjectCompr { key, value, query, .. } => [vec![&**key, value], statements(query)].concat(),
        Expr::RefDot { refr, .. } if matches!(root(expr), Expr::Var { .. }) => inner(refr),
        Expr::RefBrack { refr, index, .. } if matches!(root(expr), Expr::Var { .. }) => {
            [vec![&**index], inner(refr)].concat()
        }
        _ => children(expr),
    }
}
