use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// A kind of value that [`Redaction`] can find.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Sensitive {
    /// Keys, tokens, private keys and passwords.
    Secrets,
    /// All of the kinds below.
    Personal,
    /// Payment card numbers.
    Cards,
    /// International bank account numbers.
    Ibans,
    /// US social security numbers.
    Ssns,
    /// Email addresses.
    Emails,
    /// Phone numbers, in international or North American form.
    Phones,
}

/// What is masked in tool results, and in what the model reads and says.
///
/// ```
/// use seamgate::{Harness, Redaction, Sensitive};
///
/// let redaction = Redaction::new([Sensitive::Secrets, Sensitive::Cards]).pattern("badge", r"EMP-\d{6}");
/// let builder = Harness::builder().redact(redaction);
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Redaction(pub(crate) Settings);

/// `[redact]`, which is also how a bundle keeps it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub kinds: BTreeSet<Sensitive>,
    pub patterns: BTreeMap<String, String>,
    pub except: BTreeSet<String>,
    pub may_quote: BTreeSet<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Redaction::new([Sensitive::Secrets]).0
    }
}

impl Redaction {
    /// Masks these `kinds`.
    pub fn new(kinds: impl IntoIterator<Item = Sensitive>) -> Self {
        let kinds = kinds.into_iter().collect();
        Self(Settings {
            kinds,
            patterns: BTreeMap::new(),
            except: BTreeSet::new(),
            may_quote: BTreeSet::new(),
        })
    }

    /// Also masks each match of the regular expression `pattern`, as `[masked:<name>]`.
    pub fn pattern(mut self, name: impl Into<String>, pattern: impl Into<String>) -> Self {
        self.0.patterns.insert(name.into(), pattern.into());
        self
    }

    /// Never masks exactly this `value`, such as a public address.
    pub fn except(mut self, value: impl Into<String>) -> Self {
        self.0.except.insert(value.into());
        self
    }

    /// Lets the arguments of `tool` hold markers, because it overwrites nothing.
    pub fn may_quote(mut self, tool: impl Into<String>) -> Self {
        self.0.may_quote.insert(tool.into());
        self
    }
}
