//! The hash chain, and the payloads and policy bundles that it commits to.

use std::ops::Range;

use chrono::SecondsFormat;
use serde_json::Value;

use super::handle::damaged;
use super::{Row, Store, Tx, params, random};
use crate::audit::payload::Found;
use crate::audit::{
    Entry, FORMAT_VERSION, Hash, PAYLOAD_BYTES, RECORD_BYTES, Record, Tree, commitment, leaf_hash,
};
use crate::contract::{Error, Principal, Result, json};

/// The end of the log.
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

impl Store {
    /// How the log names a principal.
    pub(crate) fn pseudonym(&self, principal: &Principal) -> String {
        self.keyed("principal", &[&principal.tenant, &principal.id])
    }

    /// What a record of `tenant` has for it. No tenant has an empty name, so that stands for one unknown.
    pub(crate) fn tenant_pseudonym(&self, tenant: &str) -> Option<String> {
        (tenant != "default").then(|| self.keyed("tenant", &[tenant]))
    }
}

impl Tx<'_> {
    pub(crate) fn head(&self) -> Result<Head> {
        let read = |row: Row<'_>| {
            let size = row.get::<i64>(0)?.unsigned_abs();
            let edge = row.bytes(2)?.unwrap_or_default().as_chunks().0.to_vec();
            let tree = Tree::from_edge(size, edge).ok_or_else(|| damaged("the head of the log"))?;
            Ok(Head { last: row.get(1)?, tree })
        };
        self.first("SELECT size, last, edge FROM head", &[], read)?
            .ok_or_else(|| damaged("the log has no head"))
    }

    /// Appends one record, with a payload unless that is null, and returns its `seq`.
    pub(crate) fn append(&self, entry: Entry, payload: &Value) -> Result<u64> {
        self.append_text(entry, text_of(payload))
    }

    /// The same for a payload that is JSON text already.
    pub(crate) fn append_text(&self, entry: Entry, payload: Option<String>) -> Result<u64> {
        let Head { last, mut tree } = self.head()?;
        let seq = tree.size();
        let mut record = Record {
            v: FORMAT_VERSION,
            seq,
            prev: hex::encode(last),
            time: self.now.to_rfc3339_opts(SecondsFormat::Micros, true),
            entry,
            payload: None,
        };
        if let Some(payload) = payload {
            let (salt, body) = (random::<32>()?, payload.into_bytes());
            within("payload", &body, PAYLOAD_BYTES)?;
            record.payload = Some(commitment(&salt, &body));
            self.execute(
                "INSERT INTO payloads (seq, salt, body) VALUES (?1, ?2, ?3)",
                params![seq as i64, salt, body],
            )?;
        }
        let line = serde_json::to_vec(&record).map_err(damaged)?;
        within("record", &line, RECORD_BYTES)?;
        let hash = leaf_hash(&line);
        tree.push(hash);
        self.execute(
            "INSERT INTO records (seq, line, run, session) VALUES (?1, ?2, ?3, ?4)",
            params![seq as i64, line, record.entry.run, record.entry.session],
        )?;
        self.execute(
            "UPDATE head SET size = ?1, last = ?2, edge = ?3",
            params![tree.size() as i64, hash, tree.edge().as_flattened()],
        )?;
        self.appended.borrow_mut().push(record);
        Ok(seq)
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

    /// Visits up to `limit` of a session's records from before a request was opened, latest first.
    pub(crate) fn records_before_approval(
        &self,
        session: &str,
        approval: &str,
        limit: usize,
        mut visit: impl FnMut(Logged<'_>) -> Result<bool>,
    ) -> Result<()> {
        let filter = "r.session = ?1 AND r.seq < (SELECT seq FROM approvals WHERE id = ?2)";
        let sql = format!("{LOGGED} WHERE {filter} ORDER BY r.seq DESC LIMIT ?3");
        self.scan(&sql, params![session, approval, limit as i64], |row| visit(logged(&row)?))
    }

    pub(crate) fn has_bundle(&self, digest: &str) -> Result<bool> {
        Ok(self.first("SELECT 1 FROM bundles WHERE digest = ?1", params![digest], |_| Ok(()))?.is_some())
    }

    /// Keeps a policy bundle. `digest` is the SHA-256 of `source`, in hex.
    pub(crate) fn save_bundle(&self, digest: &str, source: &str) -> Result<()> {
        let sql = "INSERT INTO bundles (digest, source) VALUES (?1, ?2) ON CONFLICT (digest) DO NOTHING";
        within("policy bundle", source.as_bytes(), PAYLOAD_BYTES)?;
        self.execute(sql, params![digest, source]).map(drop)
    }

    pub(crate) fn bundle_bytes(&self, digest: &str) -> Result<Option<Vec<u8>>> {
        let read = |row: Row<'_>| Ok(row.bytes(0)?.unwrap_or_default().to_vec());
        self.first("SELECT source FROM bundles WHERE digest = ?1", params![digest], read)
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

    pub(crate) fn set_checkpoint(&self, note: &str) -> Result<()> {
        self.set_meta("checkpoint", note)
    }
}

/// A payload's text. Null is no payload.
pub(crate) fn text_of(payload: &Value) -> Option<String> {
    (!payload.is_null()).then(|| json::text(payload))
}

/// The log takes nothing that a verifier would refuse to read.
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
    Ok(Logged { seq: row.get::<i64>(0)?.unsigned_abs(), line: row.bytes(1)?.unwrap_or_default(), payload })
}
