//! Everything that verdicts depend on besides their input, kept in the store under its digest.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::contract::text::without_bom;
use crate::contract::{Seam, json};
use crate::redact;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Bundle {
    pub sources: Vec<Source>,
    /// What Rego sees under `data`.
    pub data: Data,
    pub tools: BTreeMap<String, ToolShape>,
    pub budgets: Vec<String>,
    /// The roles, and the names of the attributes, that declared principals have.
    pub roles: BTreeSet<String>,
    pub attrs: BTreeSet<String>,
    /// The policies that are recorded but not enforced.
    pub shadow: BTreeSet<String>,
    /// The names and seams of the Rust policies, whose code cannot be kept.
    pub native: BTreeMap<String, Vec<Seam>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redact: Option<redact::Settings>,
    #[serde(skip_serializing_if = "Semantics::is_first")]
    pub semantics: Semantics,
    /// The names of the budgets that have an account for each key.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub budgets_by_key: BTreeSet<String>,
}

/// The data files as one object. Parsed, it can be a hundred times their size, so copies of a bundle share it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Data(Arc<Value>);

impl Data {
    pub(crate) fn change<T>(&mut self, change: impl FnOnce(&mut Map<String, Value>) -> T) -> T {
        let value = Arc::make_mut(&mut self.0);
        let mut fields = if let Value::Object(fields) = value.take() { fields } else { Map::new() };
        let outcome = change(&mut fields);
        *value = fields.into();
        outcome
    }
}

impl From<Value> for Data {
    fn from(value: Value) -> Self {
        Self(Arc::new(value))
    }
}

impl Default for Data {
    fn default() -> Self {
        Value::Object(Map::new()).into()
    }
}

impl Deref for Data {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

/// The version of the rules by which a bundle's Rego is evaluated. A logged bundle keeps the version that
/// decided with it, so that its verdicts replay.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Semantics(u32);

impl Semantics {
    /// Before this version, arithmetic was in binary floating point.
    pub(crate) const EXACT_DECIMALS: Self = Self(1);
    /// Before this version, only the undefined values on a list were faults, statements could run out of
    /// their written order, and globs, regular expressions and some builtins differed from OPA's.
    pub(crate) const UNDEFINED_IS_A_FAULT: Self = Self(2);
    pub(crate) const LATEST: Self = Self::UNDEFINED_IS_A_FAULT;

    fn is_first(&self) -> bool {
        *self == Self::default()
    }
}

/// One Rego file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Source {
    pub path: String,
    pub text: String,
}

/// The part of a tool's definition that shapes a policy's input, or that a replay needs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolShape {
    pub parameters: Option<Value>,
    /// The JSON Schema of the facts about each argument.
    pub facts: BTreeMap<String, Value>,
    /// The arguments that make up its business key. Left out when empty, so that such a bundle keeps its digest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<String>,
    /// The arguments that an approval is not bound to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub no_effect: Vec<String>,
    /// The JSON Schema of the result of each of its look-ups, where that has one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lookups: BTreeMap<String, Option<Value>>,
}

impl Source {
    /// Removes a byte order mark and normalises line endings, so that a file's digest does not depend on the
    /// editor that saved it.
    pub(crate) fn new(path: impl Into<String>, text: &str) -> Self {
        Self { path: path.into(), text: without_bom(text).replace("\r\n", "\n").replace('\r', "\n") }
    }

    /// Whether only `policy test` and `policy check` load it.
    pub(crate) fn is_test(&self) -> bool {
        self.path.ends_with("_test.rego")
    }
}

impl Bundle {
    pub(super) fn source_bytes(&self) -> usize {
        self.sources.iter().map(|source| source.text.len()).sum()
    }

    /// The SHA-256 of the bundle's text, and that text.
    pub(crate) fn sealed(&self) -> (String, String) {
        let mut sorted = Self { data: Data::default(), ..self.clone() };
        sorted.sources.sort();
        let rest = json::of(&sorted);
        let fields = rest.as_object().into_iter().flatten();
        let text = json::canonical_object(
            fields.map(|(name, field)| (name, if name == "data" { &*self.data } else { field })),
        );
        (hex::encode(Sha256::digest(&text)), text)
    }
}
