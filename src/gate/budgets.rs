//! Working out what a call or a reply would draw from which account.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde_json::Value;

use super::judge::Evaluation;
use super::{Gate, Scope};
use crate::chain::{Claim, Finding, charge_mismatch};
use crate::contract::limits::{KEY_BYTES, KEYS_PER_DECISION};
use crate::contract::text::did_you_mean;
use crate::contract::{Principal, Usage, json};
use crate::ledger::{Account, Budget, BudgetScope, Counts, exact};
use crate::machine::{Draw, Meter, Price};

/// All that one call draws from one account.
#[derive(Default)]
struct Total {
    amount: Decimal,
    /// The lowest limit that a rule gave.
    limit: Option<Decimal>,
}

/// What a call of `tool` would draw, by the budgets that count calls and by the `charge` rules in `findings`.
pub(super) fn for_call(evaluation: &Evaluation<'_>, tool: &str, findings: &[Finding]) -> Price {
    let budgets = &evaluation.gate.settings().budgets;
    let counts_it = |budget: &Budget| match &budget.counts {
        Counts::Calls(tools) => tools.is_empty() || tools.iter().any(|name| name == tool),
        _ => false,
    };
    let counting = budgets.iter().filter(|(_, budget)| counts_it(budget));
    let mut totals: BTreeMap<(&str, Option<&str>), Total> = counting
        .map(|(name, _)| ((name.as_str(), None), Total { amount: Decimal::ONE, limit: None }))
        .collect();
    let mut refusals = Vec::new();
    for finding in findings.iter().filter(|finding| !finding.shadow) {
        let Claim::Charge { budget: name, amount, key, limit } = &finding.claim else { continue };
        let fault = |detail: String| Finding::fault(detail).rule(&finding.rule).signed(&finding.policy);
        let charged = match mistake_in_charge(budgets, name, key.as_deref(), limit.is_some()) {
            Some(detail) => Err(fault(detail)),
            None => {
                read_charge(name, amount, limit.as_ref()).map_err(|reason| Finding::over_budget(name, reason))
            }
        };
        match charged {
            Ok(Total { amount, limit }) => {
                let total = totals.entry((name, key.as_deref())).or_default();
                total.amount = total.amount.saturating_add(amount);
                total.limit = total.limit.into_iter().chain(limit).min();
            }
            Err(refusal) if refusals.last() == Some(&refusal) => {}
            Err(refusal) => refusals.push(refusal),
        }
        if totals.len() > KEYS_PER_DECISION {
            let detail = format!("one call may draw on at most {KEYS_PER_DECISION} accounts");
            return Price { draws: Vec::new(), refusals: vec![fault(detail)], hides_figures: false };
        }
    }

    let mut draws = Vec::new();
    for ((name, key), Total { amount, limit }) in totals {
        let Some(budget) = budgets.get(name) else { continue };
        let mut meter = meter(evaluation.gate, &evaluation.actor.scope, (name, budget), key, evaluation.now);
        meter.rule_limit = limit;
        match meter.known_limit() {
            Some(_) => draws.push(Draw { meter, amount }),
            None => {
                let reason = format!("the budget {name} has no limit, and the charge to it gives none");
                refusals.push(Finding::over_budget(name, reason));
            }
        }
    }
    Price { draws, refusals, hides_figures: !evaluation.gate.find_or_unknown(tool).spec.lookups.is_empty() }
}

/// Describes what is wrong with a rule's charge to this budget and key, if anything is.
fn mistake_in_charge(
    budgets: &BTreeMap<String, Budget>,
    name: &str,
    key: Option<&str>,
    has_limit: bool,
) -> Option<String> {
    let Some(budget) = budgets.get(name) else {
        return Some(format!(
            "there is no budget `{name}`{}",
            did_you_mean(name, budgets.keys().map(String::as_str))
        ));
    };
    if key.is_some_and(|key| !(1..=KEY_BYTES).contains(&key.len())) {
        return Some(format!("the key of a charge must have from 1 to {KEY_BYTES} bytes"));
    }
    charge_mismatch(name, budget.scope == BudgetScope::Key, key.is_some(), has_limit)
}

fn read_charge(name: &str, amount: &Value, limit: Option<&Value>) -> Result<Total, String> {
    let amount = exact(amount).map_err(|problem| format!("a charge to the budget {name} {problem}"))?;
    let limit = limit.map(exact).transpose();
    Ok(Total {
        amount,
        limit: limit.map_err(|problem| format!("the limit for the budget {name} {problem}"))?,
    })
}

/// Returns the token and cost budgets that must have something left before `model` is asked, and a refusal
/// for each cost budget if the model has no price.
pub(super) fn for_model(evaluation: &Evaluation<'_>, model: &str) -> (Vec<Meter>, Vec<Finding>) {
    let settings = evaluation.gate.settings();
    let mut meters = Vec::new();
    let mut refusals = Vec::new();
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
    meter(evaluation.gate, &evaluation.actor.scope, (name, budget), None, evaluation.now)
}

/// The account of the budget called `name` on which `scope` draws. `key` counts only in a budget by key.
pub(super) fn meter(
    gate: &Gate,
    scope: &Scope,
    (name, budget): (&str, &Budget),
    key: Option<&str>,
    now: DateTime<Utc>,
) -> Meter {
    let Principal { id, tenant, .. } = &*scope.principal;
    let session = scope.session.as_deref().unwrap_or_default();
    let key = key.unwrap_or_default();
    let (holder, is_personal): (Vec<&str>, _) = match (budget.scope, &scope.run) {
        (BudgetScope::Global, _) => (vec![], false),
        (BudgetScope::Tenant, _) => (vec![tenant], false),
        (BudgetScope::Agent, _) => (vec![tenant, gate.settings().lead_agent(scope)], false),
        (BudgetScope::Key, _) => (vec![tenant, key], false),
        (BudgetScope::Principal, _) => (vec![tenant, id], true),
        (BudgetScope::Run, Some(run)) => (vec![run], false),
        (BudgetScope::Session | BudgetScope::Run, _) => (vec![tenant, id, session], true),
    };
    let shared_by = json::word(&budget.scope);
    let pseudonyms = gate.pseudonyms();
    let tenant = pseudonyms.keyed("tenant", &[tenant]);
    let shown = holder.join("/");
    let (id, shown) = match budget.scope {
        BudgetScope::Key => {
            (key_prefix(gate, name, key) + &tenant, shown.strip_prefix("default/").unwrap_or(&shown))
        }
        _ => (
            pseudonyms.keyed("account", &[&[name, shared_by.as_str()], holder.as_slice()].concat()),
            shown.trim_start_matches("default/").trim_end_matches('/'),
        ),
    };
    let principal = is_personal.then(|| pseudonyms.principal(&scope.principal));
    let account =
        Account { id, budget: name.into(), scope: shared_by, tenant, principal, holder: shown.into() };
    Meter::new(account, budget.clone(), now)
}

/// The prefix that one key's account ids share across tenants. A search finds the accounts by it, even after
/// the key has been erased.
pub(super) fn key_prefix(gate: &Gate, budget: &str, key: &str) -> String {
    gate.pseudonyms().keyed("account key", &[budget, key])
}
