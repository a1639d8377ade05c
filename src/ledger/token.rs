//! A bearer token for the server. Only a digest of its secret is kept.

use std::collections::BTreeSet;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TokenScope {
    /// Uses the seams.
    Agent,
    /// Acts for any name in its tenant.
    Delegate,
    /// Does that, and may say what roles and attributes they have.
    Vouch,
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
}

impl TokenScope {
    /// Whether it is for overseeing agents, and so never an agent's.
    pub(crate) fn is_for_people(self) -> bool {
        !matches!(self, Self::Agent | Self::Delegate | Self::Vouch)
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
        if oversees && acts {
            Some("an agent's token cannot also approve, audit, operate or span tenants; make two tokens")
        } else if acts && !self.scopes.contains(&TokenScope::Agent) {
            Some("only an agent's token acts for others; add the scope `agent`")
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
