//! A statement that is simple enough to decide without the interpreter.

use regorus::Value;
use regorus::unstable::{BoolOp, comparison};
use serde_json::Value as Json;

use super::Converted;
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
    Input(Vec<String>),
    Constant(Value),
}

impl Condition {
    /// Whether the interpreter would stop at one of `conditions`, with no fault on the way.
    pub(in crate::policy) fn rule_out(conditions: &[Self], input: &Json, converted: &Converted) -> bool {
        let mut certain = conditions
            .iter()
            .map_while(|condition| Some(condition.test.on(input, converted)? == condition.expected));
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
    fn on(&self, input: &Json, converted: &Converted) -> Option<bool> {
        let value = |operand: &Operand| operand.of(input, converted);
        match self {
            Self::Truth(operand) => value(operand).as_bool().ok().copied(),
            Self::Compare(left, operator, right) => {
                let (left, right) = (&value(left), &value(right));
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
                let (needle, haystack) = (&value(needle), &value(haystack));
                let found = match (needle, haystack) {
                    (Value::String(_) | Value::Number(_), Value::Set(set)) => set.contains(needle),
                    (Value::String(_) | Value::Number(_), Value::Array(items)) => items.contains(needle),
                    _ => return None,
                };
                let comparable = elements(haystack)?.next().is_none_or(|first| kind(first) == kind(needle));
                (found || comparable).then_some(found)
            }
            Self::Text(text, test, part) => match (&value(text), &value(part)) {
                (Value::String(text), Value::String(part)) => Some(test(text, part)),
                _ => None,
            },
        }
    }
}

impl Operand {
    fn of(&self, input: &Json, converted: &Converted) -> Value {
        match self {
            Self::Input(keys) => {
                let part = keys.iter().try_fold(input, |value, key| value.get(key));
                part.map_or(Value::Undefined, |part| converted.whole(part))
            }
            Self::Constant(value) => value.clone(),
        }
    }

    fn is_tool_name(&self) -> bool {
        matches!(self, Self::Input(keys) if *keys == ["tool", "name"])
    }
}

fn elements(collection: &Value) -> Option<Box<dyn Iterator<Item = &Value> + '_>> {
    match collection {
        Value::Set(set) => Some(Box::new(set.iter())),
        Value::Array(items) => Some(Box::new(items.iter())),
        _ => None,
    }
}
