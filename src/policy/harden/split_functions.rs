//! Functions that are defined in more than one file of a package.
//!
//! The interpreter evaluates every definition as if it stood in the first of those files, and then fails.
//! So each later file's definitions get a name of their own, and the first file forwards to them.

use std::collections::BTreeSet;

use regorus::unstable::{Rule, RuleHead};

use crate::policy::program::{Program, RegoFile};
use crate::policy::syntax::{constant_path, head, rule_name};

/// How many parameters `rule` has, if it defines a function with a plain name.
fn arity(rule: &Rule) -> Option<usize> {
    let Rule::Spec { head: RuleHead::Func { args, .. }, .. } = rule else { return None };
    constant_path(head(rule)).filter(|path| path.len() == 1).map(|_| args.len())
}

/// The numbers of the files that define the same function as `rule`, and the number of its own `file`.
fn defining_files(program: &Program, file: &RegoFile, rule: &Rule) -> Option<(BTreeSet<usize>, usize)> {
    arity(rule)?;
    let definitions = program.rules(&file.path_of(rule)).iter().filter(|at| arity(&at.rule).is_some());
    let files: BTreeSet<_> = definitions.map(|at| at.file).collect();
    let is_own = |number: &usize| program.files.get(*number).is_some_and(|unit| std::ptr::eq(unit, file));
    let own = files.iter().copied().find(is_own)?;
    Some((files, own))
}

fn prefix_in(file: usize) -> String {
    format!("__file{file}_")
}

/// What goes before the name of `rule`. It is empty unless an earlier file defines the same function.
pub(super) fn prefix(program: &Program, file: &RegoFile, rule: &Rule) -> String {
    let later = defining_files(program, file, rule).filter(|(files, own)| files.first() != Some(own));
    later.map(|(_, own)| prefix_in(own)).unwrap_or_default()
}

/// The extra definitions for the functions that `file` is the first to define. Each calls the renamed
/// function of a later file.
pub(super) fn forwarders(program: &Program, file: &RegoFile) -> String {
    let mut lines = BTreeSet::new();
    for rule in &file.module.policy {
        let first = defining_files(program, file, rule).filter(|(files, own)| files.first() == Some(own));
        let parameters: Vec<_> = (0..arity(rule).unwrap_or(0)).map(|place| format!("__{place}")).collect();
        let call = format!("{}({})", rule_name(rule), parameters.join(", "));
        let later = first.into_iter().flat_map(|(files, _)| files.into_iter().skip(1));
        lines.extend(later.map(|number| format!("\n{call} := {}{call}\n", prefix_in(number))));
    }
    lines.into_iter().collect()
}
