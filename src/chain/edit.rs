use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::contract::Seam;

/// A change that a policy proposes to the value at a seam.
///
/// A path starts at the policy's input and is separated by dots: `args.amount`,
/// `result.json.rows.0.ssn`. A `*` stands for every element or field.
#[derive(Debug, Clone, PartialEq)]
pub struct Edit {
    pub(crate) path: Vec<String>,
    pub(crate) change: Change,
    pub(crate) policy: String,
    pub(crate) rule: String,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Change {
    MaskAll,
    MaskText(String),
    MaskPattern(String),
    Remove,
    Cap(f64),
    Set(Value),
}

/// An edit as the log keeps it: without the text that it masked.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct EditNote {
    pub change: String,
    pub path: String,
    pub policy: String,
    pub rule: String,
}

impl Edit {
    /// Replaces every string and number at or below `path` with `[masked]`.
    pub fn mask(path: &str) -> Self {
        Self::dotted(path, Change::MaskAll)
    }

    /// Masks `text` wherever it occurs in a string at or below `path`.
    pub fn mask_text(path: &str, text: impl Into<String>) -> Self {
        Self::dotted(path, Change::MaskText(text.into()))
    }

    /// Masks each match of the regular expression `pattern` in a string at or below `path`.
    pub fn mask_pattern(path: &str, pattern: impl Into<String>) -> Self {
        Self::dotted(path, Change::MaskPattern(pattern.into()))
    }

    /// Removes a field, or an element of an array.
    pub fn remove(path: &str) -> Self {
        Self::dotted(path, Change::Remove)
    }

    /// Lowers a number to `max`, or cuts a string or an array to that length.
    pub fn cap(path: &str, max: impl Into<f64>) -> Self {
        Self::dotted(path, Change::Cap(max.into()))
    }

    /// Sets a value. Two policies that set one path differently deny.
    pub fn set(path: &str, value: impl Into<Value>) -> Self {
        Self::dotted(path, Change::Set(value.into()))
    }

    fn dotted(path: &str, change: Change) -> Self {
        Self::new(path.split('.').map(String::from).collect(), change)
    }

    pub(crate) fn new(path: Vec<String>, change: Change) -> Self {
        Self { path, change, policy: String::new(), rule: String::new() }
    }

    pub(super) fn sign(&mut self, policy: &str) {
        self.policy = policy.into();
        if self.rule.is_empty() {
            self.rule = policy.into();
        }
    }

    pub(super) fn note(&self) -> EditNote {
        let change = match self.change {
            Change::MaskAll | Change::MaskText(_) | Change::MaskPattern(_) => "mask",
            Change::Remove => "remove",
            Change::Cap(_) => "cap",
            Change::Set(_) => "set",
        };
        EditNote {
            change: change.into(),
            path: self.path.join("."),
            policy: self.policy.clone(),
            rule: self.rule.clone(),
        }
    }
}

/// Refuses a path that policies may not edit at `seam`, such as the principal.
pub(crate) fn editable(seam: Seam, path: &[String]) -> Result<(), String> {
    let roots: &[&str] = match seam {
        Seam::BeforeModel => &[
            "request.system",
            "request.messages.*.text",
            "request.tools",
            "request.temperature",
            "request.max_output_tokens",
        ],
        Seam::AfterModel => &["response.text", "response.thinking", "response.tool_calls.*.args"],
        Seam::BeforeTool => &["args"],
        Seam::AfterTool => &["result.text", "result.json"],
        Seam::OnEvent => &[],
    };
    let within = |root: &&str| {
        let mut parts = path.iter();
        root.split('.').all(|wanted| parts.next().is_some_and(|part| wanted == "*" || part == wanted))
    };
    if roots.iter().any(within) {
        return Ok(());
    }
    Err(format!(
        "`{}` cannot be edited at {seam}; a path there starts with `{}`",
        path.join("."),
        roots.join("`, `")
    ))
}
