//! Budgets, as used against limit.

use maud::{Markup, html};

use super::layout::{Page, Tone, empty, paged};
use super::text::{Text, brief, grouped};
use super::{Reply, View};
use crate::contract::json;
use crate::door::http::table::ApiResult;
use crate::ledger::BudgetUse;

pub(super) const PATH: &str = "/console/budgets";
const NEARLY_FULL: f64 = 0.8;

pub(super) async fn list(view: &View) -> ApiResult<Reply> {
    let mut uses = view.context.at_gate(|gate, caller, _| Ok(gate.budgets_within(caller.tenant())?)).await?;
    uses.sort_by(|one, other| share(other).total_cmp(&share(one)));
    let (uses, pager) = paged(view, PATH, &uses);
    let body = html! {
        h1 { "Budgets" }
        p.lead { "A call that would go over a limit is denied." }
        div id="budgets" data-live {
            ul.budgets { @for used in uses { (card(used)) } }
            (empty("There are no budgets to show", "None is set, or they belong to the whole deployment."))
        }
        (pager)
    };
    Page::new("Budgets", body).live().within(PATH)
}

/// Only for the bar and the order. The figures that are shown stay exact.
fn share(budget: &BudgetUse) -> f64 {
    let [used, limit] = [&budget.used, &budget.limit].map(|number| number.parse().unwrap_or(0.0));
    if limit > 0.0 { used / limit } else { 1.0 }
}

fn card(budget: &BudgetUse) -> Markup {
    let (share, scope) = (share(budget), json::word(&budget.scope));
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
            p.figure { strong { (grouped(&budget.used)) } " of " (grouped(&budget.limit)) }
            progress class=(tone.class()) value=(format!("{:.4}", share.min(1.0))) aria-label="Share used" {}
            p.hint {
                (grouped(&budget.remaining)) " left · " (budget.period) " · "
                @if scope == "global" { "shared by everyone" }
                @else if budget.holder.is_empty() { "for each " (scope) }
                @else { "for " (brief(&budget.holder, 80)) }
            }
        }
    }
}
