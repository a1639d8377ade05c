//! The files of a SQLite store, and noticing when one has been deleted or replaced.
//!
//! A process that kept writing to a deleted file would record nothing, see no halt, and pay an
//! invoice that another process pays too. Three checks prevent that:
//!
//! - Before each write, a process checks that the paths still name the files that it has open.
//! - It marks the store's folder with those files' identities, and a newcomer with other files refuses to start.
//! - The lease folder notes the store's id, so that a missing store is not quietly made anew.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::locks::{self, Presence};
use crate::contract::{Error, Result};

/// A device and an inode. No other file can have them while this one is open.
type Identity = Option<(u64, u64)>;

pub(super) struct OpenFiles {
    files: Vec<(PathBuf, Identity)>,
    _presence: Option<Presence>,
    _lock_file: Option<File>,
}

impl OpenFiles {
    /// Starts watching the store's files. Call it after the database at `path` has been read, so that its WAL
    /// and shared-memory files exist. A process that only inspects the store creates nothing, and leaves no
    /// mark.
    pub(super) fn watch(path: &Path, only_inspects: bool) -> Result<Self> {
        let folder = lease_folder(path);
        let lock_file =
            (!only_inspects).then(|| locks::open_shared_file(&folder)).transpose().map_err(cannot_lock)?;
        let paths = [path.into(), beside(path, "wal"), beside(path, "shm"), locks::shared_file(&folder)];
        let files =
            paths.into_iter().map(|path| Ok((path.clone(), identity(&path)?))).collect::<Result<Vec<_>>>()?;
        // Another container may know the same disk by another device number.
        let inodes: Vec<_> = files.iter().map(|(_, identity)| identity.map(|(_, inode)| inode)).collect();

        let presence = Presence::of(path, &format!("{inodes:?}")).map_err(cannot_lock)?;
        if let Some(presence) = &presence {
            // Mark before checking, so that of two processes that start together at least one sees the other.
            if !only_inspects {
                presence.mark().map_err(cannot_lock)?;
            }
            if has_lasting_rival(presence).map_err(cannot_lock)? {
                return Err(Error::outage(
                    "the database or one of its lock files was deleted or replaced while a process was using it, \
                     and that process is still running; stop every seamgate process of this store, and try again",
                ));
            }
        }
        Ok(Self { files, _presence: presence, _lock_file: lock_file })
    }

    /// Returns a file that has been deleted or replaced, if any has. An error means only that the check could
    /// not be made.
    pub(super) fn changed_file(&self) -> Result<Option<&Path>> {
        for (path, opened) in &self.files {
            if identity(path)? != *opened {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }
}

pub(super) fn replaced(path: &Path) -> Error {
    Error::outage(format!(
        "the store failed: {} was deleted or replaced while this process was using it; \
         run `seamgate doctor`, and restart this process once the store is the right one",
        path.display()
    ))
}

/// Whether another process keeps different files open for this store. It retries for a second, because a
/// process that has just been killed can lose SQLite's locks a moment before it loses its mark.
fn has_lasting_rival(presence: &Presence) -> std::io::Result<bool> {
    for _ in 0..100 {
        if !presence.has_rival()? {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(true)
}

fn identity(path: &Path) -> Result<Identity> {
    match device_and_inode(path) {
        Ok(found) => Ok(Some(found)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => {
            Err(Error::outage(format!("the store failed: cannot look at {}: {error}", path.display())))
        }
    }
}

/// Uses `statx` so as not to request timestamps. Once a file's timestamp has been read, Linux gives the next
/// write a new one, and the commit's `fsync` then has to write the file system's journal too.
#[cfg(target_os = "linux")]
fn device_and_inode(path: &Path) -> std::io::Result<(u64, u64)> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
    use rustix::io::Errno;
    match statx(CWD, path, AtFlags::empty(), StatxFlags::INO) {
        Ok(found) => Ok((makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino)),
        // An old kernel has no `statx`, and a container's seccomp filter may forbid it.
        Err(Errno::NOSYS | Errno::PERM) => stat(path),
        Err(error) => Err(error.into()),
    }
}

#[cfg(not(target_os = "linux"))]
use stat as device_and_inode;

fn stat(path: &Path) -> std::io::Result<(u64, u64)> {
    fs::metadata(path).map(|found| (found.dev(), found.ino()))
}

pub(super) fn cannot_lock(error: std::io::Error) -> Error {
    Error::outage(format!("cannot lock a file beside the store: {error}; check the folder's permissions"))
}

/// `store.db` and `leases` give `store.db-leases`.
pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(format!("-{suffix}"));
    name.into()
}

pub(super) fn lease_folder(path: &Path) -> PathBuf {
    beside(path, "leases")
}

fn id_file(path: &Path) -> PathBuf {
    lease_folder(path).join("store-id")
}

pub(super) fn noted_store_id(path: &Path) -> Result<Option<String>> {
    match fs::read(id_file(path)) {
        // A power cut can leave the file empty.
        Ok(id) => Ok(Some(String::from_utf8_lossy(&id).into_owned()).filter(|id| !id.is_empty())),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(cannot_lock(error)),
    }
}

pub(super) fn note_store_id(path: &Path, id: &str) -> Result<()> {
    let mut whole = tempfile::NamedTempFile::new_in(lease_folder(path)).map_err(cannot_lock)?;
    whole.write_all(id.as_bytes()).map_err(cannot_lock)?;
    // It is no secret, and every user of the store must be able to read it.
    let readable = std::os::unix::fs::PermissionsExt::from_mode(0o644);
    whole.as_file().set_permissions(readable).map_err(cannot_lock)?;
    whole.persist(id_file(path)).map(drop).map_err(|failed| cannot_lock(failed.error))
}

/// Fails if the database at `path` is missing although the lease folder shows that there was one.
pub(super) fn require_never_created(path: &Path) -> Result<()> {
    // Check for the file last, because another process may be creating the store right now.
    match noted_store_id(path)? {
        Some(_) if !path.exists() => Err(lost(path, "its file is gone")),
        _ => Ok(()),
    }
}

pub(super) fn other_store(path: &Path) -> Error {
    Error::outage(format!(
        "another store has taken its place, with other business keys and budgets; put the earlier store back, \
         or, if this is the right one (a restored backup, say), remove the folder {}",
        lease_folder(path).display()
    ))
}

pub(super) fn lost(path: &Path, problem: &str) -> Error {
    Error::outage(format!(
        "{problem}, and with it the log, the business keys and the budgets; restore it from a backup, or \
         remove the folder {} to go on without them",
        lease_folder(path).display()
    ))
}
