//! Prepares a command line for the parser, and parses it.

use brush_parser::{Parser, ParserOptions, ast};

use crate::contract::bulk::bracket_depth;
use crate::contract::pattern;
use crate::contract::stack::has_room_for;

/// How deeply brackets may nest.
const MAX_NESTING: usize = 16;
/// The start of the placeholder line that replaces a here-document's text.
const PLACEHOLDER: &str = "seamgate_here_document_";

/// The text of here-documents with quoted delimiters. It is taken out before parsing, because
/// inside `$(…)` the parser reads the quotes and brackets of a commit message as code.
#[derive(Default)]
pub(super) struct HereDocuments {
    /// The delimiter and text of each, and whether the parser has confirmed that it is a here-document.
    taken: Vec<(String, String, bool)>,
}

impl HereDocuments {
    /// Returns `line` with placeholders for its here-documents. `None` if the line already contains the
    /// placeholder's text.
    pub(super) fn take_from(&mut self, line: &str) -> Option<String> {
        let start =
            pattern::compile(r#"(?:^|[^<])<<(-?) *(?:'(\w+)'|"(\w+)")(?:[ \t][^\n'"<\\]*)?\n"#).ok()?;
        let mut kept = String::new();
        let mut rest = Some(line).filter(|line| !line.contains(PLACEHOLDER))?;
        while let Some(found) = start.captures(rest) {
            let (head, tail) = rest.split_at(found.get(0)?.end());
            let tabs = !found.get(1)?.is_empty();
            let end = found.get(2).or(found.get(3))?.as_str();
            let trimmed = |line| if tabs { str::trim_start_matches(line, '\t') } else { line };
            // In a substitution, bash also ends the text at `EOF)`.
            let ends = |line: &str| {
                line.strip_prefix(end)
                    .is_some_and(|more| more.is_empty() || more == "\n" || more.contains(')'))
            };
            let lines: Vec<_> = tail.split_inclusive('\n').take_while(|line| !ends(trimmed(line))).collect();
            let length = lines.iter().map(|line| line.len()).sum();
            kept += head;
            rest = tail.get(length..)?;
            kept += &format!("{PLACEHOLDER}{}\n", self.taken.len());
            self.taken.push((end.into(), lines.into_iter().map(trimmed).collect(), false));
        }
        Some(kept + rest)
    }

    /// The text of a here-document that the parser has found.
    pub(super) fn text(&mut self, document: &ast::IoHereDocument) -> String {
        let number = document.doc.value.trim().strip_prefix(PLACEHOLDER).and_then(|rest| rest.parse().ok());
        match number.and_then(|number: usize| self.taken.get_mut(number)) {
            Some((end, text, confirmed)) if end == document.here_end.value.trim_matches(['\'', '"']) => {
                *confirmed = true;
                text.clone()
            }
            _ => document.doc.value.clone(),
        }
    }

    /// Whether the parser found every placeholder. If not, something was taken out that only looked like a
    /// here-document.
    pub(super) fn all_confirmed(&self) -> bool {
        self.taken.iter().all(|(_, _, confirmed)| *confirmed)
    }
}

/// Estimates the parser's stack use, as the length of plain text that would need as much. The parser
/// recurses, with large frames, at each keyword or bracket that opens a construct. Only the parser can tell
/// where one is closed, so all are counted.
pub(super) fn stack_cost(script: &str) -> usize {
    const OPENER_BYTES: usize = 64;
    let joined = script.replace("\\\n", "");
    let words = joined.split(|letter: char| letter.is_whitespace() || ";&|()<>`".contains(letter));
    let openers =
        words.filter(|word| super::is_listed(word, "! if while until for case select coproc function"));
    script.len().max((openers.count() + script.matches(['(', '[', '{']).count()) * OPENER_BYTES)
}

pub(super) fn parse(script: &str) -> Option<ast::Program> {
    // The parser panics on a number that overflows in these positions, and on an unclosed `<<E $(`.
    let fatal =
        pattern::compile(r"~[+-]?\d{10}|\d{10}[<>]|(\{|\.\.)[+-]?\d{19}|(^|[^<])<<[^<\n]+\$\([^)\n]*\n")
            .ok()?;
    if bracket_depth(script) > MAX_NESTING || !has_room_for(stack_cost(script)) || fatal.is_match(script) {
        return None;
    }
    Parser::new(script.as_bytes(), &ParserOptions::default()).parse_program().ok()
}
