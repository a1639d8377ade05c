//! Folders of published checkpoints, and how far publication has got.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::files::{self, cannot, read_checkpoint};
use super::sign::{Signed, latest};
use crate::audit::{DOCUMENT_BYTES, SignedCheckpoint};
use crate::contract::{Error, Result};
use crate::store::{Publication, Store};

/// How much of the log is signed, and how much is published.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Status {
    pub records: u64,
    pub signed: u64,
    /// The verifier key, once there is one.
    pub key: Option<String>,
    /// Whether a destination is configured. If not, `publication` is only history.
    pub publishing: bool,
    #[serde(flatten)]
    pub publication: Publication,
}

impl Status {
    pub(crate) fn unpublished(&self) -> u64 {
        self.records.saturating_sub(self.publication.published.unwrap_or(0))
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.publishing && self.publication.error.is_some()
    }
}

/// Writes nothing, and needs no private key.
pub(crate) fn status(store: &Store, publishing: bool) -> Result<Status> {
    store.read(|tx| {
        Ok(Status {
            records: tx.head()?.tree.size(),
            signed: latest(tx)?.map_or(0, |checkpoint| checkpoint.size),
            key: tx.verifier_keys()?.pop(),
            publishing,
            publication: tx.publication()?,
        })
    })
}

/// Adds a checkpoint to `folder`. The name has its digest, so a fork lands beside what it contradicts.
pub(crate) fn deposit(folder: &Path, signed: &Signed) -> Result<()> {
    let digest: String = hex::encode(Sha256::digest(&signed.text)).chars().take(16).collect();
    let path = folder.join(format!("{:012}-{digest}.checkpoint", signed.tree.size()));
    match files::read(&path, DOCUMENT_BYTES)? {
        Some(found) if found == signed.text.as_bytes() => Ok(()),
        Some(_) => Err(Error::failed(format!("{} was changed since it was published", path.display()))),
        None => write_new(folder, &path, &signed.text).map_err(cannot("write to", folder)),
    }
}

/// The size of the largest checkpoint in `folder`, going by the names that [`deposit`] gives.
pub(crate) fn largest_deposit(folder: &Path) -> Option<u64> {
    let size = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.strip_suffix(".checkpoint")?.split_once('-')?.0.parse().ok()
    };
    fs::read_dir(folder).ok()?.flatten().filter_map(size).max()
}

/// The file is hidden until it is whole.
fn write_new(folder: &Path, path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o444)).tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    files::sync_folder(folder)
}

/// Reads the checkpoints that the user named, and all of those in the folders that they named.
pub(crate) fn read_checkpoints(paths: &[PathBuf]) -> Result<Vec<SignedCheckpoint>> {
    let mut checkpoints = Vec::new();
    for path in paths {
        for file in if path.is_dir() { files_in(path)? } else { vec![path.clone()] } {
            checkpoints.push(read_checkpoint(&file)?);
        }
    }
    Ok(checkpoints)
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut found: Vec<_> = entries
        .map_err(|error| Error::usage(cannot("read", folder)(error)))?
        .into_iter()
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|entry| entry.path())
        // A pipe might never end. What cannot be looked at is kept, so that reading it fails.
        .filter(|path| path.metadata().map_or(true, |metadata| metadata.is_file()))
        .collect();
    if found.is_empty() {
        return Err(Error::usage(format!(
            "there is no checkpoint in {}; name the folder that they are published to",
            folder.display()
        )));
    }
    found.sort();
    Ok(found)
}
