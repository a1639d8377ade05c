//! Where a log is read from.

use std::cell::RefCell;
use std::path::Path;

use super::{Reader, VerifiedRecord, VerifyOptions, verify_export, verify_store};
use crate::audit::Verification;
use crate::contract::{Error, Result};
use crate::store::Store;

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Store(&'a Store),
    Export(&'a Path),
}

impl Source<'_> {
    pub(crate) fn verify(self, options: &VerifyOptions<'_>) -> Result<Verification> {
        match self {
            Self::Store(store) => verify_store(store, options),
            Self::Export(folder) => verify_export(folder, options),
        }
    }

    /// Verifies the log, and visits every record on the way. Damage is an error, after which the caller must
    /// discard whatever it has visited.
    pub(crate) fn read(
        self,
        options: &VerifyOptions<'_>,
        visit: &mut dyn FnMut(&VerifiedRecord<'_>) -> Result<()>,
    ) -> Result<Verification> {
        let visit = RefCell::new(visit);
        let read = |verified: &VerifiedRecord<'_>| visit.borrow_mut()(verified);
        let trust = options.trust.clone();
        let progress = options.progress;
        Self::require_verified(self.verify(&VerifyOptions {
            trust,
            progress,
            reader: Reader(Some(&read)),
        })?)
    }

    pub(super) fn require_verified(report: Verification) -> Result<Verification> {
        match &report.damage {
            Some(damage) => Err(Error::failed(format!(
                "the log does not verify, so nothing in it can be relied on: {damage}"
            ))),
            None => Ok(report),
        }
    }
}
