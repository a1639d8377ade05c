//! Expressions that can be worked out without the interpreter, by its own operators and builtins.
//!
//! Nothing here is ever undefined or an error. Whatever would be is `None`, which leaves the whole
//! rule to the interpreter and its guards.

use std::collections::BTreeMap;

use regorus::Value;
use regorus::unstable::{ArithOp, BoolOp, comparison};
use serde_json::Value as Json;

use super::{Body, Converted};
use crate::policy::guards::kind;
use crate::policy::lookups::child;
use crate::policy::{arithmetic, builtins};

/// No deadline watches this work, so a rule gets only so many steps.
const STEPS: usize = 4096;
/// How much text counts as a step. A pattern can make much of little.
const BYTES_A_STEP: usize = 16;
const MATCHED_BYTES_A_STEP: usize = 2;

/// The builtins that are used here. They are repeatable, and their cost follows their arguments' size.
pub(super) const FUNCTIONS: [&str; 17] = [
    "abs",
    "contains",
    "count",
    "endswith",
    "glob.match",
    "is_array",
    "is_boolean",
    "is_null",
    "is_number",
    "is_object",
    "is_string",
    "lower",
    "regex.match",
    "sprintf",
    "startswith",
    "trim_space",
    "upper",
];

#[derive(Clone)]
pub(super) enum Term {
    Constant(Value),
    /// The keys from `input` down.
    Input(Vec<String>),
    /// A variable, by the order in which they are bound.
    Variable(usize),
    Lookup(Box<[Term; 2]>),
    Array(Vec<Term>),
    Object(Vec<(Value, Term)>),
    Compare(BoolOp, Box<[Term; 2]>),
    Member(Box<[Term; 2]>),
    Arithmetic(ArithOp, Box<[Term; 2]>),
    Call(&'static str, Vec<Term>),
    /// Whether any rule of a helper holds. Only ever a whole statement, where false and undefined are alike.
    Holds(Vec<Body>),
}

/// The working out of one rule.
pub(super) struct Evaluation<'a> {
    input: &'a Json,
    converted: &'a Converted,
    pub variables: Vec<Value>,
    steps_left: usize,
}

impl<'a> Evaluation<'a> {
    pub(super) fn new(input: &'a Json, converted: &'a Converted) -> Self {
        Self { input, converted, variables: Vec::new(), steps_left: STEPS }
    }

    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(steps)?;
        Some(())
    }

    pub(super) fn value(&mut self, term: &Term) -> Option<Value> {
        self.spend(1)?;
        let value = match term {
            Term::Constant(value) => value.clone(),
            Term::Input(keys) => {
                self.converted.whole(keys.iter().try_fold(self.input, |part, key| part.get(key))?)
            }
            Term::Variable(place) => self.variables.get(*place)?.clone(),
            Term::Lookup(pair) => {
                let (holder, key) = self.pair(pair)?;
                child(&holder, Some(&key).filter(|key| is_scalar(key))?)
            }
            Term::Array(items) => {
                items.iter().map(|item| self.part(item)).collect::<Option<Vec<_>>>()?.into()
            }
            Term::Object(fields) => {
                let fields = fields.iter().map(|(key, field)| Some((key.clone(), self.part(field)?)));
                fields.collect::<Option<BTreeMap<_, _>>>()?.into()
            }
            Term::Compare(operator, pair) => {
                let (left, right) = self.pair(pair)?;
                let is_ordered = is_scalar(&left);
                let is_truth = matches!((&left, operator), (Value::Bool(_), BoolOp::Eq | BoolOp::Ne));
                (kind(&left) == kind(&right) && (is_ordered || is_truth)).then_some(())?;
                comparison::compare(operator, &left, &right).ok()?
            }
            Term::Member(pair) => {
                let (needle, haystack) = self.pair(pair)?;
                self.member(&needle, &haystack)?.into()
            }
            Term::Arithmetic(operator, pair) => {
                let (left, right) = self.pair(pair)?;
                is_scalar(&left).then_some(())?;
                let result = arithmetic::apply(operator, &left, &right).ok()?;
                // Whole numbers have no limit, and repeated multiplication would double their length each time.
                result.as_f64().is_ok_and(|size| size.abs() < 1e30).then_some(result)?
            }
            Term::Call(name, arguments) => {
                let arguments: Vec<_> =
                    arguments.iter().map(|term| self.value(term)).collect::<Option<_>>()?;
                self.spend(cost(name, &arguments)?)?;
                let result = builtins::call(name, &arguments).ok()?;
                self.spend(text_bytes(&result) / BYTES_A_STEP)?;
                result
            }
            Term::Holds(bodies) => {
                let (outer, mut values) = (std::mem::take(&mut self.variables), Vec::new());
                bodies.iter().try_for_each(|body| body.run(self, &mut values))?;
                self.variables = outer;
                (!values.is_empty()).into()
            }
        };
        (!matches!(value, Value::Undefined)).then_some(value)
    }

    /// An item of a new collection. One from a variable could double the size with each statement.
    fn part(&mut self, term: &Term) -> Option<Value> {
        let value = self.value(term)?;
        (!is_collection(&value) || !matches!(term, Term::Variable(_) | Term::Lookup(_))).then_some(value)
    }

    fn pair(&mut self, [left, right]: &[Term; 2]) -> Option<(Value, Value)> {
        let (left, right) = (self.value(left)?, self.value(right)?);
        self.spend(text_bytes(&left).min(text_bytes(&right)) / BYTES_A_STEP)?;
        Some((left, right))
    }

    fn member(&mut self, needle: &Value, haystack: &Value) -> Option<bool> {
        let (found, first) = match haystack {
            _ if !is_scalar(needle) => return None,
            Value::Set(set) => (set.contains(needle), set.iter().next()),
            Value::Array(items) => {
                self.spend(items.len() / BYTES_A_STEP)?;
                (items.contains(needle), items.iter().next())
            }
            _ => return None,
        };
        (found || first.is_none_or(|first| kind(first) == kind(needle))).then_some(found)
    }
}

impl Term {
    /// Whether it only reads and compares, which in plain Rego cannot fail.
    pub(super) fn is_plain(&self) -> bool {
        match self {
            Self::Constant(_) | Self::Input(_) => true,
            Self::Compare(_, pair) | Self::Member(pair) => pair.iter().all(Self::is_plain),
            _ => false,
        }
    }
}

fn is_scalar(value: &Value) -> bool {
    matches!(value, Value::String(_) | Value::Number(_))
}

fn is_collection(value: &Value) -> bool {
    matches!(value, Value::Array(_) | Value::Set(_) | Value::Object(_))
}

fn text_bytes(value: &Value) -> usize {
    if let Value::String(text) = value { text.len() } else { 0 }
}

/// In steps, or `None` if an argument is nested, and so could be of any size.
fn cost(function: &str, arguments: &[Value]) -> Option<usize> {
    let is_shallow = function == "count" || function.starts_with("is_");
    let flat = |value: &Value| (is_shallow || !is_collection(value)).then(|| 1 + text_bytes(value));
    let bytes = |argument: &Value| match argument {
        Value::Array(items) if !is_shallow => items.iter().map(flat).sum(),
        other => flat(other),
    };
    let a_step = if function.ends_with(".match") { MATCHED_BYTES_A_STEP } else { BYTES_A_STEP };
    Some(arguments.iter().map(bytes).sum::<Option<usize>>()? / a_step)
}
