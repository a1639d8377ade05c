//! The kill switch.

use super::{Tx, params};
use crate::contract::{Result, json};
use crate::ledger::{Halt, HaltTarget};

pub(super) const HALTS: &str = "SELECT body FROM halts ORDER BY body";

impl Tx<'_> {
    pub(crate) fn halts(&self) -> Result<Vec<Halt>> {
        self.all(HALTS, &[], |row| row.json(0))
    }

    pub(crate) fn save_halt(&self, halt: &Halt) -> Result<()> {
        let sql = "INSERT INTO halts (target, body) VALUES (?1, ?2) ON CONFLICT (target) DO UPDATE SET body = excluded.body";
        self.defer(sql, params![self.halt_key(&halt.target), json::text(halt)])
    }

    pub(super) fn lift_halt(&self, target: &HaltTarget) -> Result<()> {
        self.defer("DELETE FROM halts WHERE target = ?1", params![self.halt_key(target)])
    }

    fn halt_key(&self, target: &HaltTarget) -> String {
        self.store.keyed("halt", &[&json::canonical(&json::of(target))])
    }
}
