//! What became of the attempts to publish a checkpoint, and to have one cosigned.

use std::collections::BTreeMap;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Tx;
use super::handle::damaged;
use crate::audit::{Tree, from_hex};
use crate::contract::{Result, json};

const NAME: &str = "publication";
const WITNESSES: &str = "witnesses";
const CONTRADICTION: &str = "contradiction";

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

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct WitnessState {
    /// The size of the last checkpoint that it cosigned.
    pub size: u64,
    pub cosigned_at: Option<DateTime<Utc>>,
    pub attempted_at: Option<DateTime<Utc>>,
    pub error: Option<String>,
    /// Attempts in a row that failed.
    pub failures: u64,
    /// The right edge of that checkpoint's tree, in hex. With it, the next proof needs only the records since.
    edge: Vec<String>,
}

/// A published checkpoint that the log is not consistent with.
#[derive(Serialize, Deserialize)]
pub(crate) struct Contradiction {
    pub file: PathBuf,
    pub size: u64,
}

impl WitnessState {
    pub(crate) fn tree(&self) -> Tree {
        let edge = self.edge.iter().filter_map(|hash| from_hex(hash.as_bytes())).collect();
        Tree::from_edge(self.size, edge).unwrap_or_default()
    }

    /// Notes the tree that it cosigned, or why it did not.
    pub(crate) fn note(&mut self, outcome: Result<&Tree, String>, now: DateTime<Utc>) {
        match outcome {
            Ok(tree) => {
                let edge = tree.edge().iter().map(hex::encode).collect();
                *self = Self { size: tree.size(), edge, cosigned_at: Some(now), ..Self::default() };
            }
            Err(error) => (self.error, self.failures) = (Some(error), self.failures.saturating_add(1)),
        }
        self.attempted_at = Some(now);
    }
}

impl Tx<'_> {
    /// The state of each witness, by its name.
    pub(crate) fn witnesses(&self) -> Result<BTreeMap<String, WitnessState>> {
        let stored = self.meta(WITNESSES)?.map(|text| serde_json::from_str(&text)).transpose();
        Ok(stored.map_err(damaged)?.unwrap_or_default())
    }

    pub(crate) fn set_witnesses(&self, states: &BTreeMap<String, WitnessState>) -> Result<()> {
        self.set_meta(WITNESSES, &json::text(states))
    }

    pub(crate) fn contradiction(&self) -> Result<Option<Contradiction>> {
        Ok(self.meta(CONTRADICTION)?.and_then(|text| serde_json::from_str(&text).ok()))
    }

    pub(crate) fn set_contradiction(&self, contradiction: &Contradiction) -> Result<()> {
        self.set_meta(CONTRADICTION, &json::text(contradiction))
    }

    pub(crate) fn publication(&self) -> Result<Publication> {
        let stored = self.meta(NAME)?.map(|text| serde_json::from_str(&text)).transpose();
        Ok(stored.map_err(damaged)?.unwrap_or_default())
    }

    /// Notes the size that was delivered, or why none was.
    pub(crate) fn note_publication(&self, outcome: Result<u64, String>) -> Result<()> {
        let before = self.publication()?;
        let now = Some(self.now);
        let after = match outcome {
            Ok(size) => Publication { published: Some(size), published_at: now, ..Publication::default() },
            Err(error) => {
                Publication { error: Some(error), failures: before.failures.saturating_add(1), ..before }
            }
        };
        self.set_meta(NAME, &json::text(&Publication { attempted_at: now, ..after }))
    }
}
