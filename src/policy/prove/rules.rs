//! Evaluates rules and functions on a symbolic input.

use regorus::unstable::{Expr, Ref, Rule, RuleBody, RuleHead, Span};

use super::bodies::Solutions;
use super::evaluator::{Encoded, Evaluator, Results, Scope, Variable, approximation, choice};
use super::terms::{Sort, Term, all, any};
use super::values::{Kind, Member, Symbolic};
use crate::policy::program::{RuleAt, parameters};
use crate::policy::syntax::{Node, constant_path, head};

impl<'a> Evaluator<'a> {
    /// A rule that the chain reads, on its own.
    pub(super) fn output(&mut self, at: &'a RuleAt) -> Results {
        self.steps = 0;
        let Rule::Default { .. } = &*at.rule else { return self.rule(at, &[]) };
        // A default applies only when no other rule gives a value, so the whole definition is evaluated.
        let path = self.prover.loaded.program.files.get(at.file).map(|file| file.path_of(&at.rule));
        let (value, fault) = self.catching(|this| this.definition(&path.unwrap_or_default(), &[]));
        let value = value.unwrap_or(Symbolic::UNDEFINED);
        Results { members: vec![Member::always(value.clone()).only_if(&value.is_defined())], fault }
    }

    /// The condition under which a claim's body holds, and the condition under which it would hold if each
    /// statement that faults were true.
    pub(super) fn claim(&mut self, at: &'a RuleAt) -> (Term, Term) {
        self.steps = 0;
        let (Some(file), Rule::Spec { bodies, .. }) =
            (self.prover.loaded.program.files.get(at.file), &*at.rule)
        else {
            return (true.into(), true.into());
        };
        let mut holds = vec![bodies.is_empty().into()];
        let mut may_hold = vec![bodies.is_empty().into()];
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
        let mut members = Vec::new();
        let mut default = Symbolic::UNDEFINED;
        let mut is_set = false;
        for at in rules {
            let is_plain = match &*at.rule {
                Rule::Spec { head: RuleHead::Set { key: None, .. }, .. } => false,
                rule => {
                    constant_path(head(rule)).is_some()
                        && parameters(rule).unwrap_or_default().len() == arguments.len()
                }
            };
            match (&*at.rule, program.files.get(at.file).filter(|_| is_plain)) {
                (rule, None) => return Err(approximation(rule.span())),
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
        let approximation = approximation(span);
        if members.iter().any(|member| !member.loops.is_empty()) {
            let values = Symbolic::Collection(Kind::Set, members.into());
            self.may_fault(exists.clone(), span, &[&values]);
            let value = Term::free(Sort::Json, "only", vec![values.identity()], Some(approximation));
            return Symbolic::either(&exists, value.into(), default);
        }
        let choose = |rest, member: &Member| Symbolic::either(&member.condition, member.value.clone(), rest);
        let value = members.iter().rev().fold(default, choose);
        let mut conflicts = Vec::new();
        let mut earlier = Term::from(false);
        for member in &members {
            let both = earlier.and(&member.condition);
            if !both.is_false() {
                conflicts.push(both.and(&member.value.equals(&value, &approximation).not()));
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
        fits.map(all).unwrap_or_else(|approximation| {
            for (place, argument) in arguments.iter().enumerate() {
                let node = patterns.get(place).map(|pattern| Node::of(pattern));
                scope
                    .elements
                    .extend(node.map(|node| (node.part("argument"), argument.clone(), false.into())));
            }
            scope
                .variables
                .values_mut()
                .for_each(|variable| *variable = Variable::Unknown(approximation.clone()));
            *fault = choice(span, vec![self.anything(Sort::Bool, scope, &approximation)]);
            self.anything(Sort::Bool, scope, &approximation)
        })
    }
}
