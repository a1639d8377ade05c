//! The expressions in a rule, and the input, data and helpers that they refer to.

use regorus::unstable::{Expr, Literal, LiteralStmt, Query, Rule, RuleHead};

use super::program::{Path, Program, RegoFile};
use super::syntax::{children, constant_prefix, root};

/// Each expression in `rule`, except the prefixes of references.
pub(super) fn every_expression(rule: &Rule) -> Vec<&Expr> {
    with_all_inside(outermost(rule))
}

pub(super) fn with_all_inside(mut pending: Vec<&Expr>) -> Vec<&Expr> {
    let mut found = Vec::new();
    while let Some(expr) = pending.pop() {
        pending.extend(inner(expr));
        found.push(expr);
    }
    found
}

/// The constant start of a reference or of a call's name, as it is written.
pub(super) fn written_path(expr: &Expr) -> Vec<String> {
    match expr {
        Expr::Call { fcn, .. } => constant_prefix(fcn),
        _ if matches!(root(expr), Expr::Var { .. }) => constant_prefix(expr),
        _ => Vec::new(),
    }
}

/// Like [`written_path`], but resolved to start at `data` or `input`. `None` if it starts at a local variable
/// or names a builtin.
pub(super) fn full_path(program: &Program, file: &RegoFile, expr: &Expr) -> Option<Vec<String>> {
    let written = written_path(expr);
    let (first, rest) = written.split_first()?;
    Some([&program.resolve(file, first)?, rest].concat())
}

/// The rule or function that `expr` reads or calls.
pub(super) fn helper_of(program: &Program, file: &RegoFile, expr: &Expr) -> Option<Path> {
    let path = full_path(program, file, expr)?;
    let (_, below_data) = path.split_first().filter(|(root, _)| *root == "data")?;
    let mut prefixes = (1..=below_data.len()).filter_map(|length| below_data.get(..length));
    prefixes.find(|prefix| !program.rules(prefix).is_empty()).map(Into::into)
}

fn outermost(rule: &Rule) -> Vec<&Expr> {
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
        .chain(bodies.iter().flat_map(|body| of_query(&body.query)))
        .collect()
}

fn of_query(query: &Query) -> Vec<&Expr> {
    query.stmts.iter().flat_map(of_statement).collect()
}

fn of_statement(statement: &LiteralStmt) -> Vec<&Expr> {
    match &statement.literal {
        Literal::Expr { expr, .. }
        | Literal::NotExpr { expr, .. }
        | Literal::SomeIn { collection: expr, .. } => {
            vec![expr]
        }
        Literal::Every { domain, query, .. } => [vec![&**domain], of_query(query)].concat(),
        Literal::SomeVars { .. } => Vec::new(),
    }
}

/// The expressions directly inside `expr`, except the prefix of a reference.
pub(super) fn inner(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::ArrayCompr { term, query, .. } | Expr::SetCompr { term, query, .. } => {
            [vec![&**term], of_query(query)].concat()
        }
        Expr::ObjectCompr { key, value, query, .. } => [vec![&**key, value], of_query(query)].concat(),
        Expr::RefDot { refr, .. } if matches!(root(expr), Expr::Var { .. }) => inner(refr),
        Expr::RefBrack { refr, index, .. } if matches!(root(expr), Expr::Var { .. }) => {
            [vec![&**index], inner(refr)].concat()
        }
        _ => children(expr),
    }
}
