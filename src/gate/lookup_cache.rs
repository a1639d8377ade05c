//! The look-up results that one request may reuse.

use std::time::{Duration, Instant};

use serde_json::Value;

/// How long a look-up's result may be reused. It matches the time for which findings are valid.
const FRESH_FOR: Duration = Duration::from_secs(5);

/// The result of a look-up that has run for the current request. It is reused after an edit that leaves its
/// arguments unchanged. It is also reused briefly when a stale command is prepared again, because other
/// callers would otherwise wait for the look-up.
pub(super) struct CachedLookup {
    pub tool: String,
    pub args: Value,
    pub result: Value,
    pub at: Instant,
}

impl CachedLookup {
    pub(super) fn is_fresh(&self) -> bool {
        self.at.elapsed() < FRESH_FOR
    }
}
