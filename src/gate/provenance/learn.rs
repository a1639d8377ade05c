//! Marking what the user says, what the model reads, and what it writes.

use std::collections::BTreeSet;

use serde_json::Value;

use super::fields::{self, each_leaf};
use super::{
    FLAG, PRIVATE_READ, READ_TOO_MUCH, TRUSTED, UNTRUSTED, UNTRUSTED_READ, UNTRUSTED_RUN, USER, USER_RUN,
    USER_SPOKE, WRITTEN, WROTE_TOO_MUCH, words,
};
use crate::contract::limits::{MARKED_BYTES, MARKS, TRUSTED_VALUE_BYTES};
use crate::contract::{Effect, Result, ToolSpec};
use crate::gate::Work;
use crate::store::{Keep, Origin};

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

impl Work<'_> {
    /// Records that the model has been shown `text`, which an outsider could have written.
    pub(crate) fn note_untrusted(&self, text: &str, origin: &Origin) -> Result<()> {
        let mut pieces = Pieces::default();
        pieces.add_untrusted(text);
        self.save_untrusted(pieces, origin)
    }

    /// Records that the model has been shown private data.
    pub(crate) fn note_private(&self, origin: &Origin) -> Result<()> {
        self.save(FLAG, [PRIVATE_READ], origin)
    }

    pub(in crate::gate) fn mark_user_words(&self, text: &str) -> Result<()> {
        if self.marks().session.is_none() {
            return Ok(());
        }
        let mut pieces = Pieces::default();
        pieces.add(text, |text| words::pieces(text, USER_RUN));
        self.save(FLAG, [USER_SPOKE], &Origin::default())?;
        self.save(USER, pieces.found, &Origin::default())
    }

    /// Before a call is sent, since it may take effect with no result ever released.
    pub(in crate::gate) fn mark_arguments(&self, tool: &ToolSpec, call: &str, args: &Value) -> Result<()> {
        if tool.effect == Effect::Read || self.marks().session.is_none() || !self.exposure()?.untrusted {
            return Ok(());
        }
        let (written, origin) =
            (Pieces::echoes_of(args), Origin { tool: tool.name.clone(), call: call.into() });
        self.save(FLAG, written.overflowed.then_some(WROTE_TOO_MUCH), &origin)?;
        self.save(WRITTEN, written.found, &origin)
    }

    /// For a result that the model is about to read. A failure vouches for nothing.
    pub(in crate::gate) fn mark_result(
        &self,
        origin: &Origin,
        args: &Value,
        text: &str,
        failed: bool,
    ) -> Result<()> {
        let marks = self.marks();
        if marks.session.is_none() {
            return Ok(());
        }
        let tool = self.gate.rules().catalog.find(&origin.tool);
        let trust = tool.map(|tool| tool.spec.trust.clone()).unwrap_or_default();
        if trust.private {
            self.note_private(origin)?;
        }
        let Some(parsed) = fields::parse(trust.format, text) else {
            return if trust.closed { Ok(()) } else { self.note_untrusted(text, origin) };
        };

        let echoes = Pieces::echoes_of(args);
        let vouches = !failed && !echoes.overflowed && !marks.flag(WROTE_TOO_MUCH)?;
        let (mut candidates, mut rest) = (BTreeSet::new(), Pieces::default());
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
        let mut trusted = Vec::new();
        for value in candidates {
            let skeleton = words::skeleton(&value);
            if !echoes.found.contains(&skeleton) && marks.find(WRITTEN, &skeleton)?.is_none() {
                trusted.push(value);
            } else if !trust.closed {
                rest.add_untrusted(&value);
            }
        }
        self.save(TRUSTED, trusted, origin)?;
        if trust.closed { Ok(()) } else { self.save_untrusted(rest, origin) }
    }

    fn save_untrusted(&self, pieces: Pieces, origin: &Origin) -> Result<()> {
        self.save(
            FLAG,
            [UNTRUSTED_READ].into_iter().chain(pieces.overflowed.then_some(READ_TOO_MUCH)),
            origin,
        )?;
        self.save(UNTRUSTED, pieces.found, origin)
    }

    fn save(
        &self,
        class: &str,
        texts: impl IntoIterator<Item = impl AsRef<str>>,
        origin: &Origin,
    ) -> Result<()> {
        // Untrusted content gains nothing by being repeated somewhere more respectable.
        let keep = if class == TRUSTED { Keep::Latest } else { Keep::First };
        self.as_owner(|owner| self.tx.save_marks(owner, class, texts, origin, keep))
    }
}
