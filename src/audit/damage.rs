//! What verification can find wrong.

use std::fmt;

use serde::Serialize;

/// The first thing found wrong with a log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Damage {
    /// What happened.
    #[serde(rename = "damage")]
    pub kind: DamageKind,
    /// The first bad record, if the damage can be pinned on one.
    pub seq: Option<u64>,
    /// A description for people. The wording may change.
    pub message: String,
}

/// The kinds of [`Damage`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DamageKind {
    /// A record's bytes were changed.
    Edited,
    /// A record was removed from before the end.
    Missing,
    /// A record was moved or repeated.
    Reordered,
    /// The log is empty, stops in the middle of a record, or lacks its last records.
    CutShort,
    /// Something follows the record that should be the last.
    Added,
    /// The log does not continue an earlier checkpoint.
    Forked,
    /// The log is not signed by the key that was expected.
    WrongKey,
    /// The log says that the key given was replaced, and a later one signs it.
    KeyRotated,
    /// A checkpoint is missing, malformed or badly signed.
    BadCheckpoint,
    /// An export's manifest, or a store's head or list of keys, is missing or was changed.
    BadMetadata,
    /// A payload is not the one that its record commits to.
    PayloadChanged,
    /// A payload is gone.
    PayloadMissing,
    /// A policy bundle does not have the digest that a record names.
    BundleChanged,
    /// A policy bundle is gone.
    BundleMissing,
    /// On replay, a verdict does not follow from its input and its policies.
    VerdictDiffers,
    /// On replay, a call ran with no allow before it, a pause was passed with no valid approval, or a
    /// business key was dispatched twice.
    Unauthorised,
    /// On replay, a decision was made by a policy bundle that the auditor did not name.
    UntrustedBundle,
    /// An allow could not be replayed, and that was not waived.
    NotReplayable,
    /// A proof is malformed, or its hashes do not lead to its checkpoint.
    BadProof,
    /// The log is sound, but SQLite finds faults elsewhere in the store's file, or the search index hides a record.
    CorruptStore,
    /// Too few of the witnesses given have cosigned the log's checkpoint.
    NotWitnessed,
}

impl Damage {
    pub(crate) fn at(kind: DamageKind, seq: u64, message: impl Into<String>) -> Self {
        Self { kind, seq: Some(seq), message: message.into() }
    }

    pub(crate) fn overall(kind: DamageKind, message: impl Into<String>) -> Self {
        Self { kind, seq: None, message: message.into() }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}
