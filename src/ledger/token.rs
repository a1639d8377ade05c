//! A bearer token for the server. Only a digest of its secret is kept.

use std::collections::BTreeSet;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Pseudonyms;
use crate::contract::Principal;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TokenScope {
    /// Uses the seams.
    Agent,
    /// Acts for any name in its tenant.
    Delegate,
    /// Acts for any name in its tenant, and may also assert that person's roles and attributes.
    Vouch,
    /// Starts runs of Seamgate's own agent, which spend the server's model key.
    Run,
    Approve,
    Audit,
    /// Resolves unknown outcomes, and sets halts.
    Operate,
    /// Is not confined to its tenant.
    Deployment,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Token {
    pub id: String,
    /// A name, whose roles are looked up in the configuration.
    pub principal: String,
    pub tenant: String,
    pub scopes: BTreeSet<TokenScope>,
    pub acts_for: BTreeSet<String>,
    pub created: DateTime<Utc>,
    pub expires: Option<DateTime<Utc>>,
    /// The agent that its calls are made as, if not the configuration's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
}

/// The token that a request came with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bearer {
    /// The id that records use for the token. It reveals nobody's name.
    pub id: String,
    /// The token's own principal. It is stored only where an erasure can remove it.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
}

impl Bearer {
    /// The id that the log uses for all of one principal's JWTs. A JWT's own id changes with each renewal.
    pub(crate) fn jwt_id(pseudonyms: &Pseudonyms, subject: &Principal) -> String {
        format!("jwt_{}", pseudonyms.principal(subject))
    }

    /// Whether `id` is valid as an agent's id. The characters are restricted because records and terminals
    /// show the id unescaped.
    pub(crate) fn is_agent_id(id: &str) -> bool {
        let is_allowed = |character: char| character.is_ascii_alphanumeric() || "_-.".contains(character);
        (1..=128).contains(&id.len()) && id.chars().all(is_allowed)
    }
}

impl TokenScope {
    /// Whether the scope is for overseeing agents, and so must never be given to an agent.
    pub(crate) fn is_for_people(self) -> bool {
        !matches!(self, Self::Agent | Self::Delegate | Self::Vouch | Self::Run)
    }
}

impl FromStr for TokenScope {
    type Err = serde_json::Error;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(word.into())
    }
}

impl Token {
    /// Why its scopes make no sense together, if they do not.
    pub(crate) fn flaw(&self) -> Option<&'static str> {
        let oversees = self.scopes.iter().any(|scope| scope.is_for_people());
        let acts = !self.acts_for.is_empty() || self.scopes.iter().any(|scope| !scope.is_for_people());
        if self.agent.as_deref().is_some_and(|id| !Bearer::is_agent_id(id)) {
            Some("an agent's id has up to 128 letters, digits, `_`, `-` and `.`")
        } else if self.agent.is_some() && !self.scopes.contains(&TokenScope::Agent) {
            Some("only an agent's token names an agent; leave out --agent, or use the scope `agent`")
        } else if oversees && acts {
            Some("an agent's token cannot also approve, audit, operate or span tenants; make two tokens")
        } else if acts && !self.scopes.contains(&TokenScope::Agent) {
            Some("only an agent's token acts for others or starts runs; add the scope `agent`")
        } else if self.scopes.iter().eq([&TokenScope::Deployment]) {
            Some("`deployment` only widens other scopes; add `audit` or `operate`")
        } else {
            None
        }
    }

    pub(crate) fn has_expired(&self, now: DateTime<Utc>) -> bool {
        self.expires.is_some_and(|expires| now >= expires)
    }
}
