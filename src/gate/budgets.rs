//! Working out what a call or a reply would draw from which account, and listing what has been drawn.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use rust_decimal::Decimal;

use super::judge::Evaluation;
use super::{Gate, Scope};
use crate::chain::{Claim, Finding};
use crate::contract::text::did_you_mean;
use crate::contract::{Principal, Result, Usage, json};
use crate::ledger::{Account, Budget, BudgetScope, BudgetUse, Counts, exact};
use crate::machine::{Balances, Draw, Meter, Price};

impl Gate {
    /// What each holder has used of each budget in its current window.
    pub fn budgets(&self) -> Result<Vec<BudgetUse>> {
        self.budgets_within(self.confined_to.as_deref())
    }

    /// With a `tenant`, only the accounts that are its alone.
    pub(crate) fn budgets_within(&self, tenant: Option<&str>) -> Result<Vec<BudgetUse>> {
        let (mut uses, nobody, now) = (Vec::new(), self.nobody(), self.store().now());
        for (name, budget) in &self.settings().budgets {
            if tenant.is_some() && matches!(budget.scope, BudgetScope::Global | BudgetScope::Run) {
                continue;
            }
            let accounts =
                self.store().read_once(|tx| tx.accounts(name, &json::word(&budget.scope), tenant))?;
            let meter = |(id, _): &(String, _)| {
                Meter::new(Account { id: id.clone(), ..Account::default() }, budget.clone(), now)
            };
            let used = self.dry_run(&nobody, &Balances(accounts.iter().map(meter).collect()))?;
            let holders = accounts.into_iter().map(|(_, holder)| holder.unwrap_or_else(|| "(erased)".into()));
            let mut holders: Vec<_> = holders.zip(used).filter(|(_, used)| !used.is_zero()).collect();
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
    }

    /// The budget of which `scope` has the smallest share left, and how much that is.
    #[cfg(feature = "tui")]
    pub(crate) fn tightest_budget(&self, scope: &Scope) -> Result<Option<(String, Decimal)>> {
        let (budgets, now) = (&self.settings().budgets, self.store().now());
        let meters = budgets.iter().map(|(name, budget)| meter(self, scope, name, budget, now));
        let used = self.dry_run(&self.actor(scope), &Balances(meters.collect()))?;
        let shares = budgets.iter().zip(used).map(|((name, budget), used)| {
            let left = budget.remaining(used);
            (left.checked_div(budget.limit), name.clone(), left)
        });
        Ok(shares.min().map(|(_, name, left)| (name, left)))
    }
}

/// What a call of `tool` would draw, by the budgets that count calls and by the `charge` rules in `findings`.
pub(super) fn for_call(evaluation: &Evaluation<'_>, tool: &str, findings: &[Finding]) -> Price {
    let budgets = &evaluation.gate.settings().budgets;
    let counts_it = |budget: &Budget| match &budget.counts {
        Counts::Calls(tools) => tools.is_empty() || tools.iter().any(|name| name == tool),
        _ => false,
    };
    let counting = budgets.iter().filter(|(_, budget)| counts_it(budget));
    let mut totals: BTreeMap<&str, Decimal> =
        counting.map(|(name, _)| (name.as_str(), Decimal::ONE)).collect();
    let mut refusals = Vec::new();
    for finding in findings.iter().filter(|finding| !finding.shadow) {
        let Claim::Charge { budget, amount } = &finding.claim else { continue };
        match (budgets.get_key_value(budget), exact(amount)) {
            (Some((name, _)), Ok(amount)) => {
                let total = totals.entry(name).or_default();
                *total = total.saturating_add(amount);
            }
            (Some(_), Err(problem)) => {
                refusals
                    .push(Finding::over_budget(budget, format!("a charge to the budget {budget} {problem}")));
            }
            (None, _) => {
                let hint = did_you_mean(budget, budgets.keys().map(String::as_str));
                let detail = format!("there is no budget `{budget}`{hint}");
                refusals.push(Finding::fault(detail).rule(&finding.rule).signed(&finding.policy));
            }
        }
    }
    let draw = |(name, amount): (&str, _)| {
        Some(Draw { meter: own_meter(evaluation, name, budgets.get(name)?), amount })
    };
    Price { draws: totals.into_iter().filter_map(draw).collect(), refusals }
}

/// The budgets of tokens or cost that must have something left for `model` to be asked, and a refusal
/// for each that cannot count it.
pub(super) fn for_model(evaluation: &Evaluation<'_>, model: &str) -> (Vec<Meter>, Vec<Finding>) {
    let (settings, mut meters, mut refusals) = (evaluation.gate.settings(), Vec::new(), Vec::new());
    for (name, budget) in &settings.budgets {
        match budget.counts {
            Counts::Cost if !settings.prices.contains_key(model) => {
                let reason = format!("the budget {name} counts cost, and the model {model} has no price");
                refusals.push(Finding::over_budget(name, reason));
            }
            Counts::Tokens | Counts::Cost => meters.push(own_meter(evaluation, name, budget)),
            Counts::Charges | Counts::Calls(_) => {}
        }
    }
    (meters, refusals)
}

/// What a reply of `model` cost.
pub(super) fn for_usage(evaluation: &Evaluation<'_>, model: &str, usage: Usage) -> Vec<Draw> {
    let settings = evaluation.gate.settings();
    let draws = settings.budgets.iter().filter_map(|(name, budget)| {
        let amount = match budget.counts {
            Counts::Tokens => usage.total().into(),
            Counts::Cost => settings.prices.get(model)?.of(usage),
            Counts::Charges | Counts::Calls(_) => return None,
        };
        Some(Draw { meter: own_meter(evaluation, name, budget), amount })
    });
    draws.collect()
}

fn own_meter(evaluation: &Evaluation<'_>, name: &str, budget: &Budget) -> Meter {
    meter(evaluation.gate, &evaluation.actor.scope, name, budget, evaluation.now)
}

/// The account of the budget called `name` on which `scope` draws.
fn meter(gate: &Gate, scope: &Scope, name: &str, budget: &Budget, now: DateTime<Utc>) -> Meter {
    let Principal { id, tenant, .. } = &*scope.principal;
    let session = scope.session.as_deref().unwrap_or_default();
    let holder: Vec<&str> = match (budget.scope, &scope.run) {
        (BudgetScope::Global, _) => vec![],
        (BudgetScope::Tenant, _) => vec![tenant],
        (BudgetScope::Principal, _) => vec![tenant, id],
        (BudgetScope::Run, Some(run)) => vec![run],
        (BudgetScope::Session | BudgetScope::Run, _) => vec![tenant, id, session],
    };
    let (shared_by, pseudonyms) = (json::word(&budget.scope), gate.pseudonyms());
    let account = Account {
        id: pseudonyms.keyed("account", &[&[name, shared_by.as_str()], holder.as_slice()].concat()),
        budget: name.into(),
        scope: shared_by,
        tenant: pseudonyms.keyed("tenant", &[tenant]),
        principal: (holder.len() > 1).then(|| pseudonyms.principal(&scope.principal)),
        holder: holder.join("/").trim_start_matches("default/").trim_end_matches('/').into(),
    };
    Meter::new(account, budget.clone(), now)
}
