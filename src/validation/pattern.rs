//! Regular expressions in a schema.
//!
//! The validator's own search cannot be interrupted, and with a look-around it takes quadratic
//! time. So a long text first gets a dry run, on an engine that the meter can stop. If that ends in
//! time, the real search will take about as long. The verdict is always the validator's.

use std::sync::OnceLock;

use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson;

use super::meter;

/// On a text this short, the engine's own limit on backtracking bounds any search.
const SHORT_TEXT_BYTES: usize = 256;
/// A search that does not backtrack is quick on a text of this length too.
const SHORT_LINEAR_TEXT_BYTES: usize = 4096;
/// The `regex` crate's own limit, past which the validator cannot be using an automaton either.
const NFA_BYTES: usize = 10 << 20;

pub(super) struct Pattern {
    source: String,
    /// Compiled when the first long text is searched. Most patterns never see one.
    engine: OnceLock<Option<Engine>>,
}

enum Engine {
    /// One DFA for the pattern, or one for each of its leading look-aheads and one for the rest.
    Automata(Vec<DFA>),
    Backtracking(Box<fancy_regex::Regex>),
}

impl Pattern {
    pub(super) fn new(source: &str) -> Self {
        Self { source: source.into(), engine: OnceLock::new() }
    }

    /// Searches `text` under the meter, which stops the validation if the search takes longer than the time
    /// that is left.
    pub(super) fn dry_run(&self, text: &str) {
        meter::check_time();
        if text.len() <= SHORT_TEXT_BYTES {
            return;
        }
        match self.engine.get_or_init(|| Engine::new(&self.source)) {
            Some(Engine::Automata(_)) if text.len() <= SHORT_LINEAR_TEXT_BYTES => {}
            Some(Engine::Automata(automata)) => automata.iter().for_each(|dfa| walk(dfa, text)),
            Some(Engine::Backtracking(regex)) => drop(regex.is_match(&MeteredText(text))),
            // A pattern that is valid in a schema but compiles in neither engine only counts characters, like
            // `^.{1,999999}$`.
            None => {}
        }
    }
}

impl Engine {
    /// Translates and splits the pattern just as the validator does.
    fn new(source: &str) -> Option<Self> {
        let automaton = |part: &String| {
            DFA::builder()
                .configure(DFA::config().skip_cache_capacity_check(true))
                .thompson(thompson::Config::new().nfa_size_limit(Some(NFA_BYTES)))
                .build(&jsonschema_regex::to_rust_regex(part).ok()?)
                .ok()
        };
        let parts = jsonschema_regex::split_leading_lookaheads(source).unwrap_or_else(|| vec![source.into()]);
        parts.iter().map(automaton).collect::<Option<_>>().map(Self::Automata).or_else(|| {
            let regex = fancy_regex::Regex::new(&jsonschema_regex::to_rust_regex(source).ok()?).ok()?;
            Some(Self::Backtracking(regex.into()))
        })
    }
}

/// Feeds `text` to a lazy DFA until its answer is certain.
fn walk(dfa: &DFA, text: &str) {
    let mut cache = dfa.create_cache();
    let Ok(mut state) = dfa.start_state_forward(&mut cache, &text.into()) else { return };
    for chunk in text.as_bytes().chunks(SHORT_TEXT_BYTES) {
        meter::check_time();
        for byte in chunk {
            match dfa.next_state(&mut cache, state, *byte) {
                Ok(next) if !next.is_match() && !next.is_dead() => state = next,
                _ => return,
            }
        }
    }
}

/// A text that charges the meter for its whole length on each access. The backtracking engine asks for the
/// bytes again at each step, and may then scan them all.
struct MeteredText<'a>(&'a str);

impl fancy_regex::Input for MeteredText<'_> {
    type Match<'t>
        = ()
    where
        Self: 't;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn as_bytes(&self) -> &[u8] {
        meter::scan(self.0.len());
        self.0.as_bytes()
    }

    fn is_char_boundary(&self, index: usize) -> bool {
        self.0.is_char_boundary(index)
    }

    fn is_ascii(&self) -> bool {
        self.as_bytes().is_ascii()
    }

    fn prev_codepoint_ix(&self, index: usize) -> usize {
        meter::step(1);
        self.0.prev_codepoint_ix(index)
    }

    fn make_match(&self, _start: usize, _end: usize) {}

    fn advance_position(&self, index: usize) -> usize {
        self.0.advance_position(index)
    }
}
