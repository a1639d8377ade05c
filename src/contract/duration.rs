//! Lengths of time as people write them, such as `90m`. It also serves as a `#[serde(with)]` module.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Deserializer, Serializer, de};

use super::text::clipped;

/// A length of time that is not zero.
pub(crate) fn parse(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).ok().filter(|length| !length.is_zero()).ok_or_else(|| {
        format!(r#"{:?} is not a length of time; write it like "90s", "15m" or "8h""#, clipped(text, 40))
    })
}

pub(crate) fn in_words(length: Duration) -> String {
    humantime::format_duration(length).to_string()
}

/// The time that is `length` after `start`, or the last time that there is.
pub(crate) fn after(start: DateTime<Utc>, length: Duration) -> DateTime<Utc> {
    let end = TimeDelta::from_std(length).ok().and_then(|length| start.checked_add_signed(length));
    end.unwrap_or(DateTime::<Utc>::MAX_UTC)
}

pub(crate) fn serialize<S: Serializer>(length: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&in_words(*length))
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

/// The `#[serde(with)]` module for a duration that may be left out. Null is refused.
pub(crate) mod optional {
    use super::{Deserializer, Duration, Serializer};

    pub(crate) fn serialize<S: Serializer>(
        length: &Option<Duration>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        super::serialize(&length.unwrap_or_default(), serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Duration>, D::Error> {
        super::deserialize(deserializer).map(Some)
    }
}
