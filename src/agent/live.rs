//! Streams a reply's text and thinking to the caller as they arrive, with secrets masked.

use std::sync::Mutex;

use crate::contract::lock;
use crate::model::Delta;
use crate::redact::{MaskedStream, Redactor};

pub(super) struct DeltaStream<'a, Show> {
    /// One masking stream for the thinking, and one for the text.
    masks: Option<Mutex<(MaskedStream<'a>, MaskedStream<'a>)>>,
    show: Show,
}

impl<'a, Show: Fn(Delta<'_>)> DeltaStream<'a, Show> {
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

    /// Shows whatever the masking streams still buffer. Call it once the whole reply has arrived.
    pub(super) fn finish(&self) {
        let Some(masks) = &self.masks else { return };
        let (thoughts, words) = &mut *lock(masks);
        (self.show)(Delta::Thinking(&thoughts.finish()));
        (self.show)(Delta::Text(&words.finish()));
    }
}
