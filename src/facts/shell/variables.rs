//! Setting and reading variables.

use brush_parser::ast::{self, AssignmentName, AssignmentValue};

use super::walk::Walk;
use super::word::{WORD_CHARS_KEPT, Word};
use super::{CommandFacts, is_listed};
use crate::contract::text::clipped;

/// The variables that the shell sets itself, or whose values change its behaviour.
const SPECIAL: &str = "_ IFS PWD OLDPWD CDPATH GLOBIGNORE RANDOM SECONDS LINENO OPTIND HISTCMD SRANDOM REPLY PS4 \
    SHELLOPTS POSIXLY_CORRECT UID EUID PPID GROUPS DIRSTACK FUNCNAME PIPESTATUS EPOCHSECONDS EPOCHREALTIME";

/// Whether setting `name` does no more than store text.
pub(super) fn is_ordinary(name: &str) -> bool {
    let is_name = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    is_name && !is_listed(name, SPECIAL) && !name.starts_with("BASH")
}

impl Walk<'_> {
    pub(super) fn variable(&mut self, name: &str) -> Option<String> {
        if let Some(value) = self.state.variables.get(name) {
            return value.clone();
        }
        if !name.is_empty() && !self.facts.variables.iter().any(|noted| noted == name) {
            self.facts.variables.push(name.into());
        }
        let path = match name {
            "HOME" => self.site.home.as_ref(),
            "PWD" => self.state.folders.first().filter(|_| self.state.folders.len() == 1),
            _ => None,
        };
        path?.to_str().map(String::from)
    }

    /// Marks a variable's value as unknown, because it may have been reassigned.
    pub(super) fn forget(&mut self, name: &str) {
        self.state.variables.get_mut(name).map(Option::take);
    }

    pub(super) fn assignment(&mut self, assignment: &ast::Assignment) -> (String, Word) {
        let name = match &assignment.name {
            AssignmentName::VariableName(name) => name,
            AssignmentName::ArrayElementName(name, index) => {
                self.mark_unknown();
                self.arithmetic(index);
                name
            }
        };
        let value = match &assignment.value {
            AssignmentValue::Scalar(word) => self.expand_unsplit(&word.value),
            AssignmentValue::Array(items) => {
                self.mark_unknown();
                items.iter().for_each(|(_, word)| drop(self.expand(&word.value)));
                Word::unknown("")
            }
        };
        (name.clone(), if assignment.append { Word::unknown(&value.text) } else { value })
    }

    pub(super) fn assign_alone(&mut self, name: &str, value: &Word) {
        self.facts.known &= is_ordinary(name);
        self.state.variables.insert(name.into(), value.is_certain().then(|| value.text.clone()));
        // A name in upper case may be exported already, and so reach the programs that follow.
        let exported = !name.contains(char::is_lowercase);
        let env = match exported {
            true => self.environment(&[(name.into(), value.clone())]),
            false => vec![format!("{name}=")],
        };
        self.note(CommandFacts { env, ..CommandFacts::default() });
    }

    pub(super) fn environment(&mut self, assignments: &[(String, Word)]) -> Vec<String> {
        let mut one = |(name, value): &(String, Word)| {
            if value.is_certain() && value.text.contains('/') {
                self.mention(value);
            }
            clipped(&format!("{name}={}", value.text), WORD_CHARS_KEPT)
        };
        assignments.iter().map(&mut one).collect()
    }
}
