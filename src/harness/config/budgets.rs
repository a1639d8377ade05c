//! `[budgets.*]` and `[prices.*]`.

use super::Project;
use super::schema::{BudgetSection, Counted};
use super::time::DurationValue;
use crate::contract::{Error, Result};
use crate::harness::HarnessBuilder;
use crate::ledger::{Budget, Window};

impl Project {
    pub(super) fn add_budgets(&self, mut builder: HarnessBuilder) -> Result<HarnessBuilder> {
        for (name, section) in &self.config.budgets {
            builder = builder.budget(
                name,
                budget(section).map_err(|error| self.error_at(&format!("budgets.{name}"), error))?,
            );
        }
        Ok(self.config.prices.iter().fold(builder, |builder, (model, price)| {
            let or_input = |given: &Option<serde_json::Value>| given.as_ref().unwrap_or(&price.input).clone();
            builder.price(model, price.input.clone(), price.output.clone()).cache_price(
                model,
                or_input(&price.cached_input),
                or_input(&price.cache_write),
            )
        }))
    }
}

fn budget(section: &BudgetSection) -> Result<Budget> {
    let budget = section.limit.clone().map_or_else(|| Ok(Budget::by_key()), Budget::new)?;
    let mut budget = budget.scope(section.scope).per(window(section.per.as_deref())?);
    if let Some(zone) = &section.zone {
        budget = budget.zone(zone)?;
    }
    budget = match section.counts {
        Some(Counted::Calls) => budget.counting_calls(&section.tools),
        _ if !section.tools.is_empty() => return Err(Error::config(r#"`tools` needs `counts = "calls"`"#)),
        None | Some(Counted::Charges) => budget,
        Some(Counted::Tokens) => budget.counting_tokens(),
        Some(Counted::Cost) => budget.counting_cost(),
    };
    budget.flaw().map_or(Ok(budget), |flaw| Err(Error::config(format!("it {flaw}"))))
}

fn window(per: Option<&str>) -> Result<Window> {
    Ok(match per {
        None => Window::Ever,
        Some("hour") => Window::Hour,
        Some("day") => Window::Day,
        Some("week") => Window::Week,
        Some("month") => Window::Month,
        Some("year") => Window::Year,
        Some(other) => {
            let length = DurationValue::try_from(serde_json::Value::from(other)).map_err(|_| {
                Error::config(format!(
                    r#"`per` is hour, day, week, month, year, or a rolling length like "24h", not "{other}""#
                ))
            })?;
            Window::Rolling(length.into())
        }
    })
}
