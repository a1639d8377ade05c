//! Marking what the user says, what the model reads, and what it writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::fields::{self, each_leaf};
use super::{
    Marks, PRIVATE_READ, READ_TOO_MUCH, UNTRUSTED_READ, UNTRUSTED_RUN, USER_RUN, USER_SPOKE, WROTE_TOO_MUCH,
    words,
};
use crate::contract::limits::{MARKED_BYTES, MARKS, TRUSTED_VALUE_BYTES};
use crate::contract::{Effect, Result, ToolSpec};
use crate::gate::judge::Evaluation;
use crate::ledger::MarkClass::{self, Flag, Trusted, Untrusted, User, Written};
use crate::ledger::{Mark, MarkSet, Origin, Pseudonyms};
use crate::machine::{Learned, SessionNews};

/// Makes the marks of one session. It hashes on the caller's thread, and a command saves the sets.
pub(crate) struct Marker<'a> {
    pseudonyms: &'a Pseudonyms,
    session: Option<String>,
    /// Whether any tool declares something about provenance.
    is_traced: bool,
}

/// The pieces of one message, result or call, as far as the limits go.
#[derive(Default)]
struct Pieces {
    found: BTreeSet<String>,
    bytes: usize,
    overflowed: bool,
}

impl Pieces {
    fn add(&mut self, text: &str, cut: impl FnOnce(&str) -> Vec<String>) {
        let room = MARKED_BYTES.saturating_sub(self.bytes);
        let mut kept = text;
        if text.len() > room {
            // At a space, since half a word is another word.
            let start = text.get(..text.floor_char_boundary(room)).unwrap_or_default();
            kept = start.trim_end_matches(|letter: char| !letter.is_whitespace());
            self.overflowed = true;
        }
        self.bytes += text.len().max(1);
        if kept.is_empty() {
            return;
        }
        for piece in cut(kept) {
            if self.found.len() >= MARKS {
                (self.overflowed, self.bytes) = (true, MARKED_BYTES);
                break;
            }
            self.found.insert(piece);
        }
    }

    fn add_untrusted(&mut self, text: &str) {
        self.add(text, |text| words::pieces(text, UNTRUSTED_RUN));
    }

    /// The pieces as untrusted content, with the flags that reading them raises.
    fn as_untrusted(&self) -> impl Iterator<Item = (MarkClass, &str)> {
        let flags = [UNTRUSTED_READ].into_iter().chain(self.overflowed.then_some(READ_TOO_MUCH));
        flags.map(|flag| (Flag, flag)).chain(self.in_class(Untrusted))
    }

    fn in_class(&self, class: MarkClass) -> impl Iterator<Item = (MarkClass, &str)> {
        self.found.iter().map(move |piece| (class, piece.as_str()))
    }

    /// What could come back from a tool that was given `args`.
    fn echoes_of(args: &Value) -> Self {
        let mut echoes = Self::default();
        each_leaf(args, &mut |leaf| {
            if !leaf.path.is_empty() {
                echoes.add(leaf.text, |text| words::storable(text).map(words::skeleton).collect());
            }
        });
        echoes
    }
}

impl<'a> Marker<'a> {
    pub(super) fn new(pseudonyms: &'a Pseudonyms, session: Option<String>, is_traced: bool) -> Self {
        Self { pseudonyms, session, is_traced }
    }

    pub(super) fn traced_session(&self) -> Option<&str> {
        self.session.as_deref().filter(|_| self.is_traced)
    }

    pub(super) fn mark(&self, class: MarkClass, text: &str) -> Option<Mark> {
        Some(class.mark(self.pseudonyms.digest("mark", &[self.session.as_deref()?, text])))
    }

    /// That the model has been shown `text`, which an outsider could have written.
    pub(crate) fn untrusted(&self, text: &str, origin: &Origin) -> Option<Arc<MarkSet>> {
        self.session.as_ref()?;
        let mut pieces = Pieces::default();
        pieces.add_untrusted(text);
        self.set(origin, pieces.as_untrusted())
    }

    /// That the model has been shown private data.
    pub(crate) fn private(&self, origin: &Origin) -> Option<Arc<MarkSet>> {
        self.set(origin, [(Flag, PRIVATE_READ)])
    }

    /// That the user has said each of `texts`.
    pub(crate) fn user_said<'t>(&self, texts: impl IntoIterator<Item = &'t str>) -> Learned {
        let user_said: Vec<String> =
            texts.into_iter().filter(|_| self.session.is_some()).map(String::from).collect();
        let marks = user_said.iter().filter(|_| self.is_traced).filter_map(|text| {
            let mut pieces = Pieces::default();
            pieces.add(text, |text| words::pieces(text, USER_RUN));
            self.set(&Origin::default(), pieces.in_class(User).chain([(Flag, USER_SPOKE)]))
        });
        Learned { marks: marks.collect(), news: SessionNews { tool_ran: None, user_said } }
    }

    fn set<'t>(
        &self,
        origin: &Origin,
        texts: impl IntoIterator<Item = (MarkClass, &'t str)>,
    ) -> Option<Arc<MarkSet>> {
        let mut marks: Vec<_> =
            texts.into_iter().filter_map(|(class, text)| self.mark(class, text)).collect();
        marks.sort_unstable();
        marks.dedup();
        (!marks.is_empty()).then(|| Arc::new(MarkSet { origin: origin.clone(), marks }))
    }
}

/// Marked before a call is sent, since it may take effect with no result ever released.
pub(in crate::gate) fn of_arguments(
    evaluation: &mut Evaluation<'_>,
    tool: &ToolSpec,
    call: &str,
    args: &Value,
) -> Result<Learned> {
    if tool.effect == Effect::Read || !evaluation.rules.catalog.traces() {
        return Ok(Learned::default());
    }
    let marks = Marks::load(evaluation, [])?;
    if marks.marker.traced_session().is_none() || !marks.exposure().untrusted {
        return Ok(Learned::default());
    }
    let (written, origin) = (Pieces::echoes_of(args), Origin { tool: tool.name.clone(), call: call.into() });
    let texts = written.in_class(Written).chain(written.overflowed.then_some((Flag, WROTE_TOO_MUCH)));
    Ok(Learned::marks(marks.marker.set(&origin, texts)))
}

/// For a result that the model is about to read. A failure vouches for nothing.
pub(in crate::gate) fn of_result(
    evaluation: &mut Evaluation<'_>,
    origin: &Origin,
    args: &Value,
    text: &str,
    failed: bool,
) -> Result<Learned> {
    if !evaluation.rules.catalog.traces() || evaluation.actor.session.is_none() {
        return Ok(Learned::default());
    }
    let trust =
        evaluation.rules.catalog.find(&origin.tool).map(|tool| tool.spec.trust.clone()).unwrap_or_default();
    let (mut trusted, mut rest) = (Vec::new(), Pieces::default());
    match fields::parse(trust.format, text) {
        None if trust.closed => {}
        None => rest.add_untrusted(text),
        Some(parsed) => {
            let (echoes, mut candidates) = (Pieces::echoes_of(args), BTreeSet::new());
            let vouches = !failed
                && !echoes.overflowed
                && !trust.trusted.is_empty()
                && !Marks::load(evaluation, [])?.flag(WROTE_TOO_MUCH);
            each_leaf(&parsed, &mut |leaf| {
                let is_a_value = leaf.text.len() <= TRUSTED_VALUE_BYTES && !leaf.text.contains('\n');
                if vouches
                    && is_a_value
                    && candidates.len() < MARKS
                    && trust.trusted.iter().any(|path| leaf.is_at(path))
                {
                    candidates.insert(words::normal(leaf.text));
                } else if !trust.closed {
                    rest.add_untrusted(leaf.text);
                }
            });
            // A value that the agent itself has sent out could be coming back under a trusted name.
            let skeletons: Vec<_> = candidates.iter().map(|value| words::skeleton(value)).collect();
            let wanted = skeletons.iter().map(|skeleton| (Written, skeleton.as_str()));
            let written = (!skeletons.is_empty()).then(|| Marks::load(evaluation, wanted)).transpose()?;
            for (value, skeleton) in candidates.into_iter().zip(&skeletons) {
                let was_written =
                    written.as_ref().is_some_and(|marks| marks.find(Written, skeleton).is_some());
                if !was_written && !echoes.found.contains(skeleton) {
                    trusted.push(value);
                } else if !trust.closed {
                    rest.add_untrusted(&value);
                }
            }
        }
    }
    let texts = trusted.iter().map(|value| (Trusted, value.as_str()));
    let texts = texts.chain(trust.private.then_some((Flag, PRIVATE_READ)));
    let texts = texts.chain(rest.as_untrusted().filter(|_| !trust.closed));
    Ok(Learned::marks(evaluation.gate.marker(&evaluation.actor.scope).set(origin, texts)))
}
