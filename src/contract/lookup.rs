//! A look-up as a tool declares it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A `read` tool that the gate runs before it decides on a call. Rules read its result, and the model does not.
///
/// ```
/// use seamgate::{Lookup, Tool};
///
/// let order = Lookup::new("get_order").arg("id", "args.order");
/// let refund = Tool::declared("refund", "Refunds an order").lookup("order", order);
/// ```
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Lookup {
    pub(crate) tool: String,
    /// For each argument of `tool`, the path of its value.
    #[serde(default)]
    pub(crate) args: BTreeMap<String, String>,
}

impl Lookup {
    /// Runs the tool called `tool`, whose effect must be [`Effect::Read`](super::Effect::Read).
    pub fn new(tool: impl Into<String>) -> Self {
        Self { tool: tool.into(), args: BTreeMap::new() }
    }

    /// Gives that tool the argument `name`. Its value is at a dotted `path` that starts with `args`,
    /// `principal`, or `lookups` and the name of another look-up.
    pub fn arg(mut self, name: impl Into<String>, path: impl Into<String>) -> Self {
        self.args.insert(name.into(), path.into());
        self
    }

    /// The names of the look-ups whose results it needs.
    pub(crate) fn needs(&self) -> impl Iterator<Item = &str> {
        self.args.values().filter_map(|path| path.strip_prefix("lookups.")?.split('.').next())
    }
}
