//! Reading many records without holding a snapshot for long.
//!
//! While any snapshot is open, SQLite cannot reuse its write-ahead log, and an erasure cannot empty
//! it. So records are copied out a batch at a time, and visited only once the snapshot has ended.
//! The log is append-only, so the batches add up to one snapshot, except that a payload may be
//! erased between two of them.

use std::ops::Range;

use crate::audit::payload::Found;
use crate::contract::Result;
use crate::store::{Logged, Store, Tx};

/// Batches start small, for a visitor that wants only a few records, and double in size up to
/// `BATCH_RECORDS`.
const FIRST_BATCH_RECORDS: usize = 250;
const BATCH_RECORDS: usize = 8000;
/// A batch ends with the record that takes it past this.
const BATCH_BYTES: usize = 4 << 20;

/// Which records to read, and in which order.
pub(crate) struct Scan<'a> {
    pub seqs: Range<u64>,
    pub run: Option<&'a str>,
    pub latest_first: bool,
}

impl Scan<'_> {
    /// Every record that is in the store now, oldest first. The end is fixed here, so the scan finishes
    /// however fast the log grows.
    pub(crate) fn whole(store: &Store) -> Result<Self> {
        store.read(Self::of_snapshot)
    }

    /// Every record in the snapshot, including any beyond the log's head. This works even if the head is
    /// damaged.
    pub(super) fn of_snapshot(tx: &Tx<'_>) -> Result<Self> {
        let mut end = tx.head().map_or(0, |head| head.tree.size());
        tx.records_within(end..u64::MAX, None, true, |last| {
            end = last.seq.saturating_add(1);
            Ok(false)
        })?;
        Ok(Self { seqs: 0..end, run: None, latest_first: false })
    }

    /// Visits the records until `visit` returns false. No snapshot is open during `visit`, so it may be slow.
    pub(crate) fn visit(
        mut self,
        store: &Store,
        mut visit: impl FnMut(Logged<'_>) -> Result<bool>,
    ) -> Result<()> {
        let mut batch = Batch::default();
        let mut most = FIRST_BATCH_RECORDS;
        // PostgreSQL sends rows before they are asked for. After a batch of large records, narrow the range
        // of the query, so that it does not send hundreds of rows that the next batch has no room for.
        let mut width = u64::MAX;
        while !self.seqs.is_empty() {
            let window = self.next_window(width);
            let filled = store.read(|tx| batch.fill(tx, Self { seqs: window.clone(), ..self }, most));
            // The records before an unreadable one are still visited, and may be all that is wanted.
            for logged in batch.iter() {
                if !visit(logged)? {
                    return Ok(());
                }
            }
            let done = match filled? {
                Some(last) if self.latest_first => last..window.end,
                Some(last) => window.start..last.saturating_add(1),
                None => window,
            };
            let has_large_records = batch.bytes.len() >= BATCH_BYTES;
            width = if has_large_records { done.end - done.start } else { width.saturating_mul(2) };
            most = BATCH_RECORDS.min(most * 2);
            self.seqs = if self.latest_first { self.seqs.start..done.start } else { done.end..self.seqs.end };
            batch.clear();
        }
        Ok(())
    }

    /// The next `width` of the `seq`s that are left.
    fn next_window(&self, width: u64) -> Range<u64> {
        let Range { start, end } = self.seqs;
        match self.latest_first {
            true => start.max(end.saturating_sub(width))..end,
            false => start..end.min(start.saturating_add(width)),
        }
    }
}

/// Visits the listed records in the order given, skipping any that do not exist. Returns false if `visit`
/// did.
pub(super) fn visit_listed(
    store: &Store,
    seqs: &[u64],
    visit: &mut dyn FnMut(Logged<'_>) -> Result<bool>,
) -> Result<bool> {
    let mut batch = Batch::default();
    store.read(|tx| tx.records_at(seqs, true, &mut |logged| batch.push(&logged)))?;
    batch.records.sort_by_key(|copied| seqs.iter().position(|seq| *seq == copied.seq));
    for logged in batch.iter() {
        if !visit(logged)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The bytes of each of the listed records, if it exists.
pub(super) fn lines_at(store: &Store, seqs: &[u64]) -> Result<Vec<Option<Vec<u8>>>> {
    let mut found = std::collections::BTreeMap::new();
    store.read(|tx| {
        tx.records_at(seqs, false, &mut |logged| drop(found.insert(logged.seq, logged.line.to_vec())))
    })?;
    Ok(seqs.iter().map(|seq| found.get(seq).cloned()).collect())
}

/// Copies of records, in one buffer that is used again for the next batch.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    records: Vec<Copied>,
}

/// A [`Logged`], with ranges of the batch's buffer in place of its slices.
struct Copied {
    seq: u64,
    line: Range<usize>,
    payload: Option<Payload>,
}

enum Payload {
    Body { salt: Range<usize>, body: Range<usize> },
    Erased { by: u64 },
}

impl Batch {
    fn clear(&mut self) {
        self.bytes.clear();
        self.records.clear();
    }

    /// Copies up to `most` records. If the batch fills up, returns the `seq` of the last one.
    fn fill(&mut self, tx: &Tx<'_>, scan: Scan<'_>, most: usize) -> Result<Option<u64>> {
        let mut last = None;
        tx.records_within(scan.seqs, scan.run, scan.latest_first, |logged| {
            self.push(&logged);
            last = (self.records.len() >= most || self.bytes.len() >= BATCH_BYTES).then_some(logged.seq);
            Ok(last.is_none())
        })?;
        Ok(last)
    }

    fn push(&mut self, logged: &Logged<'_>) {
        let mut keep = |bytes: &[u8]| {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(bytes);
            start..self.bytes.len()
        };
        let line = keep(logged.line);
        let payload = logged.payload.map(|found| match found {
            Found::Body { salt, body } => Payload::Body { salt: keep(salt), body: keep(body) },
            Found::Erased { by } => Payload::Erased { by },
        });
        self.records.push(Copied { seq: logged.seq, line, payload });
    }

    fn iter(&self) -> impl Iterator<Item = Logged<'_>> {
        let kept = |place: &Range<usize>| self.bytes.get(place.clone()).unwrap_or_default();
        self.records.iter().map(move |Copied { seq, line, payload }| Logged {
            seq: *seq,
            line: kept(line),
            payload: payload.as_ref().map(|payload| match payload {
                Payload::Body { salt, body } => Found::Body { salt: kept(salt), body: kept(body) },
                Payload::Erased { by } => Found::Erased { by: *by },
            }),
        })
    }
}
