//! Converts only the parts of the input that a rule can read, since the cost of conversion grows with the
//! number of nodes.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use regorus::Value;
use serde_json::Value as Json;

use crate::contract::lock;

/// A shorter text is quicker to copy than to look up.
const SHARED_TEXT_BYTES: usize = 256;

#[derive(Default)]
pub(in crate::policy) enum Reads {
    #[default]
    Whole,
    /// Only these fields are read. Each has its name as an interpreter value, and what is read below it.
    Fields(BTreeMap<String, (Value, Reads)>),
}

/// A cache for one input, of the parts that have been converted and of the values of helpers. Each entry is
/// keyed by the address of the part or the helper.
#[derive(Default, Clone)]
pub(in crate::policy) struct Converted(Arc<Mutex<HashMap<usize, Value>>>);

impl Reads {
    /// What the guards of a hardened rule read, even if the rule as written reads nothing.
    pub(super) fn by_guards() -> Self {
        let mut reads = Self::Fields(BTreeMap::new());
        reads.add(&["tool".into(), "name".into()]);
        reads
    }

    pub(super) fn add(&mut self, path: &[String]) {
        match (path.split_first(), self) {
            (None, reads) => *reads = Self::Whole,
            (Some((name, rest)), Self::Fields(fields)) => {
                let unread = || (name.as_str().into(), Self::Fields(BTreeMap::new()));
                fields.entry(name.clone()).or_insert_with(unread).1.add(rest);
            }
            (Some(_), Self::Whole) => {}
        }
    }

    /// The parts of `document` that are read, in the interpreter's form.
    pub(in crate::policy) fn convert(&self, document: &Json, converted: &Converted) -> Value {
        let (Self::Fields(fields), Json::Object(object)) = (self, document) else {
            return converted.whole(document);
        };
        let mut read = BTreeMap::new();
        for (name, (key, reads)) in fields {
            read.extend(object.get(name).map(|field| (key.clone(), reads.convert(field, converted))));
        }
        read.into()
    }
}

impl Converted {
    pub(super) fn helper(&self, address: usize) -> Option<Value> {
        lock(&self.0).get(&address).cloned()
    }

    pub(super) fn keep_helper(&self, address: usize, value: Value) {
        lock(&self.0).insert(address, value);
    }

    pub(super) fn whole(&self, part: &Json) -> Value {
        match part {
            Json::Null | Json::Bool(_) | Json::Number(_) => convert(part),
            Json::String(text) if text.len() < SHARED_TEXT_BYTES => convert(part),
            _ => {
                lock(&self.0).entry(std::ptr::from_ref(part).addr()).or_insert_with(|| convert(part)).clone()
            }
        }
    }
}

/// Converts by reference. regorus's own conversion consumes its argument, and so would need a copy.
pub(in crate::policy) fn convert(value: &Json) -> Value {
    match value {
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
        Json::Object(fields) => {
            let fields = fields.iter().map(|(name, field)| (name.as_str().into(), convert(field)));
            fields.collect::<BTreeMap<Value, _>>().into()
        }
        scalar => scalar.clone().into(),
    }
}
