//! The background work of a long-running front door.

use std::convert::Infallible;
use std::time::Duration;

use super::Harness;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(30);

impl Harness {
    /// Reloads policies, publishes checkpoints and retries announcements, for as long as the future is
    /// polled. `report` gets an `Ok` for each reload, and an `Err` for each failure.
    pub(crate) async fn upkeep(&self, report: impl Fn(Result<&str, String>)) -> Infallible {
        let reloaded = |outcome: crate::contract::Result<()>| {
            let failed = |error: crate::contract::Error| match self.gate().rules().are_from_store() {
                true => error.to_string(),
                false => format!("the old policies stay in force: {error}"),
            };
            report(outcome.map(|()| "the policies were reloaded").map_err(failed));
        };
        let announce = async {
            loop {
                tokio::time::sleep(ANNOUNCE_INTERVAL).await;
                self.announce().await.err().into_iter().for_each(|error| report(Err(error.to_string())));
            }
        };
        let publish = self.keep_publishing(|warning| report(Err(warning)));
        tokio::select! {
            never = publish => never,
            never = self.watch_policies(RELOAD_INTERVAL, reloaded) => never,
            never = announce => never,
        }
    }
}
