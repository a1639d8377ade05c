use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::limits::{MESSAGE_BULK, RESULT_BYTES};
use super::{Lookup, Trust, json};

/// What running a tool twice would do. It decides what happens after a crash.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Effect {
    /// Changes nothing, so it simply runs again.
    Read,
    /// Honours the idempotency key, so it is sent again under the same one.
    Idempotent,
    /// May change something each time, so it waits for a probe or a person.
    #[default]
    Write,
}

/// A tool's definition: what the model is told, and what the gate enforces.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ToolSpec {
    /// The name that models and policies use.
    pub name: String,
    /// What the tool does, for the model.
    pub description: String,
    /// The JSON Schema of its arguments, if it has one.
    pub parameters: Option<Value>,
    /// What running it twice would do.
    pub effect: Effect,
    /// The arguments that form its business key.
    pub key: Vec<String>,
    /// For each argument that is parsed for policies, the parser, such as `sql:sqlite`.
    pub facts: BTreeMap<String, String>,
    /// Where the call goes, such as a command line or URL. An approval is bound to it.
    pub(crate) target: String,
    #[serde(skip_serializing_if = "Trust::is_undeclared")]
    pub(crate) trust: Trust,
    /// The JSON Schema of its result, which is checked when it runs as a look-up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) returns: Option<Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) lookups: BTreeMap<String, Lookup>,
    /// For each kind of data subject, such as `customer`, the path of the value that names one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) subjects: BTreeMap<String, String>,
    /// The paths of the values that outlast an erasure.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) evidence: Vec<String>,
    /// The arguments that change nothing about what a call does.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) no_effect: Vec<String>,
}

impl ToolSpec {
    /// How the target of an MCP server's tool starts.
    pub(crate) const MCP_TARGET: &str = "mcp:";

    pub(crate) fn is_pinned(&self) -> bool {
        self.target.starts_with(Self::MCP_TARGET)
    }
}

/// What a tool returned.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolResult {
    /// What the model reads.
    pub text: String,
    /// Whether the tool ran to its end and reports a failure.
    pub is_error: bool,
    /// The parsed text if it is a JSON object or array, and null otherwise.
    pub json: Value,
}

impl ToolResult {
    /// A successful result.
    pub fn new(text: impl Into<String>) -> Self {
        let text = text.into();
        let json = is_structured(&text).then(|| json::parse_result(&text).ok()).flatten();
        Self { text, is_error: false, json: json.unwrap_or_default() }
    }

    /// The result of a tool that ran to its end and has bad news, such as failing tests.
    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::new(text) }
    }
}

fn is_structured(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
}

impl ToolResult {
    /// Returns this result, or an error result if it exceeds the size limits.
    pub(crate) fn within_limit(self) -> Self {
        // JSON with too many values is refused. If it were treated as plain text, it would bypass the rules
        // that read its fields.
        let bulk = is_structured(&self.text).then(|| MESSAGE_BULK.check(self.text.as_bytes()));
        let fault = match bulk {
            _ if self.text.len() > RESULT_BYTES => format!("is larger than {RESULT_BYTES} bytes"),
            Some(Err(held)) => format!("holds {held}"),
            _ => return self,
        };
        Self::error(format!("The tool ran, but its output {fault} and was dropped. Ask for less."))
    }
}

impl From<String> for ToolResult {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

impl From<&str> for ToolResult {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<Value> for ToolResult {
    fn from(value: Value) -> Self {
        match value {
            Value::String(text) => Self::new(text),
            other => Self::new(other.to_string()),
        }
    }
}

/// A tool's failure. Any error converts with `?`, and then means that the outcome is unknown.
#[derive(Debug, Clone, PartialEq)]
pub struct ToolError {
    pub(crate) message: String,
    pub(crate) did_not_happen: bool,
    /// The request for approval that a delegated agent is waiting for, part of the way through this call.
    pub(crate) waits_for: Option<String>,
}

impl ToolError {
    /// The call may or may not have taken effect.
    pub fn unknown(message: impl Into<String>) -> Self {
        Self { message: message.into(), did_not_happen: false, waits_for: None }
    }

    /// The call certainly had no effect, so its budget and business key are given back.
    pub fn did_not_happen(message: impl Into<String>) -> Self {
        Self { did_not_happen: true, ..Self::unknown(message) }
    }

    pub(crate) fn waiting(approval: String, message: String) -> Self {
        Self { waits_for: Some(approval), ..Self::unknown(message) }
    }

    /// A failure from before anything was sent.
    pub(crate) fn never_sent(error: impl ToString) -> Self {
        Self::did_not_happen(error.to_string())
    }
}

impl<E: std::error::Error> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self::unknown(error.to_string())
    }
}
