//! The kill switch.

use super::{Row, Tx, params};
use crate::contract::{Result, json};
use crate::ledger::{Halt, HaltRow};

/// The column `target` holds the row's key.
pub(super) const HALTS: &str = "SELECT target, body FROM halts ORDER BY target";

impl Tx<'_> {
    /// Oldest first.
    pub(crate) fn halts(&self) -> Result<Vec<Halt>> {
        let mut halts: Vec<_> = self.halt_rows()?.into_iter().map(|row| row.halt).collect();
        halts.sort_by_key(|halt| halt.at);
        Ok(halts)
    }

    pub(crate) fn halt_rows(&self) -> Result<Vec<HaltRow>> {
        self.all(HALTS, &[], |row| read(&row))
    }

    pub(crate) fn save_halt(&self, key: &str, halt: &Halt) -> Result<()> {
        let sql = "INSERT INTO halts (target, body) VALUES (?1, ?2) ON CONFLICT (target) DO UPDATE SET body = excluded.body";
        self.defer(sql, params![key, json::text(halt)])
    }

    pub(super) fn lift_halt(&self, key: &str) -> Result<()> {
        self.defer("DELETE FROM halts WHERE target = ?1", params![key])
    }
}

pub(super) fn read(row: &Row<'_>) -> Result<HaltRow> {
    let key: String = row.get(0)?;
    let mut halt: Halt = row.json(1)?;
    // Schema 1 stored no id, so derive one from the key. Schema 1's keys name no operator, so no later halt
    // replaces such a row.
    if halt.id.is_empty() {
        halt.id = format!("halt_{key:.16}");
    }
    Ok(HaltRow { key, halt })
}
