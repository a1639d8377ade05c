//! Lenient access to a provider's JSON, which keeps the text of tool arguments as it was written.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::contract::json;

/// The members of a JSON object. One that is missing, null or of another type reads as empty.
#[derive(Default)]
pub(super) struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    pub(super) fn of(text: &'a str) -> Self {
        let mut members: BTreeMap<String, &RawValue> = serde_json::from_str(text).unwrap_or_default();
        members.retain(|_, value| value.get() != "null");
        Self(members)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(super) fn raw(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).map(|value| value.get())
    }

    pub(super) fn text(&self, key: &str) -> String {
        self.read(key).unwrap_or_default()
    }

    pub(super) fn number(&self, key: &str) -> Option<u64> {
        self.read(key).or_else(|| self.text(key).parse().ok())
    }

    pub(super) fn object(&self, key: &str) -> Self {
        self.raw(key).map(Self::of).unwrap_or_default()
    }

    pub(super) fn objects(&self, key: &str) -> Vec<Self> {
        let items: Vec<&RawValue> = self.read(key).unwrap_or_default();
        items.into_iter().map(|item| Self::of(item.get())).collect()
    }

    /// Parses a member, if it is shallow enough to be stored and read back.
    pub(super) fn value(&self, key: &str) -> Option<Value> {
        json::parse_rounding(self.raw(key)?).ok()
    }

    /// A string member's content, or the source text of any other member, including duplicate keys.
    pub(super) fn arguments(&self, key: &str) -> String {
        self.read(key).unwrap_or_else(|| self.raw(key).unwrap_or_default().to_owned())
    }

    fn read<T: Deserialize<'a>>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.raw(key)?).ok()
    }
}
