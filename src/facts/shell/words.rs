//! Expanding a word as the shell would, as far as that can be known without running anything.

use brush_parser::ParserOptions;
use brush_parser::word::{self, Parameter, ParameterExpr, TildeExpr, WordPiece, WordPieceWithSource};

use super::spelling::{unbraced, unescaped};
use super::walk::{Stream, Walk};
use super::{Access, misread};
use crate::contract::pattern;
use crate::facts::glob;

/// What one word may expand to.
pub(super) const MAX_WORDS: usize = 512;
/// Variables can double a word's length at each step.
const MAX_WORD_BYTES: usize = 256 * 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    #[default]
    Known,
    /// It stands for the files that a search finds by a name or an extension.
    Found,
    /// It stands for any files in a folder.
    Vague,
    /// One word of any text.
    Unknown,
    /// Any number of words.
    Unbounded,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Word {
    pub text: String,
    pub certainty: Certainty,
    /// As a glob, with what was quoted escaped.
    pattern: String,
    is_glob: bool,
    /// Whether it is a word even if it is empty.
    quoted: bool,
}

impl Word {
    pub(super) fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub(super) fn unknown(text: &str) -> Self {
        Self { certainty: Certainty::Unbounded, ..Self::plain(text) }
    }

    /// Other text, of which as much is known.
    pub(super) fn with(&self, text: impl Into<String>) -> Self {
        Self { certainty: self.certainty, ..Self::plain(text) }
    }

    pub(super) fn is_certain(&self) -> bool {
        self.certainty == Certainty::Known
    }

    fn push(&mut self, text: &str, quoted: bool) {
        if self.text.len() + text.len() > MAX_WORD_BYTES {
            self.certainty = Certainty::Unbounded;
            return;
        }
        self.text += text;
        self.quoted |= quoted;
        self.is_glob |= !quoted && text.contains(['*', '?', '[']);
        for letter in text.chars() {
            if "{}\\".contains(letter) || quoted && "*?[]".contains(letter) {
                self.pattern.push('\\');
            }
            self.pattern.push(letter);
        }
    }
}

/// The words that one written word has become so far.
#[derive(Default)]
struct Fields {
    done: Vec<Word>,
    last: Word,
}

impl Fields {
    fn value(&mut self, value: Option<&str>, written: &str, quoted: bool) {
        match value {
            Some(text) if quoted => self.last.push(text, true),
            Some(text) => {
                for (place, part) in text.split([' ', '\t', '\n']).enumerate() {
                    self.done.extend((place > 0).then(|| std::mem::take(&mut self.last)));
                    self.last.push(part, false);
                }
            }
            None => {
                let one = quoted && !written.contains('@');
                let certainty = if one { Certainty::Unknown } else { Certainty::Unbounded };
                self.last.push(written, true);
                self.last.certainty = self.last.certainty.max(certainty);
            }
        }
    }
}

impl Walk<'_> {
    /// With braces, variables, splitting and globs.
    pub(super) fn expand(&mut self, written: &str) -> Vec<Word> {
        let spellings = unbraced(written).unwrap_or_else(|| {
            self.doubt();
            vec![written.into()]
        });
        let mut words = Vec::new();
        for spelling in spellings {
            let Fields { done, last } = self.fields(&spelling, false);
            for word in done.into_iter().chain([last]).filter(|word| word.quoted || !word.text.is_empty()) {
                words.extend(self.globbed(word));
                if words.len() > MAX_WORDS {
                    words.truncate(MAX_WORDS);
                    words.push(Word::unknown(written));
                    return words;
                }
            }
        }
        words
    }

    /// As the value of an assignment, which stays one word.
    pub(super) fn unsplit(&mut self, written: &str) -> Word {
        self.fields(written, true).last
    }

    pub(super) fn here_document(&mut self, text: &str) -> Word {
        self.read_pieces(word::parse_heredoc(text, &options()).ok(), text, true).last
    }

    /// A name in a sum is evaluated as a sum in turn, and an index in that can run commands.
    /// A sum that fails skips the rest of its line, and the next line still runs.
    pub(super) fn arithmetic(&mut self, sum: &str) {
        let sum = self.here_document(sum).text;
        let sound = pattern::compile(r"^ *-?(0|[1-9]\d*)( *([-+*] *0|[-+*/%] *[1-9]\d*))* *$");
        self.facts.known &= sound.is_ok_and(|sound| sound.is_match(&sum));
    }

    fn fields(&mut self, written: &str, quoted: bool) -> Fields {
        self.read_pieces(word::parse(written, &options()).ok(), written, quoted)
    }

    fn read_pieces(
        &mut self,
        pieces: Option<Vec<WordPieceWithSource>>,
        written: &str,
        quoted: bool,
    ) -> Fields {
        let mut fields = Fields::default();
        match pieces {
            Some(pieces) => self.pieces(&pieces, written, quoted, &mut fields),
            None => {
                self.doubt();
                fields.value(None, written, false);
            }
        }
        fields
    }

    fn pieces(&mut self, pieces: &[WordPieceWithSource], source: &str, quoted: bool, into: &mut Fields) {
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            let written = source.get(*start_index..*end_index).unwrap_or_default();
            match piece {
                WordPiece::Text(text) => {
                    // An expansion that the parser gave up on, an extended glob, or zsh's `=program`.
                    let after = source.get(*end_index..).unwrap_or_default();
                    let stray = text.ends_with('$') && after.starts_with(['(', '{', '[']);
                    let named =
                        text.starts_with('=') && *start_index == 0 && text.contains(char::is_alphabetic);
                    if stray || text.contains('`') || !quoted && (text.contains('(') || named) {
                        self.doubt();
                    }
                    into.last.push(&text.replace("\\\n", ""), quoted);
                }
                WordPiece::SingleQuotedText(text) => into.last.push(text, true),
                WordPiece::AnsiCQuotedText(text) => into.value(unescaped(text).as_deref(), written, true),
                WordPiece::EscapeSequence(text) if text == "\\\n" => {}
                WordPiece::EscapeSequence(text) => into.last.push(text.get(1..).unwrap_or_default(), true),
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    into.last.quoted = true;
                    self.pieces(inner, source, true, into);
                }
                WordPiece::TildeExpansion(tilde) => {
                    let value = match tilde {
                        TildeExpr::Home => self.variable("HOME"),
                        TildeExpr::WorkingDir => self.variable("PWD"),
                        _ => None,
                    };
                    into.value(value.as_deref(), written, true);
                }
                WordPiece::ParameterExpansion(expression) => {
                    let value = self.parameter(expression, written);
                    // An exit status is always one word.
                    into.value(value.as_deref(), written, quoted || written == "$?");
                }
                WordPiece::ArithmeticExpression(sum) => {
                    self.nested(|walk| walk.arithmetic(&sum.value));
                    into.value(None, written, true);
                }
                WordPiece::CommandSubstitution(script) | WordPiece::BackquotedCommandSubstitution(script) => {
                    // Between backquotes, a backslash is read twice.
                    let reread = written.starts_with('`') && script.contains('\\');
                    self.facts.known &= !reread && !misread::substitution(script);
                    self.apart(|walk| walk.inner_script(script));
                    match std::mem::take(&mut self.stream) {
                        Stream::Text(text) => into.value(Some(text.trim_end_matches('\n')), written, quoted),
                        Stream::Names(names) if !quoted && written == source => into.done.extend(names),
                        _ => into.value(None, written, quoted),
                    }
                }
            }
        }
    }

    fn parameter(&mut self, expression: &ParameterExpr, written: &str) -> Option<String> {
        if let ParameterExpr::Parameter { parameter, indirect: false } = expression {
            match parameter {
                Parameter::Named(name) => return self.variable(name),
                Parameter::Special(_) | Parameter::Positional(_) => return None,
                _ => {}
            }
        }
        // Other forms assign, evaluate or look up by name.
        let inner = written.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).unwrap_or_default();
        let (name, rest) =
            inner.split_at(inner.find(|one: char| !one.is_ascii_alphanumeric() && one != '_').unwrap_or(0));
        let harmless = [":-", ":+", "-", "+", "%", "#", "/", "[0]"].iter().any(|form| rest.starts_with(form));
        if name.chars().next().is_none_or(|first| first.is_ascii_digit())
            || !harmless
            || rest.contains('(')
            || rest.starts_with("[0]") && rest != "[0]"
        {
            self.doubt();
        }
        self.variable(name);
        self.nested(|walk| drop(walk.here_document(rest)));
        None
    }

    fn globbed(&mut self, word: Word) -> Vec<Word> {
        if !word.is_glob || !word.is_certain() {
            return vec![word];
        }
        let wrote = self.touched.iter().any(|(access, _)| *access == Access::Write);
        let search =
            |folder: &std::path::PathBuf| glob::matches(folder, &word.pattern, &mut self.entries_left);
        match self.state.folders.iter().map(search).collect::<Option<Vec<_>>>().map(|found| found.concat()) {
            None => vec![Word::unknown(&word.text)],
            // What it matches may have been put there earlier in the line.
            Some(found) if found.is_empty() && wrote => vec![Word { certainty: Certainty::Vague, ..word }],
            Some(found) if found.is_empty() => vec![word],
            Some(found) => found.into_iter().map(Word::plain).collect(),
        }
    }
}

fn options() -> ParserOptions {
    ParserOptions::default()
}
