//! The page that shows how much of each budget has been used.

use maud::{Markup, html};

use super::fields::address;
use super::layout::{Page, Tone, empty, paged};
use super::text::{Text, brief, grouped};
use super::{Reply, View, paths};
use crate::contract::json;
use crate::contract::limits::CONSOLE_ROWS;
use crate::door::http::problem::ApiResult;
use crate::gate::{BudgetPage, BudgetQuery};
use crate::ledger::{BudgetScope, BudgetUse};

const NEARLY_FULL: f64 = 0.8;

pub(super) async fn list(view: &View) -> ApiResult<Reply> {
    let [key, after] = ["key", "after"].map(|name| view.fields.filled(name).map(String::from));
    let query =
        BudgetQuery { key: key.clone(), after, limit: Some(CONSOLE_ROWS / 2), ..BudgetQuery::default() };
    let (BudgetPage { mut uses, next }, has_keys) = view
        .context
        .at_gate(move |gate, caller, _| {
            let has_keys = gate.settings().budgets.values().any(|budget| budget.scope == BudgetScope::Key);
            Ok((caller.confine(gate).budget_page(&query)?, has_keys))
        })
        .await?;
    let next = next
        .map(|after| address(paths::BUDGETS, [("after", after.as_str()), ("key", view.fields.get("key"))]));
    uses.sort_by(|one, other| share(other).total_cmp(&share(one)));
    let (uses, pager) = paged(view, paths::BUDGETS, &uses);
    let body = html! {
        h1 { "Budgets" }
        p.lead { "A call that would go over a limit is denied." }
        @if has_keys {
            form.filters.card action=(paths::BUDGETS) role="search" {
                label { "Key" input name="key" value=(view.fields.get("key")) autocapitalize="none"; }
                div.buttons { button.primary { "Search" } @if key.is_some() { a href=(paths::BUDGETS) { "Clear" } } }
            }
        }
        div id="budgets" data-live {
            ul.budgets { @for used in uses { (card(used)) } }
            @if key.is_some() {
                (empty("Nothing has been charged to that key", "Give the whole key, exactly as the rule does."))
            } @else {
                (empty("There are no budgets to show", "None is set, or they belong to the whole deployment."))
            }
            @if let Some(next) = next { p.pager { a href=(next) { "More keys" } } }
        }
        (pager)
    };
    Page::new("Budgets", body).live().within(paths::BUDGETS)
}

/// The fraction of the budget that is used. It is approximate, and only sizes the bar and sorts the cards.
/// The figures shown are exact.
fn share(budget: &BudgetUse) -> f64 {
    let [used, limit] = [&budget.used, &budget.limit].map(|number| number.parse().unwrap_or(0.0));
    match limit > 0.0 {
        true => used / limit,
        false => f64::from(!budget.limit.is_empty()),
    }
}

fn card(budget: &BudgetUse) -> Markup {
    let share = share(budget);
    let scope = json::word(&budget.scope);
    let (tone, warning) = match share {
        1.0.. => (Tone::Bad, Some("Used up")),
        NEARLY_FULL.. => (Tone::Wait, Some("Nearly used up")),
        _ => (Tone::Plain, None),
    };
    html! {
        li.card {
            div.heading {
                h2 { (Text(&budget.budget)) } @if let Some(warning) = warning { (tone.label(warning)) }
            }
            p.figure { strong { (grouped(&budget.used)) } @if !budget.limit.is_empty() { " of " (grouped(&budget.limit)) } }
            progress class=(tone.class()) value=(format!("{:.4}", share.min(1.0))) aria-label="Share used" {}
            p.hint {
                @if budget.limit.is_empty() { "a rule gives the limit" } @else { (grouped(&budget.remaining)) " left" }
                " · " (budget.period) " · "
                @if scope == "global" { "shared by everyone" }
                @else if budget.holder.is_empty() { "for each " (scope) }
                @else { "for " (brief(&budget.holder, 80)) }
            }
        }
    }
}
