//! Evaluates rules and functions on a symbolic input, for one tool.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use regorus::unstable::{Expr, Ref, Rule, RuleBody, RuleHead, Span};

use super::Prover;
use super::bodies::Solutions;
use super::terms::{Doubt, Sort, Term, all, any, unique};
use super::values::{Kind, Member, Symbolic};
use crate::contract::text::clipped;
use crate::policy::guards::{Guard, Strictness};
use crate::policy::program::{Path, RuleAt, Unit, parameters};
use crate::policy::syntax::{Node, constant_path, head};

/// How many expressions of one rule are evaluated, in loops over data included. The rest is free.
const MAX_STEPS: usize = 200_000;

/// Something that has no encoding. The statement that holds it may then do anything.
pub(super) type Encoded<T> = Result<T, Rc<Doubt>>;

pub(super) struct Evaluator<'a> {
    pub prover: &'a Prover,
    /// Empty where there is no tool, or it is not declared.
    tool: &'a str,
    pub input: Symbolic,
    /// When each part of the current statement faults.
    faults: Vec<Term>,
    values: HashMap<Path, (Symbolic, Term)>,
    steps: usize,
}

#[derive(Clone)]
pub(super) enum Variable {
    /// By `some x`, with no value yet.
    Declared,
    /// By `some x` in a body around this one, with no value yet.
    Outer,
    /// Its value, and when working that out faulted.
    Bound(Symbolic, Term),
    /// By a statement that has no encoding.
    Unknown(Rc<Doubt>),
}

#[derive(Clone)]
pub(super) struct Scope<'a> {
    pub file: &'a Unit,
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

pub(super) fn doubt(span: &Span) -> Rc<Doubt> {
    let text = clipped(span.text().lines().next().unwrap_or_default(), 80);
    Rc::new(Doubt {
        is_choice: false,
        place: place(span),
        what: format!("`{text}`, which has no exact encoding"),
    })
}

fn place(span: &Span) -> String {
    format!("{}:{}", span.source.file(), span.line)
}

/// Whether the code at `span` faults, where that is not known. It does the same for the same `operands`.
pub(super) fn choice(span: &Span, operands: Vec<Term>) -> Term {
    let doubt = Doubt { is_choice: true, place: place(span), what: "whether this is a policy error".into() };
    Term::free(Sort::Bool, span.text(), operands, Some(doubt.into()))
}

impl<'a> Scope<'a> {
    pub(super) fn of(file: &'a Unit) -> Self {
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
        Err(Rc::new(Doubt { is_choice: false, place: place(span), what }))
    }

    pub(super) fn guard(&self, expr: &Expr, guard: Guard) -> Option<Strictness> {
        self.prover.loaded.engines.guards().strictness(Node::of(expr), guard, self.tool)
    }

    /// Whether the guard on `expr` objects to what is wrong with `operands`.
    pub(super) fn objects(&self, expr: &Expr, guard: Guard, operands: &[&Symbolic]) -> Term {
        match self.guard(expr, guard) {
            None => false.into(),
            Some(Strictness::Always) => all(operands.iter().map(|operand| operand.is_defined())),
            Some(Strictness::UnlessNull) => {
                all(operands.iter().map(|operand| operand.is_any(&[Kind::Undefined, Kind::Null]).not()))
            }
        }
    }

    /// A value that is related to no other, and may differ with anything that `scope` can see.
    pub(super) fn anything(&self, sort: Sort, scope: &Scope<'a>, doubt: &Rc<Doubt>) -> Term {
        let seen = vec![scope.identity(), self.input.identity()];
        Term::free(sort, &unique().to_string(), seen, Some(doubt.clone()))
    }

    /// A rule that the chain reads, on its own.
    pub(super) fn output(&mut self, at: &'a RuleAt) -> Results {
        self.steps = 0;
        let Rule::Default { .. } = &*at.rule else { return self.rule(at, &[]) };
        // A default counts only when no other rule gives a value, so the whole definition is asked.
        let path = self.prover.loaded.program.files.get(at.file).map(|file| file.path_of(&at.rule));
        let (value, fault) = self.catching(|this| this.definition(&path.unwrap_or_default(), &[]));
        let value = value.unwrap_or(Symbolic::UNDEFINED);
        Results { members: vec![Member::always(value.clone()).only_if(&value.is_defined())], fault }
    }

    /// When the body of a claim holds, and when it would if each condition that is an error held.
    pub(super) fn claim(&mut self, at: &'a RuleAt) -> (Term, Term) {
        self.steps = 0;
        let (Some(file), Rule::Spec { bodies, .. }) =
            (self.prover.loaded.program.files.get(at.file), &*at.rule)
        else {
            return (true.into(), true.into());
        };
        let (mut holds, mut may_hold) = (vec![bodies.is_empty().into()], vec![bodies.is_empty().into()]);
        for body in bodies {
            let solutions = self.solve_unordered(&body.query, Scope::of(file));
            holds.push(solutions.exist());
            may_hold.push(solutions.exist_but_for_faults());
        }
        (any(holds), any(may_hold))
    }

    /// The value of the rules at `path`, or of the function there for `arguments`.
    pub(super) fn definition(&mut self, path: &[String], arguments: &[Symbolic]) -> Encoded<Symbolic> {
        let remembered = self.values.get(path).filter(|_| arguments.is_empty()).cloned();
        let (value, fault) = match remembered {
            Some(remembered) => remembered,
            None => {
                let (value, fault) = self.catching(|this| this.combine_rules(path, arguments));
                (value?, fault)
            }
        };
        if arguments.is_empty() {
            self.values.insert(path.into(), (value.clone(), fault.clone()));
        }
        self.fault(fault);
        Ok(value)
    }

    fn combine_rules(&mut self, path: &[String], arguments: &[Symbolic]) -> Encoded<Symbolic> {
        let program = &self.prover.loaded.program;
        let rules = program.rules(path);
        let Some(first) = rules.first() else { return Ok(Symbolic::UNDEFINED) };
        let span = head(&first.rule).span();
        let (mut members, mut default, mut is_set) = (Vec::new(), Symbolic::UNDEFINED, false);
        for at in rules {
            let is_plain = match &*at.rule {
                Rule::Spec { head: RuleHead::Set { key: None, .. }, .. } => false,
                rule => {
                    constant_path(head(rule)).is_some()
                        && parameters(rule).unwrap_or_default().len() == arguments.len()
                }
            };
            match (&*at.rule, program.files.get(at.file).filter(|_| is_plain)) {
                (rule, None) => return Err(doubt(rule.span())),
                (Rule::Default { value, .. }, Some(file)) => default = self.expr(value, &Scope::of(file))?,
                (Rule::Spec { head, .. }, _) => {
                    is_set |= matches!(head, RuleHead::Set { .. });
                    let results = self.rule(at, arguments);
                    self.fault(results.fault);
                    members.extend(results.members);
                }
            }
        }
        Ok(if is_set {
            Symbolic::Collection(Kind::Set, members.into())
        } else {
            self.single(members, default, span)
        })
    }

    /// The one value that `members` agree on. It is an error if they do not.
    fn single(&mut self, members: Vec<Member>, default: Symbolic, span: &Span) -> Symbolic {
        let exists = any(members.iter().map(Member::exists));
        let Some(first) = members.first() else { return default };
        if first.value.known().is_some()
            && members.iter().all(|member| member.value.known() == first.value.known())
        {
            return Symbolic::either(&exists, first.value.clone(), default);
        }
        let doubt = doubt(span);
        if members.iter().any(|member| !member.loops.is_empty()) {
            let values = Symbolic::Collection(Kind::Set, members.into());
            self.may_fault(exists.clone(), span, &[&values]);
            let value = Term::free(Sort::Json, "only", vec![values.identity()], Some(doubt));
            return Symbolic::either(&exists, value.into(), default);
        }
        let choose = |rest, member: &Member| Symbolic::either(&member.condition, member.value.clone(), rest);
        let value = members.iter().rev().fold(default, choose);
        let mut conflicts = Vec::new();
        let mut earlier = Term::from(false);
        for member in &members {
            let both = earlier.and(&member.condition);
            if !both.is_false() {
                conflicts.push(both.and(&member.value.equals(&value, &doubt).not()));
            }
            earlier = earlier.or(&member.condition);
        }
        self.fault(any(conflicts));
        value
    }

    fn rule(&mut self, at: &'a RuleAt, arguments: &[Symbolic]) -> Results {
        let mut results = Results { members: Vec::new(), fault: false.into() };
        let (Some(file), Rule::Spec { head, bodies, span }) =
            (self.prover.loaded.program.files.get(at.file), &*at.rule)
        else {
            return results;
        };
        let mut scope = Scope::of(file);
        let patterns = parameters(&at.rule).unwrap_or_default();
        let mut is_reached = self.bind_parameters(patterns, arguments, &mut scope, span, &mut results.fault);
        let (written, is_set) = match head {
            RuleHead::Set { key, .. } => (key.as_ref(), true),
            RuleHead::Compr { assign, .. } | RuleHead::Func { assign, .. } => {
                (assign.as_ref().map(|assign| &assign.value), false)
            }
        };
        for (place, body) in bodies.iter().map(Some).chain(bodies.is_empty().then_some(None)).enumerate() {
            let written: Option<&Ref<Expr>> = match body {
                Some(RuleBody { assign: Some(assign), .. }) if place > 0 => Some(&assign.value),
                _ if place > 0 && !is_set => None,
                _ => written,
            };
            let solutions = match body {
                Some(body) => self.solve(&body.query, scope.clone()),
                None => Solutions::of_no_statements(scope.clone(), span),
            };
            let Results { members, fault } = self.results(solutions, written.map(AsRef::as_ref), true);
            let gives_value = any(members.iter().map(Member::exists));
            results.fault = results.fault.or(&is_reached.and(&fault));
            let reached = members.into_iter().map(|member| member.only_if(&is_reached));
            results.members.extend(reached.filter(|member| !member.condition.is_false()));
            if !is_set || bodies.get(place + 1).is_some_and(|next| next.is_else) {
                is_reached = is_reached.and(&gives_value.not());
            }
        }
        results
    }

    /// Whether the arguments fit the parameters.
    fn bind_parameters(
        &mut self,
        patterns: &'a [Ref<Expr>],
        arguments: &[Symbolic],
        scope: &mut Scope<'a>,
        span: &Span,
        fault: &mut Term,
    ) -> Term {
        patterns.iter().for_each(|pattern| scope.declare(pattern));
        let (fits, faulted) = self.catching(|this| {
            let bind =
                |(pattern, argument): (&'a Ref<Expr>, _)| this.bind(pattern, argument, &false.into(), scope);
            patterns.iter().zip(arguments).map(bind).collect::<Encoded<Vec<_>>>()
        });
        *fault = faulted;
        fits.map(all).unwrap_or_else(|doubt| {
            for (place, argument) in arguments.iter().enumerate() {
                let node = patterns.get(place).map(|pattern| Node::of(pattern));
                scope
                    .elements
                    .extend(node.map(|node| (node.part("argument"), argument.clone(), false.into())));
            }
            scope.variables.values_mut().for_each(|variable| *variable = Variable::Unknown(doubt.clone()));
            *fault = choice(span, vec![self.anything(Sort::Bool, scope, &doubt)]);
            self.anything(Sort::Bool, scope, &doubt)
        })
    }
}
