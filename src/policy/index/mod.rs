//! What the interpreter can be spared: rules that cannot fire, and input that no rule reads.
//!
//! The index only ever leaves out a rule that the interpreter would find undefined, with no fault.
//! Every finding still comes from the interpreter.

mod condition;
mod leading;
#[cfg(test)]
mod properties;
mod reads;

use std::collections::HashMap;

pub(super) use condition::Condition;
pub(super) use reads::Reads;

use super::Bundle;
use super::guards::Guards;
use super::program::{Program, RuleAt};
use crate::chain::Only;

/// The default leaves nothing out.
#[derive(Default)]
pub(super) struct Index {
    /// The simple conditions that each rule starts with, by its file and its place there.
    conditions: HashMap<(usize, usize), Vec<Condition>>,
    pub reads: Reads,
}

impl Index {
    pub(super) fn of(program: &Program, bundle: &Bundle) -> Self {
        let rules = program.under(&[]).flat_map(|(_, rules)| rules);
        let reader = leading::Reader { program, bundle, data: Default::default() };
        Self {
            conditions: rules.map(|at| ((at.file, at.index), reader.conditions(at))).collect(),
            reads: Reads::of(program),
        }
    }

    pub(super) fn conditions(&self, at: &RuleAt) -> &[Condition] {
        self.conditions.get(&(at.file, at.index)).map_or(&[], Vec::as_slice)
    }

    /// The tools for which the rule can hold. A pattern that comes first has to see every tool, or
    /// the checker would say that it matches none.
    pub(super) fn holds_for(&self, at: &RuleAt) -> Only {
        self.conditions(at).iter().take_while(|condition| !condition.is_call()).find_map(Condition::tools)
    }

    /// The tools for which the rule can hold or fault.
    pub(super) fn matters_for(&self, at: &RuleAt, guards: &Guards) -> Only {
        self.conditions(at)
            .iter()
            .take_while(|condition| !condition.may_fault(guards))
            .find_map(Condition::tools)
    }
}
