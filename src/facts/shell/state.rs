//! What is known of the shell's state at one point in a command line.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

const MAX_FOLDERS: usize = 8;

#[derive(Clone, Default, PartialEq)]
pub(super) struct State {
    /// Every folder that the shell may be in. Empty if that is not known.
    pub folders: BTreeSet<PathBuf>,
    /// The value is `None` for a variable that has been set to something unknown.
    pub variables: BTreeMap<String, Option<String>>,
    /// Whether the shell may be one other than bash.
    pub foreign: bool,
}

impl State {
    /// Joins two branches of control flow, keeping only what is true in both.
    pub(super) fn merge(&mut self, other: &Self) {
        let lost = self.folders.is_empty() || other.folders.is_empty();
        self.folders.extend(other.folders.iter().cloned());
        if lost || self.folders.len() > MAX_FOLDERS {
            self.folders.clear();
        }
        // A variable that only one branch has set may still come from the environment.
        let moved_home = [&*self, other].iter().any(|state| state.variables.contains_key("HOME"));
        self.variables.retain(|name, _| other.variables.contains_key(name));
        if moved_home {
            self.variables.entry("HOME".into()).or_default();
        }
        for (name, value) in &mut self.variables {
            value.take_if(|value| other.variables.get(name).and_then(Option::as_ref) != Some(value));
        }
    }
}
