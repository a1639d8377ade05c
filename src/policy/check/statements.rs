//! The statements of a body: what they bind, what they test, and whether they can hold.

use std::rc::Rc;

use regorus::unstable::{AssignOp, BoolOp, Expr, Literal, LiteralStmt, Query, Ref, Span};

use super::notes::{Inferred, Note, Polarity, Resolution, Use};
use super::types::{Kinds, Origin, Type};
use super::walk::Walk;
use crate::policy::Diagnostic;
use crate::policy::guards::{Guard, Strictness};
use crate::policy::syntax::{Node, constant_path, pattern_variables, step_name, string_literal};

impl Walk<'_> {
    pub(super) fn statements(&mut self, query: &Query) {
        for statement in &query.stmts {
            if self.is_skipped() {
                return;
            }
            self.accounting_for_gaps(|walk| {
                walk.statement(statement);
                Inferred::default()
            });
        }
    }

    fn statement(&mut self, statement: &LiteralStmt) {
        if statement.with_mods.is_empty() {
            return self.literal(&statement.literal);
        }
        for modifier in &statement.with_mods {
            let mock = self.frame.file.and_then(|file| self.context.program.function(file, &modifier.r#as));
            match mock {
                Some(function) => drop(self.gathered.used.insert(function)),
                None if constant_path(&modifier.r#as)
                    .is_some_and(|name| super::calls::is_builtin(&name.join("."))) => {}
                None => drop(self.expr(&modifier.r#as)),
            }
        }
        // Under `with`, what is known of the input and of every rule may no longer be true.
        let replaced = (
            std::mem::replace(&mut self.input, Rc::new(Type::any(Origin::Outside))),
            std::mem::take(&mut self.values),
        );
        let dead = self.frame.dead;
        self.literal(&statement.literal);
        (self.input, self.values) = replaced;
        (self.frame.dead, self.frame.may_not_hold) = (dead, true);
    }

    fn literal(&mut self, literal: &Literal) {
        match literal {
            Literal::SomeVars { vars, .. } => vars.iter().for_each(|name| self.declare(name)),
            Literal::SomeIn { key, value, collection, .. } => {
                let written_out = matches!(**collection, Expr::Array { .. } | Expr::Set { .. });
                let written = collection;
                let mut collection = Inferred::default();
                self.closing_gaps(|walk| {
                    collection = walk.expr(written);
                    walk.check_iterable(written, &collection.ty);
                    walk.consume(&collection, Use::Match);
                });
                // A literal array or set is undefined if any element is, so its gaps stay open, and pass to
                // the loop's variable.
                let is_open =
                    |node: &Node| !written_out || collection.gaps.iter().all(|gap| gap.node != *node);
                self.frame.gap_uses.closed.retain(is_open);
                self.require_fit(value);
                self.frame.shown.push(written.span().text().into());
                key.iter().for_each(|key| self.bind(key, collection.ty.key().into(), true));
                // The elements of `[a, b]` are undefined if `a` is. A missing list just has no elements.
                let gaps = if written_out { collection.gaps.clone() } else { Vec::new() };
                self.bind(value, Inferred { ty: collection.ty.element(), gaps, ..Inferred::default() }, true);
                self.frame.dead |= collection.ty.is_never();
                self.frame.may_not_hold = true;
            }
            Literal::Every { key, value, domain, query, .. } => {
                let collection = self.expr(domain);
                // `every` holds for an empty list, so it must not silently fail for an omitted one.
                self.require_defined(&collection.gaps);
                let element = self.iterate(domain, &collection);
                self.enclosed(Polarity::Restricts, |walk| {
                    walk.nested(|walk| {
                        walk.frame.gap_uses.of_variables.clear();
                        key.iter().for_each(|key| walk.assign(key, Type::any(Origin::Ours).into()));
                        walk.assign(value, element);
                        walk.statements(query);
                        walk.end_body(&Inferred::default());
                    })
                });
                self.frame.gap_uses.conditions += 1;
                self.frame.may_not_hold = true;
            }
            Literal::Expr { expr, .. } => match &**expr {
                Expr::AssignExpr { op, lhs, rhs, .. } => self.assignment(expr, op, lhs, rhs),
                condition => self.closing_gaps(|walk| walk.condition(condition, true)),
            },
            Literal::NotExpr { expr, .. } => {
                self.enclosed(Polarity::Negated, |walk| walk.condition(expr, false))
            }
        }
    }

    fn condition(&mut self, condition: &Expr, expected: bool) {
        let known = self.expr(condition);
        if matches!(condition, Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. }) {
            self.consume(&known, Use::Truth);
            self.check_truth_test(condition, &known);
        }
        self.check_always_true(condition, &known);
        self.take_as_tested(&known);
        if expected {
            self.frame.shown.push(condition.span().text().into());
        }
        if let Some(subject) = presence_test(condition) {
            let asks_for_null = expected && matches!(condition, Expr::BoolExpr { op: BoolOp::Eq, .. });
            let name = step_name(subject).filter(|_| !asks_for_null);
            self.frame.notes.extend(name.map(|(name, _)| Note::Tested(name.into())));
            if expected {
                self.frame.tested.push(subject.span().text().into());
                self.frame
                    .variables
                    .entry(subject.span().text().into())
                    .and_modify(|variable| variable.gaps.clear());
            }
        }
        let holds = match known.ty.constant() {
            _ if known.ty.is_never() => Some(false),
            Some(value) if value == false => Some(false),
            Some(_) if known.gaps.is_empty() && !known.conditional => Some(true),
            _ => None,
        };
        self.frame.dead |= holds == Some(!expected);
        self.frame.may_not_hold |= holds.is_none();
        self.frame.gap_uses.conditions += usize::from(holds.is_none());
        self.frame.names_tool |= expected && known.names_tool;
    }

    /// Warns of a condition that is always true. In Rego an empty collection is true, and so is a default
    /// such as `""`.
    fn check_always_true(&mut self, condition: &Expr, known: &Inferred) {
        let kinds = known.ty.kinds;
        let is_helper = self.gathered.rules.contains(&Node::of(condition));
        let advice = match condition {
            Expr::Call { fcn, .. } if fcn.span().text() == "object.get" && !kinds.meets(Kinds::BOOLEAN) => {
                "even as its default; compare it with a value"
            }
            _ if kinds == Kinds::SET || (kinds == Kinds::ARRAY && !is_helper) => {
                "even when it is empty; test its `count`"
            }
            _ => "",
        };
        let warning = (!advice.is_empty() && !known.ty.is_never())
            .then(|| format!("this always counts as true, {advice}"));
        self.warn_if_always_there(condition, known, "always true", warning);
    }

    /// In Rego only `false` is false. A database's 0 and NULL are both true.
    fn check_truth_test(&mut self, condition: &Expr, known: &Inferred) {
        let ty = &known.ty;
        if !self.is_strict() || ty.origin == Origin::Ours || ty.is_never() || ty.kinds == Kinds::ANY {
            return;
        }
        if ty.kinds == Kinds::BOOLEAN.or(Kinds::NULL) {
            let span = condition.span().clone();
            self.frame.notes.push(Note::Typed(Node::of(condition), span, Guard::Truth, Strictness::Always));
        }
        let is_field = matches!(condition, Expr::RefDot { .. });
        let warning = (is_field && !ty.kinds.meets(Kinds::BOOLEAN.or(Kinds::COLLECTION))).then(|| {
            format!(
                "this is always there and is {}, so it always counts as true, even as 0, \"\" or null; compare it with a value",
                ty.kinds.words()
            )
        });
        self.warn_if_always_there(condition, known, "truth", warning);
    }

    /// A condition whose value may be missing is a test for presence, and gets no warning.
    fn warn_if_always_there(
        &mut self,
        condition: &Expr,
        known: &Inferred,
        check: &str,
        warning: Option<String>,
    ) {
        let span = condition.span();
        let was_tested = self.frame.tested.iter().any(|tested| tested == span.text());
        let resolution = match warning.filter(|_| known.gaps.is_empty() && !known.conditional && !was_tested)
        {
            Some(message) => Resolution::Refused(Rc::new(Diagnostic::at(span, message).into_warning()), true),
            None => Resolution::Declared,
        };
        self.frame.notes.push(Note::Resolved(Node::of(condition).part(check), resolution));
    }

    fn assignment(&mut self, expr: &Expr, op: &AssignOp, lhs: &Ref<Expr>, rhs: &Ref<Expr>) {
        let declares = *op == AssignOp::ColEq;
        let (pattern, value) = match (declares || self.binds(lhs), self.binds(rhs)) {
            (true, _) => (lhs, rhs),
            (false, true) => (rhs, lhs),
            (false, false) => {
                let mut equal = Inferred::default();
                self.closing_gaps(|walk| equal = walk.equality(lhs, rhs, Some((expr, &BoolOp::Eq))));
                self.dismiss(&equal.gaps);
                self.frame.gap_uses.conditions += 1;
                self.frame.dead |= equal.ty.constant().is_some_and(|holds| holds == false);
                (self.frame.may_not_hold, self.frame.names_tool) =
                    (true, self.frame.names_tool || equal.names_tool);
                return;
            }
        };
        let mut known = self.expr(value);
        self.frame.dead |= known.ty.is_never();
        self.frame.may_not_hold |= known.conditional || !matches!(**pattern, Expr::Var { .. });
        self.dismiss(&known.gaps);
        // A value that the assignment only transforms or compares does not count as tested until the variable
        // is tested.
        self.frame.gap_uses.matched.clear();
        self.require_fit(pattern);
        self.frame.gap_uses.conditions += usize::from(!known.gaps.is_empty());
        if known.conditional {
            self.keep_assigned_gaps(value, &mut known.gaps);
        }
        self.bind(pattern, Inferred { conditional: false, ..known }.or_anything(), declares);
    }

    /// Whether `pattern` has a variable that nothing has bound yet.
    pub(super) fn binds(&self, pattern: &Expr) -> bool {
        pattern_variables(pattern).into_iter().any(|variable| self.is_free(variable.text()))
    }

    fn is_free(&self, name: &str) -> bool {
        match self.frame.variables.get(name) {
            Some(declared) => declared.ty.is_never(),
            None => self.frame.file.and_then(|file| self.context.program.resolve(file, name)).is_none(),
        }
    }

    /// Binds the variables of `pattern` to their parts of `known`. With `declares`, they shadow any others of
    /// the same name.
    pub(super) fn bind(&mut self, pattern: &Expr, known: Inferred, declares: bool) {
        let part = |ty: Rc<Type>| Inferred { ty, ..known.clone() }.or_anything();
        match pattern {
            Expr::Var { span, .. } if declares || self.is_free(span.text()) => {
                self.assign(span, known.or_anything())
            }
            Expr::Array { items, .. } => items.iter().for_each(|item| {
                self.bind(item, part(Rc::new(Type::any(known.ty.element().origin))), declares)
            }),
            Expr::Object { fields, .. } => {
                for (_, key, value) in fields {
                    let field = string_literal(key).map(|name| self.member(&known, name, key.span(), key));
                    self.bind(value, field.unwrap_or_else(|| part(known.ty.element())), declares);
                }
            }
            constant => drop(self.expr(constant)),
        }
    }

    /// Handles `some x`. The variable shadows any rule of that name, and has no value yet.
    fn declare(&mut self, name: &Span) {
        self.frame.variables.insert(name.text().into(), Inferred::default());
    }

    fn assign(&mut self, name: &Span, known: Inferred) {
        if name.text() != "_" {
            self.frame.gap_uses.of_variables.extend(known.gaps.iter().cloned());
            self.frame.variables.insert(name.text().into(), known);
            if self.tool.is_none() {
                self.gathered.variables.insert(name.text().into());
            }
        }
    }
}

/// The expression that `condition` shows to be defined: `x`, `x != null` and `is_number(x)` all test `x`.
fn presence_test(condition: &Expr) -> Option<&Expr> {
    match condition {
        Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. } => Some(condition),
        Expr::BoolExpr { lhs, rhs, .. } if matches!(**rhs, Expr::Null { .. }) => Some(lhs),
        Expr::Call { fcn, params, .. } if super::calls::is_type_test(fcn.span().text()) => {
            params.first().map(AsRef::as_ref)
        }
        _ => None,
    }
}
