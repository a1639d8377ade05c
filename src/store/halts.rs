//! The kill switch.

use super::{Tx, params};
use crate::contract::{Result, json};
use crate::ledger::{Halt, HaltTarget};

impl Tx<'_> {
    pub(crate) fn halts(&self) -> Result<Vec<Halt>> {
        self.all("SELECT body FROM halts ORDER BY body", &[], |row| row.json(0))
    }

    pub(crate) fn save_halt(&self, halt: &Halt) -> Result<()> {
        let sql = "INSERT INTO halts (target, body) VALUES (?1, ?2) ON CONFLICT (target) DO UPDATE SET body = excluded.body";
        self.execute(sql, params![self.halt_key(&halt.target), json::text(halt)]).map(drop)
    }

    /// Whether there was such a halt to lift.
    pub(crate) fn lift_halt(&self, target: &HaltTarget) -> Result<bool> {
        Ok(self.execute("DELETE FROM halts WHERE target = ?1", params![self.halt_key(target)])? > 0)
    }

    fn halt_key(&self, target: &HaltTarget) -> String {
        self.store.keyed("halt", &[&json::canonical(&json::of(target))])
    }
}
