//! The machine's clock.

use std::time::SystemTime;

use chrono::{DateTime, Utc};

/// Unlike `Utc::now`, this does not panic on a clock that is set before 1970.
pub(crate) fn system_time() -> DateTime<Utc> {
    SystemTime::now().into()
}
