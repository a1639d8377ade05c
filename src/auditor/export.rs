//! Writing one snapshot of the log to a folder.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Progress;
use super::files::{self, BUFFER_BYTES, BUNDLES, CHECKPOINT, MANIFEST, PAYLOADS, README, RECORDS, cannot};
use super::head::{Signed, sign_head};
use super::key::{read_with_key, verifier_keys};
use super::sign::save_checkpoint;
use crate::audit::payload::Found;
use crate::audit::{Checkpoint, Links, Manifest, Start, Tree, from_hex, leaf_hash, payload};
use crate::contract::{Error, Result};
use crate::store::{Store, Tx};

const SHARED: u32 = 0o666;
/// The mode of files that hold text from people and models.
const OWNER_ONLY: u32 = 0o600;

#[derive(Default)]
pub(crate) struct ExportOptions<'a> {
    /// Also write payloads and policy bundles.
    pub payloads: bool,
    /// Leave out the records that this earlier checkpoint covers.
    pub since: Option<Checkpoint>,
    /// The checkpoint to export up to, if witnesses have just cosigned one. Otherwise one is signed now.
    pub cosigned: Option<Signed>,
    pub progress: Progress<'a>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Exported {
    pub first: u64,
    pub records: u64,
    pub payloads: u64,
    pub bundles: u64,
    /// The verifier key of the export's checkpoint.
    pub key: String,
}

/// Exports the log to `folder`, which must be new or empty. Damaged records before the head are copied
/// unchanged, so that verification finds them.
pub(crate) fn export(store: &Store, folder: &Path, options: &ExportOptions<'_>) -> Result<Exported> {
    let staging = Staging::claim(folder)?;
    let (signed, exported) = read_with_key(store, |tx, key| {
        let signed = options.cosigned.clone().map_or_else(|| sign_head(tx, key), Ok)?;
        let start = options.since.as_ref().map(|since| start_after(tx, since)).transpose()?.flatten();
        let first = start.as_ref().map_or(0, |start| start.tree().size());
        let exported = copy_log(tx, &staging.path, first..signed.tree.size(), options)?;
        let manifest = Manifest { keys: verifier_keys(tx)?, payloads: options.payloads, start };
        write_file(&staging.path.join(CHECKPOINT), SHARED, signed.text.as_bytes())?;
        write_file(&staging.path.join(README), SHARED, include_bytes!("export_readme.txt"))?;
        write_file(&staging.path.join(MANIFEST), SHARED, &manifest.to_bytes())?;
        Ok((signed, Exported { key: key.public().to_string(), ..exported }))
    })?;
    save_checkpoint(store, &signed)?;
    staging.publish().map_err(cannot("finish the export in", folder))?;
    Ok(exported)
}

fn start_after(tx: &Tx<'_>, since: &Checkpoint) -> Result<Option<Start>> {
    let mut earlier = Tree::default();
    let mut last = None;
    tx.records_from(0, |record| {
        if record.seq < since.size
            && let Some(leaf) = last.replace(leaf_hash(record.line))
        {
            earlier.push(leaf);
        }
        Ok(record.seq < since.size)
    })?;
    let start = last.map(|last| Start { earlier, last });
    let tree = start.as_ref().map(Start::tree).unwrap_or_default();
    if (tree.size(), tree.root()) != (since.size, since.root) {
        return Err(Error::failed(
            "the log does not continue the checkpoint given; `seamgate audit verify --checkpoint` says why",
        ));
    }
    Ok(start)
}

fn copy_log(
    tx: &Tx<'_>,
    folder: &Path,
    seqs: std::ops::Range<u64>,
    options: &ExportOptions<'_>,
) -> Result<Exported> {
    let failed = cannot("write to", folder);
    let mut records = create(&folder.join(RECORDS), SHARED).map_err(&failed)?;
    let payloads = options.payloads.then(|| create(&folder.join(PAYLOADS), OWNER_ONLY));
    let mut payloads = payloads.transpose().map_err(&failed)?;
    let mut digests = HashSet::new();
    let mut exported = Exported { first: seqs.start, ..Exported::default() };
    tx.records_from(seqs.start, |record| {
        if record.seq >= seqs.end {
            return Ok(false);
        }
        if options.payloads
            && matches!(record.payload, Some(Found::Erased { by }) if by >= seqs.end)
            && options.cosigned.is_some()
        {
            return Err(Error::failed(
                "payloads were erased after the checkpoint was cosigned; export again",
            ));
        }
        records.write_all(record.line).and_then(|()| records.write_all(b"\n")).map_err(&failed)?;
        if let Some(payloads) = &mut payloads {
            if let Some(found) = record.payload {
                payload::write(payloads, record.seq, found).map_err(&failed)?;
                exported.payloads += u64::from(found.body().is_some());
            }
            digests.extend(Links::of(record.line).and_then(|links| from_hex(links.bundle?.as_bytes())));
        }
        exported.records += 1;
        options.progress.report_sometimes((exported.records, seqs.end.saturating_sub(seqs.start)));
        Ok(true)
    })?;
    [records].into_iter().chain(payloads).try_for_each(finish).map_err(&failed)?;

    if options.payloads {
        fs::create_dir(folder.join(BUNDLES)).map_err(&failed)?;
        for digest in digests.iter().map(hex::encode) {
            if let Some(source) = tx.bundle_bytes(&digest)? {
                write_file(&files::bundle_path(folder, &digest), OWNER_ONLY, &source)?;
                exported.bundles += 1;
            }
        }
        files::sync_folder(&folder.join(BUNDLES)).map_err(&failed)?;
    }
    Ok(exported)
}

fn create(path: &Path, mode: u32) -> io::Result<BufWriter<File>> {
    let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
    Ok(BufWriter::with_capacity(BUFFER_BYTES, file))
}

fn finish(file: BufWriter<File>) -> io::Result<()> {
    file.into_inner()?.sync_all()
}

fn write_file(path: &Path, mode: u32, bytes: &[u8]) -> Result<()> {
    let written = create(path, mode).and_then(|mut file| file.write_all(bytes).and_then(|()| finish(file)));
    written.map_err(cannot("write", path))
}

/// A folder inside the destination, where the export is written before it is moved into place. Only one
/// process can create it, so it also acts as a lock. It is inside the destination because that may be a mount
/// point or the working folder, which cannot be replaced by a rename.
struct Staging {
    path: PathBuf,
    destination: PathBuf,
    made_destination: bool,
}

impl Staging {
    const NAME: &str = "unfinished";

    fn claim(folder: &Path) -> Result<Self> {
        let taken = || {
            Error::usage(format!(
                "{} exists and is not an empty folder; export to a new one",
                folder.display()
            ))
        };
        let holds_more_than = |count| fs::read_dir(folder).map(|entries| entries.take(2).count() > count);
        let made_destination = !folder.exists();
        if !made_destination && (!folder.is_dir() || holds_more_than(0).map_err(cannot("read", folder))?) {
            return Err(taken());
        }
        fs::create_dir_all(folder).map_err(cannot("create", folder))?;
        let path = folder.join(Self::NAME);
        fs::create_dir(&path).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => taken(),
            _ => cannot("write to", folder)(error),
        })?;
        let staging = Self { path, destination: folder.into(), made_destination };
        // Another export may have started and finished since the check above.
        if holds_more_than(1).map_err(cannot("read", folder))? { Err(taken()) } else { Ok(staging) }
    }

    /// Moves the files into the destination. The manifest goes last, so that a half-moved export never
    /// verifies.
    fn publish(self) -> io::Result<()> {
        let bring = |name: &str| fs::rename(self.path.join(name), self.destination.join(name));
        let present = [RECORDS, PAYLOADS, BUNDLES, CHECKPOINT, README].into_iter();
        present.filter(|name| self.path.join(name).exists()).try_for_each(bring)?;
        files::sync_folder(&self.destination)?;
        bring(MANIFEST)?;
        files::sync_folder(&self.destination)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
        if self.made_destination {
            // This removes only an empty folder, so a finished export stays.
            let _ = fs::remove_dir(&self.destination);
        }
    }
}
