//! Reading one mapping of a scenario file strictly. Errors are text, to which callers add the place.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::contract::json;
use crate::contract::text::{clipped, did_you_mean};

pub(super) struct Fields(Map<String, Value>);

impl Fields {
    pub(super) fn new(value: Value, keys: &[&str]) -> Result<Self, String> {
        let Value::Object(fields) = value else {
            return Err(format!("expected the keys {}, but found {}", listed(keys), json::type_name(&value)));
        };
        for (key, value) in &fields {
            one_of("key", key, keys)?;
            if value.is_null() {
                return Err(format!("`{key}` has no value; give it one, or remove it"));
            }
        }
        Ok(Self(fields))
    }

    pub(super) fn value(&mut self, key: &str) -> Option<Value> {
        self.0.remove(key)
    }

    /// `shape` describes a `T` to someone who wrote something else.
    pub(super) fn take<T: DeserializeOwned>(&mut self, key: &str, shape: &str) -> Result<Option<T>, String> {
        let read = |value| serde_json::from_value(value).map_err(|_| format!("`{key}` must be {shape}"));
        self.value(key).map(read).transpose()
    }

    pub(super) fn text(&mut self, key: &str) -> Result<Option<String>, String> {
        self.take(key, "text; put it in quotes")
    }

    /// One text, or a list of them.
    pub(super) fn texts(&mut self, key: &str) -> Result<Option<Vec<String>>, String> {
        if let Some(single @ Value::String(_)) = self.0.get_mut(key) {
            *single = Value::Array(vec![single.take()]);
        }
        self.take(key, "text or a list of texts; put numbers in quotes")
    }

    pub(super) fn word(&mut self, key: &str, words: &[&str]) -> Result<Option<String>, String> {
        let word: Option<String> = self.take(key, &format!("one of {}", listed(words)))?;
        word.iter().try_for_each(|word| one_of(key, word, words))?;
        Ok(word)
    }
}

/// Refuses a `word` that is not `known`, with the nearest one or else all of them.
pub(super) fn one_of(what: &str, word: &str, known: &[&str]) -> Result<(), String> {
    if known.contains(&word) {
        return Ok(());
    }
    let hint = match did_you_mean(word, known.iter().copied()) {
        _ if known.is_empty() => "; none is declared".into(),
        hint if hint.is_empty() => format!("; use one of {}", listed(known)),
        hint => hint,
    };
    Err(format!("unknown {what} `{}`{hint}", clipped(word, 80)))
}

pub(super) fn listed(words: &[&str]) -> String {
    words.iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}
