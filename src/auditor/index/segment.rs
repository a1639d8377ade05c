//! One segment of the index, and how it is stored.
//!
//! A segment's terms are spread over buckets, so a search reads one small row for each term. A bucket is a
//! list of postings. Each has a term, a count, and that many record offsets within the segment, all
//! big-endian. A term may occur more than once, so new records are added to a segment by appending.

use std::collections::BTreeMap;
use std::ops::Range;

use chrono::{DateTime, Utc};

use super::terms::{self, Term};
use crate::auditor::{ParsedRecord, Scan};
use crate::contract::Result;
use crate::store::{SegmentRow, Store};

pub(super) const RECORDS: u64 = 32_768;
pub(super) const BUCKETS: u64 = 512;
/// How many consecutive records form a block. The summary keeps one time range for each block.
pub(super) const BLOCK_RECORDS: u64 = 256;
/// The time range of a block that has an unreadable record. That record might match any search.
pub(super) const UNREADABLE: Times = (i64::MIN, i64::MAX);

/// The earliest and the latest time, in milliseconds.
pub(super) type Times = (i64, i64);

/// What is known of a segment without reading its buckets.
#[derive(Clone, Default)]
pub(super) struct Summary {
    pub records: u64,
    pub blocks: Vec<Times>,
}

/// The entries for some records at the end of a segment.
pub(super) struct Addition {
    /// The segment's summary once these records are included.
    pub summary: Summary,
    pub buckets: Vec<Vec<u8>>,
    /// The size of those records and their payloads.
    pub bytes_read: usize,
}

impl Summary {
    pub(super) fn read(row: &SegmentRow) -> Self {
        let times =
            row.times.as_chunks().0.iter().map(|bytes| i64::from_be_bytes(*bytes)).collect::<Vec<_>>();
        let blocks = times.as_chunks().0.iter().map(|[earliest, latest]| (*earliest, *latest)).collect();
        Self { records: row.records.min(RECORDS), blocks }
    }

    pub(super) fn row(&self, segment: u64) -> SegmentRow {
        let times = self.blocks.iter().flat_map(|(earliest, latest)| [earliest, latest]);
        SegmentRow {
            segment,
            records: self.records,
            times: times.flat_map(|time| time.to_be_bytes()).collect(),
        }
    }

    pub(super) fn times_at(&self, offset: u16) -> Times {
        self.blocks.get(usize::from(offset) / BLOCK_RECORDS as usize).copied().unwrap_or(UNREADABLE)
    }

    fn include(&mut self, offset: u16, (earliest, latest): Times) {
        let block = usize::from(offset) / BLOCK_RECORDS as usize;
        self.blocks.resize(self.blocks.len().max(block + 1), (i64::MAX, i64::MIN));
        if let Some(known) = self.blocks.get_mut(block) {
            *known = (known.0.min(earliest), known.1.max(latest));
        }
    }
}

impl Addition {
    /// Indexes the records of `segment` that `before` does not cover, up to the offset `end`.
    pub(super) fn build(store: &Store, segment: u64, before: &Summary, end: u64) -> Result<Self> {
        let start = segment.saturating_mul(RECORDS);
        let mut summary = Summary { records: end, ..before.clone() };
        let mut bytes_read = 0;
        let mut offsets = BTreeMap::<Term, Vec<u16>>::new();
        let seqs = start.saturating_add(before.records)..start.saturating_add(end);
        Scan { seqs, run: None, latest_first: false }.visit(store, |logged| {
            let offset = (logged.seq - start) as u16;
            let parsed = ParsedRecord::read_anyway(&logged);
            bytes_read += logged.line.len() + logged.body().map_or(0, <[u8]>::len);
            let time = parsed.record.time.parse::<DateTime<Utc>>().ok().filter(|_| parsed.damage.is_none());
            summary.include(
                offset,
                time.map_or(UNREADABLE, |time| (time.timestamp_millis(), time.timestamp_millis())),
            );
            for term in terms::of(&parsed, store.pseudonyms()) {
                offsets.entry(term).or_default().push(offset);
            }
            Ok(true)
        })?;
        let mut buckets = vec![Vec::new(); BUCKETS as usize];
        for (term, offsets) in offsets {
            buckets.get_mut(bucket_of(term)).into_iter().for_each(|bucket| append(bucket, term, &offsets));
        }
        Ok(Self { summary, buckets, bytes_read })
    }
}

pub(super) fn bucket_of(term: Term) -> usize {
    (term.0 >> (u32::BITS - BUCKETS.ilog2())) as usize
}

pub(super) fn bucket_ids(segment: u64) -> Range<u64> {
    segment.saturating_mul(BUCKETS)..segment.saturating_add(1).saturating_mul(BUCKETS)
}

pub(super) fn append(bucket: &mut Vec<u8>, term: Term, offsets: &[u16]) {
    if !offsets.is_empty() {
        bucket.extend(term.0.to_be_bytes());
        bucket.extend([offsets.len() as u16].iter().chain(offsets).flat_map(|number| number.to_be_bytes()));
    }
}

/// Each term in `bucket`, with the offsets of its records.
pub(super) fn postings(mut bucket: &[u8]) -> impl Iterator<Item = (Term, impl Iterator<Item = u16>)> {
    std::iter::from_fn(move || {
        let (term, rest) = bucket.split_first_chunk()?;
        let (count, rest) = rest.split_first_chunk()?;
        let (offsets, rest) = rest.split_at_checked(usize::from(u16::from_be_bytes(*count)) * 2)?;
        bucket = rest;
        Some((
            Term(u32::from_be_bytes(*term)),
            offsets.as_chunks().0.iter().map(|offset| u16::from_be_bytes(*offset)),
        ))
    })
}

pub(super) fn offsets_of(bucket: &[u8], term: Term) -> impl Iterator<Item = u16> {
    postings(bucket).filter(move |(found, _)| *found == term).flat_map(|(_, offsets)| offsets)
}
