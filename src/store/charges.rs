//! What has been drawn from each budget.

use chrono::{DateTime, Utc};
use rust_decimal::Decimal;

use super::handle::damaged;
use super::{Row, Tx, params};
use crate::contract::{Error, Result};

/// One holder's share of one budget.
pub(crate) struct Account {
    pub id: String,
    pub budget: String,
    pub scope: String,
    /// The pseudonym of the tenant that first drew on it.
    pub tenant: String,
    /// The pseudonym of the principal whose name or session `holder` gives away.
    pub principal: Option<String>,
    pub holder: String,
}

impl Tx<'_> {
    /// What `account` has used from `since` on.
    pub(crate) fn used(&self, account: &str, since: Option<DateTime<Utc>>) -> Result<Decimal> {
        let total_before =
            |at| Ok::<_, Error>(self.charge_before(account, at)?.map_or(Decimal::ZERO, |(_, total)| total));
        let earlier = total_before(since.map_or(i64::MIN, |since| since.timestamp_micros()))?;
        Ok(total_before(i64::MAX)?.saturating_sub(earlier).normalize())
    }

    pub(crate) fn charge(&self, account: &Account, call: Option<&str>, amount: Decimal) -> Result<()> {
        let last = self.charge_before(&account.id, i64::MAX)?;
        if last.is_none() {
            let sql = "INSERT INTO accounts (id, budget, scope, principal, body, tenant) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                       ON CONFLICT (id) DO NOTHING";
            self.execute(
                sql,
                params![
                    account.id,
                    account.budget,
                    account.scope,
                    account.principal,
                    account.holder,
                    account.tenant
                ],
            )?;
        }
        let (last_at, total) = last.unwrap_or((i64::MIN, Decimal::ZERO));
        // Running totals need an order, even if the clock steps back.
        let at = self.now.timestamp_micros().max(last_at.saturating_add(1));
        let sql = "INSERT INTO charges (account, at, call, amount, total) VALUES (?1, ?2, ?3, ?4, ?5)";
        self.execute(
            sql,
            params![account.id, at, call, amount.to_string(), total.saturating_add(amount).to_string()],
        )
        .map(drop)
    }

    pub(crate) fn is_charged(&self, call: &str) -> Result<bool> {
        Ok(self.first("SELECT 1 FROM charges WHERE call = ?1", params![call], |_| Ok(()))?.is_some())
    }

    /// Takes back all that `call` reserved, as if it had never been charged.
    pub(crate) fn refund(&self, call: &str) -> Result<()> {
        let sql = "SELECT at, amount, account FROM charges WHERE call = ?1";
        let charges = self.all(sql, params![call], |row| Ok((row.get::<String>(2)?, timed(row)?)))?;
        for (account, (at, amount)) in charges {
            self.execute("DELETE FROM charges WHERE account = ?1 AND at = ?2", params![account, at])?;
            let later = self.all(
                "SELECT at, total FROM charges WHERE account = ?1 AND at > ?2",
                params![account, at],
                timed,
            )?;
            for (at, total) in later {
                let sql = "UPDATE charges SET total = ?1 WHERE account = ?2 AND at = ?3";
                self.execute(sql, params![total.saturating_sub(amount).to_string(), account, at])?;
            }
        }
        Ok(())
    }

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

    fn charge_before(&self, account: &str, at: i64) -> Result<Option<(i64, Decimal)>> {
        let sql = "SELECT at, total FROM charges WHERE account = ?1 AND at < ?2 ORDER BY at DESC LIMIT 1";
        self.first(sql, params![account, at], timed)
    }
}

fn timed(row: Row<'_>) -> Result<(i64, Decimal)> {
    Ok((row.get(0)?, row.get::<String>(1)?.parse().map_err(damaged)?))
}
