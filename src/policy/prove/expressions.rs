//! The value of an expression, with the faults that the interpreter and the guards add to it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use regorus::Value;
use regorus::unstable::{ArithOp, BinOp, BoolOp, Expr, Ref, comparison};

use super::evaluator::{Encoded, Evaluator, Scope, approximation};
use super::terms::{Approximation, Sort, Term, all, any};
use super::values::{Kind, Member, Symbolic};
use crate::policy::arithmetic;
use crate::policy::guards::{Guard, Strictness};
use crate::policy::syntax::Node;

/// How many alternatives and parts one value may have.
const MAX_PARTS: usize = 50_000;

impl<'a> Evaluator<'a> {
    pub(super) fn expr(&mut self, expr: &'a Expr, scope: &Scope<'a>) -> Encoded<Symbolic> {
        self.step(expr.span())?;
        let value = match expr {
            Expr::String { value, .. }
            | Expr::RawString { value, .. }
            | Expr::Number { value, .. }
            | Expr::Bool { value, .. }
            | Expr::Null { value, .. } => return Ok(Symbolic::Known(value.clone())),
            Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. } => {
                return self.reference(expr, scope);
            }
            Expr::Array { items, .. } | Expr::Set { items, .. } => self.list(expr, items, scope)?,
            Expr::Object { fields, .. } => {
                let parts = fields.iter().flat_map(|(_, key, value)| [key, value]);
                let (parts, is_defined) = self.in_turn(parts, scope)?;
                object(&parts).ok_or_else(|| approximation(expr.span()))?.only_if(&is_defined)
            }
            Expr::ArrayCompr { term, query, .. } | Expr::SetCompr { term, query, .. } => {
                let solutions = self.solve(query, scope.clone());
                let results = self.results(solutions, Some(term), false);
                self.fault(results.fault);
                let kind = if matches!(expr, Expr::SetCompr { .. }) { Kind::Set } else { Kind::Array };
                Symbolic::Collection(kind, results.members.into())
            }
            Expr::Call { fcn, params, .. } => self.call(expr, fcn, params, scope)?,
            Expr::UnaryExpr { expr: operand, .. } => {
                let operand = self.expr(operand, scope)?;
                self.arithmetic(expr, &ArithOp::Sub, &Symbolic::Known(0_u64.into()), &operand)
            }
            Expr::ArithExpr { op, lhs, rhs, .. } => {
                let (left, right) = (self.expr(lhs, scope)?, self.expr(rhs, scope)?);
                self.arithmetic(expr, op, &left, &right)
            }
            Expr::BinExpr { op, lhs, rhs, span, .. } => {
                let left = self.expr(lhs, scope)?;
                let right = self.expr(rhs, scope)?;
                let approximation = approximation(span);
                let is_defined = left.is_defined().and(&right.is_defined());
                self.fault(is_defined.and(&left.shares_kind(&right, &[Kind::Set]).not()));
                match op {
                    BinOp::Union => Symbolic::Collection(
                        Kind::Set,
                        [left.members(&approximation), right.members(&approximation)].concat().into(),
                    ),
                    BinOp::Intersection => {
                        subset(&left, &approximation, |value| right.contains(value, &approximation))
                    }
                }
                .only_if(&is_defined)
            }
            Expr::BoolExpr { op, lhs, rhs, .. } => self.compare(expr, op, lhs, rhs, scope)?,
            Expr::Membership { key: None, value, collection, .. } => {
                self.membership(expr, value, collection, scope)?
            }
            Expr::Membership { .. } | Expr::ObjectCompr { .. } | Expr::AssignExpr { .. } => {
                return Err(approximation(expr.span()));
            }
        };
        if !value.fits_in(&mut { MAX_PARTS }) {
            return Err(approximation(expr.span()));
        }
        self.require_defined(expr, &value, scope);
        Ok(value)
    }

    /// Applies the guard that says that all of `expr` must have a value.
    pub(super) fn require_defined(&mut self, expr: &Expr, value: &Symbolic, scope: &Scope<'a>) {
        if self.guard(expr, Guard::Present).is_none() {
            return;
        }
        let is_missing = value.is(Kind::Undefined);
        // Hardening cannot wrap an expression that loops.
        let is_wrapped = scope.elements.is_empty()
            && matches!(
                expr,
                Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. } | Expr::Call { .. }
            );
        if is_wrapped && self.guard(expr, Guard::Present) == Some(Strictness::Always) {
            self.fault(is_missing);
        } else {
            self.may_fault(is_missing, expr.span(), &[]);
        }
    }

    /// The value of an expression that is indexed or iterated over, with its guard applied.
    pub(super) fn iterated(&mut self, expr: &'a Expr, scope: &Scope<'a>) -> Encoded<Symbolic> {
        let value = self.expr(expr, scope)?;
        let objects = self.objects(expr, Guard::Collection, &[&value]);
        if !objects.is_false() {
            self.fault(objects.and(&value.is_any(&Kind::COLLECTIONS).not()));
        }
        Ok(value)
    }

    /// The values of `exprs`, and whether all are defined. Those after an undefined one may not be evaluated.
    fn in_turn(
        &mut self,
        exprs: impl IntoIterator<Item = &'a Ref<Expr>>,
        scope: &Scope<'a>,
    ) -> Encoded<(Vec<Symbolic>, Term)> {
        let mut values = Vec::new();
        let mut are_defined = Term::from(true);
        for expr in exprs {
            let value = self.after(&are_defined, expr, scope)?;
            are_defined = are_defined.and(&value.is_defined());
            values.push(value.where_defined().clone());
        }
        Ok((values, are_defined))
    }

    /// The value of `expr`, which is certain to be evaluated only where `is_reached` holds.
    pub(super) fn after(
        &mut self,
        is_reached: &Term,
        expr: &'a Expr,
        scope: &Scope<'a>,
    ) -> Encoded<Symbolic> {
        let (value, faults) = self.catching(|this| this.expr(expr, scope));
        self.fault(faults.and(is_reached));
        self.may_fault(faults.and(&is_reached.not()), expr.span(), &[]);
        value
    }

    fn list(&mut self, expr: &Expr, items: &'a [Ref<Expr>], scope: &Scope<'a>) -> Encoded<Symbolic> {
        let (values, is_defined) = self.in_turn(items, scope)?;
        let known: Option<Vec<_>> = values.iter().map(|value| value.known().cloned()).collect();
        let list = match (known, matches!(expr, Expr::Set { .. })) {
            (Some(known), true) => Symbolic::Known(known.into_iter().collect::<BTreeSet<_>>().into()),
            (Some(known), false) => Symbolic::Known(known.into()),
            (None, true) => Symbolic::Collection(Kind::Set, values.into_iter().map(Member::always).collect()),
            (None, false) => Symbolic::Array(values.into()),
        };
        Ok(list.only_if(&is_defined))
    }

    pub(super) fn compare(
        &mut self,
        expr: &Expr,
        op: &BoolOp,
        lhs: &'a Expr,
        rhs: &'a Expr,
        scope: &Scope<'a>,
    ) -> Encoded<Symbolic> {
        let (left, right) = (self.expr(lhs, scope)?, self.expr(rhs, scope)?);
        let is_order = !matches!(op, BoolOp::Eq | BoolOp::Ne);
        let objects = self.objects(expr, Guard::Operands, &[&left, &right]);
        if !objects.is_false() {
            let comparable =
                if is_order { Kind::DEFINED.get(2..).unwrap_or_default() } else { &Kind::DEFINED };
            self.fault(objects.and(&left.shares_kind(&right, comparable).not()));
        }
        let is_defined = left.is_defined().and(&right.is_defined());
        if let Some((left, right)) = left.known().zip(right.known()) {
            let result = comparison::compare(op, left, right).map_err(|_| approximation(expr.span()))?;
            return Ok(Symbolic::Known(result).only_if(&is_defined));
        }
        let approximation = approximation(expr.span());
        let holds = match op {
            BoolOp::Eq => left.equals(&right, &approximation),
            BoolOp::Ne => left.equals(&right, &approximation).not(),
            BoolOp::Lt => is_less(&left, &right, &approximation),
            BoolOp::Gt => is_less(&right, &left, &approximation),
            BoolOp::Le => is_less(&right, &left, &approximation).not(),
            BoolOp::Ge => is_less(&left, &right, &approximation).not(),
        };
        Ok(Symbolic::from(holds).only_if(&is_defined))
    }

    fn membership(
        &mut self,
        expr: &Expr,
        needle: &'a Expr,
        collection: &'a Expr,
        scope: &Scope<'a>,
    ) -> Encoded<Symbolic> {
        let (needle, haystack) = (self.expr(needle, scope)?, self.iterated(collection, scope)?);
        let approximation = approximation(expr.span());
        self.require_alike(
            self.objects(expr, Guard::Operands, &[&needle]),
            &needle,
            &haystack,
            &approximation,
        );
        // A guard is a function, which has no value for an undefined argument. Plain `in` is then false.
        let is_call = self.prover.loaded.engines.guards().id(Node::of(expr), Guard::Operands).is_some();
        let is_defined = Term::from(is_call).implies(&needle.is_defined().and(&haystack.is_defined()));
        Ok(Symbolic::from(haystack.contains(&needle, &approximation)).only_if(&is_defined))
    }

    /// Where `objects` holds, adds a fault for looking for a value among members that all have other types.
    pub(super) fn require_alike(
        &mut self,
        objects: Term,
        needle: &Symbolic,
        haystack: &Symbolic,
        approximation: &Rc<Approximation>,
    ) {
        if !objects.is_false() {
            let has_alike =
                haystack.has_member(approximation, |member| member.shares_kind(needle, &Kind::DEFINED));
            self.fault(all([objects, haystack.has_member(approximation, |_| true.into()), has_alike.not()]));
        }
    }

    fn arithmetic(&mut self, expr: &Expr, op: &ArithOp, left: &Symbolic, right: &Symbolic) -> Symbolic {
        let is_defined = left.is_defined().and(&right.is_defined());
        if let Some(Ok(result)) =
            left.known().zip(right.known()).map(|(left, right)| arithmetic::apply(op, left, right))
        {
            return Symbolic::Known(result);
        }
        let one = left.number();
        let other = right.number();
        let approximation = approximation(expr.span());
        let [are_numbers, are_sets] = [Kind::Number, Kind::Set].map(|kind| left.shares_kind(right, &[kind]));
        let are_sets = are_sets.and(&(*op == ArithOp::Sub).into());
        let zero = Term::real("0");
        let (result, is_valid) = match op {
            ArithOp::Add | ArithOp::Sub | ArithOp::Mul => {
                (Term::apply(arithmetic::symbol(op), Sort::Real, &[&one, &other]), true.into())
            }
            ArithOp::Div => (Term::apply("/", Sort::Real, &[&one, &other]), other.equals(&zero).not()),
            ArithOp::Mod => {
                // SMT-LIB and Rego agree on remainders only for positive numbers.
                let wholes = [&one.to("to_int", Sort::Int), &other.to("to_int", Sort::Int)];
                let exact = Term::apply("mod", Sort::Int, &wholes).to("to_real", Sort::Real);
                let free = Term::free(
                    Sort::Real,
                    "%",
                    vec![one.clone(), other.clone()],
                    Some(approximation.clone()),
                );
                let are_whole = one.to("is_int", Sort::Bool).and(&other.to("is_int", Sort::Bool));
                let are_positive = one.test(">=", &zero).and(&other.test(">", &zero));
                (are_positive.ite(&exact, &free), are_whole.and(&other.equals(&zero).not()))
            }
        };
        self.fault(is_defined.and(&are_numbers.and(&is_valid).or(&are_sets).not()));
        let number = Symbolic::from(result).only_if(&is_defined);
        if are_sets.is_false() {
            return number;
        }
        Symbolic::either(
            &are_sets,
            subset(left, &approximation, |value| right.contains(value, &approximation).not()),
            number,
        )
    }
}

fn subset(set: &Symbolic, approximation: &Rc<Approximation>, keeps: impl Fn(&Symbolic) -> Term) -> Symbolic {
    let keep = |member: Member| {
        let is_kept = keeps(&member.value);
        member.only_if(&is_kept)
    };
    Symbolic::Collection(Kind::Set, set.members(approximation).into_iter().map(keep).collect())
}

/// An object of keys and values in turn, unless a key depends on the input.
fn object(parts: &[Symbolic]) -> Option<Symbolic> {
    let pairs = || parts.chunks(2).filter_map(|pair| pair.first().zip(pair.last()));
    let known: Option<BTreeMap<Value, Value>> =
        pairs().map(|(key, value)| Some((key.known()?.clone(), value.known()?.clone()))).collect();
    if let Some(known) = known {
        return Some(Symbolic::Known(known.into()));
    }
    let fields: Option<_> =
        pairs().map(|(key, value)| Some((key.known_text()?.into(), value.clone()))).collect();
    Some(Symbolic::Object(Rc::new(fields?), None))
}

fn is_less(left: &Symbolic, right: &Symbolic, approximation: &Rc<Approximation>) -> Term {
    let both = |kind| left.shares_kind(right, &[kind]);
    let mut cases = vec![
        both(Kind::Bool).and(&left.truth().not().and(&right.truth())),
        both(Kind::Number).and(&left.number().test("<", &right.number())),
        both(Kind::String).and(&left.text().test("str.<", &right.text())),
    ];
    for (place, kind) in
        Kind::DEFINED.into_iter().enumerate().filter(|(_, kind)| !Kind::COLLECTIONS.contains(kind))
    {
        cases.push(left.is(kind).and(&right.is_any(Kind::DEFINED.get(place + 1..).unwrap_or_default())));
    }
    let are_collections = left.is_any(&Kind::COLLECTIONS).and(&right.is_any(&Kind::COLLECTIONS));
    if !are_collections.is_false() {
        let order =
            Term::free(Sort::Bool, "<", vec![left.identity(), right.identity()], Some(approximation.clone()));
        cases.push(are_collections.and(&order));
    }
    any(cases)
}
