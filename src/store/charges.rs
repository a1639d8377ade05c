//! Reading the accounts of budgets.

use rust_decimal::Decimal;

use super::handle::damaged;
use super::{Row, Tx, params};
use crate::contract::Result;
use crate::ledger::Charge;

impl Tx<'_> {
    /// The id and holder of each account of a budget, or of those of one `tenant`.
    pub(crate) fn accounts(
        &self,
        budget: &str,
        scope: &str,
        tenant: Option<&str>,
    ) -> Result<Vec<(String, Option<String>)>> {
        let sql = "SELECT id, body FROM accounts WHERE budget = ?1 AND scope = ?2 AND tenant = COALESCE(?3, tenant) ORDER BY body";
        let tenant = tenant.map(|tenant| self.store.keyed("tenant", &[tenant]));
        self.all(sql, params![budget, scope, tenant], |row| Ok((row.get(0)?, row.get(1)?)))
    }
}

/// Reads the columns `account, at, call, amount, total, refunds, clock_offset`.
pub(super) fn read(row: &Row<'_>) -> Result<Charge> {
    Ok(Charge {
        account: row.get(0)?,
        at: row.get(1)?,
        call: row.get(2)?,
        amount: decimal(row, 3)?,
        total: decimal(row, 4)?,
        refunds: row.get(5)?,
        clock_offset: row.get(6)?,
    })
}

pub(super) fn decimal(row: &Row<'_>, column: usize) -> Result<Decimal> {
    row.get::<String>(column)?.parse().map_err(damaged)
}
