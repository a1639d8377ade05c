//! Reading dispatched calls.

use std::collections::BTreeSet;

use super::{Row, Tx, params};
use crate::contract::Result;
use crate::ledger::{Call, CallState, Key, Loaded, StoredBody};

pub(super) const CALL: &str = "SELECT call, body FROM calls WHERE id = ?1";
pub(super) const CALL_BY_ALIAS: &str =
    "SELECT c.call, c.body, a.attempt FROM aliases a JOIN calls c ON c.id = a.call WHERE a.id = ?1";

impl Tx<'_> {
    pub(crate) fn call(&self, id: &str) -> Result<Option<Call>> {
        self.first(CALL, params![id], |row| read(&row))
    }

    /// The call that an alias stands for, and the attempt if the alias is a host's label.
    pub(crate) fn call_by_alias(&self, name: &str) -> Result<Option<(Call, Option<u32>)>> {
        self.first(CALL_BY_ALIAS, params![name], |row| Ok((read(&row)?, row.get(2)?)))
    }

    pub(crate) fn is_key_taken(&self, key: &str) -> Result<bool> {
        Ok(self.first("SELECT 1 FROM calls WHERE key = ?1", params![key], |_| Ok(()))?.is_some())
    }

    /// The calls that are in flight or unknown.
    pub(crate) fn unsettled_calls(&self) -> Result<Vec<Call>> {
        self.all("SELECT call, body FROM calls WHERE state IN ('in_flight', 'unknown')", &[], |row| {
            read(&row)
        })
    }

    /// The ids of the calls whose latest attempt a host or a Seamgate process may still be working on.
    pub(crate) fn running_among(&self, calls: &[Call]) -> Result<BTreeSet<String>> {
        let mut loaded = Loaded::default();
        self.load(calls.iter().filter_map(Call::runner_lease).map(Key::Lease).collect(), &mut loaded)?;
        let is_running = |call: &&Call| match call.attempt.hosted_until {
            Some(until) => self.now < until && call.state == CallState::InFlight,
            None => call.runner_lease().is_some_and(|lease| loaded.held_leases.contains(&lease)),
        };
        Ok(calls.iter().filter(is_running).map(|call| call.id.clone()).collect())
    }
}

pub(super) fn read(row: &Row<'_>) -> Result<Call> {
    Ok(Call { body: row.get::<Option<String>>(1)?.map(StoredBody::from_text), ..row.json(0)? })
}
