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

    /// Locks the byte of one shared file that `name` hashes to, which is far quicker than making a file.
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    fn on_a_byte(folder: &Path, name: &str) -> io::Result<Option<Self>> {
        let handle = open(folder, &folder.join("all"))?;
        let digest = blake3::hash(name.as_bytes());
        let place = u64::from_be_bytes(digest.as_bytes().first_chunk().copied().unwrap_or_default()) >> 2;
        match set_range(&handle, libc::F_WRLCK, place.cast_signed(), 1) {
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

/// Sets a lock that belongs to the handle, not to the process. A length of 0 has no end.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn set_range(handle: &File, kind: libc::c_int, l_start: i64, l_len: i64) -> nix::Result<()> {
    let range = libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start, l_len, l_pid: 0 };
    nix::fcntl::fcntl(handle, nix::fcntl::FcntlArg::F_OFD_SETLK(&range)).map(drop)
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
