//! `seamgate budgets`.

use super::Context;
use super::output::{BAD, Exit, GOOD, NAME, PLAIN, one_line, paint, say, say_json};
use crate::contract::{Result, json};
use crate::ledger::BudgetScope;

pub(super) fn run(context: &Context) -> Result<Exit> {
    let uses = context.operate()?.1.gate().budgets()?;
    if uses.is_empty() && !context.json {
        say("There are no budgets. Add a `[budgets.NAME]` section to seamgate.toml.");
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
        let left = paint(if used.remaining == "0" { BAD } else { GOOD }, format!("{} left", used.remaining));
        say(format!(
            "{name}  {}, {left}",
            paint(PLAIN, format!("{} used of {} {}{holder}", used.used, used.limit, used.period))
        ));
    }
    Ok(Exit::Success)
}
