//! Reading and verifying a log from Rust.

use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;

use super::{ParsedRecord, Source, VerifyOptions, read_checkpoints};
use crate::audit::{Trust, Verification, Witnesses};
use crate::contract::{Error, Result, json};

/// One record of the log, with its payload.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct AuditRecord {
    /// Its place in the log, from 0.
    pub seq: u64,
    /// When it was written, by the writer's clock.
    pub time: DateTime<Utc>,
    /// What happened, such as `decision`, `approval` or `outcome`.
    pub kind: String,
    /// All of its fields, as the audit format has them.
    pub fields: Value,
    /// Its payload. That is null if it has none, has been erased, or was not exported.
    pub body: Value,
    /// What it says, for people. The wording may change.
    pub summary: String,
}

/// An export of a log, and what you trust about it. It needs no store and no configuration.
///
/// ```
/// use seamgate::Export;
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let key = std::fs::read_to_string("audit/sample/log.vkey")?;
/// let export = Export::at("audit/sample/export").key(key);
/// assert!(export.verify()?.trusted);
///
/// let mut approvals = 0;
/// export.read(|record| approvals += u32::from(record.fields["status"] == "approved"))?;
/// assert_eq!(approvals, 1);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Export {
    folder: PathBuf,
    key: Option<String>,
    checkpoints: Vec<PathBuf>,
    witnesses: Vec<String>,
    quorum: Option<usize>,
}

impl AuditRecord {
    pub(crate) fn of(parsed: ParsedRecord) -> Result<Self> {
        parsed.require_undamaged()?;
        Ok(Self {
            seq: parsed.record.seq,
            time: parsed.record.time.parse().unwrap_or_default(),
            kind: json::word(&parsed.record.entry.kind),
            fields: json::of(&parsed.record),
            summary: parsed.sentence(),
            body: parsed.body,
        })
    }
}

impl Export {
    /// The export in `folder`. Nothing is read yet.
    pub fn at(folder: impl AsRef<Path>) -> Self {
        Self {
            folder: folder.as_ref().into(),
            key: None,
            checkpoints: Vec::new(),
            witnesses: Vec::new(),
            quorum: None,
        }
    }

    /// Requires that this verifier key has signed it.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Requires that it continues the checkpoint in this file, or each of those in this folder.
    pub fn checkpoint(mut self, path: impl Into<PathBuf>) -> Self {
        self.checkpoints.push(path.into());
        self
    }

    /// Requires that `quorum` of the witnesses with these verifier keys have cosigned it.
    pub fn witnesses(self, keys: impl IntoIterator<Item = impl Into<String>>, quorum: usize) -> Self {
        Self { witnesses: keys.into_iter().map(Into::into).collect(), quorum: Some(quorum), ..self }
    }

    /// Checks it. Damage is a report that is not `ok`, rather than an error.
    pub fn verify(&self) -> Result<Verification> {
        Source::Export(&self.folder).verify(&self.options()?)
    }

    /// Checks it, and then gives `visit` each record in turn. Damage is an error.
    pub fn read(&self, mut visit: impl FnMut(AuditRecord)) -> Result<()> {
        let (filter, page) = Default::default();
        let mut visit = |parsed| AuditRecord::of(parsed).map(&mut visit);
        Source::Export(&self.folder).search(&self.options()?, &filter, page, &mut visit).map(drop)
    }

    fn options(&self) -> Result<VerifyOptions<'static>> {
        let invalid = |cause| Error::usage(format!("a key is not a verifier key: {cause}"));
        let witnesses = self.witnesses.iter().map(|key| key.trim().parse().map_err(invalid));
        let trust = Trust {
            key: self.key.as_ref().map(|key| key.trim().parse().map_err(invalid)).transpose()?,
            checkpoints: read_checkpoints(&self.checkpoints)?,
            witnesses: Witnesses::new(witnesses.collect::<Result<_>>()?, self.quorum)
                .map_err(Error::usage)?,
        };
        Ok(VerifyOptions { trust, ..VerifyOptions::default() })
    }
}
