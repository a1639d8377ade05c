//! Finds the tools that a rule applies to, from the tests at the start of its body.

use regorus::Value;
use regorus::unstable::BoolOp;

use super::term::{Body, Helper, Step, Term, Test};
use crate::chain::ToolFilter;
use crate::policy::guards::Guards;

impl Body {
    /// The tools for which the rule can hold. A pattern test that comes first must be checked for every tool,
    /// or the checker would report that it matches none.
    pub(in crate::policy) fn holds_for(&self) -> ToolFilter {
        self.first_tests().0.into_iter().find_map(Test::tools)
    }

    /// The tools for which it can hold or fault.
    pub(in crate::policy) fn matters_for(&self, guards: &Guards) -> ToolFilter {
        let is_safe = |test: &&Test| !test.nodes.iter().any(|node| guards.watch(*node));
        self.first_tests().0.into_iter().take_while(is_safe).find_map(Test::tools)
    }

    /// The plain tests that the rule starts with, and whether they are its whole body. They use no variable,
    /// so the interpreter also runs them first.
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
    /// The helper's rule, if it has only one, and the helper is true exactly when that rule holds.
    fn only_condition(&self) -> Option<&Body> {
        let [rule] = self.rules.as_slice() else { return None };
        let is_true = matches!(rule.branches.as_slice(), [(_, Term::Constant(Value::Bool(true)))]);
        let is_otherwise_false = self.default.as_ref().is_none_or(|default| *default == Value::Bool(false));
        (is_true && is_otherwise_false && !self.is_set && rule.parameters.is_empty()).then_some(rule)
    }
}

impl Test {
    /// The tools that it holds for, if it is a test of the tool's name.
    fn tools(&self) -> ToolFilter {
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
