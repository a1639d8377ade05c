//! Marking what the user says, what the model reads, and what it writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::fields::{self, each_leaf};
use super::marker::Marker;
use super::{
    Marks, PRIVATE_READ, READ_TOO_MUCH, UNTRUSTED_READ, UNTRUSTED_RUN, USER_RUN, USER_SPOKE, WROTE_TOO_MUCH,
    names, trace, words,
};
use crate::contract::limits::{MARKED_BYTES, MARKS, TRUSTED_VALUE_BYTES};
use crate::contract::{Effect, Result, ToolSpec, Trust};
use crate::gate::judge::Evaluation;
use crate::ledger::MarkClass::{self, Approved, Flag, Trusted, Untrusted, User, Written};
use crate::ledger::{MarkSet, Origin};
use crate::machine::{Learned, SessionNews};

/// Each author's part of a result is saved as its own row. Past this many authors, a part is saved with no
/// author.
const AUTHORS_PER_RESULT: usize = 24;

/// The pieces of text to be marked for one message, result or call, up to the size limits.
#[derive(Default)]
struct Pieces {
    /// Each piece, with the author of the text in which it first appeared.
    found: BTreeMap<String, Option<Arc<str>>>,
    /// The author of the text that is being added.
    author: Option<Arc<str>>,
    bytes: usize,
    overflowed: bool,
}

impl Pieces {
    fn add(&mut self, text: &str, cut: impl FnOnce(&str) -> Vec<String>) {
        let room = MARKED_BYTES.saturating_sub(self.bytes);
        let mut kept = text;
        if text.len() > room {
            // Cut at whitespace, because half a word would be marked as a different word.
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
            self.found.entry(piece).or_insert_with(|| self.author.clone());
        }
    }

    fn add_untrusted(&mut self, text: &str) {
        self.add(text, |text| words::pieces(text, UNTRUSTED_RUN));
    }

    fn in_class(&self, class: MarkClass) -> impl Iterator<Item = (MarkClass, &str)> {
        self.found.keys().map(move |piece| (class, piece.as_str()))
    }

    fn written_by(&self, author: Option<&str>) -> impl Iterator<Item = (MarkClass, &str)> {
        let theirs = self.found.iter().filter(move |(_, by)| by.as_deref() == author);
        theirs.map(|(piece, _)| (Untrusted, piece.as_str()))
    }

    /// The pieces that a tool could echo back after it was given `args`.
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

impl Marker<'_> {
    /// Marks that the model has been shown `text`, which an outsider could have written.
    pub(crate) fn untrusted(&self, text: &str, origin: &Origin) -> Option<Arc<MarkSet>> {
        self.session.as_ref()?;
        let mut pieces = Pieces::default();
        pieces.add_untrusted(text);
        self.read(origin, &pieces, &[], [UNTRUSTED_READ])
    }

    /// The marks of a text that the model has read, except for the parts that have an author.
    fn read<'t>(
        &self,
        origin: &Origin,
        untrusted: &'t Pieces,
        trusted: &'t [String],
        flags: impl IntoIterator<Item = &'static str>,
    ) -> Option<Arc<MarkSet>> {
        let addresses = untrusted.found.keys().chain(trusted);
        let names: Vec<_> = addresses.flat_map(|address| names::of_address(self, address)).collect();
        let flags = flags.into_iter().chain(untrusted.overflowed.then_some(READ_TOO_MUCH));
        let texts = (untrusted.written_by(None))
            .chain(trusted.iter().map(|value| (Trusted, value.as_str())))
            .chain(names.iter().map(|piece| (Untrusted, piece.as_str())))
            .chain(flags.map(|flag| (Flag, flag)));
        self.set(origin, texts)
    }

    /// Marks that the model has been shown private data.
    pub(crate) fn private(&self, origin: &Origin) -> Option<Arc<MarkSet>> {
        self.set(origin, [(Flag, PRIVATE_READ)])
    }

    /// Marks that the user has said each of `texts`.
    pub(crate) fn user_said<'t>(&self, texts: impl IntoIterator<Item = &'t str>) -> Learned {
        let user_said: Vec<String> =
            texts.into_iter().filter(|_| self.session.is_some()).map(String::from).collect();
        let marks = user_said.iter().filter(|_| self.is_traced).filter_map(|text| {
            let mut pieces = Pieces::default();
            pieces.add(text, |text| [words::pieces(text, USER_RUN), names::of_user(text)].concat());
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

/// Marks what a call writes to another system. This happens before the call is sent, because it may take
/// effect without ever releasing a result.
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
    let written = Pieces::echoes_of(args);
    let texts = written.in_class(Written).chain(written.overflowed.then_some((Flag, WROTE_TOO_MUCH)));
    Ok(Learned::marks(marks.marker.set(&Origin::new(&tool.name, call), texts)))
}

/// Marks the sensitive values of a call that has run with a person's approval.
pub(in crate::gate) fn of_approved(
    evaluation: &Evaluation<'_>,
    origin: &Origin,
    args: &Value,
) -> Option<Arc<MarkSet>> {
    let tool = evaluation.rules.catalog.find(&origin.tool).ok()?;
    let pieces = trace::approved_pieces(&tool.spec, args);
    let marker = evaluation.gate.marker(&evaluation.actor.scope);
    marker.set(origin, pieces.iter().map(|piece| (Approved, piece.as_str())))
}

/// Marks a result that the model is about to read. No field of a failed result is trusted.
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
    let mut trusted = Vec::new();
    let mut rest = Pieces::default();
    match fields::parse(trust.format, text) {
        None => rest.add_untrusted(text),
        Some(parsed) => {
            let echoes = Pieces::echoes_of(args);
            let has_trusted_fields = !trust.trusted.is_empty() || !trust.trusted_lists.is_empty();
            let vouches = !failed
                && !echoes.overflowed
                && has_trusted_fields
                && !Marks::load(evaluation, [])?.flag(WROTE_TOO_MUCH);
            let candidates = sort_fields(&trust, &parsed, vouches, &mut rest);
            // A value that the agent itself has sent out could be coming back under a trusted name.
            let skeletons: Vec<_> = candidates.iter().map(|value| words::skeleton(value)).collect();
            let wanted = skeletons.iter().map(|skeleton| (Written, skeleton.as_str()));
            let written = (!skeletons.is_empty()).then(|| Marks::load(evaluation, wanted)).transpose()?;
            for (value, skeleton) in candidates.into_iter().zip(&skeletons) {
                let was_written =
                    written.as_ref().is_some_and(|marks| marks.find(Written, skeleton).is_some());
                if was_written || echoes.found.contains_key(skeleton) {
                    rest.add_untrusted(&value);
                } else {
                    trusted.push(value);
                }
            }
        }
    }
    // A `closed` declaration may be wrong, so such a result is marked too, except for the parts that repeat
    // the call's arguments.
    if trust.closed {
        let mut own_words = Pieces::default();
        each_leaf(args, &mut |leaf| own_words.add_untrusted(leaf.text));
        rest.found.retain(|piece, _| !own_words.found.contains_key(piece));
        // Otherwise one long result would make every later value suspect.
        rest.overflowed = false;
    }

    let marker = evaluation.gate.marker(&evaluation.actor.scope);
    let flags = [(trust.private, PRIVATE_READ), (!trust.closed, UNTRUSTED_READ)];
    let flags = flags.into_iter().filter_map(|(is_raised, flag)| is_raised.then_some(flag));
    let mut learned = Learned::marks(marker.read(origin, &rest, &trusted, flags));
    for author in rest.found.values().flatten().collect::<BTreeSet<_>>() {
        let origin = Origin { author: author.to_string(), ..origin.clone() };
        learned.marks.extend(marker.set(&origin, rest.written_by(Some(author))));
    }
    Ok(learned)
}

/// Returns the values of a result's trusted fields if `vouches` is set, and adds everything else to `rest`.
fn sort_fields(trust: &Trust, result: &Value, vouches: bool, rest: &mut Pieces) -> BTreeSet<String> {
    let mut candidates = BTreeSet::new();
    let authors = authors(trust, result);
    each_leaf(result, &mut |leaf| {
        let is_at = |paths: &[String]| vouches && paths.iter().any(|path| leaf.is_at(path));
        let is_value = |text: &str| text.len() <= TRUSTED_VALUE_BYTES && !text.contains('\n');
        let values = match () {
            () if is_at(&trust.trusted_lists) => words::listed(leaf.text).collect(),
            () if is_at(&trust.trusted) => vec![leaf.text],
            () => Vec::new(),
        };
        if !values.is_empty()
            && values.iter().all(|value| is_value(value))
            && candidates.len() + values.len() <= MARKS
        {
            candidates.extend(values.into_iter().map(words::normal));
        } else {
            let record = (0..leaf.path.len()).find_map(|depth| authors.get(leaf.path.get(..depth)?));
            rest.author = record.cloned();
            rest.add_untrusted(leaf.text);
        }
    });
    rest.author = None;
    candidates
}

/// The author of each record of a result, by the record's path.
fn authors(trust: &Trust, result: &Value) -> BTreeMap<Vec<String>, Arc<str>> {
    let mut authors = BTreeMap::new();
    let mut distinct = BTreeSet::new();
    let Some(path) = &trust.author else { return authors };
    each_leaf(result, &mut |leaf| {
        if leaf.is_at(path)
            && leaf.text.len() <= TRUSTED_VALUE_BYTES
            && let Some(((_, record), address)) = leaf.path.split_last().zip(words::only_address(leaf.text))
            && (distinct.len() < AUTHORS_PER_RESULT || distinct.contains(&address))
        {
            authors.insert(record.to_vec(), address.as_str().into());
            distinct.insert(address);
        }
    });
    authors
}
