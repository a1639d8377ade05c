//! Warnings about rules that are valid Rego, and plainly do not do what their author meant.

use std::collections::BTreeMap;

use regorus::Value;
use regorus::unstable::{BoolOp, Expr, Literal, Query, Rule, RuleHead, comparison};

use super::{Context, Gathered};
use crate::policy::Diagnostic;
use crate::policy::messages::kind;
use crate::policy::outputs::Output;
use crate::policy::structure::seam_of;
use crate::policy::syntax::{constant_path, head, rule_name, string_literal};

pub(super) fn warnings(context: &Context<'_>, gathered: &Gathered) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for at in context.program.under(&[]).flat_map(|(_, rules)| rules) {
        let Some(file) = context.program.files.get(at.file).filter(|file| !file.is_for_tests(&at.rule))
        else {
            continue;
        };
        let Rule::Spec { head: rule_head, bodies, .. } = &*at.rule else { continue };
        let in_policy = matches!(seam_of(&file.package), Ok(Some(_)));
        let output = Output::named(rule_name(&at.rule)).filter(|_| in_policy);
        let site = head(&at.rule).span();
        let before = warnings.len();
        warnings.extend(bodies.iter().filter_map(|body| contradiction(&body.query)));

        let place = (at.file, at.index);
        // A rule that cannot hold even for an unknown tool has been switched off by data, which is
        // deliberate.
        let is_for_no_tool =
            gathered.may_hold.contains(&place) && !gathered.may_hold_for_a_tool.contains(&place);
        let is_explained = warnings.len() > before || gathered.tool_patterns.values().any(Option::is_some);
        if output.is_some() && is_for_no_tool && !is_explained && !context.bundle.tools.is_empty() {
            warnings.push(Diagnostic::at(site, format!("this rule holds for no tool; {ALL_AT_ONCE}")));
        }
        match (output, rule_head) {
            (Some(Output::Allow), RuleHead::Compr { assign: Some(assign), .. })
                if assign.value.span().text() == "false" && bodies.iter().all(|body| !body.is_else) =>
            {
                let message = "`allow := false` takes back no grant of another policy; write a `deny` rule";
                warnings.push(Diagnostic::at(site, message));
            }
            (Some(Output::Charge), RuleHead::Set { key: Some(charge), .. })
                if lacks_item(charge) && bodies.iter().any(|body| iterates_over_arguments(&body.query)) =>
            {
                let message = "`charge` is a set, so two equal charges from this loop count once; \
                    add an `\"item\"`, such as the element's index";
                warnings.push(Diagnostic::at(site, message));
            }
            _ => {}
        }
    }
    warnings.into_iter().map(Diagnostic::into_warning).collect()
}

const ALL_AT_ONCE: &str =
    "all the conditions of a body must hold at once, so write one rule for each alternative";

fn lacks_item(charge: &Expr) -> bool {
    let Expr::Object { fields, .. } = charge else { return false };
    let field = |name| fields.iter().find(|(_, key, _)| string_literal(key) == Some(name));
    // A constant amount counts each key once, which may well be meant.
    field("item").is_none()
        && field("amount").is_some_and(|(_, _, amount)| !matches!(**amount, Expr::Number { .. }))
}

fn iterates_over_arguments(body: &Query) -> bool {
    body.stmts.iter().any(|statement| {
        matches!(&statement.literal, Literal::SomeIn { collection, .. } if collection.span().text().starts_with("input.args"))
    })
}

/// Finds a statement that compares a value with a constant and cannot hold together with an earlier
/// statement.
fn contradiction(body: &Query) -> Option<Diagnostic> {
    let mut earlier: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for statement in body.stmts.iter().filter(|statement| statement.with_mods.is_empty()) {
        let Literal::Expr { expr, .. } = &statement.literal else { continue };
        let never = || Some(Diagnostic::at(expr.span(), "this is always false, so the body can never hold"));
        let Expr::BoolExpr { op, lhs, rhs, .. } = &**expr else {
            if constant(expr) == Some(&false.into()) {
                return never();
            }
            continue;
        };
        let (subject, test) = match (constant(lhs), constant(rhs)) {
            (Some(left), Some(right)) if !holds(op, left, right) => return never(),
            (None, Some(right)) => (lhs, (op.clone(), right)),
            (Some(left), None) => (rhs, (mirrored(op), left)),
            _ => continue,
        };
        let Some(path) = constant_path(subject) else { continue };
        let tests = earlier.entry(path).or_default();
        if tests.iter().any(|other| exclude_each_other(other, &test)) {
            let message =
                format!("this contradicts an earlier condition, so the body can never hold; {ALL_AT_ONCE}");
            return Some(Diagnostic::at(expr.span(), message));
        }
        tests.push(test);
    }
    None
}

fn exclude_each_other(one: &(BoolOp, &Value), other: &(BoolOp, &Value)) -> bool {
    let is_floor = |op: &BoolOp| matches!(op, BoolOp::Gt | BoolOp::Ge);
    let is_ceiling = |op: &BoolOp| matches!(op, BoolOp::Lt | BoolOp::Le);
    [(one, other), (other, one)].into_iter().any(|((op, value), (other_op, other_value))| match op {
        _ if kind(value) != kind(other_value) => false,
        BoolOp::Eq => !holds(other_op, value, other_value),
        _ if is_floor(op) && is_ceiling(other_op) => {
            !(holds(op, other_value, value) && holds(other_op, value, other_value))
        }
        _ => false,
    })
}

fn holds(op: &BoolOp, left: &Value, right: &Value) -> bool {
    !matches!(comparison::compare(op, left, right), Ok(Value::Bool(false)))
}

fn mirrored(op: &BoolOp) -> BoolOp {
    match op {
        BoolOp::Lt => BoolOp::Gt,
        BoolOp::Le => BoolOp::Ge,
        BoolOp::Gt => BoolOp::Lt,
        BoolOp::Ge => BoolOp::Le,
        symmetric => symmetric.clone(),
    }
}

fn constant(expr: &Expr) -> Option<&Value> {
    match expr {
        Expr::String { value, .. } | Expr::Number { value, .. } | Expr::Bool { value, .. } => Some(value),
        _ => None,
    }
}
