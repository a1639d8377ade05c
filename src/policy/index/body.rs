//! One rule as the index knows it, and the tools that it is for.

use regorus::Value;
use regorus::unstable::BoolOp;

use super::term::{Helper, Pattern, Step, Term, Test};
use crate::chain::Only;
use crate::policy::guards::Guards;

/// The default knows nothing of its rule, which is then left to the interpreter.
#[derive(Default)]
pub(in crate::policy) struct Body {
    pub(super) parameters: Vec<Pattern>,
    /// The statements and the value of the rule, and then those of each `else`.
    pub(super) branches: Vec<(Vec<Step>, Term)>,
    pub(super) variables: usize,
    pub(super) is_set: bool,
    /// Whether the index follows the bundle's semantics. Otherwise it only picks the rule's tools.
    pub(super) is_evaluated: bool,
    /// The length of the longest chain of helpers below it.
    pub(super) height: usize,
}

impl Body {
    /// The tools for which it can hold. A pattern that comes first has to see every tool, or the
    /// checker would say that it matches none.
    pub(in crate::policy) fn holds_for(&self) -> Only {
        self.first_tests().0.into_iter().find_map(Test::tools)
    }

    /// The tools for which it can hold or fault.
    pub(in crate::policy) fn matters_for(&self, guards: &Guards) -> Only {
        let is_safe = |test: &&Test| !test.nodes.iter().any(|node| guards.watch(*node));
        self.first_tests().0.into_iter().take_while(is_safe).find_map(Test::tools)
    }

    /// The plain tests that it starts with, and whether they are all of it. They use no variable, so the
    /// interpreter too takes them first.
    fn first_tests(&self) -> (Vec<&Test>, bool) {
        /// Helpers that each use the next one twice would double the list at each level.
        const MOST: usize = 64;
        let mut tests = Vec::new();
        let [(steps, _)] = self.branches.as_slice() else { return (tests, false) };
        for step in steps {
            let (more, is_all) = match step {
                _ if tests.len() > MOST => (Vec::new(), false),
                Step::Test(test) if test.term.is_plain() => (vec![test], true),
                Step::Test(Test { term: Term::Helper(helper, ..), expected: true, .. }) => {
                    helper.only_condition().map(Self::first_tests).unwrap_or_default()
                }
                _ => (Vec::new(), false),
            };
            tests.extend(more);
            if !is_all {
                return (tests, false);
            }
        }
        (tests, true)
    }
}

impl Helper {
    /// Its rule, if it has one and is true exactly when that holds.
    fn only_condition(&self) -> Option<&Body> {
        let [rule] = self.rules.as_slice() else { return None };
        let is_true = matches!(rule.branches.as_slice(), [(_, Term::Constant(Value::Bool(true)))]);
        let is_otherwise_false = self.default.as_ref().is_none_or(|default| *default == Value::Bool(false));
        (is_true && is_otherwise_false && !self.is_set && rule.parameters.is_empty()).then_some(rule)
    }
}

impl Test {
    /// The tools that it holds for, if it is a test of the tool's name.
    fn tools(&self) -> Only {
        let is_name = |keys: &Vec<String>| self.expected && *keys == ["tool", "name"];
        let names: Vec<_> = match &self.term {
            Term::Compare(BoolOp::Eq, pair, _) => match &**pair {
                [Term::Input(keys, _), Term::Constant(name)]
                | [Term::Constant(name), Term::Input(keys, _)]
                    if is_name(keys) =>
                {
                    vec![name]
                }
                _ => return None,
            },
            Term::Member(pair, _) => match &**pair {
                [Term::Input(keys, _), Term::Constant(Value::Set(names))] if is_name(keys) => {
                    names.iter().collect()
                }
                [Term::Input(keys, _), Term::Constant(Value::Array(names))] if is_name(keys) => {
                    names.iter().collect()
                }
                _ => return None,
            },
            _ => return None,
        };
        names.into_iter().map(|name| Some(name.as_string().ok()?.to_string())).collect()
    }
}
