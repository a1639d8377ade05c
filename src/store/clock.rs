//! This machine's clock. chrono's `Utc::now` panics if it is set before 1970.

use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, TimeDelta, Utc};

use crate::contract::{Error, Result};

/// The time on this machine, whatever its clock says.
pub(crate) fn system_time() -> DateTime<Utc> {
    convert(SystemTime::now())
}

/// Refuses a time that cannot be right, and that TLS and HTTP libraries panic on.
pub(crate) fn check_clock(now: DateTime<Utc>) -> Result<()> {
    if now < DateTime::UNIX_EPOCH {
        let day = now.date_naive();
        return Err(Error::failed(format!(
            "the system clock says {day}, which is before 1970; set the clock"
        )));
    }
    Ok(())
}

/// A time that chrono cannot hold becomes the nearest one that it can.
fn convert(time: SystemTime) -> DateTime<Utc> {
    match time.duration_since(UNIX_EPOCH) {
        Ok(after) => TimeDelta::from_std(after)
            .ok()
            .and_then(|after| DateTime::UNIX_EPOCH.checked_add_signed(after))
            .unwrap_or(DateTime::<Utc>::MAX_UTC),
        Err(before) => TimeDelta::from_std(before.duration())
            .ok()
            .and_then(|before| DateTime::UNIX_EPOCH.checked_sub_signed(before))
            .unwrap_or(DateTime::<Utc>::MIN_UTC),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn any_time_converts_and_one_before_1970_is_refused() {
        let moment = Duration::from_millis(1500);
        let ages = Duration::from_secs(1 << 62);
        assert_eq!(convert(UNIX_EPOCH + moment).to_string(), "1970-01-01 00:00:01.500 UTC");
        assert_eq!(convert(UNIX_EPOCH - moment).to_string(), "1969-12-31 23:59:58.500 UTC");
        assert_eq!(convert(UNIX_EPOCH + ages), DateTime::<Utc>::MAX_UTC);
        assert_eq!(convert(UNIX_EPOCH - ages), DateTime::<Utc>::MIN_UTC);
        assert!(check_clock(convert(UNIX_EPOCH)).is_ok());
        assert!(check_clock(convert(UNIX_EPOCH - moment)).unwrap_err().to_string().contains("1969-12-31"));
    }
}
