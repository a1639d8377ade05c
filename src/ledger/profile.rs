//! Who answers for an agent, whether it may still work, and with what.

use std::collections::BTreeSet;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::Deserialize;

/// An agent's status and permissions. The gate refuses anything outside them, whatever policies allow.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct AgentProfile {
    pub(crate) owner: String,
    pub(crate) version: String,
    pub(crate) status: AgentStatus,
    pub(crate) expires: Option<DateTime<Utc>>,
    /// `None` for any.
    pub(crate) models: Option<BTreeSet<String>>,
    pub(crate) tools: Option<BTreeSet<String>>,
}

/// Where an agent is in its life.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AgentStatus {
    /// It may work.
    #[default]
    Active,
    /// It is refused for now.
    Suspended,
    /// It is refused for good.
    Retired,
}

/// What an agent is about to use.
#[derive(Clone, Copy)]
pub(crate) enum Using<'a> {
    Model(&'a str),
    Tool(&'a str),
}

impl AgentProfile {
    /// Names who answers for the agent.
    pub fn owner(self, owner: impl Into<String>) -> Self {
        Self { owner: owner.into(), ..self }
    }

    /// Sets the agent's version, which policies see and the log keeps.
    pub fn version(self, version: impl Into<String>) -> Self {
        Self { version: version.into(), ..self }
    }

    /// Sets whether the agent may work. The default is [`AgentStatus::Active`].
    pub fn status(self, status: AgentStatus) -> Self {
        Self { status, ..self }
    }

    /// Refuses the agent from this time on.
    pub fn expires(self, expires: DateTime<Utc>) -> Self {
        Self { expires: Some(expires), ..self }
    }

    /// Permits only these models, by name.
    pub fn models(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { models: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Permits only these tools. Each still needs a policy's grant.
    pub fn tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tools: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    pub(crate) fn permits(&self, using: Using<'_>) -> bool {
        let (listed, name) = match using {
            Using::Model(name) => (&self.models, name),
            Using::Tool(name) => (&self.tools, name),
        };
        listed.as_ref().is_none_or(|listed| listed.contains(name))
    }

    /// Why the agent called `id` may not go on, if it may not.
    pub(crate) fn objection(&self, id: &str, using: Option<Using<'_>>, now: DateTime<Utc>) -> Option<String> {
        let problem = match (self.status, self.expires, using) {
            (AgentStatus::Retired, ..) => "is retired".into(),
            (AgentStatus::Suspended, ..) => "is suspended".into(),
            (_, Some(expires), _) if now >= expires => {
                format!("expired at {}", expires.to_rfc3339_opts(SecondsFormat::Secs, true))
            }
            (.., Some(using @ Using::Model(name))) if !self.permits(using) => {
                format!("may not use the model {name}")
            }
            (.., Some(using @ Using::Tool(name))) if !self.permits(using) => format!("may not use {name}"),
            _ => return None,
        };
        Some(format!("the agent {id} {problem}"))
    }
}
