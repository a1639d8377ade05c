//! What policies remember for a tenant, across its sessions.

use serde_json::Value;

use super::Pseudonyms;

/// Names one entry, one collection, or all of a tenant's state.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TenantStateId(pub String);

/// A version that changes with each write. Each collection and the whole state also have one, for rules that
/// read them whole.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Version {
    pub stamp: String,
    /// When an entry expires, in microseconds.
    pub until: Option<i64>,
}

pub(crate) struct TenantStateRow {
    pub tenant: TenantStateId,
    pub collection: TenantStateId,
    pub entry: TenantStateId,
    pub version: Version,
    /// The principal's pseudonym and the run that wrote the entry. Erasing either removes its key and value.
    pub principal: String,
    pub run: Option<String>,
    /// The collection's name, the key and the value.
    pub body: (String, String, Value),
}

impl TenantStateId {
    /// `path` is empty, a collection, or a collection and a key.
    pub(crate) fn of(pseudonyms: &Pseudonyms, tenant: &str, path: &[&str]) -> Self {
        Self(pseudonyms.keyed("tenant state", &[&[tenant], path].concat()))
    }
}

impl Version {
    pub(crate) fn has_expired(&self, now: i64) -> bool {
        self.until.is_some_and(|until| until <= now)
    }
}
