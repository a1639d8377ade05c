//! The search index of a store's log.
//!
//! The store's writer never updates the index. A server indexes new records in the background, and each
//! search first indexes any that are still missing, so results do not depend on the server. The index returns
//! only candidates, which the search must still check.

mod segment;
mod terms;
#[cfg(test)]
mod tests;
mod upkeep;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use segment::{Addition, BLOCK_RECORDS, RECORDS, Summary, UNREADABLE, bucket_ids, bucket_of, offsets_of};
pub(super) use terms::{Field, Term};
pub(super) use upkeep::first_hidden_record;
pub(crate) use upkeep::{forget_payloads, index_more, reindex, segments_of};

use super::Scan;
use crate::contract::Result;
use crate::store::{Store, Tx};

/// Below these sizes, each search reads the unindexed records again, which costs less than saving their
/// postings.
const WORTH_SAVING_RECORDS: u64 = 64;
const WORTH_SAVING_BYTES: usize = 1 << 20;
/// How long a search waits for the store's lock before it goes on without saving.
const LOCK_WAIT: Duration = Duration::from_millis(250);
/// How many segments have their buckets fetched at once. The number starts low, and grows fourfold with each
/// fetch.
const GROUP_SIZES: Range<usize> = 2..512;

/// Which records are looked for.
#[derive(Default)]
pub(super) struct Query {
    /// A record must have at least one term from each list.
    pub terms: Vec<Vec<Term>>,
    /// A record must have none of these terms.
    pub without: Vec<Term>,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
}

/// The index, for the records that the log had when it was opened.
pub(super) struct Index<'a> {
    store: &'a Store,
    pub size: u64,
    generation: u64,
    stored: BTreeMap<u64, Summary>,
    unsaved: BTreeMap<u64, Addition>,
    can_save: bool,
}

impl Query {
    pub(super) fn is_empty(&self) -> bool {
        self.terms.is_empty() && self.since.or(self.until).is_none()
    }

    fn overlaps(&self, (earliest, latest): segment::Times) -> bool {
        self.since.is_none_or(|since| latest >= since.timestamp_millis())
            && self.until.is_none_or(|until| earliest <= until.timestamp_millis())
    }
}

impl<'a> Index<'a> {
    pub(super) fn open(store: &'a Store) -> Result<Self> {
        store.read(|tx| {
            let rows = tx.index_segments(0..u64::MAX)?;
            Ok(Self {
                store,
                // The scan's end is capped, because one forged row with a huge `seq` would otherwise imply
                // endless empty segments.
                size: Scan::of_snapshot(tx)?.seqs.end.min(tx.log_size().unwrap_or(0).saturating_add(RECORDS)),
                generation: tx.index_generation()?,
                stored: rows.iter().map(|row| (row.segment, Summary::read(row))).collect(),
                unsaved: BTreeMap::new(),
                can_save: true,
            })
        })
    }

    /// Passes batches of the candidate `seq`s within `seqs` to `visit`, in order, until it returns false.
    pub(super) fn candidates(
        &mut self,
        query: &Query,
        seqs: Range<u64>,
        latest_first: bool,
        visit: &mut dyn FnMut(&[u64]) -> Result<bool>,
    ) -> Result<()> {
        let mut segments: Vec<_> =
            (seqs.start / RECORDS..seqs.end.min(self.size).div_ceil(RECORDS)).collect();
        if latest_first {
            segments.reverse();
        }
        let mut left = segments.as_slice();
        let mut group_size = GROUP_SIZES.start;
        while !left.is_empty() {
            // Indexing a segment from the log is slow, so such a segment is not fetched ahead of need.
            let is_ready = |segment: &&u64| self.missing_records(**segment) < WORTH_SAVING_RECORDS;
            let (group, rest) =
                left.split_at(left.iter().take(group_size).take_while(is_ready).count().max(1));
            for (segment, offsets) in group.iter().zip(self.offsets(query, group)?) {
                let found = offsets.into_iter().map(|offset| segment * RECORDS + u64::from(offset));
                let mut found: Vec<_> = found.filter(|seq| seqs.contains(seq) && *seq < self.size).collect();
                if latest_first {
                    found.reverse();
                }
                if !found.is_empty() && !visit(&found)? {
                    return Ok(());
                }
            }
            (left, group_size) = (rest, GROUP_SIZES.end.min(group_size * 4));
        }
        Ok(())
    }

    /// For each of `segments`, the offsets of its candidate records, in ascending order.
    fn offsets(&mut self, query: &Query, segments: &[u64]) -> Result<Vec<Vec<u16>>> {
        segments.iter().try_for_each(|segment| self.bring_up_to_date(*segment))?;
        let terms: Vec<_> = query.terms.iter().flatten().chain(&query.without).copied().collect();
        let is_in_time =
            |segment: &&u64| self.summary(**segment).blocks.iter().any(|times| query.overlaps(*times));
        let stored = segments.iter().filter(is_in_time).filter(|segment| self.stored.contains_key(segment));
        let wanted: Vec<_> = stored.flat_map(|segment| terms.iter().map(|term| (*segment, *term))).collect();
        let ids: Vec<_> = wanted
            .iter()
            .map(|(segment, term)| bucket_ids(*segment).start + bucket_of(*term) as u64)
            .collect();
        let mut found = BTreeMap::<(u64, Term), Vec<u16>>::new();
        self.store.read(|tx| {
            tx.index_buckets(&ids, &mut |position, bucket| {
                found.extend(wanted.get(position).map(|key| (*key, offsets_of(bucket, key.1).collect())));
            })
        })?;

        let in_segment = |segment: &u64| {
            let summary = self.summary(*segment);
            let with_any = |terms: &[Term]| {
                let added = self.unsaved.get(segment).map_or(&[][..], |addition| &addition.buckets);
                let mut offsets = Vec::new();
                for term in terms {
                    offsets.extend(found.get(&(*segment, *term)).into_iter().flatten());
                    offsets
                        .extend(added.get(bucket_of(*term)).into_iter().flat_map(|it| offsets_of(it, *term)));
                }
                offsets.sort_unstable();
                offsets
            };
            // If a segment's bucket rows are missing, as during a rebuild, all of its records are candidates.
            let is_lost = wanted.iter().any(|key| key.0 == *segment && !found.contains_key(key));
            let mut lists = query.terms.iter().filter(|_| !is_lost).map(|terms| with_any(terms));
            let mut offsets =
                lists.next().unwrap_or_else(|| summary.offsets_where(|times| query.overlaps(times)));
            lists.for_each(|others| offsets.retain(|offset| others.binary_search(offset).is_ok()));
            let unwanted = with_any(&query.without);
            offsets.retain(|offset| {
                query.overlaps(summary.times_at(*offset)) && unwanted.binary_search(offset).is_err()
            });
            offsets.extend(summary.offsets_where(|times| times == UNREADABLE));
            offsets.sort_unstable();
            offsets.dedup();
            offsets
        };
        Ok(segments.iter().map(in_segment).collect())
    }

    fn summary(&self, segment: u64) -> &Summary {
        static EMPTY: Summary = Summary { records: 0, blocks: Vec::new() };
        let unsaved = self.unsaved.get(&segment).map(|addition| &addition.summary);
        unsaved.or(self.stored.get(&segment)).unwrap_or(&EMPTY)
    }

    fn missing_records(&self, segment: u64) -> u64 {
        self.size.saturating_sub(segment * RECORDS).min(RECORDS).saturating_sub(self.summary(segment).records)
    }

    fn bring_up_to_date(&mut self, segment: u64) -> Result<()> {
        let (before, missing) = (self.summary(segment), self.missing_records(segment));
        if missing == 0 {
            return Ok(());
        }
        let addition = Addition::build(self.store, segment, before, before.records + missing)?;
        let is_worth_saving = missing >= WORTH_SAVING_RECORDS
            || addition.summary.records == RECORDS
            || addition.bytes_read >= WORTH_SAVING_BYTES;
        if self.can_save && is_worth_saving {
            let save = |tx: &Tx<'_>, _| self.save(tx, segment, before.records, &addition);
            match self.store.lock_and_load(Instant::now() + LOCK_WAIT, Vec::new(), save) {
                Ok(true) => {
                    self.stored.insert(segment, addition.summary);
                    return Ok(());
                }
                Ok(false) => {}
                // An auditor may be allowed only to read the store.
                Err(_) => self.can_save = false,
            }
        }
        self.unsaved.insert(segment, addition);
        Ok(())
    }

    /// Saves nothing and returns false if another process has changed the segment, or an erasure has run,
    /// since `addition` was built.
    fn save(&self, tx: &Tx<'_>, segment: u64, covered: u64, addition: &Addition) -> Result<bool> {
        let stored = tx.index_segments(segment..segment + 1)?.pop().map_or(0, |row| row.records);
        if stored != covered || tx.index_generation()? != self.generation {
            return Ok(false);
        }
        let before = if covered == 0 { Vec::new() } else { upkeep::buckets(tx, segment)? };
        for (position, (id, added)) in bucket_ids(segment).zip(&addition.buckets).enumerate() {
            match before.get(position) {
                Some(_) if added.is_empty() => {}
                Some(bucket) => tx.save_index_bucket(id, &[bucket.as_slice(), added].concat())?,
                None => tx.save_index_bucket(id, added)?,
            }
        }
        tx.save_index_segment(&addition.summary.row(segment)).map(|()| true)
    }
}

impl Summary {
    fn offsets_where(&self, is_wanted: impl Fn(segment::Times) -> bool) -> Vec<u16> {
        let starts = (0..self.records).step_by(BLOCK_RECORDS as usize);
        let starts = starts.filter(|start| is_wanted(self.times_at(*start as u16)));
        starts.flat_map(|start| start as u16..self.records.min(start + BLOCK_RECORDS) as u16).collect()
    }
}
