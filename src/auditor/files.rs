//! The files of an export, and bounded reads of files that others wrote.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::audit::{DOCUMENT_BYTES, SignedCheckpoint, as_written};
use crate::contract::{Error, Result};
use crate::regular_file;

pub(super) const RECORDS: &str = "records.jsonl";
pub(super) const PAYLOADS: &str = "payloads.jsonl";
pub(super) const BUNDLES: &str = "bundles";
pub(super) const CHECKPOINT: &str = "checkpoint";
pub(super) const MANIFEST: &str = "manifest.json";
pub(super) const README: &str = "README.txt";

pub(super) const BUFFER_BYTES: usize = 256 * 1024;

pub(super) fn bundle_path(folder: &Path, digest: &str) -> PathBuf {
    folder.join(BUNDLES).join(format!("{digest}.json"))
}

/// Returns `None` unless `path` is a regular file, because reading a pipe or a device in an export might
/// never end.
pub(super) fn open(path: &Path) -> Result<Option<File>> {
    match path.metadata() {
        Ok(metadata) if metadata.is_file() => File::open(path).map(Some).map_err(cannot("read", path)),
        Err(error) if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Err(cannot("read", path)(error))
        }
        _ => Ok(None),
    }
}

/// Reads at most `limit + 1` bytes of a regular file. A longer file comes back truncated, and so fails the
/// check that follows.
pub(super) fn read(path: &Path, limit: usize) -> Result<Option<Vec<u8>>> {
    open(path)?.map(|file| read_up_to(file, limit).map_err(cannot("read", path))).transpose()
}

pub(super) fn read_up_to(file: File, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads a checkpoint that the user named.
pub(crate) fn read_checkpoint(path: &Path) -> Result<SignedCheckpoint> {
    let bytes = regular_file::open(path).and_then(|file| read_up_to(file, DOCUMENT_BYTES));
    let bytes = bytes.map_err(|error| Error::usage(cannot("read the checkpoint", path)(error)))?;
    SignedCheckpoint::parse(&as_written(&bytes)).map_err(|cause| {
        let path = path.display();
        Error::usage(format!(
            "{path} is not a checkpoint: {cause}; use the output of `seamgate audit checkpoint`"
        ))
    })
}

/// Reads the key that the user gave with `flag`, either directly or as a file name. Errors never quote the
/// key, since it may be a private key given by mistake.
pub(crate) fn read_key<Key: FromStr<Err = &'static str>>(
    given: &str,
    flag: &str,
    remedy: &str,
) -> Result<Key> {
    let invalid =
        |what: &str, cause| Error::usage(format!("{what} is not a verifier key: {cause}; {remedy}"));
    match given.trim().parse() {
        Err(_) if Path::new(given).exists() => {
            let bytes = regular_file::open(given.as_ref()).and_then(|file| read_up_to(file, DOCUMENT_BYTES));
            let bytes = bytes.map_err(|error| Error::usage(cannot("read", given.as_ref())(error)))?;
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            text.trim().parse().map_err(|cause| invalid(&format!("the file given with {flag}"), cause))
        }
        Err(cause) if !given.contains('+') => Err(invalid(&format!("{flag} names no file, and"), cause)),
        parsed => parsed.map_err(|cause| invalid(flag, cause)),
    }
}

/// Makes a folder's entries durable.
pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

pub(super) fn cannot(verb: &str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::failed(format!("cannot {verb} {}: {error}", path.display()))
}

/// Creates `folder` with access for its owner only, unless it already exists.
pub(super) fn private_folder(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
