//! Turning a piece of text into a mark: a keyed digest that is specific to one session.

use crate::ledger::{Mark, MarkClass, Pseudonyms};

/// Makes the marks of one session. It hashes on the caller's thread, and a command saves the sets.
pub(crate) struct Marker<'a> {
    pseudonyms: &'a Pseudonyms,
    pub(super) session: Option<String>,
    /// Whether any tool declares something about provenance.
    pub(super) is_traced: bool,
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
}
