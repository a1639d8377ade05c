//! Reading the accounts of budgets.

use rust_decimal::Decimal;

use super::handle::damaged;
use super::{Row, Tx, params};
use crate::contract::Result;
use crate::ledger::Charge;

pub(crate) struct AccountRow {
    /// The pseudonym of the tenant that first drew on it.
    pub tenant: String,
    pub id: String,
    /// `None` once it has been erased.
    pub holder: Option<String>,
}

/// Which accounts of a budget by key to list, in the order of their tenants and ids.
pub(crate) struct AccountSearch<'a> {
    pub budget: &'a str,
    pub tenant: Option<&'a str>,
    /// The prefix that one key's account ids share across tenants.
    pub id_prefix: Option<String>,
    /// The tenant's pseudonym and the id of the last account on the page before.
    pub after: (&'a str, &'a str),
    pub most: usize,
}

impl Tx<'_> {
    /// Each account of a budget, or those of one `tenant`, in the order of their holders.
    pub(crate) fn accounts(
        &self,
        budget: &str,
        scope: &str,
        tenant: Option<&str>,
    ) -> Result<Vec<AccountRow>> {
        let sql = "SELECT tenant, id, body FROM accounts
                   WHERE budget = ?1 AND scope = ?2 AND tenant = COALESCE(?3, tenant) ORDER BY body";
        let tenant = tenant.map(|tenant| self.store.keyed("tenant", &[tenant]));
        self.all(sql, params![budget, scope, tenant], account)
    }

    /// Reads only the page that it returns, however many keys the budget has.
    pub(crate) fn accounts_by_key(&self, search: &AccountSearch<'_>) -> Result<Vec<AccountRow>> {
        let AccountSearch { budget, tenant, id_prefix, after: (after_tenant, after_id), most } = search;
        let tenant = tenant.map(|tenant| self.store.keyed("tenant", &[tenant]));
        let most = i64::try_from(*most).unwrap_or(i64::MAX);
        let select = |filter: &str| {
            format!("SELECT tenant, id, body FROM accounts WHERE {filter} ORDER BY tenant, id LIMIT ?1")
        };
        match (id_prefix, tenant) {
            (Some(prefix), tenant) => {
                // Ids are in hex, so `g` sorts after whatever follows the prefix.
                let sql = select(
                    "id > ?2 AND id < ?2 || 'g' AND tenant = COALESCE(?3, tenant) AND (tenant, id) > (?4, ?5)",
                );
                self.all(&sql, params![most, prefix, tenant, *after_tenant, *after_id], account)
            }
            (None, Some(tenant)) => {
                let sql = select("budget = ?2 AND scope = 'key' AND tenant = ?3 AND id > ?4");
                self.all(&sql, params![most, *budget, tenant, *after_id], account)
            }
            (None, None) => {
                let sql = select("budget = ?2 AND scope = 'key' AND (tenant, id) > (?3, ?4)");
                self.all(&sql, params![most, *budget, *after_tenant, *after_id], account)
            }
        }
    }
}

fn account(row: Row<'_>) -> Result<AccountRow> {
    Ok(AccountRow { tenant: row.get(0)?, id: row.get(1)?, holder: row.get(2)? })
}

/// Reads the columns `account, at, call, amount, total, refunds, clock_offset, rule_limit`.
pub(super) fn read(row: &Row<'_>) -> Result<Charge> {
    Ok(Charge {
        account: row.get(0)?,
        at: row.get(1)?,
        call: row.get(2)?,
        amount: decimal(row, 3)?,
        total: decimal(row, 4)?,
        refunds: row.get(5)?,
        clock_offset: row.get(6)?,
        rule_limit: row.bytes(7)?.map(|_| decimal(row, 7)).transpose()?,
    })
}

pub(super) fn decimal(row: &Row<'_>, column: usize) -> Result<Decimal> {
    row.get::<String>(column)?.parse().map_err(damaged)
}
