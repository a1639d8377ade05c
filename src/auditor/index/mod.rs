//! The search index of a store's log.
//!
//! The writer never touches it. A server adds new records in the background, and a search first adds any that
//! are still missing, so no search depends on that. It only says which records may match.

mod segment;
mod terms;
#[cfg(test)]
mod tests;
mod upkeep;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use segment::{Addition, BLOCK_RECORDS, RECORDS, Summary, UNREADABLE, bucket_ids, bucket_of, places_of};
pub(super) use terms::{Field, Term};
pub(super) use upkeep::first_hidden_record;
pub(crate) use upkeep::{forget_payloads, index_more, reindex, segments_of};

use super::Scan;
use crate::contract::Result;
use crate::store::{Store, Tx};

/// Fewer new records than this are read again by each search, which costs less than writing them.
const WORTH_SAVING_RECORDS: u64 = 64;
const WORTH_SAVING_BYTES: usize = 1 << 20;
/// A search that cannot have the lock sooner goes on without saving.
const LOCK_WAIT: Duration = Duration::from_millis(250);
/// How many segments' buckets are fetched at once: the first number, and then four times as many each time.
const GROUP_SIZES: Range<usize> = 2..512;

/// Which records are looked for.
#[derive(Default)]
pub(super) struct Query {
    /// A record has one of the terms of each list.
    pub terms: Vec<Vec<Term>>,
    /// It has none of these.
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
                // Not the end of the scan alone: one row with a huge number would make endless empty segments.
                size: Scan::of_snapshot(tx)?.seqs.end.min(tx.log_size().unwrap_or(0).saturating_add(RECORDS)),
                generation: tx.index_generation()?,
                stored: rows.iter().map(|row| (row.segment, Summary::read(row))).collect(),
                unsaved: BTreeMap::new(),
                can_save: true,
            })
        })
    }

    /// Gives `visit` the records in `seqs` that may match, in order and some at a time, until it returns false.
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
        let (mut left, mut group_size) = (segments.as_slice(), GROUP_SIZES.start);
        while !left.is_empty() {
            // A segment that has to be read from the log is slow, so it waits until its turn has come.
            let is_ready = |segment: &&u64| self.missing_records(**segment) < WORTH_SAVING_RECORDS;
            let (group, rest) =
                left.split_at(left.iter().take(group_size).take_while(is_ready).count().max(1));
            for (segment, places) in group.iter().zip(self.places(query, group)?) {
                let found = places.into_iter().map(|place| segment * RECORDS + u64::from(place));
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

    /// For each of `segments`, the places that may match, in ascending order.
    fn places(&mut self, query: &Query, segments: &[u64]) -> Result<Vec<Vec<u16>>> {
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
            tx.index_buckets(&ids, &mut |place, bucket| {
                found.extend(wanted.get(place).map(|key| (*key, places_of(bucket, key.1).collect())));
            })
        })?;

        let in_segment = |segment: &u64| {
            let summary = self.summary(*segment);
            let with_any = |terms: &[Term]| {
                let added = self.unsaved.get(segment).map_or(&[][..], |addition| &addition.buckets);
                let mut places = Vec::new();
                for term in terms {
                    places.extend(found.get(&(*segment, *term)).into_iter().flatten());
                    places
                        .extend(added.get(bucket_of(*term)).into_iter().flat_map(|it| places_of(it, *term)));
                }
                places.sort_unstable();
                places
            };
            // Without its rows, as while the index is rebuilt, a segment rules nothing out.
            let is_lost = wanted.iter().any(|key| key.0 == *segment && !found.contains_key(key));
            let mut lists = query.terms.iter().filter(|_| !is_lost).map(|terms| with_any(terms));
            let mut places =
                lists.next().unwrap_or_else(|| summary.places_where(|times| query.overlaps(times)));
            lists.for_each(|others| places.retain(|place| others.binary_search(place).is_ok()));
            let unwanted = with_any(&query.without);
            places.retain(|place| {
                query.overlaps(summary.times_at(*place)) && unwanted.binary_search(place).is_err()
            });
            places.extend(summary.places_where(|times| times == UNREADABLE));
            places.sort_unstable();
            places.dedup();
            places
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

    /// False if another process has changed the segment, or an erasure has run, since `addition` was read.
    fn save(&self, tx: &Tx<'_>, segment: u64, covered: u64, addition: &Addition) -> Result<bool> {
        let stored = tx.index_segments(segment..segment + 1)?.pop().map_or(0, |row| row.records);
        if stored != covered || tx.index_generation()? != self.generation {
            return Ok(false);
        }
        let before = if covered == 0 { Vec::new() } else { upkeep::buckets(tx, segment)? };
        for (place, (id, added)) in bucket_ids(segment).zip(&addition.buckets).enumerate() {
            match before.get(place) {
                Some(_) if added.is_empty() => {}
                Some(bucket) => tx.save_index_bucket(id, &[bucket.as_slice(), added].concat())?,
                None => tx.save_index_bucket(id, added)?,
            }
        }
        tx.save_index_segment(&addition.summary.row(segment)).map(|()| true)
    }
}

impl Summary {
    fn places_where(&self, is_wanted: impl Fn(segment::Times) -> bool) -> Vec<u16> {
        let starts = (0..self.records).step_by(BLOCK_RECORDS as usize);
        let starts = starts.filter(|start| is_wanted(self.times_at(*start as u16)));
        starts.flat_map(|start| start as u16..self.records.min(start + BLOCK_RECORDS) as u16).collect()
    }
}
