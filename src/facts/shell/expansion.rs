//! Expanding a word as the shell would, as far as that can be known without running anything.

use brush_parser::ParserOptions;
use brush_parser::word::{self, Parameter, ParameterExpr, TildeExpr, WordPiece, WordPieceWithSource};

use super::text_expansion::{expand_braces, unescaped};
use super::walk::{Stream, Walk};
use super::word::{Certainty, MAX_WORDS, Word};
use super::{Access, ambiguity};
use crate::contract::pattern;
use crate::facts::glob;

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
    /// Applies brace expansion, parameter expansion, field splitting and globbing.
    pub(super) fn expand(&mut self, written: &str) -> Vec<Word> {
        let spellings = expand_braces(written).unwrap_or_else(|| {
            self.mark_unknown();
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

    /// Expands `written` without field splitting or globbing, as for the value of an assignment.
    pub(super) fn expand_unsplit(&mut self, written: &str) -> Word {
        self.fields(written, true).last
    }

    pub(super) fn here_document(&mut self, text: &str) -> Word {
        self.read_pieces(word::parse_heredoc(text, &options()).ok(), text, true).last
    }

    /// Only constant arithmetic that cannot fail counts as known. A variable's value is evaluated as an
    /// expression in turn, and an array index in it can run commands. An expression that fails skips the rest
    /// of its line, but the next line still runs.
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
                self.mark_unknown();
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
                        self.mark_unknown();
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
                    self.facts.known &= !reread && !ambiguity::substitution(script);
                    self.in_subshell(|walk| walk.inner_script(script));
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
        // Other forms of expansion can assign, evaluate code, or look a variable up indirectly.
        let inner = written.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).unwrap_or_default();
        let (name, rest) =
            inner.split_at(inner.find(|one: char| !one.is_ascii_alphanumeric() && one != '_').unwrap_or(0));
        let harmless = [":-", ":+", "-", "+", "%", "#", "/", "[0]"].iter().any(|form| rest.starts_with(form));
        if name.chars().next().is_none_or(|first| first.is_ascii_digit())
            || !harmless
            || rest.contains('(')
            || rest.starts_with("[0]") && rest != "[0]"
        {
            self.mark_unknown();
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
            // An earlier command in the line may have created files that the glob matches.
            Some(found) if found.is_empty() && wrote => vec![Word { certainty: Certainty::Vague, ..word }],
            Some(found) if found.is_empty() => vec![word],
            Some(found) => found.into_iter().map(Word::plain).collect(),
        }
    }
}

fn options() -> ParserOptions {
    ParserOptions::default()
}
