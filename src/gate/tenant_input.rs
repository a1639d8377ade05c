//! `input.state`. As with a session, only the parts that a policy reads are loaded.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::json_path::put;
use crate::chain::{Finding, GATE, StateRequest};
use crate::contract::Result;
use crate::contract::limits::{STATE_BYTES_READ, STATE_ENTRIES_READ};
use crate::ledger::{TenantStateId, Version};
use crate::machine::StateRead;
use crate::store::Store;

/// Reads one tenant's state with no lock held, and notes the version of each part that it reads.
pub(super) struct TenantStateReader<'a> {
    store: &'a Store,
    tenant: &'a str,
    /// The version of each part when it was first read. If it changes after that, the check under the lock
    /// finds the command stale.
    read: BTreeMap<TenantStateId, Option<Version>>,
}

impl<'a> TenantStateReader<'a> {
    pub(super) fn new(store: &'a Store, tenant: &'a str) -> Self {
        Self { store, tenant, read: BTreeMap::new() }
    }

    pub(super) fn read_so_far(&self) -> Vec<StateRead> {
        self.read.iter().map(|(id, version)| StateRead { id: id.clone(), version: version.clone() }).collect()
    }

    /// Adds what `wants` asks for to `state`. The inner error is a fault, for asking too much or for an erased entry.
    pub(super) fn load(
        &mut self,
        wants: &BTreeSet<StateRequest>,
        state: &mut Value,
    ) -> Result<Result<(), Box<Finding>>> {
        let paths: Vec<Vec<&str>> = wants
            .iter()
            .filter_map(|want| if let StateRequest::TenantState(path) = want { Some(path) } else { None })
            .map(|path| path.iter().map(String::as_str).collect())
            .collect();
        if paths.is_empty() {
            return Ok(Ok(()));
        }
        if paths.len() + self.read.len() > STATE_ENTRIES_READ {
            return Ok(Err(too_much()));
        }
        let parts = self.store.read_once(|tx| tx.tenant_state(self.tenant, &paths))?;
        for (path, part) in paths.iter().zip(parts) {
            if part.is_too_large {
                return Ok(Err(too_much()));
            }
            self.read
                .entry(TenantStateId::of(self.store.pseudonyms(), self.tenant, path))
                .or_insert(part.version);
            for entry in part.entries {
                // Reading an erased entry is a fault, because any substitute value could lift a restriction
                // or grant a right.
                let Some((collection, key, value)) = entry else { return Ok(Err(erased(path))) };
                put(state, &[&collection, &key], value);
            }
        }
        Ok(Ok(()))
    }
}

fn too_much() -> Box<Finding> {
    let detail = format!(
        "the policies read more than {STATE_ENTRIES_READ} entries or {STATE_BYTES_READ} bytes of `input.state`; \
         read single entries, as `input.state.COLLECTION[key]`"
    );
    fault(detail)
}

fn erased(path: &[&str]) -> Box<Finding> {
    let collection = path.first().unwrap_or(&"COLLECTION");
    fault(format!(
        "the policies read an entry of `input.state` that was erased; \
         once it may count as absent, run `seamgate state clear {collection} --erased`"
    ))
}

fn fault(detail: String) -> Box<Finding> {
    Box::new(Finding::fault(detail).rule(format!("{GATE}:state")).signed(GATE))
}
