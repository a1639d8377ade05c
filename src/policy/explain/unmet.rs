//! The first condition of a rule that does not hold, and the values that it had.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;
use regorus::unstable::{AssignOp, Expr, Literal, LiteralStmt, Rule, RuleBody, RuleHead, Span};
use serde::Serialize;

use super::probe::Probe;
use super::{Explainer, source_of};
use crate::contract::json;
use crate::policy::program::{Path, RegoFile, RuleAt, parameters, rule_id};
use crate::policy::references::{helper_of, inner, with_all_inside};
use crate::policy::syntax::{pattern_variables, root, step_name};

/// How many helper rules are followed for one `allow`. Helpers that share helpers could otherwise lead to
/// very many.
const HELPER_RULES: usize = 40;
/// How many values are kept for a name that took several in turn.
const VALUES_KEPT: usize = 10;

#[derive(Serialize)]
pub(crate) struct Unmet {
    /// The file and line of the rule, and of the condition in it.
    pub rule: String,
    pub at: String,
    pub condition: String,
    /// What the condition read, by name.
    pub values: BTreeMap<String, serde_json::Value>,
    /// The names that took several values in turn, none of which made the condition hold.
    pub tried: BTreeMap<String, Vec<serde_json::Value>>,
    pub missing: Vec<String>,
    /// If a helper is what failed, the unmet condition of each of its rules.
    pub because: Vec<Unmet>,
}

/// The search through one `allow` rule and its helpers.
pub(super) struct Search<'a> {
    explainer: &'a Explainer,
    files: Option<BTreeSet<usize>>,
    document: &'a serde_json::Value,
    input: Value,
    helper_rules_left: Cell<usize>,
}

/// A point in a rule's body, up to which everything held.
struct Point<'a> {
    file: &'a RegoFile,
    probe: &'a Probe<'a>,
    /// The hardened text of the statements before it.
    before: &'a [&'a str],
    /// The local variables that have a value there.
    bound: BTreeSet<&'a str>,
}

impl<'a> Search<'a> {
    pub(super) fn new(explainer: &'a Explainer, package: &Path, document: &'a serde_json::Value) -> Self {
        let files = explainer.loaded.index.files(package);
        Self {
            explainer,
            files,
            document,
            input: document.clone().into(),
            helper_rules_left: HELPER_RULES.into(),
        }
    }

    /// The unmet condition of each of the rule's bodies that fails. `arguments` are given if the rule is a
    /// function.
    pub(super) fn rule(&self, at: &RuleAt, arguments: &[Value]) -> Vec<Unmet> {
        let loaded = &self.explainer.loaded;
        let hardened = loaded.engines.hardened_rules(at.file).get(at.index).map(AsRef::as_ref);
        let (Some(file), Rule::Spec { head, bodies, .. }, Some(Rule::Spec { bodies: hardened, .. })) =
            (loaded.program.files.get(at.file), &*at.rule, hardened)
        else {
            return Vec::new();
        };
        let parameters = parameters(&at.rule).unwrap_or_default();
        let probe = Probe {
            engines: &loaded.engines,
            files: self.files.as_ref(),
            time_limit: self.explainer.time_limit,
            input: &self.input,
            file: at.file,
            package: &file.package,
            parameters: parameters.iter().map(|parameter| source_of(parameter.span())).collect(),
            arguments,
        };
        let bound: BTreeSet<_> =
            parameters.iter().flat_map(|parameter| pattern_variables(parameter)).map(Span::text).collect();
        let start = || Point { file, probe: &probe, before: &[], bound: bound.clone() };
        let value = match head {
            RuleHead::Compr { assign, .. } | RuleHead::Func { assign, .. } => assign.as_ref(),
            RuleHead::Set { .. } => None,
        };
        if bodies.is_empty() {
            return Vec::from_iter(value.map(|value| self.failed_value(at, &start(), &value.value)));
        }
        let mut found = Vec::new();
        for (body, hardened) in bodies.iter().zip(hardened) {
            let texts: Vec<_> =
                hardened.query.stmts.iter().map(|statement| source_of(&statement.span)).collect();
            let (held, outcome) = run_until_failure(&probe, &texts);
            let before: Vec<_> = held.iter().filter_map(|place| texts.get(*place).copied()).collect();
            let mut point = Point { before: &before, ..start() };
            let written = |place: &usize| body.query.stmts.get(*place);
            point.bound.extend(held.iter().filter_map(written).flat_map(variables_bound_by));
            match outcome {
                Outcome::FailsAt(place) => {
                    let hardened = hardened.query.stmts.get(place);
                    found.extend(
                        written(&place).map(|failed| self.failed_statement(at, &point, failed, hardened)),
                    );
                    continue;
                }
                Outcome::Unknown => {
                    found.push(Unmet::new(at, at.rule.span()));
                    break;
                }
                Outcome::Holds => {}
            }
            // The body holds, so the rule gives this value and no later `else` is tried.
            let RuleBody { assign, is_else, .. } = body;
            let value = if *is_else { assign.as_ref() } else { assign.as_ref().or(value) };
            found.extend(value.map(|value| self.failed_value(at, &point, &value.value)));
            break;
        }
        found
    }

    fn failed_value(&self, at: &RuleAt, point: &Point<'_>, value: &Expr) -> Unmet {
        let mut unmet = Unmet::new(at, value.span());
        self.describe(point, value, true, &mut unmet);
        unmet
    }

    fn failed_statement(
        &self,
        at: &RuleAt,
        point: &Point<'_>,
        statement: &LiteralStmt,
        hardened: Option<&LiteralStmt>,
    ) -> Unmet {
        let mut unmet = Unmet::new(at, &statement.span);
        match &statement.literal {
            // Under `with`, the statement saw other values than a probe would, so none are shown.
            _ if !statement.with_mods.is_empty() => {}
            Literal::Expr { expr, .. } => match &**expr {
                Expr::AssignExpr { op: AssignOp::ColEq, rhs, .. } => {
                    self.describe(point, rhs, false, &mut unmet)
                }
                condition => self.describe(point, condition, true, &mut unmet),
            },
            Literal::NotExpr { expr, .. } => {
                self.describe(point, expr, false, &mut unmet);
                self.add_what_helper_read(point, expr, &mut unmet);
            }
            Literal::SomeIn { collection, .. } => self.describe(point, collection, false, &mut unmet),
            Literal::Every { domain, .. } => {
                self.describe(point, domain, false, &mut unmet);
                if let Some((name, element)) = hardened.and_then(|every| first_exception(point, every)) {
                    unmet.values.insert(name.into(), json::of(&element));
                }
            }
            Literal::SomeVars { .. } => {}
        }
        unmet
    }

    /// Notes the references and calls in `expr`. A helper is followed if it is undefined, or if it is
    /// false where `expr` is the whole condition.
    fn describe(&self, point: &Point<'_>, expr: &Expr, is_condition: bool, unmet: &mut Unmet) {
        let is_comprehension =
            matches!(expr, Expr::ArrayCompr { .. } | Expr::SetCompr { .. } | Expr::ObjectCompr { .. });
        let is_named = match root(expr) {
            Expr::Var { span, .. } => self.has_value(point, span.text()),
            other => matches!(other, Expr::Call { .. }),
        };
        if (is_named || is_comprehension)
            && let Some(values) = point.probe.values(point.before, &self.term(point, expr))
        {
            let is_false = is_condition && values.iter().all(|value| *value == Value::Bool(false));
            if values.is_empty() || is_false {
                self.follow(point, expr, unmet);
            }
            // That the condition itself is false goes without saying.
            if !(is_false && matches!(expr, Expr::Call { .. })) {
                unmet.note(expr.span(), &values);
            }
        }
        if !is_comprehension {
            inner(expr).into_iter().for_each(|part| self.describe(point, part, false, unmet));
        }
    }

    fn follow(&self, point: &Point<'_>, expr: &Expr, unmet: &mut Unmet) {
        let program = &self.explainer.loaded.program;
        let Some(helper) = self.helper(point, expr) else { return };
        let arguments = match expr {
            Expr::Call { params, .. } => {
                let terms = Vec::from_iter(params.iter().map(|argument| self.term(point, argument)));
                let calls = point.probe.values(point.before, &format!("[{}]", terms.join(", ")));
                // With an undefined argument, the function was never called.
                let Some(first) = calls.as_ref().and_then(|calls| calls.first()?.as_array().ok()) else {
                    return;
                };
                first.iter().cloned().collect()
            }
            _ => Vec::new(),
        };
        for at in program.rules(&helper) {
            let Some(left) = self.helper_rules_left.get().checked_sub(1) else { return };
            self.helper_rules_left.set(left);
            unmet.because.extend(self.rule(at, &arguments));
        }
    }

    /// Under `not`, a helper makes the rule fail by holding. The values that the helper read explain why it
    /// held.
    fn add_what_helper_read(&self, point: &Point<'_>, expr: &Expr, unmet: &mut Unmet) {
        let Some(helper) = self.helper(point, expr) else { return };
        for at in self.explainer.loaded.program.rules(&helper) {
            let read = self.explainer.explain(&rule_id(&at.rule), self.document);
            unmet.values.extend(read.into_iter().flat_map(|read| read.values));
        }
    }

    fn helper(&self, point: &Point<'_>, expr: &Expr) -> Option<Path> {
        helper_of(&self.explainer.loaded.program, point.file, expr)
    }

    fn has_value(&self, point: &Point<'_>, name: &str) -> bool {
        name != "_"
            && (point.bound.contains(name)
                || self.explainer.loaded.program.resolve(point.file, name).is_some())
    }

    /// `expr` as a probe reads it. As in a hardened rule, the number 7 also finds the key "7".
    fn term(&self, point: &Point<'_>, expr: &Expr) -> String {
        match expr {
            Expr::RefDot { refr, field, .. } => format!("{}.{}", self.term(point, refr), field.0.text()),
            Expr::RefBrack { refr, index, .. } => {
                let iterates =
                    matches!(&**index, Expr::Var { span, .. } if !self.has_value(point, span.text()));
                let holder = self.term(point, refr);
                let key = self.term(point, index);
                match iterates || step_name(expr).is_some() {
                    true => format!("{holder}[{key}]"),
                    false => format!("__entry({holder}, {key})"),
                }
            }
            _ => source_of(expr.span()).into(),
        }
    }
}

enum Outcome {
    Holds,
    FailsAt(usize),
    /// The arguments do not fit a function's parameters, or a statement gives an error.
    Unknown,
}

/// Adds statements in written order for as long as they hold together, and returns the positions of those
/// that held. A statement that cannot be evaluated yet, because a later one binds its variable, is tried
/// again afterwards.
fn run_until_failure(probe: &Probe<'_>, statements: &[&str]) -> (Vec<usize>, Outcome) {
    let mut held: Vec<usize> = Vec::new();
    while held.len() < statements.len() {
        let holds_too = |next: usize| {
            let tried = held.iter().chain([&next]).filter_map(|place| statements.get(*place).copied());
            Some((next, !probe.values(&Vec::from_iter(tried), "true")?.is_empty()))
        };
        match (0..statements.len()).filter(|place| !held.contains(place)).find_map(holds_too) {
            Some((next, true)) => held.push(next),
            Some((next, false)) => return (held, Outcome::FailsAt(next)),
            None => return (held, Outcome::Unknown),
        }
    }
    (held, Outcome::Holds)
}

/// The variable of a hardened `every`, and the first element for which its body does not hold.
fn first_exception<'a>(point: &Point<'_>, every: &'a LiteralStmt) -> Option<(&'a str, Value)> {
    let Literal::Every { key, value, domain, query, .. } = &every.literal else { return None };
    let key = key.as_ref().map(|key| format!("{}, ", key.text())).unwrap_or_default();
    let body = Vec::from_iter(query.stmts.iter().map(|statement| source_of(&statement.span))).join("; ");
    let each = format!("some {key}{} in {}", value.text(), source_of(domain.span()));
    let fails = format!("count([true | {body}]) == 0");
    let exceptions = point.probe.values(&[point.before, &[&each, &fails]].concat(), value.text())?;
    Some((value.text(), exceptions.into_iter().next()?))
}

/// Any variable in a statement that has held has a value, be it by `:=`, by `=` or as an index.
fn variables_bound_by(statement: &LiteralStmt) -> Vec<&str> {
    let patterns = match &statement.literal {
        Literal::SomeIn { key, value, .. } => key.iter().chain([value]).map(AsRef::as_ref).collect(),
        Literal::Expr { expr, .. } => vec![&**expr],
        _ => Vec::new(),
    };
    let variables = with_all_inside(patterns).into_iter().filter(|expr| matches!(expr, Expr::Var { .. }));
    variables.map(|variable| variable.span().text()).collect()
}

impl Unmet {
    fn new(rule: &RuleAt, condition: &Span) -> Self {
        Self {
            rule: rule_id(&rule.rule),
            at: format!("{}:{}", condition.source.file(), condition.line),
            condition: on_one_line(condition),
            values: BTreeMap::new(),
            tried: BTreeMap::new(),
            missing: Vec::new(),
            because: Vec::new(),
        }
    }

    fn note(&mut self, name: &Span, values: &[Value]) {
        let name = on_one_line(name);
        let mut seen = BTreeSet::new();
        let distinct = values.iter().filter(|value| seen.insert(*value)).take(VALUES_KEPT);
        match Vec::from_iter(distinct.map(json::of)).as_slice() {
            [] if self.missing.contains(&name) => {}
            [] => self.missing.push(name),
            [only] => drop(self.values.insert(name, only.clone())),
            several => drop(self.tried.insert(name, several.into())),
        }
    }
}

fn on_one_line(span: &Span) -> String {
    Vec::from_iter(source_of(span).lines().map(str::trim)).join(" ")
}
