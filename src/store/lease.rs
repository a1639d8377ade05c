//! Proof of life. On one machine a lease is a lock of the kernel's, and in PostgreSQL a row.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::Store;
use super::locks::Lock;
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

    /// `Some` if it was free, with its lock if it has one.
    fn take(&self, name: &str) -> Result<Option<Option<Lock>>> {
        match &self.among {
            Among::Nobody => Ok(Some(None)),
            Among::Processes(folder) => {
                Lock::take(folder, name).map(|lock| lock.map(Some)).map_err(|error| {
                    Error::failed(format!(
                        "cannot lock a file beside the store: {error}; check the folder's permissions"
                    ))
                })
            }
            #[cfg(feature = "postgres")]
            Among::Machines(registry) => Ok(registry.take(name)?.then_some(None)),
        }
    }
}

/// Held until it is dropped, or the process ends.
pub(crate) struct Lease {
    leases: Arc<Leases>,
    name: String,
    lock: Option<Lock>,
}

impl Lease {
    /// A handle that keeps the lease held, in a child process, if this process dies.
    pub(crate) fn share(&self) -> io::Result<Option<File>> {
        self.lock.as_ref().map(|lock| lock.handle.try_clone()).transpose()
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
            Among::Nobody | Among::Processes(_) => drop(self.lock.take()),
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
        Ok(self.leases.take(name)?.map(|lock| {
            held_here.insert(name.into());
            Lease { leases: Arc::clone(&self.leases), name: name.into(), lock }
        }))
    }
}
