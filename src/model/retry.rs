//! When to retry a request to a provider.

use std::time::Duration;

use chrono::{DateTime, Utc};
use reqwest::header::HeaderMap;

/// If a server asks for a longer wait than this, the request fails instead.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// What a response's headers say about trying again.
#[derive(Debug, Default, PartialEq)]
pub(super) struct RetryHints {
    pub(super) should_retry: Option<bool>,
    pub(super) wait: Option<Duration>,
}

impl RetryHints {
    pub(super) fn read(headers: &HeaderMap, now: DateTime<Utc>) -> Self {
        let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
        let span = |name, per_second: f64| {
            Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? / per_second).ok()
        };
        let until_date = || {
            let date = DateTime::parse_from_rfc2822(header("retry-after")?).ok()?;
            Some((date.to_utc() - now).to_std().unwrap_or_default())
        };
        Self {
            should_retry: header("x-should-retry").and_then(|value| value.parse().ok()),
            wait: span("retry-after-ms", 1000.0).or_else(|| span("retry-after", 1.0)).or_else(until_date),
        }
    }
}

/// Exponential backoff from half a second up to eight. Jitter takes off up to a quarter, so that clients
/// spread out.
pub(super) fn backoff(retries_so_far: u32) -> Duration {
    let jitter = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
    Duration::from_millis(500 << retries_so_far.min(4)).mul_f64(1.0 - jitter / 4.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(headers: &[(&'static str, &str)]) -> Option<u128> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        RetryHints::read(&headers.collect(), now).wait.map(|wait| wait.as_millis())
    }

    #[test]
    fn every_form_of_wait_is_read() {
        assert_eq!(wait(&[("retry-after-ms", "250"), ("retry-after", "9")]), Some(250));
        assert_eq!(wait(&[("retry-after-ms", "soon"), ("retry-after", "1.5")]), Some(1500));
        assert_eq!(wait(&[("retry-after", "Thu, 01 Jan 2026 00:00:07 GMT")]), Some(7000));
        assert_eq!(wait(&[("retry-after", "Wed, 31 Dec 2025 00:00:00 GMT")]), Some(0));
        for nonsense in ["-1", "NaN", "inf", "1e300", ""] {
            assert_eq!(wait(&[("retry-after", nonsense)]), None);
        }
    }

    #[test]
    fn backoff_doubles_up_to_a_ceiling() {
        assert!((375..=500).contains(&backoff(0).as_millis()));
        assert!((750..=1000).contains(&backoff(1).as_millis()));
        assert!((6000..=8000).contains(&backoff(u32::MAX).as_millis()));
    }
}
