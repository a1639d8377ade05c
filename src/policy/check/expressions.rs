//! Literals, operators and comprehensions, and the names that they compare.

use std::rc::Rc;

use regorus::unstable::{BoolOp, Expr, Query, Ref, Span};
use serde_json::Value;

use super::notes::{Absence, Cause, Inferred, Note, Polarity, Resolution, Use};
use super::references::{advice, strictness};
use super::restrictions::is_blank;
use super::types::{Field, Kinds, Literal, Names, Origin, Type};
use super::walk::Walk;
use crate::contract::json;
use crate::contract::text::nearest;
use crate::policy::Diagnostic;
use crate::policy::guards::{Guard, Strictness};
use crate::policy::outputs::REASON_KEYS;
use crate::policy::syntax::{Node, string_literal};

impl Walk<'_> {
    pub(super) fn expr(&mut self, expr: &Expr) -> Inferred {
        self.accounting_for_gaps(|walk| walk.form(expr))
    }

    fn form(&mut self, expr: &Expr) -> Inferred {
        match expr {
            Expr::String { span, value, .. }
            | Expr::RawString { span, value, .. }
            | Expr::Number { span, value, .. }
            | Expr::Bool { span, value, .. }
            | Expr::Null { span, value, .. } => Type::literal(json::of(value), Some(span.clone())).into(),
            Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. } => self.reference(expr),
            Expr::Array { items, .. } | Expr::Set { items, .. } => {
                let list = self
                    .list(if matches!(expr, Expr::Set { .. }) { Kinds::SET } else { Kinds::ARRAY }, items);
                // If one element is undefined, the whole collection is undefined, and the other elements are
                // lost.
                self.require_defined(list.gaps.iter().filter(|_| items.len() > 1));
                list
            }
            Expr::Object { fields, .. } => self.object(fields),
            Expr::ArrayCompr { term, query, .. } => self.comprehension(Kinds::ARRAY, None, term, query),
            Expr::SetCompr { term, query, .. } => self.comprehension(Kinds::SET, None, term, query),
            Expr::ObjectCompr { key, value, query, .. } => {
                self.comprehension(Kinds::OBJECT, Some(key), value, query)
            }
            Expr::Call { fcn, params, .. } => self.call(expr, fcn, params),
            Expr::UnaryExpr { expr: operand, .. } => self.arithmetic(&[operand]),
            Expr::ArithExpr { lhs, rhs, .. } | Expr::BinExpr { lhs, rhs, .. } => self.arithmetic(&[lhs, rhs]),
            Expr::BoolExpr { op: op @ (BoolOp::Eq | BoolOp::Ne), lhs, rhs, .. } => {
                self.equality(lhs, rhs, Some((expr, op)))
            }
            Expr::BoolExpr { op, lhs, rhs, .. } => self.ordering(expr, op, lhs, rhs),
            Expr::AssignExpr { lhs, rhs, .. } => self.equality(lhs, rhs, None),
            Expr::Membership { key, value, collection, .. } => {
                self.membership(expr, key.as_deref(), value, collection)
            }
        }
    }

    pub(super) fn list(&mut self, kinds: Kinds, items: &[Ref<Expr>]) -> Inferred {
        let items: Vec<_> = items.iter().map(|item| self.expr(item)).collect();
        let element = items.iter().fold(Type::default(), |all, item| all.or(&item.ty));
        let exact = items.iter().all(|item| item.ty.constant().is_some());
        made_of(Type { exact, ..Type::holding(kinds, element) }, items)
    }

    fn object(&mut self, fields: &[(Span, Ref<Expr>, Ref<Expr>)]) -> Inferred {
        let mut ty = Type::record([]);
        let mut parts = Vec::new();
        for (_, key, value) in fields {
            let mut value = self.expr(value);
            if string_literal(key).is_some_and(|key| REASON_KEYS.contains(&key)) {
                value = self.put_in_reason(&value);
            }
            match string_literal(key) {
                Some(name) => {
                    drop(ty.fields.insert(name.into(), Field { ty: Rc::clone(&value.ty), optional: false }))
                }
                None => {
                    parts.push(self.expr(key));
                    ty.rest = Some(Rc::new(Type::clone(&value.ty).or(&ty.rest.take().unwrap_or_default())));
                }
            }
            parts.push(value);
        }
        let object = made_of(ty, parts);
        self.require_defined(object.gaps.iter().filter(|_| fields.len() > 1));
        object
    }

    fn comprehension(&mut self, kinds: Kinds, key: Option<&Expr>, term: &Expr, query: &Query) -> Inferred {
        let collect = |walk: &mut Self| {
            walk.frame.gap_uses.of_variables.clear();
            walk.statements(query);
            let mut element = Rc::default();
            for part in key.into_iter().chain([term]) {
                if !walk.is_skipped() {
                    let known = walk.expr(part);
                    walk.consume(&known, Use::Match);
                    // An undefined element would be missing from a sum or a count. Only a helper whose
                    // condition is false may leave one out.
                    walk.require_defined(
                        known
                            .gaps
                            .iter()
                            .filter(|gap| gap.cause != Cause::DoesNotHold || kinds == Kinds::ARRAY),
                    );
                    element = known.ty;
                }
            }
            walk.end_body(&Inferred::default());
            element
        };
        let element = self.enclosed(Polarity::Restricts, |walk| walk.nested(collect));
        Type::holding(kinds, Rc::unwrap_or_clone(element.unwrap_or_default())).into()
    }

    /// Arithmetic, or an operation on sets. The interpreter itself refuses the wrong types.
    fn arithmetic(&mut self, operands: &[&Expr]) -> Inferred {
        let operands: Vec<_> = operands.iter().map(|operand| self.expr(operand)).collect();
        let sets: Vec<_> = operands.iter().filter(|operand| operand.ty.kinds == Kinds::SET).collect();
        let ty = match sets.as_slice() {
            [] if operands.iter().any(|operand| operand.ty.kinds == Kinds::NUMBER) => Type::of(Kinds::NUMBER),
            [lhs, rhs] => Type::clone(&lhs.ty).or(&rhs.ty),
            _ => Type::of(Kinds::NUMBER.or(Kinds::SET)),
        };
        operands.iter().for_each(|operand| self.consume(operand, Use::Strict));
        ty.into()
    }

    fn ordering(&mut self, expr: &Expr, op: &BoolOp, lhs: &Expr, rhs: &Expr) -> Inferred {
        let (mut left, right) = (self.expr(lhs), self.expr(rhs));
        // An omitted list, like an empty one, is not too long, so `count(list) > n` may simply fail to hold.
        let is_count = matches!(lhs, Expr::Call { fcn, .. } if fcn.span().text() == "count");
        let most = right.ty.constant().and_then(Value::as_f64).filter(|_| is_count);
        let too_long =
            most.is_some_and(|most| (*op == BoolOp::Gt && most >= 0.0) || (*op == BoolOp::Ge && most > 0.0));
        // Likewise, nothing in an empty list is too large.
        let extreme = if matches!(op, BoolOp::Gt | BoolOp::Ge) { "max" } else { "min" };
        if matches!(lhs, Expr::Call { fcn, .. } if fcn.span().text() == extreme) {
            self.dismiss(&left.gaps);
            left.gaps.retain(|gap| gap.node != Node::of(lhs));
        }
        self.consume(&left, if too_long { Use::Match } else { Use::Strict });
        self.consume(&right, Use::Strict);
        self.check_comparable(expr, &left, &right.ty);
        self.check_unions(expr, &left.ty, &right.ty);
        if !same_scalar(&left.ty, &right.ty) {
            self.frame.notes.push(Note::Typed(
                Node::of(expr),
                expr.span().clone(),
                Guard::Operands,
                Strictness::Always,
            ));
        }
        Inferred { gaps: self.gaps_of_test(too_long.then_some(&left)), ..Type::of(Kinds::BOOLEAN).into() }
    }

    /// Checks `==` or `!=`, which is given as `operation`. With no `operation`, checks a unification.
    pub(super) fn equality(
        &mut self,
        lhs: &Expr,
        rhs: &Expr,
        operation: Option<(&Expr, &BoolOp)>,
    ) -> Inferred {
        let (left, right) = (self.expr(lhs), self.expr(rhs));
        let differs = operation.is_some_and(|(_, op)| *op == BoolOp::Ne);
        // Omitting a value must not get round a rule that forbids it to be null, zero or empty.
        for (side, other) in [(&left, &right), (&right, &left)] {
            self.require_defined(side.gaps.iter().filter(|_| !differs && is_blank(&other.ty)));
        }
        if [lhs, rhs].into_iter().any(|side| matches!(side, Expr::Null { .. })) {
            [&left, &right].into_iter().for_each(|side| self.consume(side, Use::Truth));
            return Inferred { gaps: self.gaps_of_test([&left, &right]), ..Type::of(Kinds::BOOLEAN).into() };
        }
        [&left, &right]
            .into_iter()
            .for_each(|side| self.consume(side, if differs { Use::Strict } else { Use::Match }));
        // An omitted argument is not true, but it does not equal `false` either, so omitting it would get
        // round the rule.
        for (side, other) in [(&left, rhs), (&right, lhs)] {
            if matches!(other, Expr::Bool { span, .. } if span.text() == "false") {
                let omitted =
                    side.gaps.iter().filter(|gap| gap.absence == Absence::Optional(Origin::Arguments));
                self.frame.notes.extend(omitted.map(|gap| Note::Used(gap.clone(), Use::Strict)));
            }
        }
        self.compare_names(&left.ty, &right.ty, rhs, rhs.span());
        self.compare_names(&right.ty, &left.ty, lhs, lhs.span());
        if let Some((expr, _)) = operation {
            self.check_comparable(expr, &left, &right.ty);
            let nullable_argument =
                |ty: &Type| differs && ty.origin == Origin::Arguments && ty.kinds.meets(Kinds::NULL);
            let doubted =
                [&left.ty, &right.ty].into_iter().filter(|ty| ty.is_unchecked() || nullable_argument(ty));
            let checks = doubted.map(|ty| if differs { Strictness::Always } else { strictness(ty) });
            self.frame.notes.extend(checks.map(|strictness| {
                Note::Typed(Node::of(expr), expr.span().clone(), Guard::Operands, strictness)
            }));
        }
        let equal = left
            .ty
            .constant()
            .zip(right.ty.constant())
            .map(|(left, right)| json::canonical(left) == json::canonical(right));
        let names_tool = !differs && [&left, &right].into_iter().any(|side| side.ty.names == Names::Tool);
        let sure = left.gaps.is_empty() && right.gaps.is_empty() && !left.conditional && !right.conditional;
        let gaps = self.gaps_of_test([&left, &right].into_iter().filter(|_| !differs));
        Inferred { gaps, ..verdict(equal.map(|equal| equal != differs), sure, names_tool) }
    }

    fn membership(&mut self, expr: &Expr, key: Option<&Expr>, value: &Expr, collection: &Expr) -> Inferred {
        let key = key.map(|key| self.expr(key));
        let (needle, haystack) = (self.expr(value), self.expr(collection));
        key.iter().chain([&needle]).for_each(|known| self.consume(known, Use::Match));
        let element = self.iterate(collection, &haystack).ty;
        self.frame.notes.extend(string_literal(value).map(|name| Note::Tested(name.into())));
        self.compare_names(&needle.ty, &element, collection, collection.span());
        self.compare_names(&element, &needle.ty, value, value.span());
        self.check_comparable(expr, &needle, &element);
        self.check_unmixed(collection, &needle.ty, &element);
        if needle.ty.is_unchecked() && key.is_none() {
            self.frame.notes.push(Note::Typed(
                Node::of(expr),
                expr.span().clone(),
                Guard::Operands,
                strictness(&needle.ty),
            ));
        }
        let listed = element.literals.as_ref().filter(|_| {
            key.is_none() && !element.kinds.meets(Kinds::COLLECTION) && element.origin == Origin::Ours
        });
        let found = needle
            .ty
            .constant()
            .and_then(Value::as_str)
            .zip(listed)
            .map(|(needle, listed)| listed.iter().any(|literal| literal.value == needle));
        let sure = haystack.ty.exact && haystack.gaps.is_empty() && needle.gaps.is_empty();
        verdict(found.filter(|_| !haystack.ty.is_never()), sure, needle.ty.names == Names::Tool)
    }

    /// A schema may allow a number or its text, as pydantic's does for a `Decimal`.
    fn check_unions(&mut self, expr: &Expr, left: &Type, right: &Type) {
        let is_union = |ty: &&Type| {
            ty.origin != Origin::Ours
                && ty.kinds != Kinds::ANY
                && Kinds::NUMBER.or(Kinds::STRING).within(ty.kinds)
        };
        let is_tested = !self.frame.tested.is_empty();
        if [left, right].iter().any(is_union) && !is_tested {
            let message = "the schema allows a number or a string here, and the other type is denied as a policy error; \
                use `to_number`, or allow only one type";
            self.warn(expr.span(), message);
        }
    }

    fn check_comparable(&mut self, expr: &Expr, left: &Inferred, right: &Type) {
        // A tool whose schema lacks the field is no evidence that the comparison is valid.
        let is_not_in_schema =
            self.is_strict() && left.gaps.iter().any(|gap| matches!(gap.absence, Absence::NotInSchema(_)));
        let left = &left.ty;
        if left.is_never() || right.is_never() || is_not_in_schema {
            return;
        }
        let resolution = if left.kinds.meets(right.kinds) {
            Resolution::Declared
        } else {
            let message = format!(
                "this compares {} with {}, which is never meant",
                left.kinds.words(),
                right.kinds.words()
            );
            Resolution::Refused(Rc::new(Diagnostic::at(expr.span(), message)), true)
        };
        self.frame.notes.push(Note::Resolved(Node::of(expr), resolution));
    }

    /// Reports a list that mixes strings and numbers. In a list of ids such as `[Z9, 1042]`, YAML reads the
    /// second as a number, which no string equals.
    fn check_unmixed(&mut self, list: &Expr, needle: &Type, element: &Type) {
        let both = Kinds::STRING.or(Kinds::NUMBER);
        if element.origin != Origin::Ours || !both.within(element.kinds) || element.kinds == Kinds::ANY {
            return;
        }
        let values: Vec<_> = element.literals.iter().flatten().map(|literal| &literal.value).collect();
        let never_found = |value: &&Value| {
            let twin = match value {
                Value::Number(number) if needle.kinds.meets(Kinds::STRING) => number.to_string().into(),
                Value::String(text) if needle.kinds.meets(Kinds::NUMBER) => {
                    text.parse().map_or(Value::Null, Value::Number)
                }
                _ => Value::Null,
            };
            !twin.is_null() && !values.contains(&&twin)
        };
        let odd = match &element.literals {
            Some(_) => values.iter().copied().find(never_found).map(|value| format!(", such as {value}")),
            None => needle.kinds.meets(both).then(String::new),
        };
        if let Some(odd) = odd {
            let message = format!(
                "this mixes strings and numbers{odd}, and `7` never equals `\"7\"`; quote all of them or none"
            );
            let resolution = Resolution::Refused(Rc::new(Diagnostic::at(list.span(), message)), true);
            self.frame.notes.push(Note::Resolved(Node::of(list).part("mixed"), resolution));
        }
    }

    /// Checks the strings that `named`, such as a tool's name, is compared with.
    pub(super) fn compare_names(&mut self, named: &Type, written: &Type, site: &Expr, fallback: &Span) {
        let literals = written.literals.iter().flatten().filter(|_| written.names == Names::Nothing);
        for Literal { value, span } in literals {
            let (Some(name), span) = (value.as_str(), span.as_ref().unwrap_or(fallback)) else { continue };
            match named.names {
                Names::Nothing => return,
                Names::Tool => self.check_tool(name, span),
                Names::Role => self.check_role(name, span),
                Names::Choice => {
                    let Some(choices) = &named.literals else { return };
                    let choices: Vec<_> = choices.iter().filter_map(|choice| choice.value.as_str()).collect();
                    // A list may cover values that this schema does not allow, but not misspell them.
                    let wrong = !choices.contains(&name)
                        && (written.constant().is_some()
                            || nearest(name, choices.iter().copied()).is_some() && name.len() > 3);
                    let refusal = || {
                        Diagnostic::at(
                            span,
                            format!("this value is never `{name}`{}", advice(name, choices.clone())),
                        )
                    };
                    let resolution = if wrong {
                        Resolution::Refused(Rc::new(refusal()), true)
                    } else {
                        Resolution::Declared
                    };
                    self.frame.notes.push(Note::Resolved(Node::of(site).part(name), resolution));
                }
            }
        }
    }

    fn check_tool(&mut self, name: &str, span: &Span) {
        let tools = &self.context.bundle.tools;
        if !tools.is_empty() && !name.is_empty() && !tools.contains_key(name) {
            self.error(
                span,
                format!(
                    "there is no tool `{name}`{}",
                    advice(name, tools.keys().map(String::as_str).collect())
                ),
            );
        }
    }

    /// Roles can come from outside the configuration, so an unknown role is only a warning.
    pub(super) fn check_role(&mut self, name: &str, span: &Span) {
        let roles = &self.context.bundle.roles;
        if let Some(close) = nearest(name, roles.iter().map(String::as_str)).filter(|_| !roles.contains(name))
        {
            self.gathered.problems.insert(
                Diagnostic::at(span, format!("no principal has the role `{name}`; did you mean `{close}`?"))
                    .into_warning(),
            );
        }
    }

    /// Checks for misspelt keys in a table that is looked up by tool name. The table may have other keys too,
    /// such as `default`.
    pub(super) fn check_tool_keys(&mut self, table: &Type, span: &Span) {
        let tools = &self.context.bundle.tools;
        for key in table.fields.keys().filter(|key| !tools.contains_key(*key)) {
            if let Some(close) = nearest(key, tools.keys().map(String::as_str)) {
                self.error(
                    span,
                    format!("this table has the key `{key}`, which is no tool; did you mean `{close}`?"),
                );
            }
        }
    }
}

/// A value of type `ty` that is undefined if any of its parts is.
pub(super) fn made_of(ty: Type, parts: Vec<Inferred>) -> Inferred {
    Inferred { gaps: parts.into_iter().flat_map(|part| part.gaps).collect(), ..ty.into() }
}

fn same_scalar(left: &Type, right: &Type) -> bool {
    left.kinds == right.kinds
        && [Kinds::NUMBER, Kinds::STRING].contains(&left.kinds)
        && !left.is_unchecked()
        && !right.is_unchecked()
}

/// The result of a test. A false result is always constant. A true one is constant only if the operands are
/// `sure` to be defined.
fn verdict(holds: Option<bool>, sure: bool, names_tool: bool) -> Inferred {
    let ty = holds
        .filter(|holds| sure || !holds)
        .map_or_else(|| Type::of(Kinds::BOOLEAN), |holds| Type::literal(holds.into(), None));
    Inferred { names_tool, ..ty.into() }
}
