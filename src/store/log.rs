//! The hash chain, and the payloads and policy bundles that it commits to.

use chrono::SecondsFormat;
use serde_json::Value;

use super::sqlite::damaged;
use super::{Row, Store, Tx, params, random};
use crate::audit::{Entry, FORMAT_VERSION, Hash, Record, Tree, commitment, leaf_hash};
use crate::contract::{Principal, Result};

/// The end of the log.
pub(crate) struct Head {
    pub last: Hash,
    pub tree: Tree,
}

/// A record as it is stored.
pub(crate) struct Logged<'a> {
    pub seq: u64,
    pub line: &'a [u8],
    pub payload: Option<Payload<'a>>,
}

pub(crate) struct Payload<'a> {
    pub salt: &'a [u8],
    /// JSON on one line.
    pub body: &'a [u8],
}

const LOGGED: &str =
    "SELECT r.seq, r.line, p.salt, p.body FROM records r LEFT JOIN payloads p ON p.seq = r.seq";

impl Store {
    /// How the log names a principal.
    pub(crate) fn pseudonym(&self, principal: &Principal) -> String {
        self.keyed("principal", &[&principal.tenant, &principal.id])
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
        if !payload.is_null() {
            let (salt, body) = (random::<32>()?, payload.to_string().into_bytes());
            record.payload = Some(commitment(&salt, &body));
            self.execute(
                "INSERT INTO payloads (seq, salt, body) VALUES (?1, ?2, ?3)",
                params![seq as i64, salt, body],
            )?;
        }
        let line = serde_json::to_vec(&record).map_err(damaged)?;
        let hash = leaf_hash(&line);
        tree.push(hash);
        self.execute(
            "INSERT INTO records (seq, line, run) VALUES (?1, ?2, ?3)",
            params![seq as i64, line, record.entry.run],
        )?;
        self.execute(
            "UPDATE head SET size = ?1, last = ?2, edge = ?3",
            params![tree.size() as i64, hash, tree.edge().as_flattened()],
        )?;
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

    /// Visits one run's records, in order, until `visit` returns false.
    pub(crate) fn records_of_run(
        &self,
        run: &str,
        mut visit: impl FnMut(Logged<'_>) -> Result<bool>,
    ) -> Result<()> {
        let sql = format!("{LOGGED} WHERE r.run = ?1 ORDER BY r.seq");
        self.scan(&sql, params![run], |row| visit(logged(&row)?))
    }

    pub(crate) fn has_bundle(&self, digest: &str) -> Result<bool> {
        Ok(self.first("SELECT 1 FROM bundles WHERE digest = ?1", params![digest], |_| Ok(()))?.is_some())
    }

    /// Keeps a policy bundle. `digest` is the SHA-256 of `source`, in hex.
    pub(crate) fn save_bundle(&self, digest: &str, source: &str) -> Result<()> {
        let sql = "INSERT INTO bundles (digest, source) VALUES (?1, ?2) ON CONFLICT (digest) DO NOTHING";
        self.execute(sql, params![digest, source]).map(drop)
    }
}

fn logged<'a>(row: &Row<'a>) -> Result<Logged<'a>> {
    let payload = row.bytes(2)?.zip(row.bytes(3)?).map(|(salt, body)| Payload { salt, body });
    Ok(Logged { seq: row.get::<i64>(0)?.unsigned_abs(), line: row.bytes(1)?.unwrap_or_default(), payload })
}
