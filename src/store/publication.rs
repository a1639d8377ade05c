//! What became of the attempts to publish a checkpoint.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Tx;
use super::handle::damaged;
use crate::contract::{Result, json};

const NAME: &str = "publication";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Publication {
    /// The size of the last checkpoint that was delivered.
    pub published: Option<u64>,
    pub published_at: Option<DateTime<Utc>>,
    pub attempted_at: Option<DateTime<Utc>>,
    /// Why the last attempt failed, if it did.
    pub error: Option<String>,
    /// Attempts in a row that failed.
    pub failures: u64,
}

impl Tx<'_> {
    pub(crate) fn publication(&self) -> Result<Publication> {
        let stored = self.meta(NAME)?.map(|text| serde_json::from_str(&text)).transpose();
        Ok(stored.map_err(damaged)?.unwrap_or_default())
    }

    /// Notes the size that was delivered, or why none was.
    pub(crate) fn note_publication(&self, outcome: Result<u64, String>) -> Result<()> {
        let (before, now) = (self.publication()?, Some(self.now));
        let after = match outcome {
            Ok(size) => Publication { published: Some(size), published_at: now, ..Publication::default() },
            Err(error) => {
                Publication { error: Some(error), failures: before.failures.saturating_add(1), ..before }
            }
        };
        self.set_meta(NAME, &json::text(&Publication { attempted_at: now, ..after }))
    }
}
