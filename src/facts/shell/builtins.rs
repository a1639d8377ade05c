//! Commands that change the shell itself.

use std::collections::BTreeSet;

use super::options::Arguments;
use super::walk::{Stream, Walk};
use super::word::{Certainty, Word};
use super::{Access, is_listed};
use crate::contract::pattern;
use crate::facts::resolve::normalise_lexically;

/// These builtins change how later words are read, set variables or run commands, in ways that the walk does
/// not model.
const UNMODELLED: &str = "shopt setopt hash enable let mapfile readarray getopts compgen complete bind fc";

impl Walk<'_> {
    /// Applies `program` if it is a builtin that affects the shell, and returns whether it is.
    pub(super) fn builtin(&mut self, program: &str, words: &[Word]) -> bool {
        let has = |option: &str| words.iter().any(|word| word.text.starts_with(option));
        match program {
            "cd" | "pushd" => self.change_folder(words),
            "popd" => self.state.folders.clear(),
            "break" | "continue" => self.jumps.push(self.state.clone()),
            "pwd" if words.is_empty() => {
                self.stream = self.variable("PWD").map_or(Stream::Unknown, Stream::Text)
            }
            "export" | "declare" | "local" | "readonly" | "typeset" => {
                // With no arguments the builtin prints the environment, and its options change what an
                // assignment means.
                self.facts.known &= !words.is_empty() && !words.iter().any(|word| word.text.starts_with('-'));
                // After `readonly`, later assignments to the variable fail.
                self.facts.known &= program != "readonly";
                for word in words {
                    match word.text.split_once('=') {
                        Some((name, value)) => self.assign_alone(name, &word.with(value)),
                        None => self.facts.known &= word.is_certain(),
                    }
                }
            }
            "read" | "unset" => {
                let arguments =
                    Arguments::of(words, if program == "read" { "-d -n -N -p -t -u" } else { "" });
                self.facts.known &= !arguments.has("-a");
                arguments.operands.iter().for_each(|name| self.assign_alone(&name.text, &Word::unknown("")));
            }
            "set" => {
                let harmless = |word: &Word| {
                    let flags = word.text.strip_prefix(['-', '+']);
                    is_listed(&word.text, "pipefail errexit nounset xtrace")
                        || flags.is_some_and(|flags| flags.chars().all(|flag| "euxvo".contains(flag)))
                };
                self.facts.known &= !words.is_empty() && words.iter().all(harmless);
            }
            // With `-v`, `test` evaluates an array index in the variable name that it is given, which can run
            // commands.
            "test" | "[" => {
                let unknown = words.iter().filter(|word| !word.is_certain());
                let splits = words.iter().any(|word| word.certainty == Certainty::Unbounded);
                let indexed = words.iter().any(|word| word.text.contains('[') && word.is_certain());
                self.facts.known &= !has("-v") && !splits && !indexed && unknown.count() <= 1;
            }
            "printf" => {
                let counts = pattern::compile(r"%[^%a-zA-Z]*[hjlLtz]*n").ok();
                let format = words.iter().find(|word| word.text != "--");
                let only_prints = |format: &Word| {
                    format.is_certain() && counts.is_some_and(|counts| !counts.is_match(&format.text))
                };
                self.facts.known &= !has("-v") && format.is_none_or(only_prints);
            }
            // The options of `jobs` and `wait` can run a command or set a variable.
            "jobs" | "wait" => {
                let is_job =
                    |word: &Word| word.text == "$!" || word.is_certain() && !word.text.starts_with('-');
                self.facts.known &= words.iter().all(is_job);
            }
            "source" | "." => {
                words.iter().for_each(|word| self.touch(word, Access::Read));
                // A virtual environment's `activate` script only changes where programs are found.
                let folder = words.first().and_then(|script| script.text.strip_suffix("/bin/activate"));
                let name = folder.and_then(|folder| folder.rsplit('/').next());
                self.facts.known &= name.is_some_and(|name| is_listed(name, "venv .venv env .env"));
            }
            "trap" | "alias" => {
                self.mark_unknown();
                for word in words {
                    let script = word.text.split_once('=').filter(|_| program == "alias");
                    let script = script.map_or(word.text.as_str(), |(_, script)| script);
                    self.in_subshell(|walk| walk.inner_script(script));
                }
            }
            _ if is_listed(program, UNMODELLED) => self.mark_unknown(),
            _ => return false,
        }
        // `read` and `export` set their variables even if they fail.
        if is_listed(program, "read export") {
            self.failed = Some(self.state.clone());
        }
        true
    }

    fn change_folder(&mut self, words: &[Word]) {
        let arguments = Arguments::of(words, "");
        let home = || self.variable("HOME").map(Word::plain);
        let target = arguments.operands.first().cloned().or_else(home).unwrap_or_else(|| Word::unknown("~"));
        let plain = arguments.options.is_empty() && arguments.operands.len() <= 1 && target.text != "-";
        if !plain || !target.is_certain() || target.text.starts_with('+') {
            self.state.folders.clear();
            return;
        }
        let folders: BTreeSet<_> =
            self.state.folders.iter().map(|folder| normalise_lexically(&folder.join(&target.text))).collect();
        let removed = self.touched.iter().any(|(access, _)| *access == Access::Delete);
        let there = |folder: &std::path::PathBuf| folder.join(&target.text).is_dir();
        if !removed && self.state.folders.iter().all(there) && folders.iter().all(|folder| folder.is_dir()) {
            self.failed = None;
        } else if target.text.contains("..") {
            // If the normalised path does not exist, the shell tries the path as it was written.
            self.touch(&target, Access::List);
        }
        self.state.folders = folders;
        self.touch(&Word::plain("."), Access::List);
    }

    /// Changes the working folder for a program that is told where to work, as by `git -C`.
    pub(super) fn enter(&mut self, folder: &Word) {
        let entered = self.state.folders.iter().map(|from| from.join(&folder.text));
        self.state.folders = entered.filter(|_| folder.is_certain()).collect();
        self.touch(&Word::plain("."), Access::List);
    }
}
