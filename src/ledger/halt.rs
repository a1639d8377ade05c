//! The kill switch.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// What a halt stops.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "scope", content = "name", rename_all = "snake_case")]
#[non_exhaustive]
pub enum HaltTarget {
    /// Every agent that uses the store.
    All,
    /// The agent with this id.
    Agent(String),
    /// The principal with this id, in any tenant.
    Principal(String),
    /// The tool with this name.
    Tool(String),
}

/// A halt that is in force.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Halt {
    /// What [`Gate::lift_halt`](crate::Gate::lift_halt) takes. No later halt has the same.
    #[serde(default)]
    pub id: String,
    /// What it stops.
    #[serde(flatten)]
    pub target: HaltTarget,
    /// Who set it.
    pub by: String,
    /// When.
    pub at: DateTime<Utc>,
    /// Why, or an empty string. The model does not see it.
    pub reason: String,
}

/// A halt as the store keeps it.
#[derive(Debug, Clone)]
pub(crate) struct HaltRow {
    /// A digest of the target and the operator, so that a halt replaces only that operator's earlier one.
    pub key: String,
    pub halt: Halt,
}

impl fmt::Display for HaltTarget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => formatter.write_str("everything"),
            Self::Agent(id) => write!(formatter, "the agent {id}"),
            Self::Principal(id) => write!(formatter, "the principal {id}"),
            Self::Tool(name) => write!(formatter, "the tool {name}"),
        }
    }
}
