//! Extending the index, taking erased payloads out of it, checking it, and building it again.

use std::collections::{BTreeMap, BTreeSet};

use super::segment::{Addition, BUCKETS, RECORDS, Summary, append, bucket_ids, postings};
use super::{Index, WORTH_SAVING_RECORDS};
use crate::audit::SeqRange;
use crate::auditor::Progress;
use crate::contract::Result;
use crate::store::{Store, Tx};

/// Indexes one segment's missing records. Returns true if there may be more to index.
pub(crate) fn index_more(store: &Store) -> Result<bool> {
    let mut index = Index::open(store)?;
    let is_behind = |segment: &u64| index.missing_records(*segment) >= WORTH_SAVING_RECORDS;
    let Some(segment) = (0..index.size.div_ceil(RECORDS)).find(is_behind) else { return Ok(false) };
    index.bring_up_to_date(segment)?;
    Ok(index.unsaved.is_empty())
}

/// Rebuilds the whole index, and returns the number of records in the log.
pub(crate) fn reindex(store: &Store, progress: Progress<'_>) -> Result<u64> {
    for row in store.read(|tx| tx.index_segments(0..u64::MAX))? {
        store.write(|tx| {
            tx.advance_index_generation()?;
            tx.delete_index_segment(row.segment, bucket_ids(row.segment))
        })?;
    }
    let mut index = Index::open(store)?;
    for segment in 0..index.size.div_ceil(RECORDS) {
        progress.report((segment * RECORDS, index.size));
        index.bring_up_to_date(segment)?;
        index.unsaved.clear();
    }
    Ok(index.size)
}

/// The segments that have any of the records in `stretches`.
pub(crate) fn segments_of(stretches: &[SeqRange]) -> BTreeSet<u64> {
    stretches.iter().flat_map(|(first, last)| first / RECORDS..=last / RECORDS).collect()
}

/// Removes from `segment` the terms that came from erased payloads. The ranges in `erased` must be in
/// ascending order.
pub(crate) fn forget_payloads(tx: &Tx<'_>, segment: u64, erased: &[SeqRange]) -> Result<()> {
    let is_erased = |offset: u16| {
        let seq = segment * RECORDS + u64::from(offset);
        erased.get(erased.partition_point(|(_, last)| *last < seq)).is_some_and(|(first, _)| *first <= seq)
    };
    for (id, bucket) in bucket_ids(segment).zip(buckets(tx, segment)?) {
        let mut kept = Vec::with_capacity(bucket.len());
        for (term, offsets) in postings(&bucket) {
            let offsets: Vec<_> =
                offsets.filter(|offset| !(term.is_from_payload() && is_erased(*offset))).collect();
            append(&mut kept, term, &offsets);
        }
        if kept != bucket {
            tx.save_index_bucket(id, &kept)?;
        }
    }
    tx.advance_index_generation()
}

/// Checks the index against the log, and returns the first record that a search would miss. Extra postings
/// only add candidates, so they are not reported.
pub(in crate::auditor) fn first_hidden_record(store: &Store) -> Result<Option<u64>> {
    let is_migrated = store.read(|tx| tx.versions())?.0 > 1;
    let segments = if is_migrated { store.read(|tx| tx.index_segments(0..u64::MAX))? } else { Vec::new() };
    for segment in segments.into_iter().map(|row| row.segment) {
        // The index is read before the log. An erasure in between then only leaves the log with fewer terms.
        let (row, stored) =
            store.read(|tx| Ok((tx.index_segments(segment..segment + 1)?.pop(), buckets(tx, segment)?)))?;
        let Some(summary) = row.as_ref().map(Summary::read) else { continue };
        let expected = Addition::build(store, segment, &Summary::default(), summary.records)?;
        let mut hidden = Vec::new();
        for (stored, expected) in
            stored.iter().zip(&expected.buckets).filter(|(stored, expected)| stored != expected)
        {
            let mut known = BTreeMap::<_, BTreeSet<u16>>::new();
            postings(stored).for_each(|(term, offsets)| known.entry(term).or_default().extend(offsets));
            for (term, mut offsets) in postings(expected) {
                hidden.extend(
                    offsets.find(|offset| known.get(&term).is_none_or(|known| !known.contains(offset))),
                );
            }
        }
        let is_out_of_time = |offset: &u16| {
            let stored = summary.times_at(*offset);
            let expected = expected.summary.times_at(*offset);
            stored.0 > expected.0 || stored.1 < expected.1
        };
        let size = store.read(|tx| tx.log_size())?;
        let offsets = size.saturating_sub(segment.saturating_mul(RECORDS)).min(summary.records);
        hidden.extend((0..offsets as u16).find(is_out_of_time));
        if let Some(offset) = hidden.into_iter().min() {
            return Ok(Some(segment * RECORDS + u64::from(offset)));
        }
    }
    Ok(None)
}

/// Every bucket of a segment. One that is not stored is empty.
pub(super) fn buckets(tx: &Tx<'_>, segment: u64) -> Result<Vec<Vec<u8>>> {
    let mut buckets = vec![Vec::new(); BUCKETS as usize];
    tx.index_buckets(&bucket_ids(segment).collect::<Vec<_>>(), &mut |position, postings| {
        buckets.get_mut(position).into_iter().for_each(|bucket| bucket.extend(postings));
    })?;
    Ok(buckets)
}
