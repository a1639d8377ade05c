//! Proof of life. On one machine a lease is a locked file, which the kernel unlocks the moment its
//! holder dies.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::Store;
use crate::contract::{Error, Result, lock};

pub(super) struct Leases {
    among: Among,
    held_here: Mutex<BTreeSet<String>>,
}

/// Who else may hold a lease, and how that is known.
enum Among {
    /// A store in memory, which no other process can share.
    Nobody,
    Processes(PathBuf),
    #[cfg(feature = "postgres")]
    Machines(Arc<super::postgres::Registry>),
}

impl Leases {
    pub(super) fn in_folder(folder: PathBuf) -> Self {
        Self { among: Among::Processes(folder), held_here: Mutex::default() }
    }

    pub(super) fn in_memory() -> Self {
        Self { among: Among::Nobody, held_here: Mutex::default() }
    }

    #[cfg(feature = "postgres")]
    pub(super) fn in_database(postgres: Arc<super::postgres::Postgres>) -> Result<Self> {
        Ok(Self {
            among: Among::Machines(super::postgres::Registry::start(postgres)?),
            held_here: Mutex::default(),
        })
    }

    /// `Some` if it was free, with its file if it has one.
    fn take(&self, name: &str) -> Result<Option<Option<File>>> {
        match &self.among {
            Among::Nobody => Ok(Some(None)),
            Among::Processes(folder) => lock_file(folder, name).map(|file| file.map(Some)).map_err(|error| {
                Error::failed(format!(
                    "cannot lock a file beside the store: {error}; check the folder's permissions"
                ))
            }),
            #[cfg(feature = "postgres")]
            Among::Machines(registry) => Ok(registry.take(name)?.then_some(None)),
        }
    }
}

fn lock_file(folder: &Path, name: &str) -> io::Result<Option<File>> {
    let path = folder.join(name);
    let open = || File::options().append(true).create(true).open(&path);
    loop {
        let file = open().or_else(|_| fs::create_dir_all(folder).and_then(|()| open()))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // The last holder may have removed the file between our opening and locking it.
        let locked = file.metadata()?.ino();
        if fs::metadata(&path).is_ok_and(|named| named.ino() == locked) {
            return Ok(Some(file));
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
        match &self.leases.among {
            Among::Nobody => {}
            // A file left behind is unlocked, so it is only litter.
            Among::Processes(folder) => drop(fs::remove_file(folder.join(&self.name))),
            #[cfg(feature = "postgres")]
            Among::Machines(registry) => registry.release(&self.name),
        }
        lock(&self.leases.held_here).remove(&self.name);
    }
}

impl Store {
    /// Takes the lease called `name`, which must be safe as a file name, unless it is held.
    pub(crate) fn try_lease(&self, name: &str) -> Result<Option<Lease>> {
        let mut held_here = lock(&self.leases.held_here);
        if held_here.contains(name) {
            return Ok(None);
        }
        Ok(self.leases.take(name)?.map(|file| {
            held_here.insert(name.into());
            Lease { leases: Arc::clone(&self.leases), name: name.into(), file }
        }))
    }
}
