//! The hash chain, and the payloads and policy bundles that it commits to.

use std::ops::Range;

use chrono::SecondsFormat;
use rusqlite::types::Type::{Blob, Integer, Text};
use rusqlite::types::ValueRef;
use serde_json::Value;

use super::handle::damaged;
use super::tx::{Insert, Select};
use super::{Row, Tx, fill_with_random, params};
use crate::audit::payload::Found;
use crate::audit::{
    Entry, FORMAT_VERSION, Hash, PAYLOAD_BYTES, RECORD_BYTES, Record, Tree, commitment, leaf_hash,
};
use crate::contract::{Error, Result, json};
use crate::ledger::NewRecord;

/// The end of the log.
#[derive(Clone)]
pub(crate) struct Head {
    pub last: Hash,
    pub tree: Tree,
}

/// A record as it is stored.
pub(crate) struct Logged<'a> {
    pub seq: u64,
    pub line: &'a [u8],
    pub payload: Option<Found<'a>>,
}

impl<'a> Logged<'a> {
    /// The payload, as JSON on one line, unless there is none or it has been erased.
    pub(crate) fn body(&self) -> Option<&'a [u8]> {
        self.payload?.body()
    }
}

const LOGGED: &str =
    "SELECT r.seq, r.line, p.salt, p.body, p.erased_by FROM records r LEFT JOIN payloads p ON p.seq = r.seq";

/// Selects the head of the log, and the secret, by which a writer checks that the store has not been
/// replaced.
pub(super) const HEAD: &str =
    "SELECT size, last, edge, (SELECT value FROM seamgate_meta WHERE name = 'secret') FROM head";
pub(super) const PUBLISHED_BUNDLE: &str = "SELECT value FROM seamgate_meta WHERE name = 'published_bundle'";
const RECORD: Insert = Insert {
    sql: "INSERT INTO records (seq, line, run, session) VALUES (?1, ?2, ?3, ?4)",
    types: &[Integer, Blob, Text, Text],
};
const PAYLOAD: Insert = Insert {
    sql: "INSERT INTO payloads (seq, salt, body) VALUES (?1, ?2, ?3)",
    types: &[Integer, Blob, Blob],
};
/// How many blocks of `records_by_block` are searched for a session's records: about a million records.
const BLOCKS_SEARCHED: i64 = 4096;

impl Head {
    pub(super) fn read(row: &Row<'_>) -> Result<Self> {
        let size = row.get::<i64>(0)?.unsigned_abs();
        let edge = row.bytes(2)?.unwrap_or_default().as_chunks().0.to_vec();
        let tree = Tree::from_edge(size, edge).ok_or_else(|| damaged("the head of the log"))?;
        Ok(Self { last: row.get(1)?, tree })
    }

    pub(super) fn missing() -> Error {
        damaged("the log has no head")
    }
}

impl Tx<'_> {
    pub(crate) fn head(&self) -> Result<Head> {
        let known = self.head.borrow().clone();
        known.map_or_else(|| self.first(HEAD, &[], |row| Head::read(&row))?.ok_or_else(Head::missing), Ok)
    }

    /// How many records the log has.
    pub(crate) fn log_size(&self) -> Result<u64> {
        let known = self.head.borrow().as_ref().map(|head| head.tree.size());
        known.map_or_else(|| Ok(self.head()?.tree.size()), Ok)
    }

    /// Appends one record, with a payload unless that is null, and returns its `seq`.
    pub(crate) fn append(&self, entry: Entry, payload: &Value) -> Result<u64> {
        let seq = self.log_size()?;
        let payload = (!payload.is_null()).then(|| json::text(payload));
        self.append_all(vec![NewRecord { entry, payload, queues: Vec::new() }]).map(|_| seq)
    }

    /// Chains the records in memory, and writes each table once.
    pub(super) fn append_all(&self, new: Vec<NewRecord>) -> Result<Vec<Record>> {
        if new.is_empty() {
            return Ok(Vec::new());
        }
        let mut head = self.head()?;
        let time = self.now.to_rfc3339_opts(SecondsFormat::Micros, true);
        let mut salts = vec![[0; 32]; new.len()];
        fill_with_random(salts.as_flattened_mut())?;
        let mut records = Vec::new();
        let mut lines = Vec::new();
        let mut queued = Vec::new();
        for (NewRecord { entry, payload, queues }, salt) in new.into_iter().zip(salts) {
            let seq = head.tree.size();
            let prev = hex::encode(head.last);
            let mut record =
                Record { v: FORMAT_VERSION, seq, prev, time: time.clone(), entry, payload: None };
            if let Some(body) = payload.as_ref().map(String::as_bytes) {
                within("payload", body, PAYLOAD_BYTES)?;
                record.payload = Some(commitment(&salt, body));
                self.insert(&PAYLOAD, params![seq as i64, salt, body])?;
            }
            let line = serde_json::to_vec(&record).map_err(damaged)?;
            within("record", &line, RECORD_BYTES)?;
            head.last = leaf_hash(&line);
            head.tree.push(head.last);
            queued.extend(queues.into_iter().map(|queue| (queue, seq)));
            records.push(record);
            lines.push(line);
        }
        for (Record { seq, entry, .. }, line) in records.iter().zip(lines) {
            self.insert(&RECORD, params![*seq as i64, line, entry.run, entry.session])?;
        }
        queued.sort_by_key(|(queue, _)| queue.name());
        queued.into_iter().try_for_each(|(queue, seq)| self.enqueue(queue, seq))?;
        self.defer(
            "UPDATE head SET size = ?1, size_copy = ?1, last = ?2, edge = ?3",
            params![head.tree.size() as i64, head.last, head.tree.edge().as_flattened()],
        )?;
        self.head.replace(Some(head));
        Ok(records)
    }

    /// Whether the log contains the last record of `head`.
    pub(super) fn has_record(&self, head: &Head) -> Result<bool> {
        let is_ours = |row: Row<'_>| Ok(leaf_hash(row.bytes(0)?.unwrap_or_default()) == head.last);
        let seq = head.tree.size().saturating_sub(1) as i64;
        Ok(self.first("SELECT line FROM records WHERE seq = ?1", params![seq], is_ours)? == Some(true))
    }

    /// Visits the records from `seq` on, in order, until `visit` returns false.
    pub(crate) fn records_from(
        &self,
        seq: u64,
        mut visit: impl FnMut(Logged<'_>) -> Result<bool>,
    ) -> Result<()> {
        let sql = format!("{LOGGED} WHERE r.seq >= ?1 ORDER BY r.seq");
        self.scan(&sql, params![seq as i64], |row| visit(logged(&row)?))
    }

    /// Visits the records in `seqs`, or those of them that belong to `run`, until `visit` returns false.
    pub(crate) fn records_within(
        &self,
        seqs: Range<u64>,
        run: Option<&str>,
        latest_first: bool,
        mut visit: impl FnMut(Logged<'_>) -> Result<bool>,
    ) -> Result<()> {
        let [start, end] = [seqs.start, seqs.end].map(|seq| i64::try_from(seq).unwrap_or(i64::MAX));
        // Two statements, so that the one for a run uses its index.
        let of_run = if run.is_some() { "r.run = ?3" } else { "CAST(?3 AS TEXT) IS NULL" };
        let order = if latest_first { "DESC" } else { "ASC" };
        let sql = format!("{LOGGED} WHERE r.seq >= ?1 AND r.seq < ?2 AND {of_run} ORDER BY r.seq {order}");
        self.scan(&sql, params![start, end, run], |row| visit(logged(&row)?))
    }

    /// Visits those of the records that exist, in no fixed order. If `payloads` is false, no payload is read.
    pub(crate) fn records_at(
        &self,
        seqs: &[u64],
        payloads: bool,
        visit: &mut dyn FnMut(Logged<'_>),
    ) -> Result<()> {
        let sql = match payloads {
            true => {
                "SELECT r.seq, r.line, p.salt, p.body, p.erased_by
                     FROM records r LEFT JOIN payloads p ON p.seq = r.seq WHERE r.seq = ?1"
            }
            false => "SELECT seq, line FROM records WHERE seq = ?1",
        };
        let select =
            |seq: &u64| Select::new(sql, [ValueRef::Integer(i64::try_from(*seq).unwrap_or(i64::MAX))]);
        self.select_each(&seqs.iter().map(select).collect::<Vec<_>>(), &mut |_, row| {
            visit(if payloads { logged(&row)? } else { without_payload(&row)? });
            Ok(())
        })
    }

    /// Visits up to `limit` of a session's records from before a request was opened, latest first.
    pub(crate) fn records_before_approval(
        &self,
        session: &str,
        approval: &str,
        limit: usize,
        mut visit: impl FnMut(Logged<'_>) -> Result<bool>,
    ) -> Result<()> {
        let sql = "SELECT seq FROM approvals WHERE id = ?1";
        let Some(opened) = self.first(sql, params![approval], |row| row.get::<i64>(0))? else {
            return Ok(());
        };
        let sql = "WITH RECURSIVE blocks (block) AS (
                       SELECT ?2 / 256 UNION ALL SELECT block - 1 FROM blocks WHERE block > 0 AND block > ?2 / 256 - ?4
                   )
                   SELECT r.seq, r.line, p.salt, p.body, p.erased_by FROM records r LEFT JOIN payloads p ON p.seq = r.seq
                   WHERE r.seq IN (
                       SELECT seq FROM records WHERE seq / 256 IN (SELECT block FROM blocks) AND session = ?1
                           AND seq + 0 < ?2 ORDER BY seq + 0 DESC LIMIT ?3
                   ) ORDER BY r.seq DESC";
        self.scan(sql, params![session, opened, limit as i64, BLOCKS_SEARCHED], |row| visit(logged(&row)?))
    }

    /// Keeps a policy bundle. `digest` is the SHA-256 of `source`, in hex.
    pub(crate) fn save_bundle(&self, digest: &str, source: &str) -> Result<()> {
        let sql = "INSERT INTO bundles (digest, source) VALUES (?1, ?2) ON CONFLICT (digest) DO NOTHING";
        within("policy bundle", source.as_bytes(), PAYLOAD_BYTES)?;
        self.has_saved_bundle.set(true);
        self.defer(sql, params![digest, source])
    }

    pub(crate) fn bundle_bytes(&self, digest: &str) -> Result<Option<Vec<u8>>> {
        let read = |row: Row<'_>| Ok(row.bytes(0)?.unwrap_or_default().to_vec());
        self.first("SELECT source FROM bundles WHERE digest = ?1", params![digest], read)
    }

    /// The digest of the bundle that was last published.
    pub(crate) fn published_bundle(&self) -> Result<Option<String>> {
        self.first(PUBLISHED_BUNDLE, &[], |row| row.get(0))
    }

    pub(crate) fn publish_bundle(&self, digest: &str, source: &str) -> Result<()> {
        self.save_bundle(digest, source)?;
        self.set_meta("published_bundle", digest)
    }

    /// The keys that have signed for this log, oldest first.
    pub(crate) fn verifier_keys(&self) -> Result<Vec<String>> {
        Ok(self.meta("verifier_keys")?.unwrap_or_default().lines().map(String::from).collect())
    }

    pub(crate) fn add_verifier_key(&self, key: &str) -> Result<()> {
        self.set_meta("verifier_keys", &format!("{}{key}\n", self.meta("verifier_keys")?.unwrap_or_default()))
    }

    /// The latest signed checkpoint.
    pub(crate) fn checkpoint(&self) -> Result<Option<String>> {
        self.meta("checkpoint")
    }

    /// The latest checkpoint that enough witnesses have cosigned.
    pub(crate) fn cosigned_checkpoint(&self) -> Result<Option<String>> {
        self.meta("cosigned_checkpoint")
    }

    pub(crate) fn set_cosigned_checkpoint(&self, note: &str) -> Result<()> {
        self.set_meta("cosigned_checkpoint", note)
    }

    pub(crate) fn set_checkpoint(&self, note: &str) -> Result<()> {
        self.set_meta("checkpoint", note)
    }
}

/// Refuses anything that is too large for a verifier to read back from the log.
fn within(what: &str, bytes: &[u8], limit: usize) -> Result<()> {
    match bytes.len() {
        size if size > limit => {
            Err(Error::failed(format!("cannot log a {what} of {size} bytes; the limit is {limit}")))
        }
        _ => Ok(()),
    }
}

fn logged<'a>(row: &Row<'a>) -> Result<Logged<'a>> {
    let payload = match (row.bytes(2)?.zip(row.bytes(3)?), row.get::<Option<i64>>(4)?) {
        (Some((salt, body)), _) => Some(Found::Body { salt, body }),
        (None, by) => by.map(|by| Found::Erased { by: by.unsigned_abs() }),
    };
    Ok(Logged { payload, ..without_payload(row)? })
}

fn without_payload<'a>(row: &Row<'a>) -> Result<Logged<'a>> {
    Ok(Logged {
        seq: row.get::<i64>(0)?.unsigned_abs(),
        line: row.bytes(1)?.unwrap_or_default(),
        payload: None,
    })
}
