//! Reading regorus's syntax tree.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use regorus::unstable::{Expr, Module, Ref, Rule, RuleHead, Span};

/// The parts of a reference with no variable in it, such as `a.b["c"]`.
pub(super) fn constant_path(expr: &Expr) -> Option<Vec<String>> {
    let (mut path, last) = match expr {
        Expr::Var { span, .. } => (Vec::new(), span.text()),
        Expr::RefDot { refr, field, .. } => (constant_path(refr)?, field.0.text()),
        Expr::RefBrack { refr, index, .. } => (constant_path(refr)?, string_literal(index)?),
        _ => return None,
    };
    path.push(last.into());
    Some(path)
}

pub(super) fn string_literal(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::String { value, .. } | Expr::RawString { value, .. } => {
            value.as_string().ok().map(AsRef::as_ref)
        }
        _ => None,
    }
}

pub(super) fn package_path(module: &Module) -> Vec<String> {
    constant_path(&module.package.refr).unwrap_or_default()
}

/// The reference that a rule defines: `deny`, `limits.refund`, `owners[id]`.
pub(super) fn head(rule: &Rule) -> &Expr {
    match rule {
        Rule::Default { refr, .. } => refr,
        Rule::Spec {
            head: RuleHead::Compr { refr, .. } | RuleHead::Set { refr, .. } | RuleHead::Func { refr, .. },
            ..
        } => refr,
    }
}

/// What a reference starts from.
pub(super) fn root(expr: &Expr) -> &Expr {
    steps(expr).0
}

pub(super) fn rule_name(rule: &Rule) -> &str {
    root(head(rule)).span().text()
}

/// A reference as its root, and each `.field` or `[index]` after it.
pub(super) fn steps(mut expr: &Expr) -> (&Expr, Vec<&Expr>) {
    let mut steps = Vec::new();
    while let Expr::RefDot { refr, .. } | Expr::RefBrack { refr, .. } = expr {
        steps.push(expr);
        expr = refr;
    }
    steps.reverse();
    (expr, steps)
}

/// The name that a step reads, and where it is written, if it is a constant.
pub(super) fn step_name(step: &Expr) -> Option<(&str, &Span)> {
    match step {
        Expr::RefDot { field, .. } => Some((field.0.text(), &field.0)),
        Expr::RefBrack { index, .. } => Some((string_literal(index)?, index.span())),
        _ => None,
    }
}

/// The parts of a reference up to the first that is not a constant.
pub(super) fn constant_prefix(expr: &Expr) -> Vec<String> {
    let (root, steps) = steps(expr);
    let names = steps.into_iter().map_while(|step| Some(step_name(step)?.0));
    [root.span().text()].into_iter().chain(names).map(String::from).collect()
}

/// The expressions directly inside `expr`, except a callee and a comprehension's body.
pub(super) fn children(expr: &Expr) -> Vec<&Expr> {
    let nested: Vec<&Ref<Expr>> = match expr {
        Expr::Array { items, .. } | Expr::Set { items, .. } | Expr::Call { params: items, .. } => {
            items.iter().collect()
        }
        Expr::Object { fields, .. } => fields.iter().flat_map(|(_, key, value)| [key, value]).collect(),
        Expr::UnaryExpr { expr: inner, .. } | Expr::RefDot { refr: inner, .. } => vec![inner],
        Expr::RefBrack { refr: lhs, index: rhs, .. }
        | Expr::BinExpr { lhs, rhs, .. }
        | Expr::BoolExpr { lhs, rhs, .. }
        | Expr::ArithExpr { lhs, rhs, .. }
        | Expr::AssignExpr { lhs, rhs, .. } => vec![lhs, rhs],
        Expr::Membership { key, value, collection, .. } => key.iter().chain([value, collection]).collect(),
        _ => Vec::new(),
    };
    nested.into_iter().map(AsRef::as_ref).collect()
}

/// The variables that `pattern` would bind.
pub(super) fn pattern_variables(pattern: &Expr) -> Vec<&Span> {
    match pattern {
        Expr::Var { span, .. } => vec![span],
        Expr::Array { items, .. } => items.iter().flat_map(|item| pattern_variables(item)).collect(),
        Expr::Object { fields, .. } => {
            fields.iter().flat_map(|(_, _, value)| pattern_variables(value)).collect()
        }
        _ => Vec::new(),
    }
}

/// The identity of one expression. It is an address, so it is valid only as long as the parsed program lives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Node(usize, u64);

impl Node {
    pub(super) fn of(expr: &Expr) -> Self {
        Self(std::ptr::from_ref(expr).addr(), 0)
    }

    /// One of several names that this expression stands for, such as the parts of an edit's path.
    pub(super) fn part(self, name: &str) -> Self {
        Self(self.0, BuildHasherDefault::<DefaultHasher>::default().hash_one((self.1, name)))
    }
}
