//! Dispatched calls.

use super::{Row, Tx, params};
use crate::contract::{Result, json};
use crate::ledger::{Call, CallState};

const UNSETTLED: &str = "SELECT call, body FROM calls WHERE state IN ('in_flight', 'unknown')";

impl Tx<'_> {
    pub(crate) fn save_call(&self, call: &Call) -> Result<()> {
        let sql = "INSERT INTO calls (id, state, key, request, principal, run, call, body, until)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
                   ON CONFLICT (id) DO UPDATE SET state = excluded.state, key = excluded.key,
                       request = excluded.request, call = excluded.call, body = excluded.body,
                       until = excluded.until";
        let until = call
            .hosted_until
            .filter(|_| call.state == CallState::InFlight)
            .map(|until| until.timestamp_micros());
        let key = call.key.as_ref().filter(|_| call.stands());
        let body = call.body.as_ref().map(json::text);
        let (state, text) = (json::word(&call.state), json::text(call));
        self.execute(
            sql,
            params![call.id, state, key, call.request, call.principal, call.run, text, body, until],
        )
        .map(drop)
    }

    pub(crate) fn call(&self, id: &str) -> Result<Option<Call>> {
        self.first("SELECT call, body FROM calls WHERE id = ?1", params![id], read)
    }

    pub(crate) fn call_without_body(&self, id: &str) -> Result<Option<Call>> {
        self.first("SELECT call FROM calls WHERE id = ?1", params![id], |row| row.json(0))
    }

    pub(crate) fn call_by_key(&self, key: &str) -> Result<Option<Call>> {
        self.first("SELECT call, body FROM calls WHERE key = ?1", params![key], read)
    }

    pub(crate) fn alias_call(&self, id: &str, call: &str) -> Result<()> {
        let sql = "INSERT INTO call_aliases (id, call) VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET call = excluded.call";
        self.execute(sql, params![id, call]).map(drop)
    }

    pub(crate) fn call_by_alias(&self, id: &str) -> Result<Option<Call>> {
        let sql = "SELECT c.call, c.body FROM call_aliases a JOIN calls c ON c.id = a.call WHERE a.id = ?1";
        self.first(sql, params![id], read)
    }

    /// The calls that are in flight or unknown.
    pub(crate) fn unsettled_calls(&self) -> Result<Vec<Call>> {
        self.all(UNSETTLED, &[], read)
    }

    /// Some of the hosted calls that are still in flight when their lease has ended.
    pub(crate) fn lapsed_calls(&self) -> Result<Vec<Call>> {
        let sql = "SELECT call, body FROM calls WHERE until <= ?1 ORDER BY until LIMIT 32";
        self.all(sql, params![self.now.timestamp_micros()], read)
    }

    pub(crate) fn unsettled_calls_for(&self, request: &str) -> Result<Vec<Call>> {
        self.all(&format!("{UNSETTLED} AND request = ?1"), params![request], read)
    }
}

fn read(row: Row<'_>) -> Result<Call> {
    Ok(Call { body: row.json(1)?, ..row.json(0)? })
}
