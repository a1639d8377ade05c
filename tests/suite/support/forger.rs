//! Someone who can write the store and read its key: rewrites history so that it chains and is signed.

use rusqlite::{Connection, params};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::Project;

/// A record, and its payload or null.
pub(crate) type Told = (Value, Value);

fn sha256(parts: &[&[u8]]) -> Vec<u8> {
    Sha256::digest(parts.concat()).to_vec()
}

impl Project {
    pub(crate) fn store(&self) -> Connection {
        Connection::open(self.path(".seamgate/store.db")).unwrap()
    }

    pub(crate) fn forge(&self, change: impl FnOnce(&mut Vec<Told>)) -> &Self {
        let told = |mut record: Value| {
            let body = record.as_object_mut().unwrap().remove("body").unwrap();
            (record, body)
        };
        let mut log: Vec<_> =
            self.run(&["audit", "show", "--json"]).exits(0).lines().into_iter().map(told).collect();
        change(&mut log);

        let store = self.store();
        store.execute_batch("DELETE FROM records; DELETE FROM payloads").unwrap();
        let (mut last, mut edge) = (vec![0; 32], Vec::<Vec<u8>>::new());
        for (seq, (record, body)) in log.iter_mut().enumerate() {
            (record["seq"], record["prev"]) = (json!(seq), json!(hex::encode(&last)));
            if !body.is_null() {
                let (salt, body) = ([7; 32], body.to_string().into_bytes());
                record["payload"] = json!(blake3::keyed_hash(&salt, &body).to_hex().as_str());
                store
                    .execute(
                        "INSERT INTO payloads VALUES (?1, ?2, ?3, NULL)",
                        params![seq as i64, salt, body],
                    )
                    .unwrap();
            }
            let line = record.to_string().into_bytes();
            store
                .execute("INSERT INTO records (seq, line) VALUES (?1, ?2)", params![seq as i64, line])
                .unwrap();
            last = sha256(&[&[0], &line]);
            let merged = (0..seq.trailing_ones())
                .fold(last.clone(), |right, _| sha256(&[&[1], &edge.pop().unwrap(), &right]));
            edge.push(merged);
        }
        store
            .execute(
                "UPDATE head SET size = ?1, size_copy = ?1, last = ?2, edge = ?3",
                params![log.len() as i64, last, edge.concat()],
            )
            .unwrap();
        // The store would refuse to sign a log that does not continue its last checkpoint.
        let empty = self.read("empty.checkpoint");
        store.execute("UPDATE seamgate_meta SET value = ?1 WHERE name = 'checkpoint'", [empty]).unwrap();
        self.run(&["audit", "checkpoint"]).exits(0);
        self
    }

    /// Keeps a checkpoint of the empty log, which every forgery continues.
    pub(crate) fn ready_to_forge(self) -> Self {
        self.run(&["budgets"]).exits(0);
        self.write("empty.checkpoint", self.run(&["audit", "checkpoint"]).exits(0).stdout);
        self
    }
}
