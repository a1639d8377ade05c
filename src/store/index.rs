//! The rows of the search index. `auditor::index` knows what is in them.

use std::ops::Range;

use rusqlite::types::Type::{Blob, Integer};
use rusqlite::types::ValueRef;

use super::tx::{Insert, Select};
use super::{Tx, params};
use crate::contract::Result;

/// The name of a counter that changes whenever entries are removed from the index, so that entries computed
/// before the removal are not put back.
const GENERATION: &str = "index_generation";
const BUCKET: Insert = Insert {
    sql: "INSERT INTO index_buckets (id, postings) VALUES (?1, ?2)
          ON CONFLICT (id) DO UPDATE SET postings = excluded.postings",
    types: &[Integer, Blob],
};

pub(crate) struct SegmentRow {
    pub segment: u64,
    pub records: u64,
    pub times: Vec<u8>,
}

impl Tx<'_> {
    pub(crate) fn index_segments(&self, segments: Range<u64>) -> Result<Vec<SegmentRow>> {
        let sql = "SELECT segment, records, times FROM index_segments WHERE segment >= ?1 AND segment < ?2";
        let [start, end] =
            [segments.start, segments.end].map(|number| i64::try_from(number).unwrap_or(i64::MAX));
        self.all(sql, params![start, end], |row| {
            let [segment, records] = [row.get::<i64>(0)?, row.get(1)?].map(i64::unsigned_abs);
            Ok(SegmentRow { segment, records, times: row.bytes(2)?.unwrap_or_default().into() })
        })
    }

    /// Visits those of the buckets that exist, each with its place in `ids`.
    pub(crate) fn index_buckets(&self, ids: &[u64], visit: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        let select = |id: &u64| {
            Select::new("SELECT postings FROM index_buckets WHERE id = ?1", [ValueRef::Integer(*id as i64)])
        };
        self.select_each(&ids.iter().map(select).collect::<Vec<_>>(), &mut |place, row| {
            visit(place, row.bytes(0)?.unwrap_or_default());
            Ok(())
        })
    }

    pub(crate) fn save_index_bucket(&self, id: u64, postings: &[u8]) -> Result<()> {
        self.insert(&BUCKET, params![id as i64, postings])
    }

    pub(crate) fn save_index_segment(&self, row: &SegmentRow) -> Result<()> {
        let sql = "INSERT INTO index_segments (segment, records, times) VALUES (?1, ?2, ?3)
                   ON CONFLICT (segment) DO UPDATE SET records = excluded.records, times = excluded.times";
        self.defer(sql, params![row.segment as i64, row.records as i64, row.times])
    }

    pub(crate) fn delete_index_segment(&self, segment: u64, buckets: Range<u64>) -> Result<()> {
        self.defer("DELETE FROM index_segments WHERE segment = ?1", params![segment as i64])?;
        let sql = "DELETE FROM index_buckets WHERE id >= ?1 AND id < ?2";
        self.defer(sql, params![buckets.start as i64, buckets.end as i64])
    }

    pub(crate) fn index_generation(&self) -> Result<u64> {
        Ok(self.meta(GENERATION)?.and_then(|text| text.parse().ok()).unwrap_or(0))
    }

    pub(crate) fn advance_index_generation(&self) -> Result<()> {
        self.set_meta(GENERATION, &self.index_generation()?.wrapping_add(1).to_string())
    }
}
