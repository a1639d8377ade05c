//! The marker that replaces a masked value, and how to recognise one in an agent's arguments.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{built_in, substring};

const LABEL_BYTES: usize = 32;
/// How much of the line, on either side of a marker, is read to tell how the marker is used.
const CONTEXT_BYTES: usize = 60;

static MARKER: LazyLock<Regex> =
    LazyLock::new(|| built_in(&format!(r"\[masked:[a-z0-9_-]{{1,{LABEL_BYTES}}}\]")));

/// One marker in some text.
pub(crate) struct MarkerUse<'a> {
    pub marker: &'a str,
    /// The word before the marker on its line, or an empty string.
    pub lead: &'a str,
    /// Whether the marker is a word in a sentence, rather than an assigned value.
    pub in_sentence: bool,
}

pub(super) fn of(label: &str) -> String {
    format!("[masked:{label}]")
}

pub(super) fn is_label(name: &str) -> bool {
    let marker = of(name);
    MARKER.find(&marker).is_some_and(|found| found.len() == marker.len())
}

/// Whether `range` lies within a marker. Text passes several seams, and must not be masked twice.
pub(super) fn covers(text: &str, range: &Range<usize>) -> bool {
    let start = text.floor_char_boundary(range.start.saturating_sub(CONTEXT_BYTES));
    let near = substring(text, start..text.ceil_char_boundary(range.start + CONTEXT_BYTES));
    MARKER
        .find_iter(near)
        .any(|marker| start + marker.start() <= range.start && range.end <= start + marker.end())
}

/// Every marker in the strings and keys of `value`.
pub(crate) fn marker_uses(value: &Value) -> Vec<MarkerUse<'_>> {
    match value {
        Value::String(text) => in_text(text).collect(),
        Value::Array(items) => items.iter().flat_map(marker_uses).collect(),
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, field)| in_text(key).chain(marker_uses(field))).collect()
        }
        _ => Vec::new(),
    }
}

fn in_text(text: &str) -> impl Iterator<Item = MarkerUse<'_>> {
    MARKER.find_iter(text).map(|marker| {
        let (start, end) = (marker.start(), marker.end());
        let before = substring(text, text.floor_char_boundary(start.saturating_sub(CONTEXT_BYTES))..start);
        let before = before.rsplit('\n').next().unwrap_or_default().trim_end_matches(['"', '\'', '`', '(']);
        let after = substring(text, end..text.ceil_char_boundary(end + CONTEXT_BYTES))
            .lines()
            .next()
            .unwrap_or_default();
        let lead = before.split_whitespace().next_back().unwrap_or_default();
        let is_word = |word: &&str| {
            let letters = word.trim_end_matches(['.', ',', ':', '!', '?']);
            !letters.is_empty() && letters.chars().all(char::is_alphabetic)
        };
        let words = before.split_whitespace().chain(after.split_whitespace()).filter(is_word).count();
        let is_apart = before.is_empty() || before.ends_with(' ');
        MarkerUse {
            marker: marker.as_str(),
            lead,
            in_sentence: words >= 3 && is_apart && !lead.ends_with('='),
        }
    })
}
