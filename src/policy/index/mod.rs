//! Saves the interpreter work, by skipping other tools' rules, rules that can be evaluated directly, input
//! that a rule does not read, and files that a package does not need. None of this changes a finding.

mod constants;
mod evaluate;
#[cfg(all(fuzzing, seamgate_targets))]
#[path = "../../../fuzz/targets/rego.rs"]
pub(crate) mod fuzzing;
mod mentions;
#[cfg(test)]
mod properties;
mod reads;
mod term;
mod tools;
mod translate;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub(super) use evaluate::Evaluation;
use mentions::Mentions;
pub(super) use reads::{Converted, Reads, convert};
pub(super) use term::Body;

use super::Bundle;
use super::program::{Path, Program, RuleAt};

/// Each loaded file adds to the interpreter's cost for every rule. With this few files, a separate
/// interpreter for a package would cost more than it saves.
const FEW_FILES: usize = 12;

/// The default index saves no work.
#[derive(Default)]
pub(super) struct Index {
    /// Keyed by each rule's file and its position in that file.
    bodies: HashMap<(usize, usize), Arc<Body>>,
    mentions: Option<Mentions>,
    has_many_files: bool,
}

impl Index {
    pub(super) fn of(program: &Program, bundle: &Bundle, data: &regorus::Value) -> Self {
        let mut translator = translate::Translator::new(program, data, bundle.semantics);
        program.under(&[]).flat_map(|(_, rules)| rules).for_each(|at| drop(translator.rule(at)));
        Self {
            bodies: translator.bodies,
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

    pub(super) fn body(&self, at: &RuleAt) -> Option<&Arc<Body>> {
        self.bodies.get(&(at.file, at.index))
    }
}
