//! Reading, writing and erasing what policies remember for a tenant.

use std::collections::BTreeMap;

use rusqlite::types::Type::{Integer, Text};
use rusqlite::types::ValueRef;

use super::tx::{Insert, Select};
use super::{Row, StateEntry, Tx, params};
use crate::contract::limits::{STATE_BYTES_READ, STATE_ENTRIES_READ};
use crate::contract::{Result, json};
use crate::ledger::{TenantStateId, TenantStateRow, Version};

pub(super) const VERSION: &str = "SELECT version, until FROM tenant_state WHERE id = ?1";
const ENTRY: &str = "SELECT version, until, body FROM tenant_state WHERE id = ?1";
const OF_COLLECTION: &str = "SELECT version, until, body FROM tenant_state
                             WHERE tenant = ?1 AND collection = ?2 AND (until IS NULL OR until > ?3) LIMIT ?4";
const OF_TENANT: &str = "SELECT version, until, body FROM tenant_state
                         WHERE tenant = ?1 AND (until IS NULL OR until > ?2) LIMIT ?3";
const ROW: Insert = Insert {
    sql: "INSERT INTO tenant_state (id, version, until, tenant, collection, principal, run, body)
          VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
          ON CONFLICT (id) DO UPDATE SET version = excluded.version, until = excluded.until,
              principal = excluded.principal, run = excluded.run, body = excluded.body",
    types: &[Text, Text, Integer, Text, Text, Text, Text, Text],
};
/// How many expired entries are deleted for each one that is written.
const SWEPT_PER_ENTRY: i64 = 8;

/// What one read of a tenant's state found.
#[derive(Default)]
pub(crate) struct TenantStatePart {
    /// `None` if the part is empty. Its `until` is when the first of the entries expires.
    pub version: Option<Version>,
    /// The entries that have not expired. `None` stands for one that has been erased.
    pub entries: Vec<Option<StateEntry>>,
    /// Whether it holds more than one decision may read, in which case `entries` is not all of it.
    pub is_too_large: bool,
}

impl Tx<'_> {
    /// The part of a tenant's state at each of `paths`, in one round trip. A path is empty, a collection,
    /// or a collection and a key.
    pub(crate) fn tenant_state(&self, tenant: &str, paths: &[Vec<&str>]) -> Result<Vec<TenantStatePart>> {
        let id_of = |path: &[&str]| TenantStateId::of(self.store.pseudonyms(), tenant, path).0;
        let whole = id_of(&[]);
        let ids = paths.iter().map(|path| id_of(path)).collect::<Vec<_>>();
        let now = self.now.timestamp_micros();
        let bounds = [ValueRef::Integer(now), ValueRef::Integer(STATE_ENTRIES_READ as i64 + 1)];
        // `roles` has an entry for each query: the index of its part, whether it gives the part's version,
        // and whether it gives entries.
        let mut selects = Vec::new();
        let mut roles = Vec::new();
        for (index, (path, id)) in paths.iter().zip(&ids).enumerate() {
            let whole = ValueRef::from(whole.as_str());
            let id = ValueRef::from(id.as_str());
            let listing = match path.len() {
                0 => Some(Select::new(OF_TENANT, [whole].into_iter().chain(bounds))),
                1 => Some(Select::new(OF_COLLECTION, [whole, id].into_iter().chain(bounds))),
                _ => None,
            };
            roles.push((index, true, listing.is_none()));
            roles.extend(listing.as_ref().map(|_| (index, false, true)));
            selects.push(Select::new(ENTRY, [id]));
            selects.extend(listing);
        }

        let mut parts: Vec<_> = paths.iter().map(|_| TenantStatePart::default()).collect();
        let mut first_expiries = BTreeMap::new();
        let mut bytes = 0;
        self.select_each(&selects, &mut |query, row| {
            let Some(&(index, gives_version, gives_entry)) = roles.get(query) else { return Ok(()) };
            let version = version(&row)?;
            let Some(part) = parts.get_mut(index).filter(|_| !version.has_expired(now)) else {
                return Ok(());
            };
            if let Some(until) = version.until {
                first_expiries.entry(index).and_modify(|first| *first = until.min(*first)).or_insert(until);
            }
            if gives_version {
                part.version = Some(version);
            }
            bytes += row.bytes(2)?.map_or(0, <[u8]>::len);
            part.is_too_large |=
                bytes > STATE_BYTES_READ || part.entries.len() == STATE_ENTRIES_READ && gives_entry;
            if gives_entry && !part.is_too_large {
                part.entries.push(row.json(2)?);
            }
            Ok(())
        })?;
        for (index, until) in first_expiries {
            let version = parts.get_mut(index).and_then(|part| part.version.as_mut());
            version.into_iter().for_each(|version| version.until = Some(until));
        }
        Ok(parts)
    }

    pub(super) fn save_tenant_state(&self, rows: &[TenantStateRow]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.delete_expired_tenant_state(rows.len() as i64 * SWEPT_PER_ENTRY)?;

        // A later row replaces an earlier one with its id.
        let entries: BTreeMap<_, _> = rows.iter().map(|row| (&row.entry, row)).collect();
        for TenantStateRow { tenant, collection, entry, version, principal, run, body } in
            entries.into_values()
        {
            let Version { stamp, until } = version;
            let body = json::text(body);
            self.insert(&ROW, params![entry.0, stamp, until, tenant.0, collection.0, principal, run, body])?;
        }
        let holders =
            rows.iter().flat_map(|row| [&row.collection, &row.tenant].map(|id| (id, &row.version.stamp)));
        let no_time = None::<i64>;
        let no_text = None::<String>;
        for (id, stamp) in holders.collect::<BTreeMap<_, _>>() {
            self.insert(&ROW, params![id.0, stamp, no_time, no_text, no_text, no_text, no_text, no_text])?;
        }
        Ok(())
    }

    pub(crate) fn delete_expired_tenant_state(&self, most: i64) -> Result<()> {
        let sql = "DELETE FROM tenant_state
                   WHERE id IN (SELECT id FROM tenant_state WHERE until <= ?1 ORDER BY until LIMIT ?2)";
        self.defer(sql, params![self.now.timestamp_micros(), most])
    }

    /// Deletes a collection's entry with this `key`. With no key, deletes its erased entries if `only_erased`
    /// is set, and otherwise all of them. Returns how many were deleted.
    pub(crate) fn clear_tenant_state(
        &self,
        tenant: &str,
        collection: &str,
        key: Option<&str>,
        only_erased: bool,
    ) -> Result<usize> {
        let id_of = |path: &[&str]| TenantStateId::of(self.store.pseudonyms(), tenant, path).0;
        let whole = id_of(&[]);
        let holder = id_of(&[collection]);
        // Change the versions, so that a decision that has already read the collection becomes stale.
        self.execute(
            "UPDATE tenant_state SET version = version || '-' WHERE id IN (?1, ?2)",
            params![whole, holder],
        )?;
        match key {
            Some(key) => {
                self.execute("DELETE FROM tenant_state WHERE id = ?1", params![id_of(&[collection, key])])
            }
            None if only_erased => self.execute(
                "DELETE FROM tenant_state WHERE tenant = ?1 AND collection = ?2 AND body IS NULL",
                params![whole, holder],
            ),
            None => self.execute(
                "DELETE FROM tenant_state WHERE tenant = ?1 AND collection = ?2",
                params![whole, holder],
            ),
        }
    }

    /// Erases the key and the value of one entry.
    pub(crate) fn erase_tenant_entry(&self, tenant: &str, collection: &str, key: &str) -> Result<()> {
        let [whole, holder, entry] = [&[][..], &[collection], &[collection, key]]
            .map(|path| TenantStateId::of(self.store.pseudonyms(), tenant, path).0);
        let sql =
            "UPDATE tenant_state SET version = version || '-', body = NULL, principal = NULL, run = NULL
                   WHERE id IN (?1, ?2, ?3)";
        self.defer(sql, params![whole, holder, entry])
    }

    /// Erases the key and the value of each entry that a principal or a run was the last to write.
    pub(crate) fn erase_tenant_state(&self, principal: Option<&str>, run: Option<&str>) -> Result<()> {
        // Every version that covers such an entry changes, so that no decision commits with what it read before.
        let sql =
            "UPDATE tenant_state SET version = version || '-', body = NULL, principal = NULL, run = NULL
                   WHERE principal = ?1 OR run = ?2 OR tenant IS NULL";
        self.execute(sql, params![principal, run]).map(drop)
    }
}

/// Reads the columns `version, until`.
pub(super) fn version(row: &Row<'_>) -> Result<Version> {
    Ok(Version { stamp: row.get(0)?, until: row.get(1)? })
}
