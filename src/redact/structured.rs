//! Masks JSON text in place, so that its shape, key order and spacing are preserved.

use std::sync::LazyLock;

use regex::Regex;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Redactor, SECRET, assignments, built_in, marker, secrets, substring};

/// JSON nested inside JSON strings is parsed to this depth. Anything deeper is treated as plain text.
const NESTING: usize = 4;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| built_in(r#""(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*|[{}]"#));

/// The scanner's state within one JSON object.
#[derive(Default)]
struct ObjectState {
    /// The latest key. It names the elements of an array too.
    key: String,
    /// The name that the object gives to its `value`, as in `{"name": "DB_PASSWORD", "value": …}`.
    subject: String,
    masked_keys: usize,
}

impl Redactor {
    /// Like [`Self::mask_text`], but text that is a JSON object or array stays one.
    pub(crate) fn mask(&self, text: &str) -> Option<String> {
        self.mask_nested(text, NESTING)
    }

    fn mask_nested(&self, text: &str, depth: usize) -> Option<String> {
        let may_be_json = depth > 0 && text.trim_start().starts_with(['{', '[']);
        if !may_be_json || serde_json::from_str::<IgnoredAny>(text).is_err() {
            return self.mask_text(text);
        }
        // A private key may be given as an array of lines.
        let blocks = if self.masks_secrets() { secrets::KEY_BLOCK.find(text) } else { Vec::new() };
        let mut blocks = blocks.into_iter().peekable();
        let mut masked = String::new();
        let mut done = 0;
        let mut place = ObjectState::default();
        let mut outer = Vec::new();
        for token in TOKEN.find_iter(text) {
            let value = match token.as_str() {
                "{" => {
                    outer.push(std::mem::take(&mut place));
                    continue;
                }
                "}" => {
                    place = outer.pop().unwrap_or_default();
                    continue;
                }
                // A number, or a string with half of a surrogate pair, is read as it is written.
                written => {
                    serde_json::from_str(written).unwrap_or_else(|_| written.trim_matches('"').to_owned())
                }
            };
            while blocks.next_if(|block| block.end <= token.start()).is_some() {}
            let replacement = if substring(text, token.end()..text.len()).trim_start().starts_with(':') {
                place.enter(value, self)
            } else if blocks.peek().is_some_and(|block| block.start < token.start())
                || place.hides(&value, self)
            {
                Some(marker::of(SECRET))
            } else {
                self.mask_nested(&value, depth - 1)
            };
            if let Some(replacement) = replacement {
                masked.push_str(substring(text, done..token.start()));
                masked.push_str(&Value::from(replacement).to_string());
                done = token.end();
            }
        }
        (done > 0).then(|| masked + substring(text, done..text.len()))
    }
}

impl ObjectState {
    /// Moves on to `key`, and returns its replacement if it must be masked. Masked keys are numbered, so that
    /// they stay distinct.
    fn enter(&mut self, key: String, redactor: &Redactor) -> Option<String> {
        let masked = redactor.mask_text(&key);
        self.key = key;
        self.masked_keys += usize::from(masked.is_some());
        masked.map(|key| if self.masked_keys > 1 { format!("{key} {}", self.masked_keys) } else { key })
    }

    /// Whether the name that `value` has in this object marks it as a secret.
    fn hides(&mut self, value: &str, redactor: &Redactor) -> bool {
        if ["name", "key"].iter().any(|key| self.key.eq_ignore_ascii_case(key)) {
            value.clone_into(&mut self.subject);
        }
        let name = if self.key.eq_ignore_ascii_case("value") { &self.subject } else { &self.key };
        redactor.masks_secrets() && assignments::is_secret_field(name, value) && !redactor.is_excepted(value)
    }
}
