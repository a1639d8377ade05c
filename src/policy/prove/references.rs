//! Variables, and paths into the input, the data and other rules.

use regorus::Value;
use regorus::unstable::Expr;

use super::evaluator::{Encoded, Evaluator, Scope, Variable, approximation};
use super::terms::Term;
use super::values::{Kind, Symbolic};
use crate::policy::guards::Guard;
use crate::policy::syntax::{Node, constant_path, step_name};

/// How far into `input.state` or `input.session.state` a path goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StatePart {
    Whole,
    Collection,
    Entry,
}

impl<'a> Evaluator<'a> {
    pub(super) fn reference(&mut self, expr: &'a Expr, scope: &Scope<'a>) -> Encoded<Symbolic> {
        if let Some((_, element, faults)) = scope.elements.iter().find(|(node, ..)| *node == Node::of(expr)) {
            self.fault(faults.clone());
            return Ok(element.clone());
        }
        let holder = match expr {
            Expr::RefDot { refr, .. } | Expr::RefBrack { refr, .. } if !self.is_package(refr, scope) => refr,
            _ => {
                let value = self.named(expr, scope)?;
                self.require_defined(expr, &value, scope);
                return Ok(value);
            }
        };
        let object = self.iterated(holder, scope)?;
        let approximation = approximation(expr.span());
        let key = match (step_name(expr), expr) {
            (Some((name, _)), _) => Symbolic::Known(name.into()),
            (None, Expr::RefBrack { index, .. }) => self.after(&object.is_defined(), index, scope)?,
            (None, _) => return Err(approximation),
        };
        let is_bad_key = || key.is_defined().and(&key.is_any(&[Kind::String, Kind::Number]).not());
        if let Some(part @ (StatePart::Collection | StatePart::Entry)) = self.state_part(expr, scope) {
            self.fault(is_bad_key());
            let found = object.get_by_text(&key, &approximation);
            // A collection in which nothing was remembered reads as empty.
            let otherwise =
                if part == StatePart::Collection { Value::new_object() } else { Value::Undefined };
            let value = Symbolic::either(&found.is_defined(), found, Symbolic::Known(otherwise));
            self.require_defined(expr, &value, scope);
            return Ok(value);
        }

        let is_guarded = |guard| self.prover.loaded.engines.guards().id(Node::of(expr), guard).is_some();
        let must_be_there = is_guarded(Guard::Present);
        let checks_key = is_guarded(Guard::Key);
        let value = match must_be_there || checks_key || self.prover.loaded.numbered.contains(&Node::of(expr))
        {
            true => object.get_by_text(&key, &approximation),
            false => object.get(&key, &approximation),
        };
        if must_be_there {
            let objects = self.objects(expr, Guard::Present, &[&object]).and(&key.is_defined());
            self.fault(objects.and(&value.is(Kind::Undefined)));
        } else if checks_key {
            let objects = self.objects(expr, Guard::Key, &[&key]);
            let is_set = object.is(Kind::Set);
            self.require_alike(objects.and(&is_set), &key, &object, &approximation);
            let misses: Term = object.is_defined().and(&is_set.not()).and(&value.is(Kind::Undefined));
            self.fault(objects.and(&misses).and(&is_bad_key()));
        }
        Ok(value)
    }

    /// A variable, or a rule by its package and name.
    fn named(&mut self, expr: &'a Expr, scope: &Scope<'a>) -> Encoded<Symbolic> {
        let unencoded = || approximation(expr.span());
        match scope.variables.get(expr.span().text()).filter(|_| matches!(expr, Expr::Var { .. })) {
            Some(Variable::Bound(value, faults)) => {
                self.fault(faults.clone());
                return Ok(value.clone());
            }
            Some(Variable::Unknown(approximation)) => return Err(approximation.clone()),
            Some(Variable::Declared | Variable::Outer) => return Err(unencoded()),
            None => {}
        }
        let path = self.full_path(expr, scope).ok_or_else(unencoded)?;
        let (root, path) = path.split_first().ok_or_else(unencoded)?;
        let program = &self.prover.loaded.program;
        let rule = (1..=path.len())
            .filter_map(|length| path.split_at_checked(length))
            .find(|(rule, _)| !program.rules(rule).is_empty());
        let (start, rest) = match rule {
            // An imported part of the state is not encoded, because its missing entries have special
            // semantics.
            _ if root == "input" && below_state(path).is_some_and(|depth| depth > 0) => {
                return Err(unencoded());
            }
            _ if root == "input" => (self.input.clone(), path),
            Some((rule, rest)) => (self.definition(rule, &[])?, rest),
            None if program.under(path).next().is_some() => return Err(unencoded()),
            None => (Symbolic::Known(self.prover.data.clone()), path),
        };
        Ok(rest.iter().fold(start, |value, name| value.field(name, &unencoded())))
    }

    /// The path from `input` or `data` that `expr` stands for, if it has no variable.
    fn full_path(&self, expr: &Expr, scope: &Scope<'a>) -> Option<Vec<String>> {
        let written = constant_path(expr)?;
        let (first, rest) =
            written.split_first().filter(|(first, _)| !scope.variables.contains_key(first.as_str()))?;
        Some([&self.prover.loaded.program.resolve(scope.file, first)?, rest].concat())
    }

    /// Whether `expr` is a part of `data` that has rules below it.
    fn is_package(&self, expr: &Expr, scope: &Scope<'a>) -> bool {
        let program = &self.prover.loaded.program;
        match self.full_path(expr, scope).as_deref() {
            Some([root, path @ ..]) if root == "data" => {
                program.rules(path).is_empty() && program.under(path).next().is_some()
            }
            _ => false,
        }
    }

    /// Which part of the state `expr` reads. Hardening rewrites such a path so that the gate loads it, which
    /// changes how missing values behave.
    pub(super) fn state_part(&self, expr: &Expr, scope: &Scope<'a>) -> Option<StatePart> {
        if let Expr::RefBrack { refr, .. } = expr
            && step_name(expr).is_none()
        {
            return (self.state_part(refr, scope)? == StatePart::Collection).then_some(StatePart::Entry);
        }
        let path = self.full_path(expr, scope)?;
        let depth = below_state(path.split_first().filter(|(root, _)| *root == "input")?.1)?;
        [StatePart::Whole, StatePart::Collection, StatePart::Entry].get(depth).copied()
    }
}

/// How many steps a path below `input` takes inside the state.
fn below_state(path: &[String]) -> Option<usize> {
    match path {
        [first, rest @ ..] if first == "state" => Some(rest.len()),
        [first, second, rest @ ..] if first == "session" && second == "state" => Some(rest.len()),
        _ => None,
    }
}
