//! Folders of published checkpoints, and the status of publication.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::Scan;
use super::files::{self, cannot, read_checkpoint};
use super::head::{Signed, latest};
use crate::audit::{DOCUMENT_BYTES, SignedCheckpoint, Tree, Witnesses, leaf_hash};
use crate::contract::text::counted;
use crate::contract::{Error, Result};
use crate::store::{Contradiction, Publication, Store};

/// Where checkpoints are configured to go.
#[derive(Clone, Default)]
pub(crate) struct Destinations {
    pub publishes: bool,
    pub folder: Option<PathBuf>,
    pub witnesses: Witnesses,
}

/// How much of the log is signed, and how much is published.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Status {
    pub records: u64,
    pub signed: u64,
    /// The verifier key, once there is one.
    pub key: Option<String>,
    /// Whether a destination is configured. If not, `publication` describes an earlier configuration.
    pub publishing: bool,
    #[serde(flatten)]
    pub publication: Publication,
    /// Set if a checkpoint in the folder shows that the log has lost records, or was rewritten.
    pub contradiction: Option<String>,
    /// The size of the last checkpoint that enough witnesses cosigned.
    pub witnessed: Option<u64>,
    pub witness_quorum: usize,
    pub witnesses: Vec<WitnessStatus>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct WitnessStatus {
    pub name: String,
    pub cosigned: u64,
    pub cosigned_at: Option<DateTime<Utc>>,
    pub error: Option<String>,
    pub failures: u64,
}

impl Status {
    pub(crate) fn unpublished(&self) -> u64 {
        self.records.saturating_sub(self.publication.published.unwrap_or(0))
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.publishing && self.publication.error.is_some()
    }

    pub(crate) fn failing_witnesses(&self) -> impl Iterator<Item = &WitnessStatus> {
        self.witnesses.iter().filter(|witness| witness.error.is_some())
    }

    pub(crate) fn lacks_witnesses(&self) -> bool {
        self.witnesses.len() - self.failing_witnesses().count() < self.witness_quorum
    }
}

/// Writes nothing, and needs no private key.
pub(crate) fn status(store: &Store, destinations: &Destinations) -> Result<Status> {
    // Read the folder before the log's size. Otherwise a checkpoint published in between would look like lost
    // records.
    let largest = destinations.folder.as_deref().and_then(largest_published_size);
    store.read(|tx| {
        let records = tx.head()?.tree.size();
        let states = tx.witnesses()?;
        let is_in_folder = |found: &Contradiction| {
            found.file.parent() == destinations.folder.as_deref() && found.file.exists()
        };
        let noted = tx.contradiction()?.filter(is_in_folder).map(|found| found.size);
        let contradiction = largest.filter(|size| *size > records).or(noted).map(|size| {
            format!(
                "the log does not continue a published checkpoint of {}, so it was restored from a backup or \
                 rewritten. Find out which; after a restore, keep that folder and publish to a new one",
                counted(size, "record")
            )
        });
        let witness = |name: &str| {
            let state = states.get(name).cloned().unwrap_or_default();
            let cosigned = state.size;
            let cosigned_at = state.cosigned_at;
            let failures = state.failures;
            WitnessStatus { name: name.into(), cosigned, cosigned_at, error: state.error, failures }
        };
        let cosigned =
            tx.cosigned_checkpoint()?.and_then(|text| SignedCheckpoint::parse(text.as_bytes()).ok());
        Ok(Status {
            records,
            signed: latest(tx)?.map_or(0, |checkpoint| checkpoint.size),
            key: tx.verifier_keys()?.pop(),
            publishing: destinations.publishes,
            publication: tx.publication()?,
            contradiction,
            witnessed: cosigned.map(|cosigned| cosigned.body.size),
            witness_quorum: destinations.witnesses.quorum(),
            witnesses: destinations.witnesses.keys().iter().map(|key| witness(key.name())).collect(),
        })
    })
}

/// Checks the log against the largest checkpoint in `folder`, if the store has no record of publishing it,
/// and saves any mismatch. Once the log has grown past that checkpoint, comparing sizes no longer shows that
/// records were lost.
pub(crate) fn note_contradiction(store: &Store, folder: &Path) -> Result<()> {
    let (published, noted) = store.read(|tx| Ok((tx.publication()?.published, tx.contradiction()?)))?;
    let unknown = deposits(folder).max().filter(|(size, _)| Some(*size) > published);
    let unknown = unknown.filter(|(_, file)| noted.is_none_or(|noted| noted.file != *file));
    let Some((held, file)) = unknown.and_then(|(_, file)| Some((read_checkpoint(&file).ok()?.body, file)))
    else {
        return Ok(());
    };
    let mut tree = Tree::default();
    Scan { seqs: 0..held.size, run: None, latest_first: false }.visit(store, |logged| {
        tree.push(leaf_hash(logged.line));
        Ok(true)
    })?;
    if (tree.size(), tree.root()) == (held.size, held.root) {
        return Ok(());
    }
    store.write(|tx| tx.set_contradiction(&Contradiction { file, size: held.size }))
}

/// Adds a checkpoint to `folder`. The file name includes its digest, so a fork's checkpoint never overwrites
/// the one that it contradicts.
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
pub(crate) fn largest_published_size(folder: &Path) -> Option<u64> {
    deposits(folder).map(|(size, _)| size).max()
}

fn deposits(folder: &Path) -> impl Iterator<Item = (u64, PathBuf)> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        let size =
            entry.file_name().to_str()?.strip_suffix(".checkpoint")?.split_once('-')?.0.parse().ok()?;
        Some((size, entry.path()))
    })
}

/// Writes to a hidden temporary file first, so that readers never see a partial checkpoint.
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
        // Skip pipes and devices, whose reads might never end. Keep a path whose metadata cannot be read, so
        // that reading it reports the error.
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
