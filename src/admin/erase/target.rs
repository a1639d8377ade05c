//! What an erasure or a legal hold is about.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::contract::text::{clipped, did_you_mean};
use crate::contract::{Error, Principal, Result};
use crate::gate::Gate;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "scope", rename_all = "snake_case")]
pub(crate) enum Target {
    Run {
        id: String,
    },
    Principal {
        tenant: String,
        id: String,
    },
    /// Without `principal`, this is the session with this name, whoever owns it.
    Session {
        tenant: String,
        principal: Option<String>,
        name: String,
    },
    /// A data subject, such as a customer. Each tool's `subjects` setting says which argument names one.
    Subject {
        tenant: String,
        kind: String,
        value: String,
    },
    Age {
        before: DateTime<Utc>,
    },
    All,
}

/// A legal hold, as it is stored. No erasure may remove anything of its target.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub id: String,
    pub target: Target,
    pub by: String,
    pub at: DateTime<Utc>,
    pub reason: String,
}

impl Target {
    pub(crate) fn principal(person: &Principal) -> Self {
        Self::Principal { tenant: person.tenant.clone(), id: person.id.clone() }
    }

    pub(super) fn person(&self) -> Option<Principal> {
        if let Self::Principal { tenant, id } = self { Some(Principal::new(id).tenant(tenant)) } else { None }
    }

    /// The `status` of its erasure's record.
    pub(super) fn scope(&self) -> &'static str {
        match self {
            Self::Run { .. } => "run",
            Self::Principal { .. } => "principal",
            Self::Session { .. } => "session",
            Self::Subject { .. } => "subject",
            Self::Age { .. } => "age",
            Self::All => "all",
        }
    }

    /// Refuses a kind of subject that no tool declares. It would match nothing, and so silently erase or hold
    /// nothing.
    pub(in crate::admin) fn check(&self, gate: &Gate) -> Result<()> {
        let Self::Subject { kind, .. } = self else { return Ok(()) };
        let rules = gate.rules();
        let kinds: Vec<_> =
            rules.catalog().specs().flat_map(|spec| spec.subjects.keys()).map(String::as_str).collect();
        if kinds.contains(&kind.as_str()) {
            return Ok(());
        }
        let (kind, hint) = (clipped(kind, 80), did_you_mean(kind, kinds));
        Err(Error::config(format!(
            r#"no tool declares the subject `{kind}`, as in subjects = {{ {kind} = "args.{kind}" }}{hint}"#
        )))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run { id } => write!(formatter, "the run {id}"),
            Self::Principal { tenant, id } => write!(formatter, "the principal {id} of the tenant {tenant}"),
            Self::Session { tenant, name, .. } => {
                write!(formatter, "the session {name} of the tenant {tenant}")
            }
            Self::Subject { tenant, kind, value } => {
                write!(formatter, "the {kind} {value} of the tenant {tenant}")
            }
            Self::Age { before } => {
                write!(formatter, "the time before {}", before.format("%Y-%m-%d %H:%M UTC"))
            }
            Self::All => formatter.write_str("the whole log"),
        }
    }
}
