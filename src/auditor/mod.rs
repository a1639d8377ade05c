//! The log as an auditor meets it: its signing key, checkpoints, exports and verification.

mod export;
mod files;
mod key;
mod narrative;
mod prove;
mod published;
mod relocate;
mod rotate;
mod scan;
mod search;
mod sheet;
mod sign;
mod story;
#[cfg(test)]
mod tests;
mod verify;

pub(crate) use export::{ExportOptions, export};
pub(crate) use files::read_checkpoint;
pub(crate) use key::{check_key, verifier_key};
pub(crate) use narrative::Beat;
pub(crate) use prove::{Question, Source, prove, read_proof};
pub(crate) use published::{Status, deposit, largest_deposit, read_checkpoints, status};
pub(crate) use relocate::move_store;
pub(crate) use rotate::rotate;
pub(crate) use scan::Scan;
pub(crate) use search::{Filter, Page, Take, search};
pub(crate) use sheet::Sheet;
pub(crate) use sign::{Signed, checkpoint, sound_head};
pub(crate) use story::Told;
pub(crate) use verify::{Reader, Sound, VerifyOptions, verify_export, verify_store};

/// Told now and then how many records are done, and how many there are.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress<'a>(pub Option<&'a dyn Fn(u64, u64)>);

impl Progress<'_> {
    fn tell(self, (done, total): (u64, u64)) {
        if let Some(listener) = self.0.filter(|_| done.is_multiple_of(4096)) {
            listener(done, total);
        }
    }
}
