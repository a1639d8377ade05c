//! From a rule's syntax to its [`Body`]. What is not understood is left to the interpreter.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use regorus::unstable::{AssignOp, BUILTINS, Expr, Literal, LiteralStmt, Ref, Rule, RuleHead, Span};

use super::body::{Body, Step, Test};
use super::constants::{Constants, literal, whole_definition};
use super::term::{FUNCTIONS, Term};
use crate::policy::program::{Path, Program, RuleAt, Unit, parameters};
use crate::policy::syntax::{Node, children, constant_path, pattern_variables};
use crate::policy::{Bundle, Semantics};

/// How deep helpers are followed. They have not been checked for recursion yet.
const MAX_DEPTH: usize = 3;
/// For one rule and its helpers, which can multiply them.
const MAX_STATEMENTS: usize = 64;

pub(super) struct Translator<'a> {
    program: &'a Program,
    constants: Constants<'a>,
    semantics: Semantics,
    statements_left: Cell<usize>,
}

/// The body that is being read.
struct Place<'a> {
    file: &'a Unit,
    depth: usize,
    /// All of its variables, which hide rules and imports even before they are bound.
    declared: Vec<&'a str>,
    /// Those that are bound so far, each with the places of all that it depends on, its own included.
    bound: Vec<(&'a str, BTreeSet<usize>)>,
    /// What the statement at hand depends on.
    used: RefCell<BTreeSet<usize>>,
}

impl<'a> Translator<'a> {
    pub(super) fn new(program: &'a Program, bundle: &'a Bundle) -> Self {
        Self {
            program,
            constants: Constants::new(program, bundle),
            semantics: bundle.semantics,
            statements_left: Cell::new(0),
        }
    }

    pub(super) fn rule(&self, at: &'a RuleAt) -> Body {
        self.statements_left.set(MAX_STATEMENTS);
        self.body(at, 0).unwrap_or_default()
    }

    fn body(&self, at: &'a RuleAt, depth: usize) -> Option<Body> {
        let Rule::Spec { head, bodies, .. } = &*at.rule else { return None };
        let statements = match bodies.as_slice() {
            [] => &[],
            [only] if !only.is_else => only.query.stmts.as_slice(),
            _ => return None,
        };
        let parameters =
            parameters(&at.rule).unwrap_or_default().iter().flat_map(|name| pattern_variables(name));
        let declared = parameters.chain(statements.iter().flat_map(declared_by)).map(Span::text).collect();
        let file = self.program.files.get(at.file)?;
        let mut place = Place { file, depth, declared, bound: Vec::new(), used: RefCell::default() };

        let mut tests = Vec::new();
        let mut rest = statements;
        while let Some((statement, after)) = rest.split_first()
            && let Some(test) = self.test(&place, statement)
        {
            tests.extend(unfolded(test));
            rest = after;
        }
        let steps = self.steps(&mut place, rest);
        let value = match head {
            RuleHead::Set { key: Some(value), .. } => self.term(&place, value),
            RuleHead::Compr { assign: Some(assign), .. } => self.term(&place, &assign.value),
            RuleHead::Compr { assign: None, .. } => Some(Term::Constant(true.into())),
            _ => None,
        };
        Some(Body { tests, rest: steps.zip(value), is_set: matches!(head, RuleHead::Set { .. }) })
    }

    /// The interpreter runs a statement as soon as its variables are bound. So once one may have
    /// ended the body, each later one must depend on them all, or it could run first and fault.
    fn steps(&self, place: &mut Place<'a>, statements: &'a [LiteralStmt]) -> Option<Vec<Step>> {
        let (mut steps, mut may_have_ended) = (Vec::new(), false);
        for statement in statements {
            let (step, variable) = self.step(place, statement)?;
            let mut used = place.used.take();
            if may_have_ended && used.len() < place.bound.len() {
                return None;
            }
            may_have_ended |= !matches!(step, Step::Let(_));
            used.insert(place.bound.len());
            place.bound.extend(variable.map(|name| (name, used)));
            steps.push(step);
        }
        Some(steps)
    }

    /// With the variable that it binds.
    fn step(&self, place: &Place<'a>, statement: &'a LiteralStmt) -> Option<(Step, Option<&'a str>)> {
        let (step, pattern, value): (fn(Term) -> Step, _, _) = match &statement.literal {
            Literal::SomeIn { key: None, value, collection, .. } => (Step::Each, value, collection),
            Literal::Expr { expr, .. }
                if let Expr::AssignExpr { op: AssignOp::ColEq, lhs, rhs, .. } = &**expr =>
            {
                (Step::Let, lhs, rhs)
            }
            _ => return Some((Step::Test(self.test(place, statement)?), None)),
        };
        let Expr::Var { span, .. } = &**pattern else { return None };
        let is_new = span.text() != "_" && place.bound.iter().all(|(name, _)| *name != span.text());
        self.admit(statement).filter(|()| is_new)?;
        Some((step(self.term(place, value)?), Some(span.text())))
    }

    fn admit(&self, statement: &LiteralStmt) -> Option<()> {
        self.statements_left.set(self.statements_left.get().checked_sub(1)?);
        statement.with_mods.is_empty().then_some(())
    }

    fn test(&self, place: &Place<'a>, statement: &LiteralStmt) -> Option<Test> {
        let (expr, expected) = match &statement.literal {
            Literal::Expr { expr, .. } => (expr, true),
            Literal::NotExpr { expr, .. } => (expr, false),
            _ => return None,
        };
        self.admit(statement)?;
        let term = self.term(place, expr).or_else(|| self.helper(place, expr))?;
        Some(Test { term, expected, nodes: nodes(expr) })
    }

    /// A reference to rules that are true exactly when a body holds.
    fn helper(&self, place: &Place<'a>, expr: &Expr) -> Option<Term> {
        let path = self.resolve(place, expr).filter(|_| place.depth < MAX_DEPTH)?;
        let rules = whole_definition(self.program, path.strip_prefix(&["data".to_owned()])?)?;
        let mut bodies = Vec::new();
        for at in rules.get(..).filter(|rules| rules.len() <= MAX_STATEMENTS)? {
            match &*at.rule {
                Rule::Default { args, value, .. } if args.is_empty() && value.span().text() == "false" => {}
                Rule::Spec { head: RuleHead::Compr { assign: None, .. }, .. } => {
                    bodies.push(self.body(at, place.depth + 1)?);
                }
                _ => return None,
            }
        }
        Some(Term::Holds(bodies))
    }

    fn term(&self, place: &Place<'a>, expr: &Expr) -> Option<Term> {
        if let Some(path) = self.resolve(place, expr) {
            return match path.split_first()? {
                (root, rest) if root == "data" => self.constants.at(rest).map(Term::Constant),
                // The session and the tenant's state are not there until a rule has asked for them.
                (_, keys) => (!["session", "state"].contains(&keys.first()?.as_str()))
                    .then(|| Term::Input(keys.into())),
            };
        }
        if let Some(value) = literal(expr) {
            return Some(Term::Constant(value));
        }
        let term = |expr: &Ref<Expr>| self.term(place, expr);
        let all = |items: &[Ref<Expr>]| items.iter().map(term).collect::<Option<Vec<_>>>();
        let pair = |left, right| Some(Box::new([term(left)?, term(right)?]));
        Some(match expr {
            Expr::Var { span, .. } => {
                let (index, (_, needs)) =
                    place.bound.iter().enumerate().find(|(_, (name, _))| *name == span.text())?;
                place.used.borrow_mut().extend(needs);
                Term::Variable(index)
            }
            Expr::RefDot { refr, field, .. } => {
                Term::Lookup(Box::new([term(refr)?, Term::Constant(field.0.text().into())]))
            }
            Expr::RefBrack { refr, index, .. } => Term::Lookup(pair(refr, index)?),
            Expr::Array { items, .. } => Term::Array(all(items)?),
            Expr::Object { fields, .. } => {
                let keys: BTreeSet<_> =
                    fields.iter().map(|(_, key, _)| literal(key)).collect::<Option<_>>()?;
                let fields = fields.get(..).filter(|fields| fields.len() == keys.len())?.iter();
                Term::Object(
                    fields.map(|(_, key, value)| literal(key).zip(term(value))).collect::<Option<_>>()?,
                )
            }
            Expr::BoolExpr { op, lhs, rhs, .. } => Term::Compare(op.clone(), pair(lhs, rhs)?),
            Expr::Membership { key: None, value, collection, .. } => Term::Member(pair(value, collection)?),
            Expr::ArithExpr { op, lhs, rhs, .. } if self.semantics >= Semantics::EXACT_DECIMALS => {
                Term::Arithmetic(op.clone(), pair(lhs, rhs)?)
            }
            Expr::Call { fcn, params, .. } => {
                Term::Call(self.builtin(place, fcn, params.len())?, all(params)?)
            }
            _ => return None,
        })
    }

    fn builtin(&self, place: &Place<'a>, callee: &Expr, arity: usize) -> Option<&'static str> {
        let name = FUNCTIONS.into_iter().find(|name| *name == callee.span().text())?;
        let is_hidden = self.program.resolve(place.file, name.split('.').next()?).is_some();
        (!is_hidden && usize::from(BUILTINS.get(name)?.1) == arity).then_some(name)
    }

    /// The path of a reference, from `data` or `input` on.
    fn resolve(&self, place: &Place<'a>, expr: &Expr) -> Option<Path> {
        let written = constant_path(expr)?;
        let (root, rest) =
            written.split_first().filter(|(root, _)| !place.declared.contains(&root.as_str()))?;
        Some([&self.program.resolve(place.file, root)?, rest].concat())
    }
}

/// A helper of one rule starts with that rule's tests, which is how its tool comes to be known.
fn unfolded(test: Test) -> Vec<Test> {
    let (Term::Holds(bodies), true) = (&test.term, test.expected) else { return vec![test] };
    match bodies.as_slice() {
        [Body { tests, rest: Some((steps, _)), .. }] if steps.is_empty() => tests.clone(),
        [Body { tests, .. }] => [tests.clone(), vec![test]].concat(),
        _ => vec![test],
    }
}

fn declared_by(statement: &LiteralStmt) -> Vec<&Span> {
    match &statement.literal {
        Literal::SomeVars { vars, .. } => vars.iter().collect(),
        Literal::SomeIn { key, value, .. } => {
            key.iter().chain([value]).flat_map(|pattern| pattern_variables(pattern)).collect()
        }
        Literal::Expr { expr, .. } if let Expr::AssignExpr { op: AssignOp::ColEq, lhs, .. } = &**expr => {
            pattern_variables(lhs)
        }
        _ => Vec::new(),
    }
}

fn nodes(expr: &Expr) -> Vec<Node> {
    children(expr).into_iter().flat_map(nodes).chain([Node::of(expr)]).collect()
}
