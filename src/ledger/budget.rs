//! Caps on what agents spend, in exact decimals.

use std::time::Duration;

use chrono::{DateTime, Datelike, Days, NaiveTime, TimeDelta, TimeZone, Timelike, Utc};
use chrono_tz::Tz;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::contract::{Error, Result, Usage, json};

/// A cap shared by every process that uses the store.
///
/// ```
/// use seamgate::{Budget, BudgetScope, Window};
///
/// let refunds = Budget::new(500)?.per(Window::Day).zone("Europe/Paris")?.scope(BudgetScope::Principal);
/// # Ok::<(), seamgate::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Budget {
    /// Only a budget by key may have none.
    pub(crate) limit: Option<Decimal>,
    pub(crate) window: Window,
    pub(crate) zone: Tz,
    pub(crate) scope: BudgetScope,
    pub(crate) counts: Counts,
}

/// The period over which a budget is added up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Window {
    /// It never starts afresh.
    Ever,
    /// The clock hour.
    Hour,
    /// The calendar day.
    Day,
    /// The week, from Monday.
    Week,
    /// The calendar month.
    Month,
    /// The calendar year.
    Year,
    /// However long ago from now.
    Rolling(Duration),
}

/// Who shares one budget.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BudgetScope {
    /// Everyone.
    #[default]
    Global,
    /// Each tenant has its own.
    Tenant,
    /// Each principal has their own.
    Principal,
    /// Each session has its own. A principal's calls outside any session share one.
    Session,
    /// Each run has its own. Calls outside any run share their session's.
    Run,
    /// Each agent has its own in each tenant. An agent that is handed a task draws on its delegator's.
    Agent,
    /// Each key that a `charge` names has its own in each tenant, such as an order or a customer.
    Key,
}

/// What draws on a budget, besides `charge` rules.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Counts {
    Charges,
    Tokens,
    Cost,
    /// Each call of these tools, or of any tool if none is named.
    Calls(Vec<String>),
}

/// What a model costs for a million tokens.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Price {
    pub input: Decimal,
    pub output: Decimal,
    /// Each is `input` unless it is given.
    pub cached_input: Option<Decimal>,
    pub cache_write: Option<Decimal>,
}

/// How much of a budget one holder has used in the current window. Amounts are exact decimals.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BudgetUse {
    /// The budget's name.
    pub budget: String,
    /// Who shares it.
    pub scope: BudgetScope,
    /// The tenant, principal, session, run, agent or key, or an empty string.
    pub holder: String,
    /// The window, in words.
    pub period: String,
    /// What is spent or reserved.
    pub used: String,
    /// The cap. For a key it is the one that its latest charge was held to. Empty if none is known.
    pub limit: String,
    /// What is left, or an empty string if no cap is known.
    pub remaining: String,
}

impl Budget {
    /// A global budget that `charge` rules draw on, and that never starts afresh. It is an
    /// error unless `limit` is a number, not negative, of up to 28 digits.
    pub fn new(limit: impl Into<Value>) -> Result<Self> {
        let limit =
            exact(&limit.into()).map_err(|problem| Error::config(format!("a budget's limit {problem}")))?;
        Ok(Self { limit: Some(limit), scope: BudgetScope::Global, ..Self::by_key() })
    }

    /// A budget with an account for each key and no limit of its own, so that each charge must give one.
    pub fn by_key() -> Self {
        Self {
            limit: None,
            window: Window::Ever,
            zone: Tz::UTC,
            scope: BudgetScope::Key,
            counts: Counts::Charges,
        }
    }

    /// Why its settings make no sense together. The text completes "the budget NAME …".
    pub(crate) fn flaw(&self) -> Option<&'static str> {
        match self.scope {
            BudgetScope::Key if self.counts != Counts::Charges => {
                Some("has `scope = \"key\"`, so it counts only the charges of rules, which name the key")
            }
            BudgetScope::Key => None,
            _ => self.limit.is_none().then_some("needs a `limit`, unless it has `scope = \"key\"`"),
        }
    }

    /// Sets the period.
    pub fn per(self, window: Window) -> Self {
        Self { window, ..self }
    }

    /// Sets who shares it.
    pub fn scope(self, scope: BudgetScope) -> Self {
        Self { scope, ..self }
    }

    /// Sets the time zone of a calendar window, such as `Europe/Paris`. The default is UTC.
    pub fn zone(self, name: &str) -> Result<Self> {
        let zone = name.parse().map_err(|_| {
            let hint = crate::contract::text::did_you_mean(
                name,
                chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()),
            );
            Error::config(format!("`{name}` is not a time zone such as `Europe/Paris`{hint}"))
        })?;
        Ok(Self { zone, ..self })
    }

    /// Counts the tokens that models read and write.
    pub fn counting_tokens(self) -> Self {
        Self { counts: Counts::Tokens, ..self }
    }

    /// Counts what models cost, by the price table.
    pub fn counting_cost(self) -> Self {
        Self { counts: Counts::Cost, ..self }
    }

    /// Counts each call of `tools`, or of any tool if there are none.
    pub fn counting_calls(self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { counts: Counts::Calls(tools.into_iter().map(Into::into).collect()), ..self }
    }

    /// When the window that holds `now` began, or `None` if it has no beginning.
    pub(crate) fn window_start(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let local = now.with_timezone(&self.zone);
        let today = local.date_naive();
        let first_day = match self.window {
            Window::Ever => return None,
            Window::Rolling(length) => return now.checked_sub_signed(TimeDelta::from_std(length).ok()?),
            Window::Hour => {
                let past =
                    TimeDelta::new(i64::from(local.minute() * 60 + local.second()), local.nanosecond())?;
                return now.checked_sub_signed(past);
            }
            Window::Day => today,
            Window::Week => {
                today.checked_sub_days(Days::new(today.weekday().num_days_from_monday().into()))?
            }
            Window::Month => today.with_day(1)?,
            Window::Year => today.with_ordinal(1)?,
        };
        // Where the clocks go forward at midnight, the day starts later.
        let starts = (0..24).filter_map(|hour| NaiveTime::from_hms_opt(hour, 0, 0));
        let mut starts =
            starts.filter_map(|time| self.zone.from_local_datetime(&first_day.and_time(time)).earliest());
        starts.next().map(|start| start.to_utc())
    }

    /// The longest that one window lasts, in microseconds, or `None` if it has no end.
    pub(crate) fn window_micros(&self) -> Option<i64> {
        // A day can have 25 hours.
        let length = match self.window {
            Window::Ever => return None,
            Window::Rolling(length) => TimeDelta::from_std(length).ok()?,
            Window::Hour => TimeDelta::hours(1),
            Window::Day => TimeDelta::hours(25),
            Window::Week => TimeDelta::hours(7 * 24 + 1),
            Window::Month => TimeDelta::hours(31 * 24 + 1),
            Window::Year => TimeDelta::days(366),
        };
        length.num_microseconds()
    }

    /// The window in words: "per day", "in any 24h", "in all".
    pub(crate) fn period(&self) -> String {
        match self.window {
            Window::Ever => "in all".into(),
            Window::Hour => "per hour".into(),
            Window::Day => "per day".into(),
            Window::Week => "per week".into(),
            Window::Month => "per month".into(),
            Window::Year => "per year".into(),
            Window::Rolling(length) => format!("in any {}", humantime::format_duration(length)),
        }
    }
}

pub(crate) fn remaining(limit: Decimal, used: Decimal) -> Decimal {
    limit.saturating_sub(used).max(Decimal::ZERO).normalize()
}

impl Price {
    pub(crate) fn of(self, usage: Usage) -> Decimal {
        let cost =
            |price: Decimal, tokens: u64| price.saturating_mul(tokens.into()) / Decimal::from(1_000_000);
        let cached = usage.cached_input_tokens.min(usage.input_tokens);
        let written = usage.cache_write_tokens.min(usage.input_tokens - cached);
        let parts = [
            cost(self.input, usage.input_tokens - cached - written),
            cost(self.cached_input.unwrap_or(self.input), cached),
            cost(self.cache_write.unwrap_or(self.input), written),
            cost(self.output, usage.output_tokens),
        ];
        parts.into_iter().fold(Decimal::ZERO, Decimal::saturating_add)
    }
}

/// Converts a JSON number to exactly the decimal that it was written as. The error completes a sentence, as
/// in "the limit …".
pub(crate) fn exact(amount: &Value) -> Result<Decimal, String> {
    let Value::Number(number) = amount else {
        return Err(format!("must be a number, not {}", json::type_name(amount)));
    };
    let text = number.to_string();
    let parsed = if text.contains(['e', 'E']) {
        Decimal::from_scientific(&text)
    } else {
        Decimal::from_str_exact(&text)
    };
    match parsed {
        Ok(decimal) if decimal < Decimal::ZERO => Err("must not be negative".into()),
        Ok(decimal) => Ok(decimal.normalize()),
        Err(_) => Err("has more than the 28 digits that can be added exactly".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn amounts_add_exactly() {
        assert_eq!(exact(&json!(0.1)).unwrap() + exact(&json!(0.2)).unwrap(), exact(&json!(0.3)).unwrap());
        assert_eq!(exact(&json!(1e-7)).unwrap().to_string(), "0.0000001");
        for bad in [json!(-1), json!("60"), json!(null), json!(1e300)] {
            assert!(exact(&bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn windows_start_where_the_zone_says() {
        for (window, zone, now, start) in [
            (Window::Day, "UTC", "2026-03-04T23:59:59Z", "2026-03-04T00:00:00Z"),
            (Window::Day, "Asia/Tokyo", "2026-03-04T23:59:59Z", "2026-03-04T15:00:00Z"),
            (Window::Day, "America/Havana", "2026-03-08T12:00:00Z", "2026-03-08T05:00:00Z"),
            (Window::Hour, "Asia/Kolkata", "2026-03-04T10:15:00Z", "2026-03-04T09:30:00Z"),
            (Window::Week, "UTC", "2026-03-01T12:00:00Z", "2026-02-23T00:00:00Z"),
            (Window::Month, "UTC", "2026-03-31T12:00:00Z", "2026-03-01T00:00:00Z"),
            (Window::Year, "UTC", "2026-03-31T12:00:00Z", "2026-01-01T00:00:00Z"),
            (Window::Rolling(Duration::from_secs(90)), "UTC", "2026-03-04T00:00:00Z", "2026-03-03T23:58:30Z"),
        ] {
            let budget = Budget::new(1).unwrap().per(window).zone(zone).unwrap();
            assert_eq!(budget.window_start(now.parse().unwrap()), start.parse().ok(), "{window:?} {zone}");
        }
    }
}
