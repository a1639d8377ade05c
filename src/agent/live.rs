//! A reply's text and thinking, on their way out as they arrive.

use std::sync::Mutex;

use crate::contract::lock;
use crate::model::Delta;
use crate::redact::{MaskedStream, Redactor};

pub(super) struct Live<'a, Show> {
    /// For the thinking, and for the text.
    masks: Option<Mutex<(MaskedStream<'a>, MaskedStream<'a>)>>,
    show: Show,
}

impl<'a, Show: Fn(Delta<'_>)> Live<'a, Show> {
    pub(super) fn new(redactor: Option<&'a Redactor>, show: Show) -> Self {
        Self { masks: redactor.map(|redactor| Mutex::new((redactor.stream(), redactor.stream()))), show }
    }

    pub(super) fn push(&self, delta: Delta<'_>) {
        let Some(masks) = &self.masks else { return (self.show)(delta) };
        let (thoughts, words) = &mut *lock(masks);
        match delta {
            Delta::Thinking(piece) => (self.show)(Delta::Thinking(&thoughts.push(piece))),
            Delta::Text(piece) => {
                (self.show)(Delta::Thinking(&thoughts.rest_of_sentence()));
                (self.show)(Delta::Text(&words.push(piece)));
            }
        }
    }

    /// Shows what was held back, once the whole reply has come.
    pub(super) fn finish(&self) {
        let Some(masks) = &self.masks else { return };
        let (thoughts, words) = &mut *lock(masks);
        (self.show)(Delta::Thinking(&thoughts.finish()));
        (self.show)(Delta::Text(&words.finish()));
    }
}
