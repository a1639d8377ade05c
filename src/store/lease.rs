//! Proof of life. A lease is a locked file, which the kernel unlocks the moment its holder dies.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Store;
use crate::contract::{Error, Result};

pub(super) struct Leases {
    /// `None` for a store in memory, which no other process can share.
    folder: Option<PathBuf>,
    held_here: Mutex<BTreeSet<String>>,
}

impl Leases {
    pub(super) fn in_folder(folder: PathBuf) -> Self {
        Self { folder: Some(folder), held_here: Mutex::default() }
    }

    pub(super) fn in_memory() -> Self {
        Self { folder: None, held_here: Mutex::default() }
    }

    fn held_here(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.held_here.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_file(&self, name: &str) -> io::Result<Option<Option<File>>> {
        let Some(folder) = &self.folder else {
            return Ok(Some(None));
        };
        fs::create_dir_all(folder)?;
        let path = folder.join(name);
        loop {
            let file = File::options().append(true).create(true).open(&path)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error),
            }
            // The last holder may have removed the file between our opening and locking it.
            let locked = file.metadata()?.ino();
            if fs::metadata(&path).is_ok_and(|named| named.ino() == locked) {
                return Ok(Some(Some(file)));
            }
        }
    }
}

/// Held until it is dropped, or the process ends.
pub(crate) struct Lease {
    leases: Arc<Leases>,
    name: String,
    file: Option<File>,
}

impl Lease {
    /// A handle that keeps the lease held, in a child process, if this process dies.
    pub(crate) fn share(&self) -> io::Result<Option<File>> {
        self.file.as_ref().map(File::try_clone).transpose()
    }
}

impl std::fmt::Debug for Lease {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Lease").field(&self.name).finish()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(folder) = &self.leases.folder {
            // A file left behind is unlocked, so it is only litter.
            let _ = fs::remove_file(folder.join(&self.name));
        }
        self.leases.held_here().remove(&self.name);
    }
}

impl Store {
    /// Takes the lease called `name`, which must be safe as a file name, unless it is held.
    pub(crate) fn try_lease(&self, name: &str) -> Result<Option<Lease>> {
        let mut held_here = self.leases.held_here();
        if held_here.contains(name) {
            return Ok(None);
        }
        let locked = self.leases.lock_file(name).map_err(|error| {
            Error::failed(format!(
                "cannot lock a file beside the store: {error}; check the folder's permissions"
            ))
        })?;
        Ok(locked.map(|file| {
            held_here.insert(name.into());
            Lease { leases: Arc::clone(&self.leases), name: name.into(), file }
        }))
    }
}
