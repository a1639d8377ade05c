//! The Tokio runtime that watches the connections' sockets, and blocking on a future with a time limit.

use std::sync::OnceLock;
use std::time::Duration;

use tokio::runtime::Runtime;

use crate::contract::{Error, Result};

/// The store's own Tokio runtime. It needs one because it is called both from plain threads and from other
/// runtimes.
pub(crate) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();
    let start = || {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(1).thread_name("seamgate-postgres").enable_all().build().map_err(Error::failed)
    };
    RUNTIME.get_or_init(start).as_ref().map_err(Error::clone)
}

/// Blocks the current thread until `work` is done or `limit` has passed. The thread may belong to any
/// runtime, or to none.
pub(super) fn wait<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T> {
    let limited = {
        let _timers = runtime()?.enter();
        tokio::time::timeout(limit, work)
    };
    futures_executor::block_on(tokio::task::unconstrained(limited)).map_err(|_| store_is_silent(limit))
}

pub(super) fn silence(limit: Duration) -> String {
    format!("PostgreSQL did not answer within {}", humantime::format_duration(limit))
}

pub(super) fn store_is_silent(limit: Duration) -> Error {
    Error::outage(format!("the store failed: {}", silence(limit)))
}
