//! The signing key. It lives beside the store, so that a copy of the store cannot sign.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::files::{self, cannot};
use super::head::sign_head;
use crate::audit::{DOCUMENT_BYTES, SigningKey, VerifierKey};
use crate::contract::{Error, Result};
use crate::store::{Store, Tx, random};

/// The key that checks this log's checkpoints. Once it exists, this only reads the store.
pub(crate) fn verifier_key(store: &Store) -> Result<VerifierKey> {
    match store.read(verifier_keys)?.pop() {
        Some(key) => Ok(key),
        None => Ok(signing_key(store)?.public().clone()),
    }
}

/// Checks that this machine can sign for the log, without creating a key. Returns false if the log has no key
/// yet.
pub(crate) fn check_key(store: &Store) -> Result<bool> {
    if let Some(current) = store.read(verifier_keys)?.pop() {
        return load(store, &current).map(|_| true);
    }
    store.key_path().map_or(Ok(None), |path| read_uncommitted(&path, &origin(store))).map(|_| false)
}

/// Every key that has signed for this log, oldest first.
pub(super) fn verifier_keys(tx: &Tx<'_>) -> Result<Vec<VerifierKey>> {
    tx.verifier_keys()?.iter().map(|key| key.parse()).collect::<Result<_, _>>().map_err(|cause| {
        Error::failed(format!("a verifier key in the store is damaged ({cause}); restore it from a backup"))
    })
}

/// Runs `work` on one snapshot, with the key that is current in that snapshot. The key is loaded each time
/// and never cached, so running processes pick up a rotation.
pub(super) fn read_with_key<T>(store: &Store, work: impl Fn(&Tx<'_>, &SigningKey) -> Result<T>) -> Result<T> {
    loop {
        let key = signing_key(store)?;
        let done = store.read(|tx| {
            (verifier_keys(tx)?.last() == Some(key.public())).then(|| work(tx, &key)).transpose()
        })?;
        if let Some(value) = done {
            return Ok(value);
        }
    }
}

/// The current key, made now if the log has never had one.
fn signing_key(store: &Store) -> Result<SigningKey> {
    if let Some(current) = store.read(verifier_keys)?.pop()
        && let Ok(key) = load(store, &current)
    {
        return Ok(key);
    }
    // Take the store's write lock, so that only one process creates the key, and a rotation in progress
    // finishes first.
    store.write(|tx| {
        if let Some(current) = verifier_keys(tx)?.pop() {
            finish_rotation(tx)?;
            return load(store, &current);
        }
        let key = match store.key_path() {
            Some(path) => reuse_or_create(&path, &origin(store))?,
            None => ephemeral(store),
        };
        tx.add_verifier_key(&key.public().to_string())?;
        // Store a checkpoint along with the first key. Verification can then treat a missing checkpoint as
        // damage.
        tx.set_checkpoint(&sign_head(tx, &key)?.text)?;
        Ok(key)
    })
}

/// The log's name. It comes from the store's random secret, so no other log has it.
fn origin(store: &Store) -> String {
    format!("seamgate/{}", store.keyed("origin", &[]))
}

/// The key of an in-memory store. It is derived from the store's secret, and never written to disk.
fn ephemeral(store: &Store) -> SigningKey {
    SigningKey::from_seed(&origin(store), blake3::hash(store.keyed("signing key", &[]).as_bytes()).as_bytes())
}

pub(super) fn load(store: &Store, current: &VerifierKey) -> Result<SigningKey> {
    let Some(path) = store.key_path() else { return Ok(ephemeral(store)) };
    let problem = match read(&path)? {
        Some(key) if key.public() == current => return Ok(key),
        Some(_) => "is not the one that this log is signed with",
        None => "is missing",
    };
    Err(Error::failed(format!(
        "the signing key at {} {problem}; restore it from a backup, or if it is lost run \
         `seamgate audit key --rotate --no-handover`",
        path.display()
    )))
}

fn reuse_or_create(path: &Path, origin: &str) -> Result<SigningKey> {
    if let Some(key) = read_uncommitted(path, origin)? {
        return Ok(key);
    }
    let key = SigningKey::from_seed(origin, &random()?);
    write(path, &key).map_err(cannot("write the signing key", path))?;
    Ok(key)
}

/// Reads a key that an earlier attempt left behind, when its process wrote the file but died before the
/// commit.
fn read_uncommitted(path: &Path, origin: &str) -> Result<Option<SigningKey>> {
    match read(path)? {
        Some(key) if key.public().name() != origin => Err(Error::failed(format!(
            "the signing key at {} belongs to another store; move it away, and a new one will be made",
            path.display()
        ))),
        found => Ok(found),
    }
}

pub(super) fn read(path: &Path) -> Result<Option<SigningKey>> {
    let Some(bytes) = files::read(path, DOCUMENT_BYTES)? else { return Ok(None) };
    let refuse = |problem: &str| Error::failed(format!("the signing key at {} {problem}", path.display()));
    if path.metadata().map_err(cannot("read", path))?.permissions().mode() & 0o077 != 0 {
        return Err(refuse("is open to other users; run `chmod 600` on it"));
    }
    let key = str::from_utf8(&bytes).ok().and_then(|text| SigningKey::parse(text.trim()));
    key.map(Some).ok_or_else(|| refuse("is damaged; restore it from a backup"))
}

/// Writes the key atomically, to a file that only its owner can read from the moment that it is created.
pub(super) fn write(path: &Path, key: &SigningKey) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    files::private_folder(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", key.reveal())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    crate::store::keep_out_of_git(path);
    files::sync_folder(folder)
}

/// Moves the current key into place, if it is still staged. `tx` must hold the write lock.
pub(super) fn finish_rotation(tx: &Tx<'_>) -> Result<()> {
    let Some(path) = tx.store.key_path() else { return Ok(()) };
    let next = staged_path(&path);
    let current = verifier_keys(tx)?.pop();
    if read(&next)?.is_some_and(|key| Some(key.public()) == current.as_ref()) {
        fs::rename(&next, &path)
            .and_then(|()| files::sync_folder(path.parent().unwrap_or(Path::new("."))))
            .map_err(cannot("move the new signing key to", &path))?;
    }
    Ok(())
}

/// Where a rotation writes the new key until the store has committed it.
pub(super) fn staged_path(path: &Path) -> PathBuf {
    path.with_added_extension("next")
}
