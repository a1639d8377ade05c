//! Listing what has been drawn from each budget.

use rust_decimal::Decimal;

use super::Gate;
use super::budgets::key_prefix;
use crate::contract::limits::{BUDGET_PAGE, PAGE_RECORDS};
use crate::contract::text::{clipped, did_you_mean};
use crate::contract::{Error, Result, json};
use crate::ledger::{Account, Budget, BudgetScope, BudgetUse, remaining};
use crate::machine::{Balances, Meter};
use crate::store::{AccountRow, AccountSearch};

/// Which accounts to list. Only the accounts of budgets by key are paged. All other accounts are on the first
/// page.
#[derive(Default, Clone)]
pub(crate) struct BudgetQuery {
    /// Only this budget.
    pub budget: Option<String>,
    /// Only the accounts for exactly this key.
    pub key: Option<String>,
    /// The `next` cursor of the previous page.
    pub after: Option<String>,
    /// How many keys a page has.
    pub limit: Option<usize>,
}

pub(crate) struct BudgetPage {
    pub uses: Vec<BudgetUse>,
    pub next: Option<String>,
}

impl Gate {
    /// What each holder has used of each budget in its current window.
    ///
    /// A budget by key may have millions of accounts. [`budgets_for_key`](Self::budgets_for_key) reads only one key's.
    pub fn budgets(&self) -> Result<Vec<BudgetUse>> {
        self.every_page(None)
    }

    /// What `key` has used of each budget by key on which it has drawn.
    pub fn budgets_for_key(&self, key: &str) -> Result<Vec<BudgetUse>> {
        self.every_page(Some(key.into()))
    }

    fn every_page(&self, key: Option<String>) -> Result<Vec<BudgetUse>> {
        let mut query = BudgetQuery { key, limit: Some(PAGE_RECORDS as usize), ..BudgetQuery::default() };
        let mut all = Vec::new();
        loop {
            let BudgetPage { uses, next } = self.budget_page(&query)?;
            all.extend(uses);
            if next.is_none() {
                return Ok(all);
            }
            query.after = next;
        }
    }

    /// A gate that is confined to a tenant lists only the accounts that are that tenant's alone.
    pub(crate) fn budget_page(&self, query: &BudgetQuery) -> Result<BudgetPage> {
        let budgets = &self.settings().budgets;
        let tenant = self.confined_to.as_deref();
        if let Some(name) = query.budget.as_ref().filter(|name| !budgets.contains_key(*name)) {
            let hint = did_you_mean(name, budgets.keys().map(String::as_str));
            return Err(Error::usage(format!("there is no budget `{}`{hint}", clipped(name, 80))));
        }
        let mut room = query.limit.unwrap_or(BUDGET_PAGE);
        if !(1..=PAGE_RECORDS as usize).contains(&room) {
            return Err(Error::usage(format!("`limit` must be from 1 to {PAGE_RECORDS}")));
        }
        let after = query.after.as_deref().map(read_cursor).transpose()?;
        let is_overview = after.is_none() && query.key.is_none();

        let mut page = BudgetPage { uses: Vec::new(), next: None };
        let mut last = query.after.clone();
        for (name, budget) in
            budgets.iter().filter(|(name, _)| query.budget.as_ref().is_none_or(|own| own == *name))
        {
            let accounts = match budget.scope {
                BudgetScope::Key
                    if page.next.is_some() || after.is_some_and(|(done, ..)| name.as_str() < done) =>
                {
                    continue;
                }
                BudgetScope::Key => {
                    let after = after.filter(|(done, ..)| done == name).map(|(_, tenant, id)| (tenant, id));
                    let id_prefix = query.key.as_ref().map(|key| key_prefix(self, name, key));
                    let search = AccountSearch {
                        budget: name,
                        tenant,
                        id_prefix,
                        after: after.unwrap_or_default(),
                        most: room + 1,
                    };
                    let mut accounts = self.store().read_once(|tx| tx.accounts_by_key(&search))?;
                    let has_more = accounts.len() > room;
                    accounts.truncate(room);
                    room -= accounts.len();
                    last = accounts
                        .last()
                        .map(|AccountRow { tenant, id, .. }| format!("{name}:{tenant}:{id}"))
                        .or(last);
                    page.next = last.clone().filter(|_| has_more);
                    if accounts.is_empty() && (has_more || !is_overview) {
                        continue;
                    }
                    accounts
                }
                BudgetScope::Global | BudgetScope::Run if tenant.is_some() => continue,
                _ if !is_overview => continue,
                scope => self.store().read_once(|tx| tx.accounts(name, &json::word(&scope), tenant))?,
            };
            page.uses.extend(self.uses(name, budget, accounts)?);
        }
        Ok(page)
    }

    /// Returns one entry for each account that is in use. If none is, returns one entry with no holder.
    fn uses(&self, name: &str, budget: &Budget, accounts: Vec<AccountRow>) -> Result<Vec<BudgetUse>> {
        let now = self.store().now();
        let meter = |row: &AccountRow| {
            Meter::new(Account { id: row.id.clone(), ..Account::default() }, budget.clone(), now)
        };
        let balances = self.dry_run(&self.system_actor(), &Balances(accounts.iter().map(meter).collect()))?;
        let holders = accounts.into_iter().map(|row| row.holder.unwrap_or_else(|| "(erased)".into()));
        // A key that has used nothing is still listed. Otherwise a page could be empty without being the
        // last.
        let is_listed =
            |(_, (used, _)): &(_, (Decimal, _))| budget.scope == BudgetScope::Key || !used.is_zero();
        let mut listed: Vec<_> = holders.zip(balances).filter(is_listed).collect();
        if listed.is_empty() {
            listed.push((String::new(), (Decimal::ZERO, None)));
        }
        let describe = |(holder, (used, rule_limit)): (String, (Decimal, Option<Decimal>))| {
            let limit = budget.limit.into_iter().chain(rule_limit).min();
            BudgetUse {
                budget: name.into(),
                scope: budget.scope,
                holder,
                period: budget.period(),
                used: used.to_string(),
                limit: limit.map(|limit| limit.to_string()).unwrap_or_default(),
                remaining: limit.map(|limit| remaining(limit, used).to_string()).unwrap_or_default(),
            }
        };
        Ok(listed.into_iter().map(describe).collect())
    }

    /// The budget of which `scope` has the smallest share left, and how much that is.
    #[cfg(feature = "tui")]
    pub(crate) fn tightest_budget(&self, scope: &super::Scope) -> Result<Option<(String, Decimal)>> {
        let budgets = self.settings().budgets.iter().filter(|(_, budget)| budget.scope != BudgetScope::Key);
        let now = self.store().now();
        let balances = Balances(
            budgets
                .map(|(name, budget)| super::budgets::meter(self, scope, (name, budget), None, now))
                .collect(),
        );
        let used = self.dry_run(&self.actor(scope), &balances)?;
        let shares = balances.0.into_iter().zip(used).map(|(meter, (used, _))| {
            let left = remaining(meter.limit(), used);
            (left.checked_div(meter.limit()), meter.account.budget, left)
        });
        Ok(shares.min().map(|(_, name, left)| (name, left)))
    }
}

/// Splits a cursor into the budget's name, the tenant's pseudonym and the account's id.
fn read_cursor(cursor: &str) -> Result<(&str, &str, &str)> {
    let parts = cursor.rsplit_once(':').and_then(|(rest, id)| Some((rest.rsplit_once(':')?, id)));
    let ((budget, tenant), id) =
        parts.ok_or_else(|| Error::usage("`after` takes the value that the page before gave as its next"))?;
    Ok((budget, tenant, id))
}
