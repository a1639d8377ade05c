//! One simple command: its redirections and words, and what it runs.

use brush_parser::ast::{
    self, CommandPrefixOrSuffixItem as Item, IoFileRedirectKind as Kind, IoFileRedirectTarget as Target,
    IoRedirect,
};

use super::walk::{Stream, Walk};
use super::word::{WORD_CHARS_KEPT, Word};
use super::{Access, CommandFacts, Redirection, ambiguity, is_listed, variables};
use crate::contract::text::clipped;

const MAX_COMMANDS: usize = 256;
const MAX_REDIRECTIONS: usize = 512;
/// Stands for the pipe of a process substitution.
const PIPE: &str = "/dev/null";
const SYSTEM_FOLDERS: &str = "/bin /usr/bin /usr/local/bin /opt/homebrew/bin";
/// Where package managers put a project's programs.
const PROJECT_FOLDERS: &str = "node_modules/.bin .venv/bin venv/bin vendor/bin";

impl Walk<'_> {
    pub(super) fn simple(&mut self, command: &ast::SimpleCommand) {
        let mut input = std::mem::take(&mut self.stream);
        let mut words = Vec::new();
        let mut assignments = Vec::new();
        let mut diverted = false;
        let name = command.word_or_name.clone().map(Item::Word);
        let before = command.prefix.iter().flat_map(|prefix| &prefix.0);
        // The shell assigns from left to right, and before it redirects.
        if before.clone().count() > 1 {
            for item in before.clone() {
                if let Item::AssignmentWord(
                    ast::Assignment { name: ast::AssignmentName::VariableName(name), .. },
                    _,
                ) = item
                {
                    self.forget(name);
                }
            }
        }
        for item in before.chain(&name).chain(command.suffix.iter().flat_map(|suffix| &suffix.0)) {
            match item {
                Item::AssignmentWord(assignment, _) if words.is_empty() => {
                    assignments.push(self.assignment(assignment));
                }
                Item::AssignmentWord(assignment, _) if words.first().is_some_and(declares) => {
                    let (name, value) = self.assignment(assignment);
                    words.push(value.with(format!("{name}={}", value.text)));
                }
                Item::Word(word) | Item::AssignmentWord(_, word) => words.extend(self.expand(&word.value)),
                Item::ProcessSubstitution(_, subshell) => {
                    self.in_subshell(|walk| walk.list(&subshell.list));
                    words.push(Word::plain(PIPE));
                }
                Item::IoRedirect(redirect) => {
                    input = self.redirect(redirect).unwrap_or(input);
                    diverted |= may_divert(redirect);
                }
            }
        }
        self.stream = input;
        let skipped = diverted.then(|| self.state.clone());
        if words.is_empty() {
            assignments.iter().for_each(|(name, value)| self.assign_alone(name, value));
            (self.stream, self.failed) = (Stream::Unknown, Some(self.state.clone()));
        } else {
            self.run(&words, &assignments);
        }
        if let Some(before) = skipped {
            self.failed.get_or_insert_with(|| before.clone()).merge(&before);
            self.stream = Stream::Unknown;
        }
    }

    /// Records a redirection. If it redirects the command's input, returns that input.
    pub(super) fn redirect(&mut self, redirect: &IoRedirect) -> Option<Stream> {
        let text = |word: Word, descriptor: &Option<i32>| match word.is_certain() && descriptor.is_none() {
            true => Some(Stream::Text(word.text)),
            false => Some(Stream::Unknown),
        };
        let (descriptor, kind, word) = match redirect {
            IoRedirect::HereString(descriptor, word) => {
                return text(self.expand_unsplit(&word.value), descriptor);
            }
            IoRedirect::HereDocument(descriptor, document) => {
                let body = self.documents.text(document);
                self.facts.known &= !ambiguity::document(document, &body);
                let expands = document.requires_expansion;
                return text(if expands { self.here_document(&body) } else { Word::plain(body) }, descriptor);
            }
            IoRedirect::OutputAndError(word, append) => {
                (&None, if *append { &Kind::Append } else { &Kind::Write }, word.value.clone())
            }
            IoRedirect::File(descriptor, kind, Target::Filename(word) | Target::Duplicate(word)) => {
                (descriptor, kind, word.value.clone())
            }
            IoRedirect::File(descriptor, kind, Target::Fd(number)) => (descriptor, kind, number.to_string()),
            IoRedirect::File(descriptor, kind, Target::ProcessSubstitution(_, subshell)) => {
                self.in_subshell(|walk| walk.list(&subshell.list));
                (descriptor, kind, PIPE.into())
            }
        };
        let reads = matches!(kind, Kind::Read | Kind::DuplicateInput);
        let duplicates = matches!(kind, Kind::DuplicateInput | Kind::DuplicateOutput);
        for target in self.expand(&word) {
            let is_descriptor = duplicates && (target.text == "-" || target.text.parse::<u32>().is_ok());
            // If stdout is redirected to a file that is opened for reading, /dev/stdout can reopen that file
            // for writing.
            if reads && descriptor.is_some_and(|number| number != 0) || is_descriptor && target.text == "0" {
                self.mark_unknown();
            }
            if !is_descriptor {
                self.touch(&target, if reads { Access::Read } else { Access::Write });
            }
            let operator =
                format!("{}{kind}", descriptor.map(|number| number.to_string()).unwrap_or_default());
            let noted = Redirection { operator, target: clipped(&target.text, WORD_CHARS_KEPT) };
            if self.facts.redirections.len() >= MAX_REDIRECTIONS {
                self.mark_unknown();
            } else if !self.facts.redirections.contains(&noted) {
                self.facts.redirections.push(noted);
            }
        }
        (reads || *descriptor == Some(0) || matches!(kind, Kind::ReadAndWrite)).then_some(Stream::Unknown)
    }

    /// Records the command that `words` make up, and any command that it runs in turn.
    pub(super) fn run(&mut self, words: &[Word], assignments: &[(String, Word)]) {
        let input = std::mem::take(&mut self.stream);
        self.failed = Some(self.state.clone());
        let Some((first, arguments)) = words.split_first() else { return };
        let (folder, program) = first.text.rsplit_once('/').unwrap_or(("/bin", &first.text));
        let installed =
            is_listed(folder, SYSTEM_FOLDERS) || is_listed(folder.trim_start_matches("./"), PROJECT_FOLDERS);
        if !installed || !first.is_certain() {
            self.touch(first, Access::Use);
        }
        // The first word is no program if it is an option that a wrapper or `time` would take, or the start
        // of `a[1 ]=x`.
        let misread = first.text.starts_with(['-', '+']) || first.text != "[" && first.text.contains('[');
        let is_safe = |name: &str| variables::is_ordinary(name) || name == "IFS" && first.text == "read";
        self.facts.known &=
            !first.text.is_empty() && !misread && assignments.iter().all(|(name, _)| is_safe(name));
        let mut facts = CommandFacts {
            program: clipped(program, WORD_CHARS_KEPT),
            name: clipped(if installed { program } else { &first.text }, WORD_CHARS_KEPT),
            words: words.iter().map(|word| clipped(&word.text, WORD_CHARS_KEPT)).collect(),
            arguments: joined(arguments),
            env: self.environment(assignments),
            ..CommandFacts::default()
        };
        // The assignments hold only while the command runs, which matters if the command is a shell.
        let shadowed: Vec<_> = (assignments.iter())
            .map(|(name, _)| (name.clone(), self.state.variables.insert(name.clone(), None)))
            .collect();
        let place = self.facts.commands.len();
        // On a case-insensitive file system, `GIT` runs `git`.
        match program.to_lowercase().as_str() {
            "git" => self.git(arguments, &mut facts),
            "git-push" => self.git(&[&[Word::plain("push")], arguments].concat(), &mut facts),
            "find" => self.find(arguments),
            _ if first.text == "eval" => {
                facts.wraps = true;
                let dashes = arguments.first().is_some_and(|word| word.text == "--");
                self.evaluate(arguments.get(usize::from(dashes)..).unwrap_or_default());
            }
            _ if !first.text.contains('/') && self.builtin(program, arguments) => {}
            program => {
                facts.wraps = self.follow_wrapper(program, arguments, &input);
                if !facts.wraps {
                    self.operands(program, arguments, input);
                }
            }
        }
        for (name, before) in shadowed {
            match before {
                Some(_) => self.forget(&name),
                None => drop(self.state.variables.remove(&name)),
            }
        }
        // Any other command may fail and print nothing. In a substitution, the next word would then become
        // the command.
        if matches!(self.stream, Stream::Text(_)) && !is_listed(&first.text, "echo cat pwd") {
            self.stream = Stream::Unknown;
        }
        if self.note(facts)
            && let Some(since) = self.facts.commands.get_mut(place..)
        {
            since.rotate_right(1);
        }
    }

    /// Adds `command` to the facts, and returns false if it was a duplicate or there was no room.
    pub(super) fn note(&mut self, command: CommandFacts) -> bool {
        let new = !self.facts.commands.contains(&command);
        let room = self.facts.commands.len() < MAX_COMMANDS;
        self.facts.known &= room;
        self.facts.commands.extend((new && room).then_some(command));
        new && room
    }
}

/// Whether the redirection may send the output elsewhere, or may fail and so keep the command from running.
fn may_divert(redirect: &IoRedirect) -> bool {
    match redirect {
        IoRedirect::HereDocument(descriptor, _) | IoRedirect::HereString(descriptor, _) => {
            descriptor.is_some()
        }
        IoRedirect::File(Some(2), Kind::Write, Target::Filename(file)) => file.value != "/dev/null",
        _ => true,
    }
}

fn declares(program: &Word) -> bool {
    is_listed(&program.text, "export declare local readonly typeset")
}

pub(super) fn joined(words: &[Word]) -> String {
    let one = |word: &Word| clipped(&word.text, WORD_CHARS_KEPT).replace(char::is_whitespace, "_");
    words.iter().map(one).collect::<Vec<_>>().join(" ")
}
