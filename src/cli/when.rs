//! Times as people type them.

use chrono::{DateTime, TimeDelta, Utc};

use crate::contract::text::time_or_day;
use crate::store::system_time;

/// An RFC 3339 time, the start of a day in UTC, or a length of time before now.
pub(super) fn parse(text: &str) -> Result<DateTime<Utc>, String> {
    let ago =
        || system_time().checked_sub_signed(TimeDelta::from_std(humantime::parse_duration(text).ok()?).ok()?);
    time_or_day(text).or_else(ago).ok_or_else(|| {
        "write a time like 2026-03-01T09:30:00Z, a day like 2026-03-01, or how long ago, like 7d".into()
    })
}
