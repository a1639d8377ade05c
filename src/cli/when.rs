//! Times as people type them.

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};

/// An RFC 3339 time, the start of a day in UTC, or a length of time before now.
pub(super) fn parse(text: &str) -> Result<DateTime<Utc>, String> {
    let day = || text.parse::<NaiveDate>().ok().map(|day| day.and_time(NaiveTime::MIN).and_utc());
    let ago =
        || Utc::now().checked_sub_signed(TimeDelta::from_std(humantime::parse_duration(text).ok()?).ok()?);
    text.parse().ok().or_else(day).or_else(ago).ok_or_else(|| {
        "write a time like 2026-03-01T09:30:00Z, a day like 2026-03-01, or how long ago, like 7d".into()
    })
}
