//! Masking text that arrives in pieces. It is let go between words, wherever no pattern is part of
//! the way through a match, so the pieces add up to what masking the whole would give.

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
    /// `None` if the patterns are too much to follow, or an escape sequence has come between their parts.
    /// Everything is then held until the end.
    attempts: Option<Attempts<'a>>,
}

/// The matches that have begun, and have neither failed nor ended.
struct Attempts<'a> {
    lookout: &'a DFA,
    cache: Cache,
    states: Vec<LazyStateID>,
    previous: Option<u8>,
}

impl Redactor {
    pub(crate) fn stream(&self) -> MaskedStream<'_> {
        let attempts = self.lookout.get_or_init(|| self.build_lookout()).as_ref().map(|lookout| Attempts {
            lookout,
            cache: lookout.create_cache(),
            states: Vec::new(),
            previous: None,
        });
        MaskedStream { redactor: self, held: String::new(), attempts }
    }

    fn build_lookout(&self) -> Option<DFA> {
        let assignments = self.masks_secrets().then(assignments::reach);
        let built_in = self.detectors.iter().map(|detector| &detector.pattern).chain(&assignments);
        let all = built_in.chain(self.patterns.iter().map(|(_, pattern)| pattern));
        // Clearing the cache would spoil the states that are kept, so a full one is an error.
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
    /// Takes the next piece, and gives what can be shown now.
    pub(crate) fn push(&mut self, piece: &str) -> String {
        let mut free = 0;
        for character in piece.chars() {
            self.held.push(character);
            let Some(attempts) = &mut self.attempts else { continue };
            if character == colour::ESCAPE
                || character
                    .encode_utf8(&mut [0; 4])
                    .bytes()
                    .try_for_each(|byte| attempts.advance(byte))
                    .is_none()
            {
                self.attempts = None;
            } else if attempts.states.is_empty() && (character.is_whitespace() || !character.is_ascii()) {
                free = self.held.len();
            }
        }
        self.release(free)
    }

    /// Gives what is held if it is only the last word of a sentence, for a stream that may be over.
    pub(crate) fn rest_of_sentence(&mut self) -> String {
        let word = self.held.trim_end().strip_suffix(['.', '!', '?']);
        let is_plain = |word: &str| word.chars().all(char::is_alphanumeric);
        self.release(if self.held.len() <= WORD_BYTES && word.is_some_and(is_plain) {
            self.held.len()
        } else {
            0
        })
    }

    /// Gives the rest, once there is a reply.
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

impl Attempts<'_> {
    fn advance(&mut self, byte: u8) -> Option<()> {
        let here = start::Config::new().anchored(Anchored::Yes).look_behind(self.previous.replace(byte));
        self.states.push(self.lookout.start_state(&mut self.cache, &here).ok()?);
        for state in &mut self.states {
            *state = self.lookout.next_state(&mut self.cache, *state, byte).ok()?;
        }
        self.states.retain(|state| !state.is_dead());
        self.states.sort_unstable();
        self.states.dedup();
        Some(())
    }
}
