//! The state of a symbolic evaluation for one tool: its scopes, its faults and its limit on steps.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use regorus::unstable::{Expr, Span};

use super::Prover;
use super::terms::{Approximation, Sort, Term, all, any, unique};
use super::values::{Kind, Member, Symbolic};
use crate::contract::text::clipped;
use crate::policy::guards::{Guard, Strictness};
use crate::policy::program::{Path, RegoFile};
use crate::policy::syntax::Node;

/// How many expressions of one rule are evaluated, including those in loops over data. The rest become free
/// values.
const MAX_STEPS: usize = 200_000;

/// An error means that a construct has no encoding. The statement that contains it may then do anything.
pub(super) type Encoded<T> = Result<T, Rc<Approximation>>;

pub(super) struct Evaluator<'a> {
    pub prover: &'a Prover,
    /// Empty where there is no tool, or it is not declared.
    tool: &'a str,
    pub input: Symbolic,
    /// When each part of the current statement faults.
    faults: Vec<Term>,
    pub values: HashMap<Path, (Symbolic, Term)>,
    pub steps: usize,
}

#[derive(Clone)]
pub(super) enum Variable {
    /// Declared by `some x`, with no value yet.
    Declared,
    /// Declared by `some x` in an enclosing body, with no value yet.
    Outer,
    /// The variable's value, and the condition under which evaluating it faulted.
    Bound(Symbolic, Term),
    /// Bound by a statement that has no encoding.
    Unknown(Rc<Approximation>),
}

#[derive(Clone)]
pub(super) struct Scope<'a> {
    pub file: &'a RegoFile,
    pub variables: BTreeMap<&'a str, Variable>,
    /// The element that each `xs[_]` stands for in this turn of its loop.
    pub elements: Vec<(Node, Symbolic, Term)>,
    /// The names in the bodies around this one, which may give them values later.
    pub outer_names: Rc<BTreeSet<&'a str>>,
}

/// All that a rule, or a comprehension, gives.
pub(super) struct Results {
    pub members: Vec<Member>,
    pub fault: Term,
}

pub(super) fn approximation(span: &Span) -> Rc<Approximation> {
    let text = clipped(span.text().lines().next().unwrap_or_default(), 80);
    Rc::new(Approximation {
        is_choice: false,
        place: place(span),
        what: format!("`{text}`, which has no exact encoding"),
    })
}

fn place(span: &Span) -> String {
    format!("{}:{}", span.source.file(), span.line)
}

/// A free boolean for whether the code at `span` faults. It has the same value for the same `operands`.
pub(super) fn choice(span: &Span, operands: Vec<Term>) -> Term {
    let approximation =
        Approximation { is_choice: true, place: place(span), what: "whether this is a policy error".into() };
    Term::free(Sort::Bool, span.text(), operands, Some(approximation.into()))
}

impl<'a> Scope<'a> {
    pub(super) fn of(file: &'a RegoFile) -> Self {
        Self { file, variables: BTreeMap::new(), elements: Vec::new(), outer_names: Rc::default() }
    }

    pub(super) fn identity(&self) -> Term {
        let bound = self.variables.values().filter_map(|variable| match variable {
            Variable::Bound(value, _) => Some(value),
            _ => None,
        });
        let elements = self.elements.iter().map(|(_, value, _)| value);
        Term::tag("scope", bound.chain(elements).map(Symbolic::identity).collect())
    }
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(prover: &'a Prover, tool: &'a str, input: Symbolic) -> Self {
        Self { prover, tool, input, faults: Vec::new(), values: HashMap::new(), steps: 0 }
    }

    pub(super) fn fault(&mut self, condition: Term) {
        self.faults.push(condition);
    }

    /// Notes that where `condition` holds, the code at `span` may or may not fault.
    pub(super) fn may_fault(&mut self, condition: Term, span: &Span, operands: &[&Symbolic]) {
        if !condition.is_false() {
            let operands = operands.iter().map(|operand| operand.identity());
            self.fault(condition.and(&choice(span, operands.chain([condition.clone()]).collect())));
        }
    }

    /// What `work` gives, and when it faults.
    pub(super) fn catching<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> (T, Term) {
        let outer = std::mem::take(&mut self.faults);
        let value = work(self);
        (value, any(std::mem::replace(&mut self.faults, outer)))
    }

    pub(super) fn step(&mut self, span: &Span) -> Encoded<()> {
        self.steps += 1;
        if self.steps <= MAX_STEPS {
            return Ok(());
        }
        let what = format!("a rule that takes more than {MAX_STEPS} steps to encode");
        Err(Rc::new(Approximation { is_choice: false, place: place(span), what }))
    }

    pub(super) fn guard(&self, expr: &Expr, guard: Guard) -> Option<Strictness> {
        self.prover.loaded.engines.guards().strictness(Node::of(expr), guard, self.tool)
    }

    /// Whether the guard on `expr` applies to `operands`, so that a failed check is a fault.
    pub(super) fn objects(&self, expr: &Expr, guard: Guard, operands: &[&Symbolic]) -> Term {
        match self.guard(expr, guard) {
            None => false.into(),
            Some(Strictness::Always) => all(operands.iter().map(|operand| operand.is_defined())),
            Some(Strictness::UnlessNull) => {
                all(operands.iter().map(|operand| operand.is_any(&[Kind::Undefined, Kind::Null]).not()))
            }
        }
    }

    /// A fresh free value, which may depend on the input and on anything in `scope`.
    pub(super) fn anything(&self, sort: Sort, scope: &Scope<'a>, approximation: &Rc<Approximation>) -> Term {
        let seen = vec![scope.identity(), self.input.identity()];
        Term::free(sort, &unique().to_string(), seen, Some(approximation.clone()))
    }
}
