//! Masks text that arrives in pieces. Text is released between words, at points where no pattern is partway
//! through a match, so the pieces add up to what masking the whole text would give.

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};

use super::{Redactor, assignments, colour};

const CACHE_BYTES: usize = 32 * 1024 * 1024;
const WORD_BYTES: usize = 16;

pub(crate) struct MaskedStream<'a> {
    redactor: &'a Redactor,
    held: String,
    /// `None` if the patterns are too complex for the DFA, or the text has had an escape sequence, which
    /// could split a match. All text is then held until the end.
    partial_matches: Option<PartialMatches<'a>>,
}

/// The matches that have begun, and have neither failed nor ended.
struct PartialMatches<'a> {
    stream_dfa: &'a DFA,
    cache: Cache,
    states: Vec<LazyStateID>,
    previous: Option<u8>,
}

impl Redactor {
    pub(crate) fn stream(&self) -> MaskedStream<'_> {
        let partial_matches =
            self.stream_dfa.get_or_init(|| self.build_stream_dfa()).as_ref().map(|stream_dfa| {
                PartialMatches {
                    stream_dfa,
                    cache: stream_dfa.create_cache(),
                    states: Vec::new(),
                    previous: None,
                }
            });
        MaskedStream { redactor: self, held: String::new(), partial_matches }
    }

    fn build_stream_dfa(&self) -> Option<DFA> {
        let assignments = self.masks_secrets().then(assignments::reach);
        let built_in = self.detectors.iter().map(|detector| &detector.pattern).chain(&assignments);
        let all = built_in.chain(self.patterns.iter().map(|(_, pattern)| pattern));
        // Clearing the cache would invalidate the saved state ids, so a full cache is an error.
        let config = DFA::config()
            .match_kind(MatchKind::All)
            .cache_capacity(CACHE_BYTES)
            .minimum_cache_clear_count(Some(0));
        DFA::builder()
            .configure(config)
            .build_many(&all.map(|pattern| pattern.as_str()).collect::<Vec<_>>())
            .ok()
    }
}

impl MaskedStream<'_> {
    /// Takes the next piece, and returns the masked text that can be shown now.
    pub(crate) fn push(&mut self, piece: &str) -> String {
        let mut free = 0;
        for character in piece.chars() {
            self.held.push(character);
            let Some(partial_matches) = &mut self.partial_matches else { continue };
            if character == colour::ESCAPE
                || character
                    .encode_utf8(&mut [0; 4])
                    .bytes()
                    .try_for_each(|byte| partial_matches.advance(byte))
                    .is_none()
            {
                self.partial_matches = None;
            } else if partial_matches.states.is_empty()
                && (character.is_whitespace() || !character.is_ascii())
            {
                free = self.held.len();
            }
        }
        self.release(free)
    }

    /// Releases the held text if it is only the last word of a sentence. This is for a stream that may have
    /// ended.
    pub(crate) fn rest_of_sentence(&mut self) -> String {
        let word = self.held.trim_end().strip_suffix(['.', '!', '?']);
        let is_plain = |word: &str| word.chars().all(char::is_alphanumeric);
        self.release(if self.held.len() <= WORD_BYTES && word.is_some_and(is_plain) {
            self.held.len()
        } else {
            0
        })
    }

    /// Releases the remaining text, once the reply is complete.
    pub(crate) fn finish(&mut self) -> String {
        self.release(self.held.len())
    }

    fn release(&mut self, length: usize) -> String {
        if length == 0 {
            return String::new();
        }
        let free: String = self.held.drain(..length).collect();
        self.redactor.mask_text(&free).unwrap_or(free)
    }
}

impl PartialMatches<'_> {
    fn advance(&mut self, byte: u8) -> Option<()> {
        let here = start::Config::new().anchored(Anchored::Yes).look_behind(self.previous.replace(byte));
        self.states.push(self.stream_dfa.start_state(&mut self.cache, &here).ok()?);
        for state in &mut self.states {
            *state = self.stream_dfa.next_state(&mut self.cache, *state, byte).ok()?;
        }
        self.states.retain(|state| !state.is_dead());
        self.states.sort_unstable();
        self.states.dedup();
        Some(())
    }
}
