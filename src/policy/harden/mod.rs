//! Prints a module again with its guards written in. Each rule and statement stays on its line.

mod expressions;
mod references;
mod split_functions;

use regorus::unstable::{
    AssignOp, Expr, Literal, LiteralStmt, Query, Ref, Rule, RuleAssign, RuleBody, RuleHead, Span,
};

use super::Semantics;
use super::check::Analysis;
use super::guards::Guard;
use super::outputs::Output;
use super::program::{Program, RegoFile, rule_id};
use super::syntax::{
    Node, children, constant_path, head, pattern_variables, rule_name, steps, string_literal,
};
use crate::contract::json;

/// With `trace_rules`, each output rule also reports when it fires.
pub(super) fn harden(
    program: &Program,
    file: &RegoFile,
    analysis: &Analysis,
    semantics: Semantics,
    trace_rules: bool,
) -> String {
    let module = &file.module;
    let mut printer = Printer {
        analysis,
        semantics,
        declared: Vec::new(),
        moved: Vec::new(),
        wrappers: String::new(),
        line: 1,
    };
    let mut text = printer.line_of(&module.package.span) + module.package.span.text();
    for import in &module.imports {
        text += &printer.line_of(&import.span);
        text += &format!("import {}", import.refr.span().text());
        text += &import.r#as.as_ref().map(|alias| format!(" as {}", alias.text())).unwrap_or_default();
    }
    for rule in &module.policy {
        text += &printer.line_of(rule.span());
        text += &split_functions::prefix(program, file, rule);
        text += &printer.rule(rule, trace_rules && Output::named(rule_name(rule)).is_some());
    }
    text + "\n" + &printer.wrappers + &split_functions::forwarders(program, file)
}

struct Printer<'a> {
    analysis: &'a Analysis,
    semantics: Semantics,
    /// The variables that earlier statements have declared.
    declared: Vec<String>,
    /// The parts of the current rule's head that have been moved into its body.
    moved: Vec<Node>,
    /// The functions that guarded calls go through, which follow the module's own rules.
    wrappers: String,
    line: u32,
}

impl Printer<'_> {
    fn line_of(&mut self, span: &Span) -> String {
        let behind = span.line.saturating_sub(self.line);
        self.line += behind;
        if behind == 0 { " ".into() } else { "\n".repeat(behind as usize) }
    }

    fn rule(&mut self, rule: &Rule, traced: bool) -> String {
        let (rule_head, bodies) = match rule {
            Rule::Default { refr, args, value, .. } => {
                let parameters =
                    if args.is_empty() { String::new() } else { format!("({})", self.list(args)) };
                return format!("default {}{parameters} := {}", self.expr(refr), self.operand(value));
            }
            Rule::Spec { head, bodies, .. } => (head, bodies),
        };
        let trace = |value: String| {
            if traced { format!("__fired({}, {value})", json::of(&rule_id(rule))) } else { value }
        };
        let value = |printer: &mut Self, assign: &Option<RuleAssign>| match assign {
            Some(assign) if constant_path(head(rule)).is_none() => {
                format!(" := {}", printer.collected(&assign.value))
            }
            Some(assign) => format!(" := {}", trace(printer.operand(&assign.value))),
            None if traced => format!(" := {}", trace("true".into())),
            None => String::new(),
        };
        let keys = steps(head(rule)).1.into_iter().filter_map(|step| children(step).get(1).copied());
        let given = match rule_head {
            RuleHead::Set { key, .. } => key.as_deref(),
            RuleHead::Compr { assign, .. } | RuleHead::Func { assign, .. } => {
                assign.as_ref().map(|assign| &*assign.value)
            }
        };
        let is_function = matches!(rule_head, RuleHead::Func { .. });
        let has_one_body = bodies.iter().skip(1).all(|body| body.is_else);
        let mut moved =
            self.move_into_body(keys.chain(given).filter(|_| has_one_body), bodies.first(), is_function);
        let mut text = match rule_head {
            RuleHead::Compr { refr, assign, .. } => self.expr(refr) + &value(self, assign),
            RuleHead::Func { refr, args, assign, .. } => {
                format!("{}({}){}", self.expr(refr), self.list(args), value(self, assign))
            }
            RuleHead::Set { refr, key: Some(key), .. } => {
                format!("{} contains {}", self.expr(refr), trace(self.collected(key)))
            }
            RuleHead::Set { refr, key: None, .. } => self.expr(refr),
        };
        for (index, body) in bodies.iter().map(Some).chain(bodies.is_empty().then_some(None)).enumerate() {
            if let Some(body) = body.filter(|body| body.is_else) {
                moved = self.move_into_body(
                    body.assign.iter().map(|assign| &*assign.value),
                    Some(body),
                    is_function,
                );
                text += &format!(" else{}", value(self, &body.assign));
            }
            self.moved.clear();
            let statements = body.map_or(&[][..], |body| &body.query.stmts);
            if !(statements.is_empty() && moved.is_empty()) {
                let keyword = if index == 0 || body.is_some_and(|body| body.is_else) { " if" } else { "" };
                text += &format!("{keyword} {{{} }}", self.statements(statements, &moved, true));
            }
        }
        text
    }

    /// Picks the parts of a rule's head to evaluate at the end of its body, leaving variables in the head. If
    /// the head were undefined for one iteration of a loop, the interpreter would lose the other iterations,
    /// and would not go on to a function's `else`.
    fn move_into_body<'e>(
        &mut self,
        parts: impl Iterator<Item = &'e Expr>,
        body: Option<&RuleBody>,
        is_function: bool,
    ) -> Vec<&'e Expr> {
        let loops =
            body.iter().flat_map(|body| &body.query.stmts).any(|statement| match &statement.literal {
                Literal::SomeIn { .. } => true,
                Literal::Expr { expr, .. } => {
                    self.iterates(expr) || self.analysis.binding_calls.contains(&Node::of(expr))
                }
                _ => false,
            });
        let may_be_undefined =
            |part: &&Expr| !children(part).is_empty() || self.analysis.rules.contains(&Node::of(part));
        let is_at_risk = |part: &&Expr| self.is_strict() && (loops || is_function || self.iterates(part));
        let moved: Vec<_> = parts.filter(may_be_undefined).filter(is_at_risk).collect();
        self.moved = moved.iter().map(|part| Node::of(part)).collect();
        moved
    }

    fn query(&mut self, query: &Query, keep_lines: bool) -> String {
        self.statements(&query.stmts, &[], keep_lines)
    }

    fn statements(&mut self, written: &[LiteralStmt], moved: &[&Expr], keep_lines: bool) -> String {
        let outer = self.declared.len();
        // Unification can bind a variable after its use, and then written order cannot be kept.
        let in_order =
            !written.iter().any(|statement| matches!(assignment(statement), Some((AssignOp::Eq, _))));
        let mut statements = Vec::new();
        let mut bound = Vec::new();
        for statement in written {
            let start = if keep_lines { self.line_of(&statement.span) } else { " ".into() };
            statements.push(start + &self.statement(statement));
            let patterns = match &statement.literal {
                Literal::SomeIn { key, value, .. } => key.iter().chain([value]).collect(),
                _ => assignment(statement).map(|(_, pattern)| pattern).into_iter().collect::<Vec<_>>(),
            };
            let variables =
                patterns.into_iter().flat_map(|pattern| pattern_variables(pattern)).map(Span::text);
            let variables: Vec<_> = variables.filter(|name| *name != "_").map(String::from).collect();
            self.declared.extend(variables.iter().filter(|_| in_order).cloned());
            bound.extend(variables);
        }
        for part in moved {
            let value = self.operand(part);
            statements.push(format!(" {} := __after([{}], {value})", moved_variable(part), bound.join(", ")));
        }
        self.declared.truncate(outer);
        statements.join(";")
    }

    fn statement(&mut self, statement: &LiteralStmt) -> String {
        let mut text = match &statement.literal {
            Literal::SomeVars { vars, .. } => {
                format!("some {}", vars.iter().map(Span::text).collect::<Vec<_>>().join(", "))
            }
            Literal::SomeIn { key, value, collection, .. } => {
                let text = self.operand(collection);
                let text = self.in_order(collection, self.fitting("__each_fits", value, text));
                format!("some {}{} in {text}", self.key(key), self.operand(value))
            }
            Literal::Expr { expr, .. } => self.condition(expr),
            Literal::NotExpr { expr, .. } => format!("not {}", self.condition(expr)),
            Literal::Every { key, value, domain, query, .. } => {
                let key = key.as_ref().map(|key| format!("{}, ", key.text())).unwrap_or_default();
                let text = self.iterated(domain);
                format!(
                    "every {key}{} in {} {{{} }}",
                    value.text(),
                    self.in_order(domain, text),
                    self.query(query, false)
                )
            }
        };
        for modifier in &statement.with_mods {
            text += &format!(" with {} as {}", modifier.refr.span().text(), self.operand(&modifier.r#as));
        }
        text
    }

    fn condition(&mut self, expr: &Expr) -> String {
        let text = self.expr(expr);
        match (self.guard("__truth", expr, Guard::Truth), expr) {
            (Some(guard), _) => format!("{guard}{text})"),
            (None, Expr::AssignExpr { .. }) => text,
            // A call with an extra argument binds a variable, which it cannot do inside another call, so it
            // is not wrapped.
            (None, Expr::Call { .. }) if self.analysis.binding_calls.contains(&Node::of(expr)) => text,
            (None, _) => self.in_order(expr, text),
        }
    }

    /// Wraps `text`, which stands for `expr`, so that it runs after the statements before it.
    ///
    /// The interpreter runs a statement as soon as its variables are bound, and so perhaps before the test
    /// that was written to keep it from failing.
    fn in_order(&self, expr: &Expr, text: String) -> String {
        match self.declared.last().filter(|last| self.is_strict() && !mentions(expr, last)) {
            Some(last) => format!("__after({last}, {text})"),
            None => text,
        }
    }

    fn is_declared(&self, expr: &Expr) -> bool {
        matches!(expr, Expr::Var { span, .. } if self.declared.iter().any(|name| name == span.text()))
    }

    /// Wraps `value`, so that it faults unless it fits `pattern`.
    fn fitting(&self, function: &str, pattern: &Expr, value: String) -> String {
        match self.guard(function, pattern, Guard::Present).filter(|_| !matches!(pattern, Expr::Var { .. })) {
            Some(guard) => format!("{guard}{value}, {})", shape(pattern)),
            None => value,
        }
    }

    /// Prints a value that goes into a collection, wrapped so that it counts towards the rule's memory limit.
    fn collected(&mut self, expr: &Expr) -> String {
        let text = self.operand(expr);
        if self.is_strict() && !matches!(expr, Expr::String { .. }) {
            format!("__collect({text})")
        } else {
            text
        }
    }

    fn is_strict(&self) -> bool {
        self.semantics >= Semantics::UNDEFINED_IS_A_FAULT
    }

    fn key(&mut self, key: &Option<Ref<Expr>>) -> String {
        key.as_ref().map(|key| format!("{}, ", self.operand(key))).unwrap_or_default()
    }

    fn list(&mut self, items: &[Ref<Expr>]) -> String {
        items.iter().map(|item| self.operand(item)).collect::<Vec<_>>().join(", ")
    }

    /// The start of a call of the guard on `expr`, if it has one.
    ///
    /// The interpreter orders statements by the variables that they read. Naming the earlier ones
    /// keeps a guard behind the tests that its author wrote before it.
    fn guard(&self, function: &str, expr: &Expr, guard: Guard) -> Option<String> {
        let id = self.analysis.guards.id(Node::of(expr), guard)?;
        Some(format!(
            "{function}({id}, [{}], ",
            ["input".into()].iter().chain(&self.declared).cloned().collect::<Vec<_>>().join(", ")
        ))
    }

    fn iterated(&mut self, expr: &Expr) -> String {
        let text = self.operand(expr);
        self.guard("__collection", expr, Guard::Collection)
            .map_or_else(|| text.clone(), |guard| format!("{guard}{text})"))
    }
}

/// The variable for a part of the head that was moved. The interpreter binds variables in alphabetical order
/// where it can, so this name sorts last.
fn moved_variable(part: &Expr) -> String {
    format!("zzzz__{}", part.eidx())
}

fn mentions(expr: &Expr, variable: &str) -> bool {
    matches!(expr, Expr::Var { span, .. } if span.text() == variable)
        || children(expr).into_iter().any(|child| mentions(child, variable))
}

/// A pattern with null in place of each variable.
fn shape(pattern: &Expr) -> serde_json::Value {
    match pattern {
        Expr::Array { items, .. } => items.iter().map(|item| shape(item)).collect(),
        Expr::Object { fields, .. } => fields
            .iter()
            .map(|(_, key, value)| (string_literal(key).unwrap_or_default(), shape(value)))
            .collect(),
        _ => serde_json::Value::Null,
    }
}

/// The operator and the left side of a statement that is an assignment.
fn assignment(statement: &LiteralStmt) -> Option<(&AssignOp, &Ref<Expr>)> {
    let Literal::Expr { expr, .. } = &statement.literal else { return None };
    if let Expr::AssignExpr { op, lhs, .. } = &**expr { Some((op, lhs)) } else { None }
}
