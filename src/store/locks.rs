//! Locks that the kernel gives up the moment their holder dies. Each lasts as long as a handle.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(super) struct Lock {
    pub handle: File,
    /// Set if the lock has a file of its own.
    own_file: Option<PathBuf>,
}

impl Lock {
    /// Takes the lock called `name`, which must be safe as a file name, unless it is held.
    pub(super) fn take(folder: &Path, name: &str) -> io::Result<Option<Self>> {
        #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
        match Self::on_a_byte(folder, name) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
            taken => return taken,
        }
        Self::on_a_file(folder, name)
    }

    /// Whether anyone holds the lock called `name`, this process included.
    pub(super) fn is_held(folder: &Path, name: &str) -> io::Result<bool> {
        #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
        match is_range_held(&open_shared_file(folder)?, byte_of(name), 1) {
            Err(nix::Error::EINVAL) => {}
            held => return Ok(held?),
        }
        Ok(Self::on_a_file(folder, name)?.is_none())
    }

    /// Locks the byte of one shared file that `name` hashes to, which is far quicker than making a file.
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    fn on_a_byte(folder: &Path, name: &str) -> io::Result<Option<Self>> {
        let handle = open_shared_file(folder)?;
        match set_range(&handle, libc::F_WRLCK, byte_of(name), 1) {
            Ok(()) => Ok(Some(Self { handle, own_file: None })),
            Err(nix::Error::EAGAIN | nix::Error::EACCES) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn on_a_file(folder: &Path, name: &str) -> io::Result<Option<Self>> {
        let path = folder.join(name);
        loop {
            let handle = open(folder, &path)?;
            match handle.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error),
            }
            // The last holder may have removed the file between our opening and locking it.
            let locked = handle.metadata()?.ino();
            if fs::metadata(&path).is_ok_and(|named| named.ino() == locked) {
                return Ok(Some(Self { handle, own_file: Some(path) }));
            }
        }
    }
}

impl Drop for Lock {
    /// Ends the lock even where a child process still has the handle.
    fn drop(&mut self) {
        // A file left behind is unlocked, so it is only litter.
        let _ = self.own_file.as_ref().map(fs::remove_file);
        #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
        let _ = set_range(&self.handle, libc::F_UNLCK, 0, 0);
    }
}

/// A process's mark on a store's folder, which identifies the files that it has open. The lock is on the
/// folder, because a file in it could be deleted while the store remains.
///
/// Each store in the folder has a range of bytes, and the mark is a shared lock on one of them.
#[cfg_attr(not(all(target_os = "linux", target_pointer_width = "64")), allow(dead_code))]
pub(super) struct Presence {
    folder: File,
    range_start: i64,
    own_byte: i64,
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
impl Presence {
    const RANGE_BYTES: i64 = 1 << 40;

    /// `files` stands for the files that this process has open. `None` where folders cannot be locked.
    pub(super) fn of(store: &Path, files: &str) -> io::Result<Option<Self>> {
        let folder = File::open(store.parent().unwrap_or(store))?;
        let name = store.file_name().unwrap_or_default().to_string_lossy();
        let range_start = byte_of(&name) / Self::RANGE_BYTES * Self::RANGE_BYTES;
        // Never the first or the last byte, since a length of 0 would mean a range with no end.
        let own_byte = range_start + 1 + byte_of(files) % (Self::RANGE_BYTES - 2);
        let can_lock = is_range_held(&folder, own_byte, 1).is_ok();
        Ok(can_lock.then_some(Self { folder, range_start, own_byte }))
    }

    pub(super) fn mark(&self) -> io::Result<()> {
        Ok(set_range(&self.folder, libc::F_RDLCK, self.own_byte, 1)?)
    }

    /// Whether a live process has other files open for the same store.
    pub(super) fn has_rival(&self) -> io::Result<bool> {
        let before = self.own_byte - self.range_start;
        let after = self.own_byte + 1;
        Ok(is_range_held(&self.folder, self.range_start, before)?
            || is_range_held(&self.folder, after, Self::RANGE_BYTES - before - 1)?)
    }
}

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
impl Presence {
    pub(super) fn of(_: &Path, _: &str) -> io::Result<Option<Self>> {
        Ok(None)
    }

    pub(super) fn mark(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn has_rival(&self) -> io::Result<bool> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
impl Drop for Presence {
    /// Ends the mark even where a child process has yet to close the handle.
    fn drop(&mut self) {
        let _ = set_range(&self.folder, libc::F_UNLCK, 0, 0);
    }
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn byte_of(name: &str) -> i64 {
    let digest = blake3::hash(name.as_bytes());
    (u64::from_be_bytes(digest.as_bytes().first_chunk().copied().unwrap_or_default()) >> 2).cast_signed()
}

/// Whether any handle but this one has a lock in the range.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn is_range_held(handle: &File, l_start: i64, l_len: i64) -> nix::Result<bool> {
    let l_type = libc::F_WRLCK as _;
    let l_whence = libc::SEEK_SET as _;
    let mut range = libc::flock { l_type, l_whence, l_start, l_len, l_pid: 0 };
    nix::fcntl::fcntl(handle, nix::fcntl::FcntlArg::F_OFD_GETLK(&mut range))?;
    Ok(libc::c_int::from(range.l_type) != libc::F_UNLCK)
}

/// Sets a lock that belongs to the handle, not to the process. A length of 0 has no end.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn set_range(handle: &File, kind: libc::c_int, l_start: i64, l_len: i64) -> nix::Result<()> {
    let range = libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start, l_len, l_pid: 0 };
    nix::fcntl::fcntl(handle, nix::fcntl::FcntlArg::F_OFD_SETLK(&range)).map(drop)
}

/// The file whose bytes are locked.
pub(super) fn shared_file(folder: &Path) -> PathBuf {
    folder.join("all")
}

pub(super) fn open_shared_file(folder: &Path) -> io::Result<File> {
    open(folder, &shared_file(folder))
}

fn open(folder: &Path, path: &Path) -> io::Result<File> {
    let open = || File::options().append(true).create(true).open(path);
    open().or_else(|_| fs::create_dir_all(folder).and_then(|()| open()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_kind_of_lock_excludes_only_its_own_name_and_ends_despite_a_shared_handle() {
        for take in [Lock::take, Lock::on_a_file] {
            let folder = tempfile::tempdir().unwrap();
            let take = |name| take(&folder.path().join("leases"), name).unwrap();
            let held = take("a").unwrap();
            let _shared = held.handle.try_clone().unwrap();
            assert!(take("a").is_none());
            assert!(take("b").is_some());
            assert!(take("a").is_none());
            drop(held);
            assert!(take("a").is_some());
        }
    }
}
