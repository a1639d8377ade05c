//! Where a log is read from.

use std::cell::RefCell;
use std::path::Path;

use super::{Reader, Sound, VerifyOptions, verify_export, verify_store};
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

    /// Visits every record while it verifies the log. Damage is an error, and then nothing that was visited
    /// can be relied on.
    pub(crate) fn read(
        self,
        options: &VerifyOptions<'_>,
        visit: &mut dyn FnMut(&Sound<'_>) -> Result<()>,
    ) -> Result<Verification> {
        let visit = RefCell::new(visit);
        let read = |sound: &Sound<'_>| visit.borrow_mut()(sound);
        let (trust, progress) = (options.trust.clone(), options.progress);
        Self::require_sound(self.verify(&VerifyOptions { trust, progress, reader: Reader(Some(&read)) })?)
    }

    pub(super) fn require_sound(report: Verification) -> Result<Verification> {
        match &report.damage {
            Some(damage) => Err(Error::failed(format!(
                "the log does not verify, so nothing in it can be relied on: {damage}"
            ))),
            None => Ok(report),
        }
    }
}
