//! Times and lengths of time, as the configuration writes them.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::Value;

use crate::contract::text::time_or_day;

/// A length of time, written like `90s`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct DurationValue(Duration);

impl TryFrom<Value> for DurationValue {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let parsed = value
            .as_str()
            .and_then(|text| humantime::parse_duration(text).ok())
            .filter(|length| !length.is_zero());
        parsed
            .map(Self)
            .ok_or_else(|| format!(r#"{value} is not a length of time; write it like "90s", "15m" or "24h""#))
    }
}

impl From<DurationValue> for Duration {
    fn from(span: DurationValue) -> Self {
        span.0
    }
}

/// A [`DurationValue`], or `never`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Expiry(pub Option<Duration>);

impl TryFrom<Value> for Expiry {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        if value == "never" {
            return Ok(Self(None));
        }
        DurationValue::try_from(value)
            .map(|span| Self(Some(span.0)))
            .map_err(|problem| format!(r#"{problem}, or "never""#))
    }
}

/// A time, or the start of a day in UTC, with or without quotes.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(super) struct Timestamp(pub DateTime<Utc>);

impl TryFrom<toml::Value> for Timestamp {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        time_or_day(&text)
            .map(Self)
            .ok_or_else(|| format!("{value} is not a time; write it like 2027-03-01 or 2027-03-01T09:30:00Z"))
    }
}
