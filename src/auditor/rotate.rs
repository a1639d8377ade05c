//! Replacing the signing key. The new key waits in a file of its own until the store has named it,
//! so whenever a crash comes, the key that the store names is on disk.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::json;

use super::files::{self, cannot};
use super::key::{self, verifier_key, verifier_keys};
use super::sign::sign_head;
use crate::audit::{DOCUMENT_BYTES, Entry, Kind, SigningKey, VerifierKey, handover};
use crate::contract::{Error, Principal, Result};
use crate::store::{Store, Tx, random};

pub(crate) struct Rotated {
    pub key: VerifierKey,
    pub previous: VerifierKey,
    /// The record that says so.
    pub seq: u64,
}

/// Puts a new key in force. Only to `hand_over` is the old one needed.
pub(crate) fn rotate(store: &Store, hand_over: bool, by: &Principal, reason: &str) -> Result<Rotated> {
    let path = store.key_path().ok_or_else(|| Error::usage("a store in memory has no key to rotate"))?;
    let new = SigningKey::from_seed(verifier_key(store)?.name(), &random()?);
    let rotated = store.write(|tx| {
        finish_rotation(tx)?;
        let previous =
            verifier_keys(tx)?.pop().ok_or_else(|| Error::failed("the store has lost its keys"))?;
        refuse_foreign(&path, &previous)?;
        let old = hand_over.then(|| key::load(store, &previous)).transpose()?;
        // A new record must not bury a head that could not be signed.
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
        stage(&waiting(&path), &new).map_err(cannot("write the new signing key beside", &path))?;
        Ok(Rotated { key: new.public().clone(), previous, seq })
    })?;
    store.write(finish_rotation).map_err(|cause| {
        Error::failed(format!(
            "the key was rotated, and `seamgate audit key` prints the new one, but {cause}"
        ))
    })?;
    Ok(rotated)
}

/// Moves the current key into place, if it is still waiting. `tx` must hold the write lock.
pub(super) fn finish_rotation(tx: &Tx<'_>) -> Result<()> {
    let Some(path) = tx.store.key_path() else { return Ok(()) };
    let (next, current) = (waiting(&path), verifier_keys(tx)?.pop());
    if key::read(&next)?.is_some_and(|key| Some(key.public()) == current.as_ref()) {
        fs::rename(&next, &path)
            .and_then(|()| files::sync_folder(path.parent().unwrap_or(Path::new("."))))
            .map_err(cannot("move the new signing key to", &path))?;
    }
    Ok(())
}

fn waiting(path: &Path) -> PathBuf {
    path.with_added_extension("next")
}

/// Any key that is still waiting is from a rotation that never committed.
fn stage(next: &Path, key: &SigningKey) -> io::Result<()> {
    match fs::remove_file(next) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => key::write(next, key),
    }
}

/// Another log's key may have no other copy.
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
