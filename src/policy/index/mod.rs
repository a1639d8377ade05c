//! What the interpreter can be spared: other tools' rules, rules that can be worked out directly, input
//! that a rule does not read, and files that a package does not need. None of it changes a finding.

mod body;
mod constants;
mod evaluate;
mod mentions;
#[cfg(test)]
mod properties;
mod reads;
mod term;
mod translate;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub(super) use body::Body;
pub(super) use evaluate::Evaluation;
use mentions::Mentions;
pub(super) use reads::{Converted, Reads, convert};

use super::Bundle;
use super::program::{Path, Program, RuleAt};

/// The interpreter pays for each of its files in each rule. For so few, a second one would cost more.
const FEW_FILES: usize = 12;

/// The default leaves nothing out.
#[derive(Default)]
pub(super) struct Index {
    /// By each rule's file and its place there.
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
