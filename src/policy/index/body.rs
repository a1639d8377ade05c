//! As much of a rule as is simple enough to work out without the interpreter.

use std::collections::BTreeSet;

use regorus::Value;
use regorus::unstable::BoolOp;
use serde_json::Value as Json;

use super::Converted;
use super::term::{Evaluation, Term};
use crate::chain::Only;
use crate::policy::guards::Guards;
use crate::policy::syntax::Node;

/// The default knows nothing of its rule.
#[derive(Clone, Default)]
pub(in crate::policy) struct Body {
    /// The tests that it starts with. They use no variable, so the interpreter too takes them first.
    pub(super) tests: Vec<Test>,
    /// The other statements and the value, if all of them are simple.
    pub(super) rest: Option<(Vec<Step>, Term)>,
    pub(super) is_set: bool,
}

#[derive(Clone)]
pub(super) struct Test {
    pub term: Term,
    /// False under `not`.
    pub expected: bool,
    /// Its expressions, on which the checker may put guards.
    pub nodes: Vec<Node>,
}

#[derive(Clone)]
pub(super) enum Step {
    Test(Test),
    /// `x := …`
    Let(Term),
    /// `some x in …`
    Each(Term),
}

impl Body {
    /// What the interpreter would give for the rule, if that is certain and no fault.
    pub(in crate::policy) fn value(&self, input: &Json, converted: &Converted) -> Option<Value> {
        let mut values = Vec::new();
        self.run(&mut Evaluation::new(input, converted), &mut values)?;
        match values.first() {
            None => Some(Value::Undefined),
            Some(_) if self.is_set => Some(BTreeSet::from_iter(values).into()),
            Some(first) => values.iter().all(|value| value == first).then(|| first.clone()),
        }
    }

    /// Adds a value for each way in which it holds.
    pub(super) fn run(&self, evaluation: &mut Evaluation<'_>, values: &mut Vec<Value>) -> Option<()> {
        for test in &self.tests {
            if !test.holds(evaluation)? {
                return Some(());
            }
        }
        let (steps, head) = self.rest.as_ref()?;
        follow(steps, head, evaluation, values)
    }

    /// The tools for which it can hold. A pattern that comes first has to see every tool, or the
    /// checker would say that it matches none.
    pub(in crate::policy) fn holds_for(&self) -> Only {
        self.tests.iter().take_while(|test| test.term.is_plain()).find_map(Test::tools)
    }

    /// The tools for which it can hold or fault.
    pub(in crate::policy) fn matters_for(&self, guards: &Guards) -> Only {
        let is_safe =
            |test: &&Test| test.term.is_plain() && !test.nodes.iter().any(|node| guards.watch(*node));
        self.tests.iter().take_while(is_safe).find_map(Test::tools)
    }
}

fn follow(
    steps: &[Step],
    head: &Term,
    evaluation: &mut Evaluation<'_>,
    values: &mut Vec<Value>,
) -> Option<()> {
    let Some((step, rest)) = steps.split_first() else {
        values.push(evaluation.value(head)?);
        return Some(());
    };
    let bound = match step {
        Step::Test(test) if test.holds(evaluation)? => return follow(rest, head, evaluation, values),
        Step::Test(_) => return Some(()),
        Step::Let(term) | Step::Each(term) => evaluation.value(term)?,
    };
    let mut with = |value: &Value| {
        evaluation.variables.push(value.clone());
        follow(rest, head, evaluation, values)?;
        evaluation.variables.pop().map(drop)
    };
    match (step, &bound) {
        (Step::Let(_), value) => with(value),
        (_, Value::Array(items)) => items.iter().try_for_each(with),
        (_, Value::Set(elements)) => elements.iter().try_for_each(with),
        _ => None,
    }
}

impl Test {
    fn holds(&self, evaluation: &mut Evaluation<'_>) -> Option<bool> {
        match evaluation.value(&self.term)? {
            Value::Bool(holds) => Some(holds == self.expected),
            _ => None,
        }
    }

    /// The tools that it holds for, if it is a test of the tool's name.
    fn tools(&self) -> Only {
        let is_name = |keys: &Vec<String>| self.expected && *keys == ["tool", "name"];
        let names: Vec<_> = match &self.term {
            Term::Compare(BoolOp::Eq, pair) => match &**pair {
                [Term::Input(keys), Term::Constant(name)] | [Term::Constant(name), Term::Input(keys)]
                    if is_name(keys) =>
                {
                    vec![name]
                }
                _ => return None,
            },
            Term::Member(pair) => match &**pair {
                [Term::Input(keys), Term::Constant(Value::Set(names))] if is_name(keys) => {
                    names.iter().collect()
                }
                [Term::Input(keys), Term::Constant(Value::Array(names))] if is_name(keys) => {
                    names.iter().collect()
                }
                _ => return None,
            },
            _ => return None,
        };
        names.into_iter().map(|name| Some(name.as_string().ok()?.to_string())).collect()
    }
}
