//! From a rule's syntax to its [`Body`]. What is not understood is left to the interpreter.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use regorus::Value;
use regorus::unstable::{AssignOp, Expr, Literal, LiteralStmt, Ref, Rule, RuleHead, Span};

use super::constants::{constant_at, literal, whole_definition};
use super::term::{Body, Collection, Helper, Pattern, Step, Term, Test};
use crate::policy::builtins::{self, Builtin};
use crate::policy::program::{Path, Program, RegoFile, RuleAt, parameters};
use crate::policy::syntax::{Node, children, constant_path, pattern_variables, step_name, steps};
use crate::policy::{Semantics, state_paths};

/// How deep helpers are followed. They have not been checked for their depth yet.
const MAX_HEIGHT: usize = 32;

/// The builtins that are used here. They are repeatable, and their cost follows their arguments' size.
const FUNCTIONS: &str = "abs array.concat array.reverse array.slice ceil concat contains count endswith floor \
    glob.match intersection is_array is_boolean is_null is_number is_object is_set is_string lower max min \
    net.cidr_contains net.cidr_intersects numbers.range object.filter object.get object.keys object.remove \
    object.union regex.find_n regex.match replace round sort split sprintf startswith strings.any_prefix_match \
    strings.any_suffix_match substring sum time.clock time.date time.parse_duration_ns time.parse_rfc3339_ns \
    time.weekday to_number trim trim_left trim_prefix trim_right trim_space trim_suffix type_name union upper";

pub(super) struct Translator<'a> {
    program: &'a Program,
    data: &'a Value,
    semantics: Semantics,
    /// Keyed by each rule's file and its position in that file.
    pub bodies: HashMap<(usize, usize), Arc<Body>>,
    /// `None` for a helper that the index cannot evaluate, or that is still being translated.
    helpers: HashMap<Path, Option<Arc<Helper>>>,
    depth: usize,
}

/// The rule that is being read.
struct Scope<'a> {
    file: &'a RegoFile,
    /// The variables in scope, innermost last. A variable has no number until it is bound, but it already
    /// shadows a rule of that name.
    names: Vec<(&'a str, Option<usize>)>,
    variables: usize,
    /// The loops that the `[_]`s of the statement at hand stand for, if it may have any.
    loops: Option<Vec<Step>>,
    height: usize,
}

impl<'a> Translator<'a> {
    pub(super) fn new(program: &'a Program, data: &'a Value, semantics: Semantics) -> Self {
        Self { program, data, semantics, bodies: HashMap::new(), helpers: HashMap::new(), depth: 0 }
    }

    pub(super) fn rule(&mut self, at: &'a RuleAt) -> Arc<Body> {
        if let Some(known) = self.bodies.get(&(at.file, at.index)) {
            return Arc::clone(known);
        }
        let body = Arc::new(self.body(at).unwrap_or_default());
        self.bodies.insert((at.file, at.index), Arc::clone(&body));
        body
    }

    fn body(&mut self, at: &'a RuleAt) -> Option<Body> {
        let Rule::Spec { head, bodies, .. } = &*at.rule else { return None };
        let file = self.program.files.get(at.file)?;
        let written = parameters(&at.rule).unwrap_or_default();
        let names = written.iter().flat_map(|name| pattern_variables(name)).map(|name| (name.text(), None));
        let mut scope = Scope { file, names: names.collect(), variables: 0, loops: None, height: 0 };
        let parameters = written.iter().map(|parameter| scope.pattern(parameter)).collect::<Option<_>>()?;
        let value = match head {
            RuleHead::Set { key, .. } => Some(key.as_ref()?),
            RuleHead::Compr { assign, .. } | RuleHead::Func { assign, .. } => {
                assign.as_ref().map(|assign| &assign.value)
            }
        };

        let mut branches = Vec::new();
        for (place, body) in bodies.iter().map(Some).chain(bodies.is_empty().then_some(None)).enumerate() {
            let value = match body.filter(|body| body.is_else) {
                Some(body) if place > 0 => body.assign.as_ref().map(|assign| &assign.value),
                None if place == 0 => value,
                _ => return None,
            };
            let statements = body.map_or(&[][..], |body| &body.query.stmts);
            let (steps, mut terms) = self.query(&mut scope, statements, value.map(AsRef::as_ref).as_slice());
            branches.push((steps, terms.pop().unwrap_or(Term::Constant(true.into()))));
        }
        Some(Body {
            parameters,
            branches,
            variables: scope.variables,
            is_set: matches!(head, RuleHead::Set { .. }),
            is_evaluated: self.semantics >= Semantics::UNDEFINED_IS_A_FAULT,
            height: scope.height,
        })
    }

    /// The statements of a body, and the `results` that it gives.
    fn query(
        &mut self,
        scope: &mut Scope<'a>,
        statements: &'a [LiteralStmt],
        results: &[&'a Expr],
    ) -> (Vec<Step>, Vec<Term>) {
        let outer = scope.names.len();
        let outer_loops = scope.loops.take();
        scope.names.extend(statements.iter().flat_map(declared_by).map(|name| (name.text(), None)));
        let mut steps = Vec::new();
        let understood = statements.iter().try_for_each(|statement| {
            let step = self.statement(scope, statement)?;
            steps.extend(scope.loops.take().into_iter().flatten().chain([step]));
            Some(())
        });
        scope.loops = None;
        let results =
            understood.and_then(|()| results.iter().map(|result| self.term(scope, result)).collect());
        if results.is_none() {
            // Only the leading tests are kept. The interpreter runs those first, but may reorder the other
            // statements.
            steps.truncate(steps.iter().take_while(|step| matches!(step, Step::Test(_))).count());
            steps.push(Step::Interpret);
        }
        scope.names.truncate(outer);
        scope.loops = outer_loops;
        (steps, results.unwrap_or_default())
    }

    fn statement(&mut self, scope: &mut Scope<'a>, statement: &'a LiteralStmt) -> Option<Step> {
        statement.with_mods.is_empty().then_some(())?;
        scope.loops = matches!(statement.literal, Literal::Expr { .. }).then(Vec::new);
        Some(match &statement.literal {
            Literal::Expr { expr, .. }
                if let Expr::AssignExpr { op: AssignOp::ColEq, lhs, rhs, .. } = &**expr =>
            {
                let value = self.term(scope, rhs)?;
                Step::Let(scope.pattern(lhs)?, value)
            }
            Literal::Expr { expr, .. } | Literal::NotExpr { expr, .. } => {
                let expected = matches!(statement.literal, Literal::Expr { .. });
                Step::Test(Test { term: self.term(scope, expr)?, expected, nodes: nodes(expr) })
            }
            Literal::SomeIn { key, value, collection, .. } => {
                let collection = self.term(scope, collection)?;
                let key = key.as_ref().map_or(Some(Pattern::Any), |key| scope.pattern(key))?;
                Step::Each(key, scope.pattern(value)?, collection)
            }
            Literal::Every { key, value, domain, query, .. } => {
                let domain = self.term(scope, domain)?;
                let outer = scope.names.len();
                scope.names.extend(key.iter().chain([value]).map(|name| (name.text(), None)));
                let key = key.as_ref().map_or(Some(Pattern::Any), |key| scope.bind(key.text()))?;
                let value = scope.bind(value.text())?;
                let (body, _) = self.query(scope, &query.stmts, &[]);
                scope.names.truncate(outer);
                Step::Every(key, value, domain, understood(body)?)
            }
            Literal::SomeVars { .. } => return None,
        })
    }

    fn terms(
        &mut self,
        scope: &mut Scope<'a>,
        exprs: impl IntoIterator<Item = &'a Ref<Expr>>,
    ) -> Option<Vec<Term>> {
        exprs.into_iter().map(|expr| self.term(scope, expr)).collect()
    }

    fn term(&mut self, scope: &mut Scope<'a>, expr: &'a Expr) -> Option<Term> {
        if let Some(value) = literal(expr) {
            return Some(Term::Constant(value));
        }
        let mut pair = |left, right| Some(Box::new([self.term(scope, left)?, self.term(scope, right)?]));
        let (collection, query, parts): (_, _, &[&Expr]) = match expr {
            Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. } => {
                return self.reference(scope, expr);
            }
            Expr::BoolExpr { op, lhs, rhs, .. } => {
                return Some(Term::Compare(op.clone(), pair(lhs, rhs)?, Node::of(expr)));
            }
            Expr::Membership { key: None, value, collection, .. } => {
                return Some(Term::Member(pair(value, collection)?, Node::of(expr)));
            }
            Expr::ArithExpr { op, lhs, rhs, .. } => {
                return Some(Term::Arithmetic(op.clone(), pair(lhs, rhs)?));
            }
            Expr::BinExpr { op, lhs, rhs, .. } => return Some(Term::Combine(op.clone(), pair(lhs, rhs)?)),
            Expr::Array { items, .. } => return self.terms(scope, items).map(Term::Array),
            Expr::Set { items, .. } => return self.terms(scope, items).map(Term::Set),
            Expr::Object { fields, .. } => {
                return self
                    .terms(scope, fields.iter().flat_map(|(_, key, value)| [key, value]))
                    .map(Term::Object);
            }
            Expr::Call { fcn, params, .. } => return self.call(scope, expr, fcn, params),
            Expr::ArrayCompr { term, query, .. } => (Collection::Array, query, &[term]),
            Expr::SetCompr { term, query, .. } => (Collection::Set, query, &[term]),
            Expr::ObjectCompr { key, value, query, .. } => (Collection::Object, query, &[key, value]),
            _ => return None,
        };
        let (body, parts) = self.query(scope, &query.stmts, parts);
        Some(Term::Comprehension(collection, understood(body)?, parts))
    }

    fn call(
        &mut self,
        scope: &mut Scope<'a>,
        site: &Expr,
        callee: &Expr,
        written: &'a [Ref<Expr>],
    ) -> Option<Term> {
        let name = constant_path(callee)?;
        let root = name.first().filter(|root| scope.find(root).is_none())?;
        let mut arguments = self.terms(scope, written)?;
        if let Some(path) = self.program.function(scope.file, callee) {
            let helper = self.helper(scope, &path)?;
            let fits =
                !written.is_empty() && helper.rules.iter().all(|rule| rule.parameters.len() == written.len());
            return fits.then(|| Term::Helper(helper, arguments, Node::of(site)));
        }
        let name = name.join(".");
        let is_builtin = self.program.resolve(scope.file, root).is_none()
            && FUNCTIONS.split_whitespace().any(|known| known == name)
            && usize::from(builtins::arity(&name)?) == written.len();
        let builtin = Builtin::named(&name, self.semantics).filter(|_| is_builtin)?;
        // `object.get` on a collection of state loads only the entry that it asks for.
        if let ("object.get", [Term::Loaded(keys, _), _, _]) = (builtin.name, arguments.as_slice())
            && keys.len() < entry_depth(keys)
        {
            (keys.len() + 1 == entry_depth(keys)).then_some(())?;
            let default = arguments.pop()?;
            let key = arguments.pop()?;
            let Term::Loaded(mut keys, _) = arguments.pop()? else { return None };
            keys.push(key);
            return Some(Term::LoadedOr(keys, Box::new(default)));
        }
        Some(Term::Call(builtin, arguments, Node::of(site)))
    }

    fn reference(&mut self, scope: &mut Scope<'a>, expr: &'a Expr) -> Option<Term> {
        let (root, all) = steps(expr);
        let (mut term, taken) = match root {
            Expr::Var { span, .. } => match scope.find(span.text()) {
                Some(place) => (Term::Variable(place?), 0),
                None => self.global(scope, root, &all)?,
            },
            other => (self.term(scope, other)?, 0),
        };
        for step in all.into_iter().skip(taken) {
            let key = match (step_name(step), step) {
                (Some((name, _)), _) => Term::Constant(name.into()),
                (None, Expr::RefBrack { index, .. }) if index.span().text() == "_" => {
                    let place = scope.new_variable();
                    scope.loops.as_mut()?.push(Step::Each(Pattern::Any, Pattern::Variable(place), term));
                    term = Term::Variable(place);
                    continue;
                }
                (None, Expr::RefBrack { index, .. }) => self.term(scope, index)?,
                _ => return None,
            };
            term = match term {
                Term::Loaded(mut keys, mut nodes) if keys.len() + 1 == entry_depth(&keys) => {
                    keys.push(key);
                    nodes.push(Node::of(step));
                    Term::Loaded(keys, nodes)
                }
                holder => Term::Entry(Box::new([holder, key]), Node::of(step)),
            };
        }
        Some(term)
    }

    /// What a reference to the input, a rule or data starts with, and how many of its `steps` that takes.
    fn global(&mut self, scope: &mut Scope<'a>, root: &'a Expr, steps: &[&'a Expr]) -> Option<(Term, usize)> {
        let start = self.program.resolve(scope.file, root.span().text())?;
        let names = steps.iter().map_while(|step| Some(step_name(step)?.0.to_owned()));
        let whole: Path = start.iter().cloned().chain(names).collect();
        let (first, path) = whole.split_first()?;
        let taken = |length: usize| (length + 1).checked_sub(start.len());
        let nodes = |taken: usize| {
            [root].iter().chain(steps.iter().take(taken)).map(|step| Node::of(step)).collect::<Vec<_>>()
        };
        if first == "input" {
            path.first()?;
            let Some(loaded) = state_paths::loaded_depth(path) else {
                return Some((Term::Input(path.into(), nodes(taken(path.len())?)), taken(path.len())?));
            };
            let keys = path.iter().take(loaded).map(|name| Term::Constant(name.as_str().into()));
            return Some((Term::Loaded(keys.collect(), nodes(taken(loaded)?)), taken(loaded)?));
        }
        if let Some(constant) = constant_at(self.program, self.data, path) {
            return Some((Term::Constant(constant), taken(path.len())?));
        }
        let defined = (1..=path.len())
            .filter_map(|length| path.get(..length))
            .find(|path| !self.program.rules(path).is_empty())?;
        let helper = self
            .helper(scope, defined)
            .filter(|helper| helper.rules.iter().all(|rule| rule.parameters.is_empty()))?;
        let taken = taken(defined.len())?;
        Some((Term::Helper(helper, Vec::new(), *nodes(taken).last()?), taken))
    }

    fn helper(&mut self, scope: &mut Scope<'a>, path: &[String]) -> Option<Arc<Helper>> {
        if !self.helpers.contains_key(path) && self.depth < MAX_HEIGHT {
            self.helpers.insert(path.into(), None);
            self.depth += 1;
            let helper = self.define(path);
            self.depth -= 1;
            self.helpers.insert(path.into(), helper.map(Arc::new));
        }
        let helper = self.helpers.get(path)?.clone()?;
        let height = helper.rules.iter().map(|rule| rule.height + 1).max()?;
        scope.height = scope.height.max(height);
        (height <= MAX_HEIGHT).then_some(helper)
    }

    fn define(&mut self, path: &[String]) -> Option<Helper> {
        let mut helper =
            Helper { rules: Vec::new(), default: None, is_set: false, constant: OnceLock::new() };
        for at in whole_definition(self.program, path)? {
            match &*at.rule {
                Rule::Default { args, value, .. } if args.is_empty() && helper.default.is_none() => {
                    helper.default = Some(literal(value)?);
                }
                Rule::Default { .. } => return None,
                Rule::Spec { .. } => {
                    helper.rules.push(Some(self.rule(at)).filter(|rule| !rule.branches.is_empty())?)
                }
            }
        }
        helper.is_set = helper.rules.first()?.is_set;
        helper.rules.iter().all(|rule| rule.is_set == helper.is_set).then_some(helper)
    }
}

impl<'a> Scope<'a> {
    /// `None` if `name` is not a variable, and `Some(None)` if it is not bound yet.
    fn find(&self, name: &str) -> Option<Option<usize>> {
        self.names.iter().rev().find(|(known, _)| *known == name).map(|(_, place)| *place)
    }

    fn new_variable(&mut self) -> usize {
        self.variables += 1;
        self.variables - 1
    }

    fn bind(&mut self, name: &str) -> Option<Pattern> {
        if name == "_" {
            return Some(Pattern::Any);
        }
        let place = self.new_variable();
        let (_, unbound) = self.names.iter_mut().rev().find(|(known, _)| *known == name)?;
        unbound.replace(place).is_none().then_some(Pattern::Variable(place))
    }

    fn pattern(&mut self, pattern: &Expr) -> Option<Pattern> {
        match pattern {
            Expr::Var { span, .. } => self.bind(span.text()),
            Expr::Array { items, .. } => {
                items.iter().map(|item| self.pattern(item)).collect::<Option<_>>().map(Pattern::Array)
            }
            Expr::Object { .. } => None,
            constant => literal(constant).map(Pattern::Constant),
        }
    }
}

/// How many keys lead from `input` to one entry of the state that `keys` start in.
fn entry_depth(keys: &[Term]) -> usize {
    let name = |key: &Term| {
        if let Term::Constant(Value::String(name)) = key { Some(Arc::clone(name)) } else { None }
    };
    state_paths::entry_depth(&keys.iter().map_while(name).collect::<Vec<_>>()).unwrap_or_default()
}

/// Returns a nested body, unless it needs the interpreter. Such a body could bind variables of the outer one.
fn understood(body: Vec<Step>) -> Option<Vec<Step>> {
    (!matches!(body.last(), Some(Step::Interpret))).then_some(body)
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
