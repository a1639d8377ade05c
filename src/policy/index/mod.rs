//! What the interpreter can be spared: rules that cannot fire, input that a rule does not read, and
//! files that a package does not need.
//!
//! The index only ever leaves out a rule that the interpreter would find undefined, with no fault.
//! Every finding still comes from the interpreter.

mod condition;
mod leading;
mod mentions;
#[cfg(test)]
mod properties;
mod reads;

use std::collections::{BTreeSet, HashMap};

pub(super) use condition::Condition;
use mentions::Mentions;
pub(super) use reads::{Converted, Reads};

use super::Bundle;
use super::guards::Guards;
use super::program::{Path, Program, RuleAt};
use crate::chain::Only;

/// The interpreter pays for each of its files in each rule. For so few, a second one would cost more.
const FEW_FILES: usize = 12;

/// The default leaves nothing out.
#[derive(Default)]
pub(super) struct Index {
    /// The simple conditions that each rule starts with, by its file and its place there.
    conditions: HashMap<(usize, usize), Vec<Condition>>,
    mentions: Option<Mentions>,
    has_many_files: bool,
}

impl Index {
    pub(super) fn of(program: &Program, bundle: &Bundle) -> Self {
        let rules = program.under(&[]).flat_map(|(_, rules)| rules);
        let reader = leading::Reader { program, bundle, data: Default::default() };
        Self {
            conditions: rules.map(|at| ((at.file, at.index), reader.conditions(at))).collect(),
            mentions: Mentions::of(program),
            has_many_files: program.files.len() > FEW_FILES,
        }
    }

    pub(super) fn reads(&self, program: &Program, at: &RuleAt) -> Reads {
        self.mentions.as_ref().and_then(|mentions| mentions.reads(program, at)).unwrap_or_default()
    }

    /// The files that `package` needs, if it is worth an interpreter of its own.
    pub(super) fn files(&self, package: &Path) -> Option<BTreeSet<usize>> {
        Some(self.mentions.as_ref().filter(|_| self.has_many_files)?.files(package))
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
