//! Checking and drawing on budgets, inside the transaction that decides.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use super::{Gate, Work};
use crate::chain::{Claim, Finding, combine};
use crate::contract::text::did_you_mean;
use crate::contract::{Principal, Result, Seam, Usage, Verdict, json};
use crate::ledger::{Budget, BudgetScope, BudgetUse, Counts, exact};
use crate::store::Account;

pub(super) type Charges = Vec<(Account, Decimal)>;

impl Gate {
    /// What each holder has used of each budget in its current window.
    pub fn budgets(&self) -> Result<Vec<BudgetUse>> {
        self.budgets_within(None)
    }

    /// The budget of which `scope` has the smallest share left, and how much that is.
    #[cfg(feature = "tui")]
    pub(crate) fn tightest_budget(&self, scope: &super::Scope) -> Result<Option<(String, Decimal)>> {
        if self.settings.budgets.is_empty() {
            return Ok(None);
        }
        let (shares, _) = self.transact(scope, |work| {
            let shares = self.settings.budgets.iter().map(|(name, budget)| {
                let (_, left) = work.balance(name, budget)?;
                Ok((left.checked_div(budget.limit), name.clone(), left))
            });
            shares.collect::<Result<Vec<_>>>()
        })?;
        Ok(shares.into_iter().min().map(|(_, name, left)| (name, left)))
    }

    /// With a `tenant`, only the accounts that are its alone.
    pub(crate) fn budgets_within(&self, tenant: Option<&str>) -> Result<Vec<BudgetUse>> {
        self.store.read(|tx| {
            let mut uses = Vec::new();
            for (name, budget) in &self.settings.budgets {
                if tenant.is_some() && matches!(budget.scope, BudgetScope::Global | BudgetScope::Run) {
                    continue;
                }
                let mut holders = Vec::new();
                for (account, holder) in tx.accounts(name, &json::word(&budget.scope), tenant)? {
                    let used = tx.used(&account, budget.window_start(tx.now))?;
                    holders.extend(
                        (!used.is_zero()).then(|| (holder.unwrap_or_else(|| "(erased)".into()), used)),
                    );
                }
                if holders.is_empty() {
                    holders.push((String::new(), Decimal::ZERO));
                }
                uses.extend(holders.into_iter().map(|(holder, used)| BudgetUse {
                    budget: name.clone(),
                    scope: budget.scope,
                    holder,
                    period: budget.period(),
                    used: used.to_string(),
                    limit: budget.limit.to_string(),
                    remaining: budget.remaining(used).to_string(),
                }));
            }
            Ok(uses)
        })
    }
}

impl Work<'_> {
    /// What a call of `tool` would draw. Adds a refusal to `findings` for what it cannot.
    pub(super) fn price_call(&self, tool: &str, findings: &mut Vec<Finding>) -> Result<Charges> {
        let budgets = &self.gate.settings.budgets;
        let counted = |budget: &Budget| matches!(&budget.counts, Counts::Calls(tools) if tools.is_empty() || tools.iter().any(|name| name == tool));
        let mut totals: BTreeMap<&str, Decimal> = budgets
            .iter()
            .filter(|(_, budget)| counted(budget))
            .map(|(name, _)| (name.as_str(), Decimal::ONE))
            .collect();
        let mut refusals = Vec::new();
        for finding in findings.iter().filter(|finding| !finding.shadow) {
            let Claim::Charge { budget, amount } = &finding.claim else { continue };
            match (budgets.get_key_value(budget), exact(amount)) {
                (Some((name, _)), Ok(amount)) => {
                    let total = totals.entry(name).or_default();
                    *total = total.saturating_add(amount);
                }
                (Some(_), Err(problem)) => refusals
                    .push(Finding::over_budget(budget, format!("a charge to the budget {budget} {problem}"))),
                (None, _) => {
                    let hint = did_you_mean(budget, budgets.keys().map(String::as_str));
                    let detail = format!("there is no budget `{budget}`{hint}");
                    refusals.push(Finding::fault(detail).rule(&finding.rule).signed(&finding.policy));
                }
            }
        }
        let mut charges = Vec::new();
        for (name, budget) in budgets {
            let Some(&amount) = totals.get(name.as_str()) else { continue };
            let (account, left) = self.balance(name, budget)?;
            if amount > left {
                let (limit, period) = (budget.limit, budget.period());
                refusals.push(Finding::over_budget(
                    name,
                    format!("the budget {name} has {left} left of {limit} {period}, and this needs {amount}"),
                ));
            }
            charges.push((account, amount));
        }
        // A call that is denied anyway draws on nothing, and its caller has no need to know what is left.
        let is_denied = || {
            combine(Seam::BeforeTool, tool, findings.clone(), &Default::default()).verdict == Verdict::Deny
        };
        if !refusals.is_empty() && !is_denied() {
            findings.extend(refusals);
        }
        Ok(charges)
    }

    pub(super) fn reserve(&self, charges: &Charges, call: Option<&str>) -> Result<()> {
        charges
            .iter()
            .filter(|(_, amount)| !amount.is_zero())
            .try_for_each(|(account, amount)| self.tx.charge(account, call, *amount))
    }

    /// A refusal for each budget of tokens or cost that `model` can no longer draw on.
    pub(super) fn model_budgets(&self, model: &str) -> Result<Vec<Finding>> {
        let mut refusals = Vec::new();
        for (name, budget) in &self.gate.settings.budgets {
            if budget.counts == Counts::Cost && !self.gate.settings.prices.contains_key(model) {
                refusals.push(Finding::over_budget(
                    name,
                    format!("the budget {name} counts cost, and the model {model} has no price"),
                ));
            } else if matches!(budget.counts, Counts::Tokens | Counts::Cost)
                && self.balance(name, budget)?.1.is_zero()
            {
                refusals.push(Finding::over_budget(
                    name,
                    format!("the budget {name} of {} {} is spent", budget.limit, budget.period()),
                ));
            }
        }
        Ok(refusals)
    }

    /// Charges what a reply cost. That is known only afterwards, so it may pass the limit.
    pub(super) fn charge_usage(&self, model: &str, usage: Usage) -> Result<()> {
        let price = self.gate.settings.prices.get(model);
        let charges = self.gate.settings.budgets.iter().filter_map(|(name, budget)| {
            let amount = match budget.counts {
                Counts::Tokens => usage.total().into(),
                Counts::Cost => price?.of(usage),
                Counts::Charges | Counts::Calls(_) => return None,
            };
            Some((self.account(name, budget.scope), amount))
        });
        self.reserve(&charges.collect(), None)
    }

    fn balance(&self, name: &str, budget: &Budget) -> Result<(Account, Decimal)> {
        let account = self.account(name, budget.scope);
        let used = self.tx.used(&account.id, budget.window_start(self.tx.now))?;
        Ok((account, budget.remaining(used)))
    }

    fn account(&self, budget: &str, scope: BudgetScope) -> Account {
        let Principal { id, tenant, .. } = &*self.scope.principal;
        let session = self.scope.session.as_deref().unwrap_or_default();
        let holder: Vec<&str> = match (scope, &self.scope.run) {
            (BudgetScope::Global, _) => vec![],
            (BudgetScope::Tenant, _) => vec![tenant],
            (BudgetScope::Principal, _) => vec![tenant, id],
            (BudgetScope::Run, Some(run)) => vec![run],
            (BudgetScope::Session | BudgetScope::Run, _) => vec![tenant, id, session],
        };
        let scope = json::word(&scope);
        let personal = holder.len() > 1;
        Account {
            id: self.tx.store.keyed("account", &[&[budget, scope.as_str()], holder.as_slice()].concat()),
            budget: budget.into(),
            scope,
            tenant: self.tx.store.keyed("tenant", &[tenant]),
            principal: personal.then(|| self.tx.store.pseudonym(&self.scope.principal)),
            holder: holder.join("/").trim_start_matches("default/").trim_end_matches('/').into(),
        }
    }
}
