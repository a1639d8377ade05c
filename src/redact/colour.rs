//! Terminal escape sequences, which can appear in the middle of a secret or of the name before it.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::{built_in, substring};

pub(super) const ESCAPE: char = '\x1b';

/// A control sequence such as a colour, an operating system command such as a link, or a short escape.
static SEQUENCE: LazyLock<Regex> =
    LazyLock::new(|| built_in(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])"));

/// A text as a terminal would show it.
pub(super) struct Visible {
    pub text: String,
    /// For each sequence, where it was in `text`, and how many bytes have been taken out up to its end.
    removed: Vec<(usize, usize)>,
}

impl Visible {
    /// `None` if `original` has no escape sequences.
    pub(super) fn of(original: &str) -> Option<Self> {
        if !original.contains(ESCAPE) {
            return None;
        }
        let mut visible = Self { text: String::new(), removed: Vec::new() };
        let mut done = 0;
        for sequence in SEQUENCE.find_iter(original) {
            visible.text.push_str(substring(original, done..sequence.start()));
            done = sequence.end();
            visible.removed.push((visible.text.len(), done - visible.text.len()));
        }
        visible.text.push_str(substring(original, done..original.len()));
        Some(visible)
    }

    /// Where a part of the visible text is in the original, without the sequences on either side of it.
    pub(super) fn original(&self, range: Range<usize>) -> Range<usize> {
        let removed_before = |end: usize| {
            let count = self.removed.partition_point(|(place, _)| *place < end);
            self.removed.get(count.wrapping_sub(1)).map_or(0, |(_, bytes)| *bytes)
        };
        range.start + removed_before(range.start + 1)..range.end + removed_before(range.end)
    }
}
