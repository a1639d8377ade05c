//! One simple command: its assignments, redirections and words, and the files that they name.

use brush_parser::ast::{
    self, AssignmentName, AssignmentValue, CommandPrefixOrSuffixItem as Item, IoFileRedirectKind as Kind,
    IoFileRedirectTarget as Target, IoRedirect,
};

use super::walk::{Stream, Walk};
use super::words::{Certainty, Word};
use super::{Access, CommandFacts, Redirection, Touched, among};
use crate::contract::text::clipped;
use crate::facts::{glob, path};

const MAX_COMMANDS: usize = 256;
const MAX_PATHS: usize = 512;
/// How much of one word is kept in the facts. The arguments have it all.
const WORD_CHARS_KEPT: usize = 1024;
const HARMLESS_DEVICES: &str =
    "/dev/null /dev/stdout /dev/stderr /dev/tty /dev/zero /dev/random /dev/urandom";
/// Stands for the pipe of a process substitution.
const PIPE: &str = "/dev/null";
const SYSTEM_FOLDERS: &str = "/bin /usr/bin /usr/local/bin /opt/homebrew/bin";
/// Where package managers put a project's programs.
const PROJECT_FOLDERS: &str = "node_modules/.bin .venv/bin venv/bin vendor/bin";

impl Walk<'_> {
    pub(super) fn simple(&mut self, command: &ast::SimpleCommand) {
        let mut input = std::mem::take(&mut self.stream);
        let (mut words, mut assignments, mut diverted) = (Vec::new(), Vec::new(), false);
        let name = command.word_or_name.clone().map(Item::Word);
        let before = command.prefix.iter().flat_map(|prefix| &prefix.0);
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
                    self.apart(|walk| walk.list(&subshell.list));
                    words.push(Word::plain(PIPE));
                }
                Item::IoRedirect(redirect) => match self.redirect(redirect) {
                    Some(stream) => input = stream,
                    None => diverted |= !matches!(redirect, IoRedirect::File(Some(2), Kind::Write, _)),
                },
            }
        }
        self.stream = input;
        if words.is_empty() {
            assignments.iter().for_each(|(name, value)| self.assign_alone(name, value));
            (self.stream, self.failed) = (Stream::Unknown, Some(self.state.clone()));
        } else {
            self.run(&words, &assignments);
        }
        if diverted {
            self.stream = Stream::Unknown;
        }
    }

    fn assignment(&mut self, assignment: &ast::Assignment) -> (String, Word) {
        let name = match &assignment.name {
            AssignmentName::VariableName(name) => name,
            AssignmentName::ArrayElementName(name, index) => {
                self.doubt();
                self.arithmetic(index);
                name
            }
        };
        let value = match &assignment.value {
            AssignmentValue::Scalar(word) => self.unsplit(&word.value),
            AssignmentValue::Array(items) => {
                self.doubt();
                items.iter().for_each(|(_, word)| drop(self.expand(&word.value)));
                Word::unknown("")
            }
        };
        (name.clone(), if assignment.append { Word::unknown(&value.text) } else { value })
    }

    pub(super) fn assign_alone(&mut self, name: &str, value: &Word) {
        // The shell sets these itself, or reads more into them than text.
        if among(
            name,
            "_ IFS PWD OLDPWD CDPATH GLOBIGNORE RANDOM SECONDS LINENO OPTIND HISTCMD SRANDOM REPLY",
        ) || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        {
            self.doubt();
        }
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

    /// What it gives the command as input, if it is that kind.
    pub(super) fn redirect(&mut self, redirect: &IoRedirect) -> Option<Stream> {
        let text = |word: Word, descriptor: &Option<i32>| match word.is_certain() && descriptor.is_none() {
            true => Some(Stream::Text(word.text)),
            false => Some(Stream::Unknown),
        };
        let (descriptor, kind, word) = match redirect {
            IoRedirect::HereString(descriptor, word) => return text(self.unsplit(&word.value), descriptor),
            IoRedirect::HereDocument(descriptor, document) => {
                let body = self.documents.text(document);
                // A shell joins these lines before it looks for the delimiter, and the parser does not.
                if document.requires_expansion && body.contains("\\\n") {
                    self.doubt();
                }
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
                self.apart(|walk| walk.list(&subshell.list));
                (descriptor, kind, PIPE.into())
            }
        };
        let reads = matches!(kind, Kind::Read | Kind::DuplicateInput);
        let duplicates = matches!(kind, Kind::DuplicateInput | Kind::DuplicateOutput);
        for target in self.expand(&word) {
            let is_descriptor = duplicates && (target.text == "-" || target.text.parse::<u32>().is_ok());
            // A file that is open for reading as output can be opened again, for writing, as /dev/stdout.
            if reads && descriptor.is_some_and(|number| number != 0) || is_descriptor && target.text == "0" {
                self.doubt();
            }
            if !is_descriptor {
                self.touch(&target, if reads { Access::Read } else { Access::Write });
            }
            let operator =
                format!("{}{kind}", descriptor.map(|number| number.to_string()).unwrap_or_default());
            let noted = Redirection { operator, target: clipped(&target.text, WORD_CHARS_KEPT) };
            if self.facts.redirections.len() >= MAX_PATHS {
                self.doubt();
            } else if !self.facts.redirections.contains(&noted) {
                self.facts.redirections.push(noted);
            }
        }
        (reads || matches!(kind, Kind::ReadAndWrite)).then_some(Stream::Unknown)
    }

    /// Notes the command that `words` make up, and any that it runs in turn.
    pub(super) fn run(&mut self, words: &[Word], assignments: &[(String, Word)]) {
        let input = std::mem::take(&mut self.stream);
        self.failed = Some(self.state.clone());
        let Some((first, arguments)) = words.split_first() else { return };
        let (folder, program) = first.text.rsplit_once('/').unwrap_or(("/bin", &first.text));
        let installed =
            among(folder, SYSTEM_FOLDERS) || among(folder.trim_start_matches("./"), PROJECT_FOLDERS);
        if !installed || !first.is_certain() {
            self.touch(first, Access::Use);
        }
        if first.text.is_empty() {
            self.doubt();
        }
        let mut facts = CommandFacts {
            program: clipped(program, WORD_CHARS_KEPT),
            name: clipped(if installed { program } else { &first.text }, WORD_CHARS_KEPT),
            words: words.iter().map(|word| clipped(&word.text, WORD_CHARS_KEPT)).collect(),
            arguments: joined(arguments),
            env: self.environment(assignments),
            ..CommandFacts::default()
        };
        // For as long as the command runs, which matters if it is a shell.
        let shadowed: Vec<_> = (assignments.iter())
            .map(|(name, _)| (name.clone(), self.state.variables.insert(name.clone(), None)))
            .collect();
        let place = self.facts.commands.len();
        // Many file systems find `git` for `GIT`.
        match program.to_lowercase().as_str() {
            "git" => self.git(arguments, &mut facts),
            "git-push" => self.git(&[&[Word::plain("push")], arguments].concat(), &mut facts),
            "find" => self.find(arguments),
            _ if !first.text.contains('/') && self.builtin(program, arguments) => {}
            program => {
                facts.wraps = self.unwrap(program, arguments, &input);
                if !facts.wraps {
                    self.operands(program, arguments, input);
                }
            }
        }
        for (name, _) in shadowed.into_iter().filter(|(_, before)| before.is_none()) {
            self.state.variables.remove(&name);
        }
        if self.note(facts)
            && let Some(since) = self.facts.commands.get_mut(place..)
        {
            since.rotate_right(1);
        }
    }

    /// Says whether it was added.
    fn note(&mut self, command: CommandFacts) -> bool {
        let (new, room) = (!self.facts.commands.contains(&command), self.facts.commands.len() < MAX_COMMANDS);
        self.facts.known &= room;
        self.facts.commands.extend((new && room).then_some(command));
        new && room
    }

    /// A word that may or may not be a path.
    pub(super) fn mention(&mut self, word: &Word) {
        if !word.is_certain() || !(word.text.contains('\n') || word.text.len() > path::MAX_BYTES) {
            self.touch(word, Access::Use);
        }
    }

    pub(super) fn touch(&mut self, word: &Word, access: Access) {
        let text = word.text.as_str();
        let sure = match word.certainty {
            Certainty::Known => true,
            Certainty::Found => access <= Access::Use,
            Certainty::Vague => access == Access::List,
            Certainty::Unknown | Certainty::Unbounded => false,
        };
        if !sure || text.len() > path::MAX_BYTES || self.state.folders.is_empty() {
            self.doubt();
        }
        let harmless = among(text, HARMLESS_DEVICES) && access != Access::Delete
            || text == "/dev/stdin" && access == Access::Read;
        if harmless || text.is_empty() || text.len() > path::MAX_BYTES {
            return;
        }
        let placed = word.certainty < Certainty::Unknown;
        let lost = self.state.folders.is_empty().then_some(&self.site.folder);
        let folders: Vec<_> = self.state.folders.iter().chain(lost).cloned().collect();
        // A glob that matches nothing yet still shows what it is after.
        let unmatched = text.contains('*') && !folders.iter().any(|folder| folder.join(text).is_symlink());
        let name = if unmatched { glob::stem(text) } else { text.into() };
        for absolute in folders.iter().map(|folder| folder.join(&name)) {
            if self.facts.paths.len() >= MAX_PATHS {
                return self.doubt();
            }
            if self.touched.insert((access, absolute.clone())) {
                let follow = access != Access::Delete || text.ends_with('/') || text.ends_with("/.");
                let mut file = self.site.describe(&absolute, follow);
                if !placed || lost.is_some() && !text.starts_with('/') {
                    file = path::PathFacts { names: vec![name.clone()], ..Default::default() };
                }
                self.facts.known &= file.known;
                self.facts.paths.push(Touched { access, file });
            }
        }
    }
}

fn declares(program: &Word) -> bool {
    among(&program.text, "export declare local readonly typeset")
}

pub(super) fn joined(words: &[Word]) -> String {
    let one = |word: &Word| clipped(&word.text, WORD_CHARS_KEPT).replace(char::is_whitespace, "_");
    words.iter().map(one).collect::<Vec<_>>().join(" ")
}
