//! Where values came from. What a session reads is kept as keyed digests, so that tracing a value
//! takes a few lookups however long the session is.
//!
//! Whatever carries text from one session to another asks [`Gate::exposure`] when it takes the text,
//! and marks it with [`Marker::untrusted`] and [`Marker::private`] when it hands it over.

mod fields;
mod learn;
mod marker;
mod names;
mod python;
mod trace;
mod words;

pub(super) use learn::{of_approved, of_arguments, of_result};
pub(crate) use marker::Marker;
use serde::{Deserialize, Serialize};
pub(super) use trace::add_to;

use super::judge::Evaluation;
use super::{Gate, Scope};
use crate::contract::Result;
use crate::ledger::{MarkClass, Origin};
use crate::machine::History;
use crate::store::SessionMarks;

// Flags: marks that state a fact about the whole session.
const USER_SPOKE: &str = "user spoke";
const UNTRUSTED_READ: &str = "untrusted read";
const PRIVATE_READ: &str = "private read";
/// The session read more than could be marked, so any value may come from untrusted content.
const READ_TOO_MUCH: &str = "read too much";
/// The session wrote more than could be marked, so any field of a result may be an echo of what it wrote.
const WROTE_TOO_MUCH: &str = "wrote too much";
const FLAGS: [&str; 5] = [USER_SPOKE, UNTRUSTED_READ, PRIVATE_READ, READ_TOO_MUCH, WROTE_TOO_MUCH];

/// The longest sequences of words that are marked. A longer value must match one such sequence at a time. A
/// match in the user's words confers trust, so it requires the longer sequence.
const USER_RUN: usize = 4;
const UNTRUSTED_RUN: usize = 2;

/// What a session has read.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Exposure {
    pub untrusted: bool,
    pub private: bool,
}

/// The requested marks of one session, and all of its flags. It is empty outside a session, and when no tool
/// declares anything about provenance.
struct Marks<'a> {
    marker: Marker<'a>,
    stored: SessionMarks,
    delegated: bool,
}

impl<'a> Marks<'a> {
    /// Looks up the `wanted` texts, which are then the only ones that can be found.
    fn load<'t>(
        evaluation: &mut Evaluation<'a>,
        wanted: impl IntoIterator<Item = (MarkClass, &'t str)>,
    ) -> Result<Self> {
        let store = evaluation.gate.store();
        let marker = evaluation.gate.marker(&evaluation.actor.scope);
        let mut stored = SessionMarks::default();
        if let Some(session) = marker.traced_session() {
            let wanted = wanted.into_iter().chain(FLAGS.map(|flag| (MarkClass::Flag, flag)));
            let mut wanted: Vec<_> = wanted.filter_map(|(class, text)| marker.mark(class, text)).collect();
            wanted.sort_unstable();
            wanted.dedup();
            // The version is read first, so that marks which arrive meanwhile make the decision stale.
            evaluation.session.history(History::MARKS_VERSION)?;
            stored = store.read_once(|tx| tx.marks(session, &wanted))?;
            // The index only speeds up later look-ups, so its failure must not lose a settlement.
            let _ = store.index_old_marks(&stored);
        }
        Ok(Self { marker, stored, delegated: evaluation.actor.scope.delegation.is_some() })
    }

    fn find(&self, class: MarkClass, text: &str) -> Option<&Origin> {
        self.stored.find(&self.marker.mark(class, text)?)
    }

    fn flag(&self, flag: &str) -> bool {
        self.find(MarkClass::Flag, flag).is_some()
    }

    fn exposure(&self) -> Exposure {
        // A task that was handed in from outside the session could have come from anywhere.
        let unknown = self.marker.traced_session().is_none() || (self.delegated && !self.flag(USER_SPOKE));
        Exposure {
            untrusted: unknown || self.flag(UNTRUSTED_READ),
            private: unknown || self.flag(PRIVATE_READ),
        }
    }
}

impl Gate {
    /// Whether a session has read untrusted or private content. If provenance is not tracked, both are
    /// assumed.
    pub(crate) fn exposure(&self, scope: &Scope) -> Result<Exposure> {
        Ok(Marks::load(&mut Evaluation::new(self, &self.actor(scope), None), [])?.exposure())
    }

    pub(crate) fn marker(&self, scope: &Scope) -> Marker<'_> {
        Marker::new(self.pseudonyms(), scope.session_key(self.pseudonyms()), self.rules().catalog.traces())
    }
}
