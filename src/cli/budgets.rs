//! `seamgate budgets`.

use super::Context;
use super::output::{BAD, DIM, Exit, GOOD, NAME, PLAIN, diagnose, one_line, paint, say, say_json};
use crate::contract::text::shell_word;
use crate::contract::{Result, json};
use crate::gate::{BudgetPage, BudgetQuery};
use crate::ledger::BudgetScope;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Show only this budget
    budget: Option<String>,
    /// Show only what exactly this key has used, such as an order's id
    #[arg(long)]
    key: Option<String>,
    /// How many keys to show, up to 1000 [default: 100]
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
    /// Go on from where the page before ended
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
}

pub(super) fn run(context: &Context, Args { budget, key, limit, after }: Args) -> Result<Exit> {
    let query = BudgetQuery { budget, key, after, limit };
    let BudgetPage { uses, next } = context.operate()?.1.gate().budget_page(&query)?;
    if uses.is_empty() && !context.json {
        say(match (&query.key, &query.after) {
            (Some(_), _) => "Nothing has been charged to that key.",
            (_, Some(_)) => "There are no more keys.",
            _ => "There are no budgets. Add a `[budgets.NAME]` section to seamgate.toml.",
        });
    }
    let width = uses.iter().map(|used| used.budget.chars().count()).max().unwrap_or(0);
    for used in uses {
        if context.json {
            say_json(&used);
            continue;
        }
        let holder = match (used.scope, used.holder.as_str()) {
            (BudgetScope::Global, _) => String::new(),
            (scope, "") => format!(" for each {}", json::word(&scope)),
            (scope, holder) => format!(" for the {} {}", json::word(&scope), one_line(holder, 80)),
        };
        let name = paint(NAME, format!("{:width$}", used.budget));
        if used.limit.is_empty() {
            say(format!(
                "{name}  {}",
                paint(PLAIN, format!("{} used {}{holder}; a rule gives the limit", used.used, used.period))
            ));
            continue;
        }
        let left = paint(if used.remaining == "0" { BAD } else { GOOD }, format!("{} left", used.remaining));
        say(format!(
            "{name}  {}, {left}",
            paint(PLAIN, format!("{} used of {} {}{holder}", used.used, used.limit, used.period))
        ));
    }
    if let Some(next) = next {
        diagnose(
            DIM,
            "note",
            format!("there are more keys; for the next page, add --after {}", shell_word(&next)),
        );
    }
    Ok(Exit::Success)
}
