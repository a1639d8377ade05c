//! What a session has seen, as keyed digests. They are session state, and are erased with it.
//!
//! One result can have 20,000 marks. To insert them one by one would hold the lock for everyone, so a
//! decision saves them as one sorted row of `mark_sets`. A look-up reads all of a session's sets. To
//! keep that cheap in a long session, its oldest sets are moved to indexed rows of `session_state`,
//! by the session's own caller and in small transactions.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, Ordering};

use rusqlite::types::Type::{Blob, Integer, Text};

use super::tx::{Insert, Select};
use super::{Store, Tx, params, system_time};
use crate::contract::{Result, json};
use crate::ledger::{Mark, MarkClass, MarkSet, Origin, Owner};

/// When a session exceeds either limit, its oldest sets are indexed until it is within half of both limits.
const UNINDEXED_SETS: usize = 64;
const UNINDEXED_MARKS: usize = 80_000;
const MARKS_PER_TRANSACTION: usize = 256;

const SET: Insert = Insert {
    sql: "INSERT INTO mark_sets (session, seq, tick, principal, run, body, marks) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
    types: &[Text, Integer, Integer, Text, Text, Text, Blob],
};

macro_rules! indexed_mark {
    ($otherwise:literal) => {
        Insert {
            sql: concat!(
                "INSERT INTO session_state (session, part, collection, key, principal, run, body)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (session, part, collection, key) DO ",
                $otherwise
            ),
            types: &[Text, Text, Text, Text, Text, Text, Text],
        }
    };
}

const MARK_KEEPING_FIRST: Insert = indexed_mark!("NOTHING");
const MARK_KEEPING_LATEST: Insert = indexed_mark!("UPDATE SET run = excluded.run, body = excluded.body");

/// The marks of one session, as far as they have been looked up.
#[derive(Default)]
pub(crate) struct SessionMarks {
    /// Oldest first. Every indexed mark is older than these.
    sets: Vec<StoredSet>,
    indexed: HashMap<Mark, Origin>,
}

struct StoredSet {
    id: (i64, i64),
    owner: Owner,
    set: MarkSet,
}

impl SessionMarks {
    /// Where a mark came from. It must be one of those that were looked up.
    pub(crate) fn find(&self, mark: &Mark) -> Option<&Origin> {
        let in_sets =
            self.sets.iter().filter(|stored| stored.set.contains(mark)).map(|stored| &stored.set.origin);
        let mut origins = self.indexed.get(mark).into_iter().chain(in_sets);
        if MarkClass::of(mark)?.keeps_latest_origin() { origins.next_back() } else { origins.next() }
    }

    /// The oldest sets, if there are too many.
    fn sets_to_index(&self) -> &[StoredSet] {
        let fits = |sets: &[StoredSet], share: usize| {
            let marks: usize = sets.iter().map(|stored| stored.set.marks.len()).sum();
            sets.len() <= UNINDEXED_SETS / share && marks <= UNINDEXED_MARKS / share
        };
        let splits = (1..=self.sets.len()).filter_map(|count| self.sets.split_at_checked(count));
        let mut splits = splits.filter(|_| !fits(&self.sets, 1));
        splits.find(|(_, kept)| fits(kept, 2)).map_or(&[], |(oldest, _)| oldest)
    }
}

impl Tx<'_> {
    pub(super) fn save_mark_set(&self, owner: &Owner, set: &MarkSet) -> Result<()> {
        /// Orders the sets that are saved between two records.
        static LAST_TICK: AtomicI64 = AtomicI64::new(0);
        LAST_TICK.fetch_max(system_time().timestamp_micros(), Ordering::Relaxed);
        let seq = self.log_size()? as i64;
        let tick = LAST_TICK.fetch_add(1, Ordering::Relaxed);
        let origin = json::text(&set.origin);
        let marks = set.marks.as_flattened();
        self.insert(&SET, params![owner.session, seq, tick, owner.principal, owner.run, origin, marks])
    }

    /// Looks `wanted` up among a session's marks.
    pub(crate) fn marks(&self, session: &str, wanted: &[Mark]) -> Result<SessionMarks> {
        let mut marks = SessionMarks::default();
        let mut has_indexed = false;
        // Read the sets first. A set that is indexed between the two queries is then found twice, and never
        // missed.
        let selects = [
            "SELECT seq, tick, principal, run, body, marks FROM mark_sets WHERE session = ?1",
            "SELECT part FROM session_state WHERE session = ?1 AND part = 'marks' LIMIT 1",
        ];
        self.select_each(&selects.map(|sql| Select::new(sql, [session.into()])), &mut |index, row| {
            if index == 1 {
                has_indexed = true;
                return Ok(());
            }
            let owner = Owner { session: session.into(), principal: row.get(2)?, run: row.get(3)? };
            let set = MarkSet {
                origin: row.json(4)?,
                marks: row.bytes(5)?.unwrap_or_default().as_chunks().0.into(),
            };
            marks.sets.push(StoredSet { id: (row.get(0)?, row.get(1)?), owner, set });
            Ok(())
        })?;
        marks.sets.sort_by_key(|stored| stored.id);
        if !has_indexed {
            return Ok(marks);
        }

        let sql = "SELECT body FROM session_state WHERE session = ?1 AND part = 'marks' AND collection = ?2 AND key = ?3";
        let columns: Vec<_> = wanted.iter().map(columns_of).collect();
        let select =
            |(class, key): &'_ (&'static str, String)| [session.to_owned(), (*class).into(), key.clone()];
        let values: Vec<_> = columns.iter().map(select).collect();
        let selects =
            values.iter().map(|values| Select::new(sql, values.iter().map(|value| value.as_str().into())));
        self.select_each(&selects.collect::<Vec<_>>(), &mut |index, row| {
            marks.indexed.extend(wanted.get(index).copied().zip(Some(row.json(0)?)));
            Ok(())
        })?;
        Ok(marks)
    }

    /// Indexes some marks of a set. Returns false if the set is gone, because it was erased or another
    /// process has indexed it.
    fn index_marks(
        &self,
        StoredSet { id: (seq, tick), owner, set }: &StoredSet,
        marks: &[Mark],
    ) -> Result<bool> {
        let sql = "SELECT seq FROM mark_sets WHERE session = ?1 AND seq = ?2 AND tick = ?3";
        if self.first(sql, params![owner.session, *seq, *tick], |_| Ok(()))?.is_none() {
            return Ok(false);
        }
        let origin = json::text(&set.origin);
        for mark in marks {
            let keeps_latest = MarkClass::of(mark).is_some_and(MarkClass::keeps_latest_origin);
            let insert = if keeps_latest { &MARK_KEEPING_LATEST } else { &MARK_KEEPING_FIRST };
            let (class, key) = columns_of(mark);
            self.insert(
                insert,
                params![owner.session, "marks", class, key, owner.principal, owner.run, origin],
            )?;
        }
        if marks.last() == set.marks.last() {
            let sql = "DELETE FROM mark_sets WHERE session = ?1 AND seq = ?2 AND tick = ?3";
            self.defer(sql, params![owner.session, *seq, *tick])?;
        }
        Ok(true)
    }
}

impl Store {
    /// Indexes the oldest sets of a session that has too many. It changes no look-up's answer.
    pub(crate) fn index_old_marks(&self, marks: &SessionMarks) -> Result<()> {
        for stored in marks.sets_to_index() {
            for chunk in stored.set.marks.chunks(MARKS_PER_TRANSACTION) {
                if !self.write(|tx| tx.index_marks(stored, chunk))? {
                    break;
                }
            }
        }
        Ok(())
    }
}

/// The `collection` and the `key` of an indexed mark.
fn columns_of(mark: &Mark) -> (&'static str, String) {
    let [_, digest @ ..] = mark;
    (MarkClass::of(mark).map_or("", MarkClass::name), hex::encode(digest))
}
