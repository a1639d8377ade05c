//! Commands that change the shell itself.

use std::collections::BTreeSet;

use super::options::Arguments;
use super::walk::{Stream, Walk};
use super::words::{Certainty, Word};
use super::{Access, among};
use crate::contract::pattern;
use crate::facts::path::tidied;

/// These change how later words are read, set variables or run commands, in ways that are not followed.
const UNFOLLOWED: &str = "shopt setopt hash enable let mapfile readarray getopts compgen complete bind fc";

impl Walk<'_> {
    /// Says whether `program` is one.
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
                // With none it prints the environment, and options change what assigning means.
                self.facts.known &= !words.is_empty() && !words.iter().any(|word| word.text.starts_with('-'));
                // Later assignments then fail.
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
                    among(&word.text, "pipefail errexit nounset xtrace")
                        || flags.is_some_and(|flags| flags.chars().all(|flag| "euxvo".contains(flag)))
                };
                self.facts.known &= !words.is_empty() && words.iter().all(harmless);
            }
            // With `-v`, these evaluate an index in the name that they are given.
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
            // Their options run a command, or set a variable.
            "jobs" | "wait" => {
                let is_job =
                    |word: &Word| word.text == "$!" || word.is_certain() && !word.text.starts_with('-');
                self.facts.known &= words.iter().all(is_job);
            }
            "source" | "." => {
                words.iter().for_each(|word| self.touch(word, Access::Read));
                // A virtual environment's script sets only where programs are found.
                let folder = words.first().and_then(|script| script.text.strip_suffix("/bin/activate"));
                let name = folder.and_then(|folder| folder.rsplit('/').next());
                self.facts.known &= name.is_some_and(|name| among(name, "venv .venv env .env"));
            }
            "trap" | "alias" => {
                self.doubt();
                for word in words {
                    let script = word.text.split_once('=').filter(|_| program == "alias");
                    let script = script.map_or(word.text.as_str(), |(_, script)| script);
                    self.apart(|walk| walk.inner_script(script));
                }
            }
            _ if among(program, UNFOLLOWED) => self.doubt(),
            _ => return false,
        }
        // These have set their variables even if they fail.
        if among(program, "read export") {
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
            self.state.folders.iter().map(|folder| tidied(&folder.join(&target.text))).collect();
        let removed = self.touched.iter().any(|(access, _)| *access == Access::Delete);
        let there = |folder: &std::path::PathBuf| folder.join(&target.text).is_dir();
        if !removed && self.state.folders.iter().all(there) && folders.iter().all(|folder| folder.is_dir()) {
            self.failed = None;
        } else if target.text.contains("..") {
            // If the tidied path is not there, the shell tries it as written.
            self.touch(&target, Access::List);
        }
        self.state.folders = folders;
        self.touch(&Word::plain("."), Access::List);
    }

    /// For a program that is told which folder to work in.
    pub(super) fn enter(&mut self, folder: &Word) {
        let entered = self.state.folders.iter().map(|from| from.join(&folder.text));
        self.state.folders = entered.filter(|_| folder.is_certain()).collect();
        self.touch(&Word::plain("."), Access::List);
    }
}
