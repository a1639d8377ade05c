//! Evaluates a rule without the interpreter, using the interpreter's own values, operators and builtins.
//!
//! This module never reports a fault. Anything that might be one gives `None`, which leaves the whole rule to
//! the interpreter and its guards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regorus::Value;
use regorus::unstable::{BinOp, BoolOp, comparison};

use super::term::{Collection, Helper, Pattern, Step, Term};
use super::{Body, Converted};
use crate::chain::{Input, StateRequest};
use crate::policy::builtins::Builtin;
use crate::policy::guards::Guards;
use crate::policy::keys::{child, entries, entry, is_key, key_text};
use crate::policy::messages::kind;
use crate::policy::syntax::Node;
use crate::policy::{arithmetic, memory, state_paths};

/// How many bytes of a value count as one step. Pattern matching has a higher rate, since it can do much work
/// on little text.
const BYTES_A_STEP: usize = 128;
const MATCHED_BYTES_A_STEP: usize = 2;
/// The depth is limited because evaluation runs on the caller's stack.
const MAX_DEPTH: usize = 150;

/// A callback that is run for each solution of a body.
type Found<'f, 'a> = &'f mut dyn FnMut(&mut Evaluation<'a>) -> Option<()>;

/// The evaluation of some rules for one input.
pub(in crate::policy) struct Evaluation<'a> {
    input: &'a Input,
    converted: Converted,
    guards: &'a Guards,
    /// The variables of each rule that is under way. Those of the innermost start at `base`.
    variables: Vec<Value>,
    base: usize,
    steps_left: usize,
    depth: usize,
    /// How often the input has been read, which tells whether a helper's value depends on it.
    reads: usize,
    /// Whether more of the input has been read than its principal and its tool.
    pub has_read_the_call: bool,
}

impl<'a> Evaluation<'a> {
    pub(in crate::policy) fn new(input: &'a Input, guards: &'a Guards, steps_left: usize) -> Self {
        let converted = input.kept();
        Self {
            input,
            converted,
            guards,
            variables: Vec::new(),
            base: 0,
            steps_left,
            depth: 0,
            reads: 0,
            has_read_the_call: false,
        }
    }

    /// What the interpreter would give for the rule, if that is certain and is not a fault.
    pub(in crate::policy) fn rule(&mut self, body: &Body) -> Option<Value> {
        let mut values = Vec::new();
        self.variables.clear();
        self.depth = 0;
        self.run(body, &[], &mut values)?;
        if body.is_set && !values.is_empty() {
            Some(BTreeSet::from_iter(values).into())
        } else {
            only(values)
        }
    }

    /// Finds the first branch that holds, and adds a value for each of its solutions.
    fn run(&mut self, body: &Body, arguments: &[Value], values: &mut Vec<Value>) -> Option<()> {
        body.is_evaluated.then_some(())?;
        let outer = std::mem::replace(&mut self.base, self.variables.len());
        self.variables.resize(self.base + body.variables, Value::Undefined);
        let mut fits = true;
        for (pattern, argument) in body.parameters.iter().zip(arguments) {
            fits &= self.bind(pattern, argument.clone())?;
        }
        let before = values.len();
        for (steps, head) in body.branches.iter().filter(|_| fits) {
            self.follow(steps, &mut |evaluation| {
                match evaluation.value(head)? {
                    Value::Undefined if body.branches.len() > 1 => return None,
                    Value::Undefined => {}
                    value if body.is_set => values.push(evaluation.collected(value)?),
                    value => values.push(value),
                }
                Some(())
            })?;
            if values.len() > before {
                break;
            }
        }
        self.variables.truncate(std::mem::replace(&mut self.base, outer));
        Some(())
    }

    fn follow(&mut self, mut steps: &[Step], found: Found<'_, 'a>) -> Option<()> {
        while let Some((step, rest)) = steps.split_first() {
            let holds = match step {
                Step::Test(test) => match self.value(&test.term)? {
                    Value::Null if self.guards.watch(*test.nodes.last()?) => return None,
                    value => !matches!(value, Value::Undefined | Value::Bool(false)) == test.expected,
                },
                Step::Let(pattern, term) => match self.value(term)? {
                    Value::Undefined => false,
                    value => self.bind(pattern, value)?,
                },
                Step::Each(key, value, collection) => {
                    let collection = self.value(collection)?;
                    return match collection {
                        Value::Undefined => Some(()),
                        _ => self.iterate([key, value], &collection, &mut |evaluation| {
                            evaluation.follow(rest, found)
                        }),
                    };
                }
                Step::Every(key, value, collection, body) => {
                    let collection = self.value(collection)?;
                    let mut holds_for_all = true;
                    self.iterate([key, value], &collection, &mut |evaluation| {
                        // The interpreter stops at the first element that fails, and so reads no more state.
                        if std::mem::take(&mut holds_for_all) {
                            evaluation.follow(body, &mut |_| {
                                holds_for_all = true;
                                Some(())
                            })?;
                        }
                        Some(())
                    })?;
                    holds_for_all
                }
                Step::Interpret => return None,
            };
            if !holds {
                return Some(());
            }
            steps = rest;
        }
        found(self)
    }

    fn iterate(
        &mut self,
        [key, value]: [&Pattern; 2],
        collection: &Value,
        found: Found<'_, 'a>,
    ) -> Option<()> {
        self.descend()?;
        for (its_key, its_value) in entries(collection)? {
            self.spend(1)?;
            if self.bind(key, its_key)? && self.bind(value, its_value)? {
                found(self)?;
            }
        }
        self.depth -= 1;
        Some(())
    }

    /// Whether `value` matches. An array that does not fit may be a fault.
    fn bind(&mut self, pattern: &Pattern, value: Value) -> Option<bool> {
        match pattern {
            Pattern::Any => {}
            Pattern::Variable(place) => *self.variables.get_mut(self.base + place)? = value,
            Pattern::Constant(constant) => return Some(*constant == value),
            Pattern::Array(parts) => {
                let items = value.as_array().ok().filter(|items| items.len() == parts.len())?;
                for (part, item) in parts.iter().zip(items.iter()) {
                    self.bind(part, item.clone()).filter(|matches| *matches)?;
                }
            }
        }
        Some(true)
    }

    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(steps)?;
        Some(())
    }

    fn descend(&mut self) -> Option<()> {
        self.depth += 1;
        (self.depth <= MAX_DEPTH).then_some(())
    }

    fn spend_on(&mut self, value: &Value) -> Option<()> {
        self.spend(memory::size(value, self.steps_left * BYTES_A_STEP).div_ceil(BYTES_A_STEP))
    }

    /// Charges for a value that goes into a new collection. Values are shared, so their size could otherwise
    /// double with each statement at no cost.
    fn collected(&mut self, value: Value) -> Option<Value> {
        self.spend_on(&value).map(|()| value)
    }

    /// Undefined, unless a guard may make that a fault.
    fn undefined(&self, nodes: &[Node]) -> Option<Value> {
        nodes.iter().all(|node| !self.guards.watch(*node)).then_some(Value::Undefined)
    }

    fn value(&mut self, term: &Term) -> Option<Value> {
        self.spend(1)?;
        match term {
            Term::Constant(value) => Some(value.clone()),
            Term::Variable(place) => self.variables.get(self.base + place).cloned(),
            Term::Input(keys, nodes) => self.read(keys).or_else(|| self.undefined(nodes)),
            _ => {
                self.descend()?;
                let value = self.compound(term)?;
                self.depth -= 1;
                Some(value)
            }
        }
    }

    fn read(&mut self, keys: &[String]) -> Option<Value> {
        self.has_read_the_call |= !keys.first().is_some_and(|root| root == "principal" || root == "tool");
        self.reads += 1;
        let part = keys.iter().try_fold(self.input.json(), |part, key| part.get(key))?;
        Some(self.converted.whole(part))
    }

    /// The values of all of `terms`, or `Some(None)` if one is undefined.
    fn all(&mut self, terms: &[Term]) -> Option<Option<Vec<Value>>> {
        let values: Vec<_> = terms.iter().map(|term| self.value(term)).collect::<Option<_>>()?;
        Some(values.iter().all(|value| !matches!(value, Value::Undefined)).then_some(values))
    }

    fn compound(&mut self, term: &Term) -> Option<Value> {
        let (operands, nodes): (&[Term], &[Node]) = match term {
            Term::Comprehension(collection, steps, parts) => {
                return self.comprehension(*collection, steps, parts);
            }
            Term::LoadedOr(keys, default) => {
                let keys = self.all(keys)??;
                let default = self.value(default)?;
                let found = self.load(&keys).filter(|_| default != Value::Undefined)?;
                return Some(if found == Value::Undefined { default } else { found });
            }
            Term::Entry(pair, node) | Term::Compare(_, pair, node) | Term::Member(pair, node) => {
                return self.binary(term, pair, std::slice::from_ref(node));
            }
            Term::Arithmetic(_, pair) | Term::Combine(_, pair) => return self.binary(term, pair, &[]),
            Term::Loaded(keys, nodes) => (keys, nodes),
            Term::Array(parts) | Term::Set(parts) | Term::Object(parts) => (parts, &[]),
            Term::Call(_, arguments, node) | Term::Helper(_, arguments, node) => {
                (arguments, std::slice::from_ref(node))
            }
            Term::Constant(_) | Term::Variable(_) | Term::Input(..) => return None,
        };
        let Some(values) = self.all(operands)? else { return self.undefined(nodes) };
        let value = match term {
            Term::Loaded(..) => self.load(&values)?,
            Term::Call(builtin, ..) => self.call(builtin, &values)?,
            Term::Helper(helper, ..) => self.helper(helper, &values)?,
            _ => {
                values.iter().try_for_each(|value| self.spend_on(value))?;
                let collection = match term {
                    Term::Array(_) => Collection::Array,
                    Term::Set(_) => Collection::Set,
                    _ => Collection::Object,
                };
                build(collection, values)?
            }
        };
        if matches!(value, Value::Undefined) { self.undefined(nodes) } else { Some(value) }
    }

    fn binary(&mut self, term: &Term, [left, right]: &[Term; 2], nodes: &[Node]) -> Option<Value> {
        let (left, right) = (self.value(left)?, self.value(right)?);
        if matches!(left, Value::Undefined) || matches!(right, Value::Undefined) {
            // With an undefined operand, the interpreter makes `in` false.
            return self
                .undefined(nodes)
                .map(|none| if matches!(term, Term::Member(..)) { false.into() } else { none });
        }
        if !matches!(term, Term::Entry(..) | Term::Member(..)) {
            self.spend_on(&left)?;
        }
        self.spend_on(if matches!(term, Term::Member(..)) { &left } else { &right })?;
        match term {
            Term::Entry(..) => match child(&left, &right) {
                // The checker decides whether a number finds a string key, so this is left to the
                // interpreter.
                Value::Undefined if entry(&left, &right) != Value::Undefined => None,
                Value::Undefined => self.undefined(nodes),
                found => Some(found),
            },
            Term::Compare(operator, ..) => {
                let is_ordered = matches!(operator, BoolOp::Eq | BoolOp::Ne)
                    || !matches!(left, Value::Null | Value::Bool(_));
                if kind(&left) != kind(&right) || !is_ordered {
                    self.undefined(nodes)?;
                }
                comparison::compare(operator, &left, &right).ok()
            }
            Term::Member(..) => self.member(&left, &right, nodes).map(Value::from),
            Term::Arithmetic(operator, _) => arithmetic::apply(operator, &left, &right).ok(),
            Term::Combine(operator, _) => {
                let (left, right) = (left.as_set().ok()?, right.as_set().ok()?);
                Some(
                    if *operator == BinOp::Union { left.union(right) } else { left.intersection(right) }
                        .into_value(),
                )
            }
            _ => None,
        }
    }

    fn member(&mut self, needle: &Value, haystack: &Value, nodes: &[Node]) -> Option<bool> {
        let (found, first) = match haystack {
            Value::Set(set) => (set.contains(needle), set.first()),
            Value::Array(items) => {
                self.spend(items.len() * memory::size(needle, usize::MAX) / (4 * BYTES_A_STEP))?;
                (items.contains(needle), items.first())
            }
            _ => return None,
        };
        if !found && first.is_some_and(|first| kind(first) != kind(needle)) {
            self.undefined(nodes)?;
        }
        Some(found)
    }

    fn comprehension(&mut self, collection: Collection, steps: &[Step], parts: &[Term]) -> Option<Value> {
        let mut values = Vec::new();
        self.follow(steps, &mut |evaluation| {
            for value in evaluation.all(parts)?? {
                values.push(evaluation.collected(value)?);
            }
            Some(())
        })?;
        build(collection, values)
    }

    /// Reads a part of the session or of the tenant's state, and records what the gate must load for it to be
    /// complete.
    fn load(&mut self, keys: &[Value]) -> Option<Value> {
        let path: Vec<_> =
            keys.iter().map(|key| is_key(key).then(|| key_text(key))).collect::<Option<_>>()?;
        StateRequest::under(&path).into_iter().for_each(|want| self.input.want(want));
        let empty = || if state_paths::is_collection(&path) { Value::new_object() } else { Value::Undefined };
        Some(self.read(&path).unwrap_or_else(empty))
    }

    fn call(&mut self, builtin: &Builtin, arguments: &[Value]) -> Option<Value> {
        for argument in arguments {
            match argument {
                Value::String(text) if builtin.name.starts_with("regex.") || builtin.name == "glob.match" => {
                    self.spend(
                        text.len()
                            / MATCHED_BYTES_A_STEP
                            / if arguments.first() == Some(argument) { 16 } else { 1 },
                    )?
                }
                Value::Array(_) | Value::Set(_) | Value::Object(_) if builtin.is_shallow() => {}
                other => self.spend_on(other)?,
            }
        }
        let result = builtin.call(arguments).ok()?;
        if builtin.name != "object.get" {
            self.spend_on(&result)?;
        }
        Some(result)
    }

    fn helper(&mut self, helper: &Arc<Helper>, arguments: &[Value]) -> Option<Value> {
        if let Some(constant) = helper.constant.get() {
            return Some(constant.clone());
        }
        let id = Arc::as_ptr(helper).addr();
        let reads = self.reads;
        if let Some(known) = arguments.is_empty().then(|| self.converted.helper(id)).flatten() {
            self.reads += 1;
            return Some(known);
        }
        let mut values = Vec::new();
        helper.rules.iter().try_for_each(|rule| self.run(rule, arguments, &mut values))?;
        let value = match &helper.default {
            _ if helper.is_set => BTreeSet::from_iter(values).into(),
            Some(default) if values.is_empty() => default.clone(),
            _ => only(values)?,
        };
        match (arguments.is_empty(), self.reads == reads) {
            (true, true) => drop(helper.constant.set(value.clone())),
            (true, false) => self.converted.keep_helper(id, value.clone()),
            (false, _) => {}
        }
        Some(value)
    }
}

/// The single value among `values`. Rego lets a rule give one value many times, but not two different values.
fn only(mut values: Vec<Value>) -> Option<Value> {
    let last = values.pop().unwrap_or(Value::Undefined);
    values.iter().all(|value| *value == last).then_some(last)
}

/// For an object, `values` are keys and values in turn.
fn build(collection: Collection, values: Vec<Value>) -> Option<Value> {
    Some(match collection {
        Collection::Array => values.into(),
        Collection::Set => BTreeSet::from_iter(values).into(),
        Collection::Object => {
            let (pairs, _) = values.as_chunks();
            let fields: BTreeMap<_, _> =
                pairs.iter().map(|[key, value]| (key.clone(), value.clone())).collect();
            (fields.len() == pairs.len()).then(|| fields.into())?
        }
    })
}
