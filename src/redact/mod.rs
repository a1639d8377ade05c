//! Finding secrets and personal data in text, and putting a marker in their place.

mod assignments;
mod colour;
mod detector;
mod marker;
mod personal;
mod secrets;
mod settings;
mod stream;
mod structured;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::OnceLock;

use detector::Detector;
pub(crate) use marker::{MarkerUse, marker_uses};
use regex::Regex;
use regex_automata::hybrid::dfa::DFA;
pub(crate) use settings::Settings;
pub use settings::{Redaction, Sensitive};
pub(crate) use stream::MaskedStream;

use crate::contract::{Error, Result, pattern};

/// The label of every kind of secret.
const SECRET: &str = "secret";

pub(crate) struct Redactor {
    pub settings: Settings,
    detectors: Vec<&'static Detector>,
    /// The user's own patterns, by name.
    patterns: Vec<(String, Regex)>,
    /// One DFA for all the patterns, which is built when text is first streamed.
    stream_dfa: OnceLock<Option<DFA>>,
}

impl Redactor {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let compile = |(name, text): (&String, &String)| {
            let mistake = |problem| Error::config(format!("`redact.patterns.{name}`: {problem}"));
            if !marker::is_label(name) {
                return Err(mistake("a name is up to 32 lower-case letters, digits, `_` and `-`".into()));
            }
            Ok((name.clone(), Regex::clone(&*pattern::compile(text).map_err(mistake)?)))
        };
        let detectors = |kind: &Sensitive| match kind {
            Sensitive::Secrets => secrets::DETECTORS.iter().collect(),
            Sensitive::Cards => vec![&*personal::CARD],
            Sensitive::Ibans => vec![&*personal::IBAN],
            Sensitive::Ssns => vec![&*personal::SSN],
            Sensitive::Emails => vec![&*personal::EMAIL],
            Sensitive::Phones => vec![&*personal::PHONE],
            Sensitive::Personal => {
                use personal::{CARD, EMAIL, IBAN, PHONE, SSN};
                vec![&*CARD, &*IBAN, &*SSN, &*EMAIL, &*PHONE]
            }
        };
        Ok(Self {
            detectors: settings.kinds.iter().flat_map(detectors).collect(),
            patterns: settings.patterns.iter().map(compile).collect::<Result<_>>()?,
            settings: settings.clone(),
            stream_dfa: OnceLock::new(),
        })
    }

    /// The ranges of `text` to mask, each with its label.
    fn find(&self, text: &str) -> Vec<(Range<usize>, &str)> {
        let mut found: Vec<(Range<usize>, &str)> = Vec::new();
        for detector in &self.detectors {
            found.extend(detector.find(text).into_iter().map(|range| (range, detector.label)));
        }
        if self.masks_secrets() {
            found.extend(assignments::find(text).into_iter().map(|range| (range, SECRET)));
        }
        for (name, pattern) in &self.patterns {
            found.extend(pattern.find_iter(text).map(|hit| (hit.range(), name.as_str())));
        }
        found.retain(|(range, _)| {
            !range.is_empty()
                && !self.is_excepted(substring(text, range.clone()))
                && !marker::covers(text, range)
        });
        found
    }

    /// `text` with a marker for each thing found, or `None` if there is nothing.
    pub(crate) fn mask_text(&self, text: &str) -> Option<String> {
        let mut found = self.find(text);
        if let Some(visible) = colour::Visible::of(text) {
            let shown = self.find(&visible.text);
            found.extend(shown.into_iter().map(|(range, label)| (visible.original(range), label)));
        }
        found.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));

        let mut masked = String::new();
        let mut done = 0;
        for (range, label) in found {
            if range.start >= done {
                masked.push_str(substring(text, done..range.start));
                masked.push_str(&marker::of(label));
            }
            done = done.max(range.end);
        }
        (done > 0).then(|| masked + substring(text, done..text.len()))
    }

    fn masks_secrets(&self) -> bool {
        self.settings.kinds.contains(&Sensitive::Secrets)
    }

    fn is_excepted(&self, value: &str) -> bool {
        self.settings.except.contains(value)
    }
}

fn substring(text: &str, range: Range<usize>) -> &str {
    text.get(range).unwrap_or_default()
}

/// Compiles one of this module's own patterns, in which classes are ASCII.
#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests compile each one")]
fn built_in(text: &str) -> Regex {
    Regex::clone(&pattern::compile(text).expect("a built-in pattern is valid"))
}
