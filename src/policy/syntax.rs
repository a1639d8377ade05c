//! Reading regorus's syntax tree.

use regorus::unstable::{Expr, Module, Rule, RuleHead};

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

/// The variable at the start of a reference.
pub(super) fn root(mut expr: &Expr) -> &Expr {
    while let Expr::RefDot { refr, .. } | Expr::RefBrack { refr, .. } = expr {
        expr = refr;
    }
    expr
}

pub(super) fn rule_name(rule: &Rule) -> &str {
    root(head(rule)).span().text()
}
