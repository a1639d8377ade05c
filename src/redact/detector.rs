//! A pattern that finds candidates, and a check that tells them from look-alikes.

use std::ops::Range;

use regex::Regex;

use super::{built_in, substring};

/// A rejected match up to this long is searched again from its second character. Doing so with
/// longer ones would take quadratic time.
const RETRIED_BYTES: usize = 64;

/// A match, with the text on either side. A check may look only at the word around `value`, since a stream is
/// split between words.
pub(super) struct Candidate<'a> {
    pub before: &'a str,
    pub value: &'a str,
    pub after: &'a str,
}

/// How many bytes of the candidate to mask, if any.
type Check = fn(&Candidate<'_>) -> Option<usize>;

pub(super) struct Detector {
    pub label: &'static str,
    /// If the pattern has a capture group, the group is the candidate.
    pub pattern: Regex,
    check: Check,
}

impl Candidate<'_> {
    pub(super) fn whole_if(&self, holds: bool) -> Option<usize> {
        holds.then_some(self.value.len())
    }
}

impl Detector {
    pub(super) fn new(label: &'static str, pattern: &str, check: Check) -> Self {
        Self { label, pattern: built_in(pattern), check }
    }

    pub(super) fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        let mut from = 0;
        while let Some(whole) = self.pattern.find_at(text, from) {
            let groups =
                (self.pattern.captures_len() > 1).then(|| self.pattern.captures_at(text, whole.start()));
            let hit = groups.flatten().and_then(|groups| groups.get(1)).unwrap_or(whole);
            let (before, after) = (substring(text, 0..hit.start()), substring(text, hit.end()..text.len()));
            from = match (self.check)(&Candidate { before, value: hit.as_str(), after }) {
                Some(length) => {
                    found.push(hit.start()..hit.start() + length);
                    hit.start() + length
                }
                None if whole.len() <= RETRIED_BYTES => text.ceil_char_boundary(whole.start() + 1),
                None => whole.end(),
            };
        }
        found
    }
}
