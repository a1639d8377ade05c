//! A statement that is simple enough to decide without the interpreter.

use regorus::Value;
use regorus::unstable::{BoolOp, comparison};

use crate::chain::Only;
use crate::policy::guards::{Guards, kind};
use crate::policy::syntax::Node;

#[derive(Clone)]
pub(in crate::policy) struct Condition {
    pub(super) test: Test,
    /// False under `not`.
    pub(super) expected: bool,
    /// Its expressions, on which the checker may put guards.
    pub(super) nodes: Vec<Node>,
}

#[derive(Clone)]
pub(super) enum Test {
    Truth(Operand),
    Compare(Operand, BoolOp, Operand),
    Member(Operand, Operand),
    Text(Operand, fn(&str, &str) -> bool, Operand),
}

#[derive(Clone)]
pub(super) enum Operand {
    /// The keys from `input` down.
    Input(Vec<Value>),
    Constant(Value),
}

impl Condition {
    /// Whether the interpreter would stop at one of `conditions`, with no fault on the way.
    pub(in crate::policy) fn rule_out(conditions: &[Self], input: &Value) -> bool {
        let mut certain =
            conditions.iter().map_while(|condition| Some(condition.test.on(input)? == condition.expected));
        certain.any(|holds| !holds)
    }

    /// The tools that it holds for, if it is a test of the tool's name.
    pub(super) fn tools(&self) -> Only {
        let names: Vec<_> = match &self.test {
            _ if !self.expected => return None,
            Test::Compare(tool, BoolOp::Eq, Operand::Constant(name))
            | Test::Compare(Operand::Constant(name), BoolOp::Eq, tool)
                if tool.is_tool_name() =>
            {
                vec![name]
            }
            Test::Member(tool, Operand::Constant(names)) if tool.is_tool_name() => elements(names)?.collect(),
            _ => return None,
        };
        names.into_iter().map(|name| Some(name.as_string().ok()?.to_string())).collect()
    }

    pub(super) fn is_call(&self) -> bool {
        matches!(self.test, Test::Text(..))
    }

    /// In plain Rego only a function can fail, so any other fault is a guard's.
    pub(super) fn may_fault(&self, guards: &Guards) -> bool {
        self.is_call() || self.nodes.iter().any(|node| guards.watch(*node))
    }
}

impl Test {
    /// `None` if a value is missing or of an odd type, which is for the interpreter and its guards.
    fn on(&self, input: &Value) -> Option<bool> {
        match self {
            Self::Truth(operand) => operand.of(input).as_bool().ok().copied(),
            Self::Compare(left, operator, right) => {
                let (left, right) = (left.of(input), right.of(input));
                match (left, right, operator) {
                    (Value::String(_), Value::String(_), _)
                    | (Value::Number(_), Value::Number(_), _)
                    | (Value::Bool(_), Value::Bool(_), BoolOp::Eq | BoolOp::Ne) => {
                        comparison::compare(operator, left, right)
                            .ok()
                            .map(|holds| holds == Value::Bool(true))
                    }
                    _ => None,
                }
            }
            Self::Member(needle, haystack) => {
                let (needle, haystack) = (needle.of(input), haystack.of(input));
                let found = match (needle, haystack) {
                    (Value::String(_) | Value::Number(_), Value::Set(set)) => set.contains(needle),
                    (Value::String(_) | Value::Number(_), Value::Array(items)) => items.contains(needle),
                    _ => return None,
                };
                let comparable = elements(haystack)?.next().is_none_or(|first| kind(first) == kind(needle));
                (found || comparable).then_some(found)
            }
            Self::Text(text, test, part) => match (text.of(input), part.of(input)) {
                (Value::String(text), Value::String(part)) => Some(test(text, part)),
                _ => None,
            },
        }
    }
}

impl Operand {
    fn of<'a>(&'a self, input: &'a Value) -> &'a Value {
        let field =
            |value: &'a Value, key| if let Value::Object(fields) = value { fields.get(key) } else { None };
        match self {
            Self::Input(keys) => keys.iter().try_fold(input, field).unwrap_or(&Value::Undefined),
            Self::Constant(value) => value,
        }
    }

    fn is_tool_name(&self) -> bool {
        matches!(self, Self::Input(keys) if *keys == ["tool", "name"].map(Value::from))
    }
}

fn elements(collection: &Value) -> Option<Box<dyn Iterator<Item = &Value> + '_>> {
    match collection {
        Value::Set(set) => Some(Box::new(set.iter())),
        Value::Array(items) => Some(Box::new(items.iter())),
        _ => None,
    }
}
