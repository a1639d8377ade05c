//! The solutions of a body, and when it faults.
//!
//! The interpreter runs the tests at the start of a body in order. From the first variable on, it may reorder
//! statements, and it stops at one that is false. So a later fault is certain only if no statement is false.
//! Otherwise the solver is free to choose whether it happens.

use std::collections::BTreeSet;
use std::rc::Rc;

use regorus::unstable::{AssignOp, BoolOp, Expr, Literal, LiteralStmt, Query, Span};

use super::evaluator::{Encoded, Evaluator, Results, Scope, Variable, approximation, choice};
use super::terms::{Approximation, Sort, Term, all, any};
use super::values::{Kind, Loop, Member, Symbolic, in_some_iteration};
use crate::policy::guards::Guard;
use crate::policy::syntax::{Node, children, pattern_variables};

/// One way through a body: an element of each known collection, and any element of the others.
#[derive(Clone)]
struct Branch<'a> {
    scope: Scope<'a>,
    loops: Vec<Loop>,
    /// Every statement holds.
    holds: Term,
    /// Every statement holds or faults.
    is_not_false: Term,
    faults: Term,
    /// Set if a statement was left out because it has no encoding.
    skipped: Option<Rc<Approximation>>,
}

pub(super) struct Solutions<'a> {
    span: &'a Span,
    outer: Scope<'a>,
    /// Whether the tests at the start all hold. `start_faults` is whether one of them faults.
    start_holds: Term,
    start_faults: Term,
    branches: Vec<Branch<'a>>,
}

impl<'a> Branch<'a> {
    fn new(scope: Scope<'a>) -> Self {
        let holds = true.into();
        let is_not_false = true.into();
        Self { scope, loops: Vec::new(), holds, is_not_false, faults: false.into(), skipped: None }
    }

    fn tested(self, holds: &Term, faults: &Term) -> Self {
        Self {
            holds: all([self.holds, holds.clone(), faults.not()]),
            is_not_false: self.is_not_false.and(&holds.or(faults)),
            faults: self.faults.or(faults),
            ..self
        }
    }

    fn in_some_iteration(&self, test: &Term) -> Term {
        in_some_iteration(&self.loops, test.clone())
    }
}

impl<'a> Solutions<'a> {
    pub(super) fn of_no_statements(scope: Scope<'a>, span: &'a Span) -> Self {
        let branches = vec![Branch::new(scope.clone())];
        Self { span, outer: scope, start_holds: true.into(), start_faults: false.into(), branches }
    }

    fn in_some_branch(&self, test: impl Fn(&Branch<'a>) -> Term) -> Term {
        self.start_holds.and(&any(self.branches.iter().map(|branch| branch.in_some_iteration(&test(branch)))))
    }

    pub(super) fn exist(&self) -> Term {
        self.in_some_branch(|branch| branch.holds.clone())
    }

    pub(super) fn exist_but_for_faults(&self) -> Term {
        self.in_some_branch(|branch| branch.is_not_false.clone())
    }

    fn fault(&self) -> Term {
        let possible = self.in_some_branch(|branch| branch.faults.clone());
        if possible.is_false() {
            return self.start_faults.clone();
        }
        // A loop may end at its first solution, before the iteration that faults.
        let holds = self.exist();
        let is_reached = |branch: &Branch<'a>| {
            all([branch.faults.clone(), branch.is_not_false.clone(), branch.skipped.is_none().into()])
        };
        let certain = self.in_some_branch(is_reached).and(&holds.not());
        let seen = vec![possible.clone(), certain.clone(), holds, self.outer.identity()];
        any([self.start_faults.clone(), certain, possible.and(&choice(self.span, seen))])
    }
}

impl<'a> Scope<'a> {
    pub(super) fn declare(&mut self, pattern: &'a Expr) {
        self.variables
            .extend(pattern_variables(pattern).into_iter().map(|name| (name.text(), Variable::Declared)));
    }
}

impl<'a> Evaluator<'a> {
    pub(super) fn solve(&mut self, query: &'a Query, scope: Scope<'a>) -> Solutions<'a> {
        let mut solutions = Solutions::of_no_statements(scope, &query.span);
        let mut statements = query.stmts.as_slice();
        let own_names = names_in(query);
        while let Some((statement, rest)) = statements.split_first() {
            let (holds, faults) = self.catching(|this| this.test(statement, &solutions.outer, &own_names));
            let Ok(holds) = holds else { break };
            solutions.start_faults = solutions.start_faults.or(&solutions.start_holds.and(&faults));
            solutions.start_holds = all([solutions.start_holds, holds, faults.not()]);
            if solutions.start_holds.is_false() {
                solutions.branches.clear();
                return solutions;
            }
            statements = rest;
        }
        self.follow(solutions, statements, &own_names)
    }

    /// Like [`solve`](Self::solve), but no statement is taken to run before another.
    pub(super) fn solve_unordered(&mut self, query: &'a Query, scope: Scope<'a>) -> Solutions<'a> {
        self.follow(Solutions::of_no_statements(scope, &query.span), &query.stmts, &names_in(query))
    }

    fn follow(
        &mut self,
        mut solutions: Solutions<'a>,
        statements: &'a [LiteralStmt],
        own_names: &BTreeSet<&'a str>,
    ) -> Solutions<'a> {
        for statement in statements {
            for mut branch in std::mem::take(&mut solutions.branches) {
                match self.catching(|this| this.statement(statement, branch.clone(), own_names)).0 {
                    Ok(next) => solutions.branches.extend(next),
                    Err(approximation) => {
                        self.forget_variables(&statement.literal, &mut branch.scope, &approximation);
                        branch.skipped.get_or_insert(approximation);
                        solutions.branches.push(branch);
                    }
                }
            }
        }
        for branch in &mut solutions.branches {
            if let Some(approximation) = &branch.skipped {
                let anything = || self.anything(Sort::Bool, &branch.scope, approximation);
                let holds = anything();
                branch.holds = branch.holds.and(&holds);
                branch.is_not_false = branch.is_not_false.and(&holds);
                branch.faults = branch.faults.or(&anything());
            }
        }
        solutions
    }

    /// The value of `written`, or true, in each solution.
    pub(super) fn results(
        &mut self,
        mut solutions: Solutions<'a>,
        written: Option<&'a Expr>,
        is_rule: bool,
    ) -> Results {
        let mut members = Vec::new();
        let mut lacks_value = Vec::new();
        for branch in &mut solutions.branches {
            if branch.holds.is_false() {
                continue;
            }
            let always_true = Ok(Symbolic::Known(true.into()));
            let (value, faults) =
                self.catching(|this| written.map_or(always_true, |head| this.expr(head, &branch.scope)));
            let (member, faults) = match value {
                Ok(value) => (Member::always(value), faults),
                // An expression with no encoding may loop, so it stands for any number of values.
                Err(approximation) => {
                    let collection = self.anything(Sort::Json, &branch.scope, &approximation);
                    let variable = Term::variable(Sort::Int);
                    let member = Member::always(collection.child(&variable).into());
                    let faults = self.anything(Sort::Bool, &branch.scope, &approximation);
                    (Member { loops: vec![Loop { variable, collection }], ..member }, faults)
                }
            };
            let holds = solutions.start_holds.and(&branch.holds);
            let has_value = if member.loops.is_empty() { member.value.is_defined() } else { true.into() };
            lacks_value.push(branch.in_some_iteration(&all([holds.clone(), faults.not(), has_value.not()])));
            branch.faults = branch.faults.or(&branch.holds.and(&faults));
            branch.holds = branch.holds.and(&faults.not());
            members.push(Member {
                loops: [branch.loops.clone(), member.loops].concat(),
                condition: all([holds, faults.not(), has_value]),
                value: member.value.where_defined().clone(),
            });
        }
        let mut fault = solutions.fault();
        let lacks_value = any(lacks_value);
        let has_several = members.len() > 1 || members.iter().any(|member| !member.loops.is_empty());
        if is_rule && has_several && !lacks_value.is_false() {
            // When one solution has no value, the interpreter may lose the others, or fail at the next.
            let happens =
                |what| lacks_value.and(&choice(solutions.span, vec![Term::text(what), lacks_value.clone()]));
            fault = fault.or(&happens("fails"));
            members = members.into_iter().map(|member| member.only_if(&happens("loses").not())).collect();
        }
        Results { members, fault }
    }

    /// Whether a statement that binds no variable holds.
    fn test(
        &mut self,
        statement: &'a LiteralStmt,
        scope: &Scope<'a>,
        own_names: &BTreeSet<&'a str>,
    ) -> Encoded<Term> {
        let scope = &scope.inside(own_names);
        match &statement.literal {
            _ if !statement.with_mods.is_empty() => Err(approximation(&statement.span)),
            Literal::Expr { expr, .. } => self.condition(expr, scope),
            Literal::NotExpr { expr, .. } => Ok(self.condition(expr, scope)?.not()),
            Literal::Every { key, value, domain, query, span } => {
                let collection = self.iterated(domain, scope)?;
                let mut fails = Vec::new();
                let mut faults = Vec::new();
                for (index, member) in collection.entries(&approximation(span)) {
                    let mut inner = scope.clone();
                    let bound =
                        key.iter().map(|key| (key, index.clone())).chain([(value, member.value.clone())]);
                    inner.variables.extend(
                        bound.map(|(name, value)| (name.text(), Variable::Bound(value, false.into()))),
                    );
                    let solutions = self.solve(query, inner);
                    let fault = solutions.fault();
                    fails.push(member.exists_with(&solutions.exist().not().and(&fault.not())));
                    faults.push(member.exists_with(&fault));
                }
                // `every` ends at the first element that fails, which may come before the one that faults.
                let fails = any(fails);
                let faults = any(faults);
                self.fault(faults.and(&fails.not()));
                self.may_fault(faults.and(&fails), span, &[&collection]);
                Ok(collection.is_any(&Kind::COLLECTIONS).and(&fails.not()))
            }
            Literal::SomeVars { .. } | Literal::SomeIn { .. } => Err(approximation(&statement.span)),
        }
    }

    fn condition(&mut self, expr: &'a Expr, scope: &Scope<'a>) -> Encoded<Term> {
        let value = self.expr(expr, scope)?;
        if self.guard(expr, Guard::Truth).is_some() {
            self.fault(value.is(Kind::Null));
        }
        Ok(value.holds())
    }

    fn statement(
        &mut self,
        statement: &'a LiteralStmt,
        mut branch: Branch<'a>,
        own_names: &BTreeSet<&'a str>,
    ) -> Encoded<Vec<Branch<'a>>> {
        if !statement.with_mods.is_empty() {
            return Err(approximation(&statement.span));
        }
        let looped = match &statement.literal {
            Literal::SomeVars { vars, .. } => {
                branch.scope.variables.extend(vars.iter().map(|name| (name.text(), Variable::Declared)));
                return Ok(vec![branch]);
            }
            Literal::Expr { expr, .. } | Literal::SomeIn { collection: expr, .. } => {
                self.enter_loops(expr, branch, own_names)?
            }
            Literal::NotExpr { .. } | Literal::Every { .. } => vec![branch],
        };
        let mut next = Vec::new();
        for mut branch in looped {
            if let Literal::SomeIn { key, value, collection, .. } = &statement.literal {
                for (mut branch, index, element, faults) in self.enter_loop(collection, branch, own_names)? {
                    key.iter().chain([value]).for_each(|pattern| branch.scope.declare(pattern));
                    let (fits, misfit) = self.catching(|this| {
                        let pairs = key.iter().map(|key| (key, &index)).chain([(value, &element)]);
                        pairs
                            .map(|(pattern, value)| this.bind(pattern, value, &faults, &mut branch.scope))
                            .collect::<Encoded<Vec<_>>>()
                    });
                    next.push(branch.tested(&all(fits?), &faults.or(&misfit)));
                }
                continue;
            }
            let (holds, faults) = self.catching(|this| match &statement.literal {
                Literal::Expr { expr, .. } if matches!(**expr, Expr::AssignExpr { .. }) => {
                    this.assign(expr, &mut branch.scope, own_names)
                }
                _ => this.test(statement, &branch.scope, own_names),
            });
            next.push(branch.tested(&holds?, &faults));
        }
        Ok(next)
    }

    /// Starts a loop for each `xs[_]`, and each `xs[i]` whose `i` has no value yet.
    fn enter_loops(
        &mut self,
        expr: &'a Expr,
        branch: Branch<'a>,
        own_names: &BTreeSet<&'a str>,
    ) -> Encoded<Vec<Branch<'a>>> {
        let mut branches = vec![branch];
        for child in children(expr) {
            let entered = branches.into_iter().map(|branch| self.enter_loops(child, branch, own_names));
            branches = entered.collect::<Encoded<Vec<_>>>()?.concat();
        }
        let Expr::RefBrack { refr, index, .. } = expr else { return Ok(branches) };
        let mut next = Vec::new();
        for branch in branches {
            if !matches!(**index, Expr::Var { .. }) || !self.binds(index, &branch.scope) {
                next.push(branch);
                continue;
            } else if self.guard(expr, Guard::Present).is_some() {
                return Err(approximation(expr.span()));
            }
            for (mut branch, key, element, faults) in self.enter_loop(refr, branch, own_names)? {
                let fits = self.bind(index, &key, &faults, &mut branch.scope)?;
                branch.scope.elements.push((Node::of(expr), element, faults.clone()));
                next.push(branch.tested(&fits, &faults));
            }
        }
        Ok(next)
    }

    /// A branch for each entry of `collection`, with its key, its value, and the condition under which
    /// evaluating the collection faults.
    fn enter_loop(
        &mut self,
        collection: &'a Expr,
        branch: Branch<'a>,
        own_names: &BTreeSet<&'a str>,
    ) -> Encoded<Vec<(Branch<'a>, Symbolic, Symbolic, Term)>> {
        let (value, faults) = self.catching(|this| {
            let value = this.expr(collection, &branch.scope.inside(own_names))?;
            let is_scalar = value.is_defined().and(&value.is_any(&Kind::COLLECTIONS).not());
            this.may_fault(is_scalar, collection.span(), &[&value]);
            Encoded::Ok(value)
        });
        let mut entered = Vec::new();
        for (key, member) in value?.entries(&approximation(collection.span())) {
            self.step(collection.span())?;
            let mut inside = branch.clone().tested(&member.condition, &faults);
            inside.loops.extend(member.loops);
            entered.push((inside, key, member.value, faults.clone()));
        }
        // Later statements may be run first, and fault, even if there is no entry.
        entered.push((branch, Symbolic::UNDEFINED, Symbolic::UNDEFINED, faults));
        Ok(entered)
    }

    fn assign(
        &mut self,
        expr: &'a Expr,
        scope: &mut Scope<'a>,
        own_names: &BTreeSet<&'a str>,
    ) -> Encoded<Term> {
        let Expr::AssignExpr { op, lhs, rhs, .. } = expr else { return Err(approximation(expr.span())) };
        let declares = *op == AssignOp::ColEq;
        let inside = scope.inside(own_names);
        let (pattern, value) = match (declares || self.binds(lhs, scope), self.binds(rhs, scope)) {
            (true, _) => (lhs, rhs),
            (false, true) => (rhs, lhs),
            (false, false) => return Ok(self.compare(expr, &BoolOp::Eq, lhs, rhs, &inside)?.holds()),
        };
        let (value, faults) = self.catching(|this| this.expr(value, &inside));
        self.fault(faults.clone());
        if declares {
            scope.declare(pattern);
        }
        self.bind(pattern, &value?, &faults, scope)
    }

    /// Whether `pattern` has a variable with no value yet.
    fn binds(&self, pattern: &Expr, scope: &Scope<'a>) -> bool {
        pattern_variables(pattern).into_iter().any(|name| self.is_unbound(name.text(), scope))
    }

    fn is_unbound(&self, name: &str, scope: &Scope<'a>) -> bool {
        match scope.variables.get(name) {
            _ if name == "_" => true,
            Some(variable) => matches!(variable, Variable::Declared),
            None => self.prover.loaded.program.resolve(scope.file, name).is_none(),
        }
    }

    /// Gives the variables of `pattern` their parts of `value`, and says whether it fits.
    pub(super) fn bind(
        &mut self,
        pattern: &'a Expr,
        value: &Symbolic,
        faults: &Term,
        scope: &mut Scope<'a>,
    ) -> Encoded<Term> {
        match pattern {
            Expr::Var { span, .. } if span.text() == "_" => Ok(value.is_defined()),
            Expr::Var { span, .. } if self.is_unbound(span.text(), scope) => {
                if !scope.variables.contains_key(span.text()) && scope.outer_names.contains(span.text()) {
                    return Err(approximation(span));
                }
                scope.variables.insert(span.text(), Variable::Bound(value.clone(), faults.clone()));
                Ok(value.is_defined())
            }
            Expr::Array { items, span, .. } => {
                let (fits, elements) = value.as_tuple(items.len(), &approximation(span));
                self.may_fault(value.is_defined().and(&fits.not()), span, &[value]);
                let parts = items
                    .iter()
                    .zip(&elements)
                    .map(|(item, element)| self.bind(item, element, faults, scope));
                Ok(fits.and(&all(parts.collect::<Encoded<Vec<_>>>()?)))
            }
            Expr::Object { span, .. } => Err(approximation(span)),
            constant => Ok(self.expr(constant, scope)?.equals(value, &approximation(constant.span()))),
        }
    }

    /// Marks each variable that a statement with no encoding may have bound.
    fn forget_variables(
        &self,
        literal: &'a Literal,
        scope: &mut Scope<'a>,
        approximation: &Rc<Approximation>,
    ) {
        match literal {
            Literal::SomeIn { key, value, .. } => {
                key.iter().chain([value]).for_each(|pattern| scope.declare(pattern))
            }
            Literal::Expr { expr, .. } if let Expr::AssignExpr { op: AssignOp::ColEq, lhs, .. } = &**expr => {
                scope.declare(lhs)
            }
            _ => {}
        }
        for name in names_in_literal(literal) {
            if name != "_" && self.is_unbound(name, scope) {
                scope.variables.insert(name, Variable::Unknown(approximation.clone()));
            }
        }
    }
}

impl<'a> Scope<'a> {
    /// The scope of a comprehension or an `every`, in a body that has `names`.
    fn inside(&self, names: &BTreeSet<&'a str>) -> Self {
        let mut inner = self.clone();
        inner.outer_names = Rc::new(&*self.outer_names | names);
        // Such a variable belongs to the outer body, which gives it a value later.
        for variable in inner.variables.values_mut().filter(|variable| matches!(variable, Variable::Declared))
        {
            *variable = Variable::Outer;
        }
        inner
    }
}

/// The names in a body, outside its comprehensions.
fn names_in(query: &Query) -> BTreeSet<&str> {
    query.stmts.iter().flat_map(|statement| names_in_literal(&statement.literal)).collect()
}

fn names_in_literal(literal: &Literal) -> Vec<&str> {
    let mut waiting: Vec<&Expr> = match literal {
        Literal::SomeVars { vars, .. } => return vars.iter().map(Span::text).collect(),
        Literal::SomeIn { key, value, collection, .. } => {
            key.iter().chain([value, collection]).map(AsRef::as_ref).collect()
        }
        Literal::Expr { expr, .. } | Literal::NotExpr { expr, .. } | Literal::Every { domain: expr, .. } => {
            vec![expr]
        }
    };
    let mut names = Vec::new();
    while let Some(expr) = waiting.pop() {
        if let Expr::Var { span, .. } = expr {
            names.push(span.text());
        }
        waiting.extend(children(expr));
    }
    names
}
