//! What an auditor does with the log: signing, exporting, verifying, searching and reporting.

mod call_search;
mod call_stories;
mod calls;
mod condition;
mod export;
mod files;
mod filter;
mod head;
mod index;
mod key;
mod library;
mod narrative;
mod ocsf;
mod one_call;
mod parsed_record;
mod prove;
mod published;
pub(crate) mod reconcile;
mod relocate;
pub(crate) mod report;
mod rotate;
mod scan;
mod search;
mod sheet;
mod sign;
mod source;
#[cfg(test)]
mod tests;
mod verified_record;
mod verify;
mod verify_export;

pub(crate) use call_search::FoundCalls;
pub(crate) use call_stories::CallStories;
pub(crate) use calls::{CallStory, Outcome, Person, Values};
pub(crate) use condition::{CallFields, Condition, FieldPath};
pub(crate) use export::{ExportOptions, export};
pub(crate) use files::{read_checkpoint, read_key};
pub(crate) use filter::Filter;
pub(crate) use head::{Signed, checked_head};
pub(crate) use index::{forget_payloads, index_more, reindex, segments_of};
pub(crate) use key::{check_key, verifier_key};
pub use library::{AuditRecord, Export};
pub(crate) use narrative::NarrativeLine;
pub(crate) use ocsf::ocsf_event;
#[cfg(feature = "server")]
pub(crate) use one_call::check_links;
pub(crate) use one_call::take_answers_from_log;
pub(crate) use parsed_record::ParsedRecord;
pub(crate) use prove::{ProofRequest, consistency_proof, prove, read_proof};
pub(crate) use published::{
    Destinations, Status, deposit, largest_published_size, note_contradiction, read_checkpoints, status,
};
pub(crate) use relocate::move_store;
pub(crate) use rotate::rotate;
pub(crate) use scan::Scan;
pub(crate) use search::{Page, Take, search};
pub(crate) use sheet::CsvWriter;
pub(crate) use sign::{checkpoint, checkpoint_with_cosignatures};
pub(crate) use source::Source;
pub(crate) use verified_record::VerifiedRecord;
pub(crate) use verify::{Reader, VerifyOptions, verify_store};
pub(crate) use verify_export::verify_export;

/// A callback that periodically receives the number of records done and the total.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress<'a>(pub Option<&'a dyn Fn(u64, u64)>);

impl Progress<'_> {
    /// Reports only every 4,096th record, so it is cheap enough to call for each one.
    fn report_sometimes(self, (done, total): (u64, u64)) {
        if done.is_multiple_of(4096) {
            self.report((done, total));
        }
    }

    fn report(self, (done, total): (u64, u64)) {
        self.0.inspect(|listener| listener(done, total));
    }
}
