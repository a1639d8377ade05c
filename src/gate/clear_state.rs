//! What an operator can do to a tenant's state: read it, and clear entries of it.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Gate, Scope};
use crate::audit::Kind;
use crate::contract::{Principal, Result};
use crate::store::TenantStatePart;

/// The entries of one collection that are to be cleared.
#[derive(Serialize, Deserialize)]
pub(crate) struct ClearState {
    pub tenant: String,
    pub collection: String,
    pub entries: Entries,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Entries {
    All,
    Erased,
    Key(String),
}

impl Gate {
    /// `path` is empty, a collection, or a collection and a key.
    pub(crate) fn tenant_state(&self, tenant: &str, path: Vec<&str>) -> Result<TenantStatePart> {
        let paths = [path];
        Ok(self.store().read_once(|tx| tx.tenant_state(tenant, &paths))?.pop().unwrap_or_default())
    }

    /// Returns how many entries were cleared. Rules then see those entries as absent.
    pub(crate) fn clear_state(&self, what: &ClearState, by: &Principal, reason: &str) -> Result<usize> {
        let scope = Scope::of(by.clone());
        self.actor(&scope).require_whole_deployment("clearing state")?;
        let key = if let Entries::Key(key) = &what.entries { Some(key.as_str()) } else { None };
        let cleared = self.transact(&scope, |work| {
            let only_erased = matches!(what.entries, Entries::Erased);
            let count = work.tx.clear_tenant_state(&what.tenant, &what.collection, key, only_erased)?;
            if count > 0 {
                let payload = json!({"by": by, "reason": reason, "cleared": what, "count": count});
                work.record(Kind::State, "cleared", payload)?;
            }
            Ok(count)
        });
        Ok(cleared?.0)
    }
}
