//! Rotating the signing key. The new key is staged in a separate file until the store has committed the
//! rotation. So after a crash at any point, the key that the store names is on disk.

use std::path::Path;
use std::{fs, io};

use serde_json::json;

use super::files::{self, cannot};
use super::head::sign_head;
use super::key::{self, finish_rotation, staged_path, verifier_key, verifier_keys};
use crate::audit::{DOCUMENT_BYTES, Entry, Kind, SigningKey, VerifierKey, handover};
use crate::contract::{Error, Principal, Result};
use crate::store::{Store, random};

pub(crate) struct Rotated {
    pub key: VerifierKey,
    pub previous: VerifierKey,
    /// The `seq` of the rotation's record.
    pub seq: u64,
}

/// Replaces the signing key. The old private key is needed only if `hand_over` is set.
pub(crate) fn rotate(store: &Store, hand_over: bool, by: &Principal, reason: &str) -> Result<Rotated> {
    let path = store.key_path().ok_or_else(|| Error::usage("a store in memory has no key to rotate"))?;
    let new = SigningKey::from_seed(verifier_key(store)?.name(), &random()?);
    let rotated = store.write(|tx| {
        finish_rotation(tx)?;
        let previous =
            verifier_keys(tx)?.pop().ok_or_else(|| Error::failed("the store has lost its keys"))?;
        refuse_foreign(&path, &previous)?;
        let old = hand_over.then(|| key::load(store, &previous)).transpose()?;
        // Check that the head can be signed now, because appending a record would hide damage to it.
        sign_head(tx, &new)?;
        let prev = tx.head()?.last;
        let entry = Entry {
            kind: Kind::Key,
            principal: Some(store.pseudonym(by)),
            identity: Some(by.identity),
            status: Some(if hand_over { "rotated" } else { "replaced" }.into()),
            new_key: Some(new.public().to_string()),
            handover: old.map(|old| handover(&old, &prev, new.public())),
            ..Entry::default()
        };
        let seq = tx.append(entry, &json!({"by": by, "reason": reason}))?;
        tx.add_verifier_key(&new.public().to_string())?;
        tx.set_checkpoint(&sign_head(tx, &new)?.text)?;
        stage(&staged_path(&path), &new).map_err(cannot("write the new signing key beside", &path))?;
        Ok(Rotated { key: new.public().clone(), previous, seq })
    })?;
    store.write(finish_rotation).map_err(|cause| {
        Error::failed(format!(
            "the key was rotated, and `seamgate audit key` prints the new one, but {cause}"
        ))
    })?;
    Ok(rotated)
}

/// Overwrites any key that is already staged, since that is from a rotation that never committed.
fn stage(next: &Path, key: &SigningKey) -> io::Result<()> {
    match fs::remove_file(next) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => key::write(next, key),
    }
}

/// Refuses to replace another log's key, because this file may be its only copy.
fn refuse_foreign(path: &Path, current: &VerifierKey) -> Result<()> {
    let bytes = files::read(path, DOCUMENT_BYTES)?.unwrap_or_default();
    match SigningKey::parse(String::from_utf8_lossy(&bytes).trim()) {
        Some(found) if found.public().name() != current.name() => Err(Error::failed(format!(
            "the signing key at {} belongs to another store; move it away first",
            path.display()
        ))),
        _ => Ok(()),
    }
}
