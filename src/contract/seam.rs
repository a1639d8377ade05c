use std::fmt;

use serde::{Deserialize, Serialize};

/// One of the five places where policies are consulted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Seam {
    /// Before a request goes to the model.
    BeforeModel,
    /// Before the model's reply is shown or acted on.
    AfterModel,
    /// Before a tool runs.
    BeforeTool,
    /// Before a tool's result goes to the model.
    AfterTool,
    /// After something was recorded. It has no vote.
    OnEvent,
}

impl Seam {
    /// Every seam, in the order that a step meets them.
    pub(crate) const ALL: [Self; 5] =
        [Self::BeforeModel, Self::AfterModel, Self::BeforeTool, Self::AfterTool, Self::OnEvent];

    /// The name used in Rego packages and in the log.
    pub fn name(self) -> &'static str {
        match self {
            Self::BeforeModel => "before_model",
            Self::AfterModel => "after_model",
            Self::BeforeTool => "before_tool",
            Self::AfterTool => "after_tool",
            Self::OnEvent => "on_event",
        }
    }
}

impl fmt::Display for Seam {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// What the policies decided. Later variants are stricter.
///
/// There will be no others, so that code which acts on a verdict needs no default case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Go ahead.
    Allow,
    /// Wait for a person.
    Pause,
    /// Refuse.
    Deny,
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Allow => "allow",
            Self::Pause => "pause",
            Self::Deny => "deny",
        })
    }
}
