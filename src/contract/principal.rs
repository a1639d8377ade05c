use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The person or service that an agent acts for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Principal {
    /// Unique within the tenant.
    pub id: String,
    /// What policies and approval rules test.
    pub roles: Vec<String>,
    /// `"default"` unless set. Business keys and approvals never cross tenants.
    pub tenant: String,
    /// Anything else that policies should know.
    pub attrs: Map<String, Value>,
    /// How the identity was established.
    pub identity: Identity,
}

/// How a principal's identity was established.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Identity {
    /// Someone who can open the store said so.
    Asserted,
    /// The caller checked a credential.
    Authenticated,
}

impl Principal {
    /// An asserted principal with no roles, in the default tenant.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            roles: Vec::new(),
            tenant: "default".into(),
            attrs: Map::new(),
            identity: Identity::Asserted,
        }
    }

    /// Adds a role.
    #[must_use]
    pub fn role(mut self, role: impl Into<String>) -> Self {
        self.roles.push(role.into());
        self
    }

    /// Sets the tenant.
    #[must_use]
    pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
        self.tenant = tenant.into();
        self
    }

    /// Sets an attribute.
    #[must_use]
    pub fn attr(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.attrs.insert(name.into(), value.into());
        self
    }

    /// Says that the calling program checked this principal's credential.
    #[must_use]
    pub fn authenticated(mut self) -> Self {
        self.identity = Identity::Authenticated;
        self
    }

    /// Whether the principal has `role`.
    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|held| held == role)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.id == other.id && self.tenant == other.tenant
    }
}
