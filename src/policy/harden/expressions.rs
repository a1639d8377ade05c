//! Printing operators, collections and calls with their guards.

use regorus::unstable::{AssignOp, BinOp, BoolOp, Expr};

use super::{Printer, moved_variable};
use crate::contract::json;
use crate::policy::guards::Guard;
use crate::policy::syntax::{Node, children, step_name};
use crate::policy::{Semantics, arithmetic};

impl Printer<'_> {
    pub(super) fn operand(&mut self, expr: &Expr) -> String {
        if self.moved.contains(&Node::of(expr)) {
            return moved_variable(expr);
        }
        let text = self.expr(expr);
        let is_operation = matches!(
            expr,
            Expr::BinExpr { .. }
                | Expr::BoolExpr { .. }
                | Expr::ArithExpr { .. }
                | Expr::Membership { .. }
                | Expr::UnaryExpr { .. }
        );
        // The parser's limit on depth counts parentheses, and a call needs none.
        let is_call = matches!(expr, Expr::ArithExpr { .. }) && self.is_exact();
        if is_operation && !is_call { format!("({text})") } else { text }
    }

    fn is_exact(&self) -> bool {
        self.semantics >= Semantics::EXACT_DECIMALS
    }

    pub(super) fn expr(&mut self, expr: &Expr) -> String {
        match expr {
            Expr::String { value, .. } | Expr::RawString { value, .. } => json::of(value).to_string(),
            Expr::Number { span, .. } | Expr::Bool { span, .. } | Expr::Null { span, .. } => {
                span.text().into()
            }
            Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. } => self.reference(expr),
            Expr::Array { items, .. } => format!("[{}]", self.list(items)),
            Expr::Set { items, .. } if items.is_empty() => "set()".into(),
            Expr::Set { items, .. } => format!("{{{}}}", self.list(items)),
            Expr::Object { fields, .. } => {
                let fields: Vec<_> = fields
                    .iter()
                    .map(|(_, key, value)| format!("{}: {}", self.operand(key), self.operand(value)))
                    .collect();
                format!("{{{}}}", fields.join(", "))
            }
            Expr::ArrayCompr { term, query, .. } => {
                format!("[{} |{}]", self.collected(term), self.query(query, false))
            }
            Expr::SetCompr { term, query, .. } => {
                format!("{{{} |{}}}", self.collected(term), self.query(query, false))
            }
            Expr::ObjectCompr { key, value, query, .. } => {
                format!(
                    "{{{}: {} |{}}}",
                    self.collected(key),
                    self.collected(value),
                    self.query(query, false)
                )
            }
            Expr::Call { fcn, params, .. } => {
                let name = fcn.span().text();
                if let Some((output, inputs)) = params.split_last()
                    && matches!(**output, Expr::Array { .. })
                    && self.analysis.binding_calls.contains(&Node::of(expr))
                    && self.guard("__fits", output, Guard::Present).is_some()
                {
                    let call = format!("{name}({})", self.list(inputs));
                    return format!("{} = {}", self.operand(output), self.fitting("__fits", output, call));
                }
                match self.recall(name, params) {
                    Some(call) => self.defined(expr, call),
                    None => {
                        let arguments: Vec<_> =
                            params.iter().map(|argument| self.operand(argument)).collect();
                        self.defined_call(expr, name, &arguments)
                    }
                }
            }
            Expr::UnaryExpr { expr: operand, .. } => format!("-{}", self.operand(operand)),
            Expr::BinExpr { op, lhs, rhs, .. } => {
                self.infix(lhs, if *op == BinOp::Union { "|" } else { "&" }, rhs)
            }
            Expr::ArithExpr { op, lhs, rhs, .. } if self.is_exact() => {
                let symbol = arithmetic::symbol(op);
                format!("__arithmetic(\"{symbol}\", {}, {})", self.operand(lhs), self.operand(rhs))
            }
            Expr::ArithExpr { op, lhs, rhs, .. } => self.infix(lhs, arithmetic::symbol(op), rhs),
            Expr::AssignExpr { op, lhs, rhs, .. } => {
                let pattern = self.operand(lhs);
                let mut value = self.operand(rhs);
                if let Some(guard) = self.guard("__compare", expr, Guard::Operands) {
                    return format!("{guard}\"==\", {pattern}, {value})");
                }
                for (_, key, _) in
                    if let Expr::Object { fields, .. } = &**lhs { fields.as_slice() } else { &[] }
                {
                    if let Some(guard) = self.guard("__holder", key, Guard::Present) {
                        value = format!("{guard}{value}, {})", self.operand(key));
                    }
                }
                // In a unification, either side may be the pattern.
                let is_pattern = |side: &Expr| matches!(side, Expr::Array { .. } | Expr::Object { .. });
                let pattern = if is_pattern(rhs) { self.fitting("__fits", rhs, pattern) } else { pattern };
                let value = if is_pattern(lhs) { self.fitting("__fits", lhs, value) } else { value };
                let value = if *op == AssignOp::ColEq { self.in_order(rhs, value) } else { value };
                format!("{pattern} {} {value}", if *op == AssignOp::Eq { "=" } else { ":=" })
            }
            Expr::BoolExpr { op, lhs, rhs, .. } => match self.guard("__compare", expr, Guard::Operands) {
                Some(guard) => {
                    format!("{guard}\"{}\", {}, {})", comparison(op), self.operand(lhs), self.operand(rhs))
                }
                None => self.infix(lhs, comparison(op), rhs),
            },
            Expr::Membership { key, value, collection, .. } => {
                match self.guard("__member", expr, Guard::Operands) {
                    Some(guard) => format!("{guard}{}, {})", self.operand(value), self.iterated(collection)),
                    None => {
                        format!("{}{} in {}", self.key(key), self.operand(value), self.iterated(collection))
                    }
                }
            }
        }
    }

    fn infix(&mut self, lhs: &Expr, operator: &str, rhs: &Expr) -> String {
        format!("{} {operator} {}", self.operand(lhs), self.operand(rhs))
    }

    /// Wraps `text`, which stands for `expr`, so that it faults if it is undefined.
    pub(super) fn defined(&self, expr: &Expr, text: String) -> String {
        match self.guard("__defined", expr, Guard::Present).filter(|_| !self.iterates(expr)) {
            Some(guard) => format!("{guard}[__v{0} | __v{0} := {text}])", expr.eidx()),
            None => text,
        }
    }

    /// Like [`Self::defined`], for a call. If its arguments iterate, the call goes through a wrapper function
    /// that has the guard.
    pub(super) fn defined_call(&mut self, expr: &Expr, function: &str, arguments: &[String]) -> String {
        let needs_wrapper =
            self.is_strict() && self.iterates(expr) && !self.analysis.binding_calls.contains(&Node::of(expr));
        let id = self.analysis.guards.id(Node::of(expr), Guard::Present).filter(|_| needs_wrapper);
        let Some((id, start)) = id.zip(self.guard("", expr, Guard::Present)) else {
            return self.defined(expr, format!("{function}({})", arguments.join(", ")));
        };
        let names = (0..arguments.len()).map(|place| format!("__a{place}")).collect::<Vec<_>>().join(", ");
        let wrapper = format!(
            "__guarded{id}(__id, __context, {names}) := __defined(__id, __context, [__v | __v := {function}({names})])\n"
        );
        if !self.wrappers.contains(&wrapper) {
            self.wrappers += &wrapper;
        }
        format!("__guarded{id}{start}{})", arguments.join(", "))
    }

    /// Whether `expr` has a value for each element of something, which a comprehension would capture.
    pub(super) fn iterates(&self, expr: &Expr) -> bool {
        let loops = matches!(expr, Expr::RefBrack { .. })
            && step_name(expr).is_none()
            && !self.analysis.keyed.contains(&Node::of(expr));
        loops || children(expr).into_iter().any(|child| self.iterates(child))
    }
}

fn comparison(op: &BoolOp) -> &'static str {
    match op {
        BoolOp::Lt => "<",
        BoolOp::Le => "<=",
        BoolOp::Eq => "==",
        BoolOp::Ge => ">=",
        BoolOp::Gt => ">",
        BoolOp::Ne => "!=",
    }
}
