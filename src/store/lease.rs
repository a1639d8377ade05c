//! Leases, which show that their holder is alive. With SQLite a lease is a kernel file lock, and with
//! PostgreSQL it is a row.
//!
//! A named lease gives exclusive use of something, such as a session. An attempt's lease has a name that is
//! never used again, and only shows that its holder is still at work.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::files::cannot_lock;
use super::locks::Lock;
use super::tx::Select;
use super::{Store, Tx, new_id};
use crate::contract::{Error, Result, lock};

pub(super) struct Leases {
    backend: Backend,
    /// A random id for this process, which makes the names of its attempts' leases unique.
    node: String,
    attempts_started: AtomicU64,
    held_here: Mutex<BTreeSet<String>>,
}

/// Where leases are kept, which depends on who else can share the store.
enum Backend {
    /// A store in memory, which no other process can share.
    Memory,
    Folder(PathBuf),
    #[cfg(feature = "postgres")]
    Database(Arc<super::postgres::Registry>),
}

/// How to tell whether a lease is held.
pub(super) enum LeaseStatus {
    Known(bool),
    /// The row of `leases` with this name has the answer.
    #[cfg(feature = "postgres")]
    InRow(String),
}

impl Leases {
    fn new(node: String, backend: Backend) -> Self {
        Self { backend, node, attempts_started: AtomicU64::default(), held_here: Mutex::default() }
    }

    pub(super) fn in_folder(folder: PathBuf) -> Result<Self> {
        Ok(Self::new(new_id("node")?, Backend::Folder(folder)))
    }

    pub(super) fn in_memory() -> Result<Self> {
        Ok(Self::new(new_id("node")?, Backend::Memory))
    }

    #[cfg(feature = "postgres")]
    pub(super) fn in_database(postgres: Arc<super::postgres::Postgres>) -> Result<Self> {
        let node = new_id("node")?;
        Ok(Self::new(node.clone(), Backend::Database(super::postgres::Registry::start(postgres, node)?)))
    }

    pub(super) fn holder(&self, name: &str) -> Result<LeaseStatus> {
        Ok(match &self.backend {
            Backend::Memory => LeaseStatus::Known(lock(&self.held_here).contains(name)),
            Backend::Folder(folder) => LeaseStatus::Known(Lock::is_held(folder, name).map_err(cannot_lock)?),
            #[cfg(feature = "postgres")]
            Backend::Database(registry) => registry.holder(name),
        })
    }

    /// The query for [`LeaseStatus::InRow`]. It gives the row's `holder`, unless the row has run out.
    #[cfg_attr(not(feature = "postgres"), allow(unused_variables))]
    pub(super) fn select<'a>(&self, row: &'a str) -> Option<Select<'a>> {
        match &self.backend {
            Backend::Memory | Backend::Folder(_) => None,
            #[cfg(feature = "postgres")]
            Backend::Database(registry) => Some(registry.select(row)),
        }
    }

    /// Whether the `holder` that [`Self::select`] gave covers the lease called `name`.
    #[cfg_attr(not(feature = "postgres"), allow(unused_variables))]
    pub(super) fn is_held_by(&self, name: &str, holder: &str) -> bool {
        match &self.backend {
            Backend::Memory | Backend::Folder(_) => false,
            #[cfg(feature = "postgres")]
            Backend::Database(_) => super::postgres::Registry::covers(holder, name),
        }
    }

    /// Makes sure that other machines see this one as alive when they see the attempts that `tx` saves.
    #[cfg_attr(not(feature = "postgres"), allow(unused_variables))]
    pub(super) fn renew_within(&self, tx: &Tx<'_>) -> Result<()> {
        match &self.backend {
            Backend::Memory | Backend::Folder(_) => Ok(()),
            #[cfg(feature = "postgres")]
            Backend::Database(registry) => registry.renew_within(tx),
        }
    }
}

/// Held until it is dropped, or the process ends.
pub(crate) struct Lease {
    leases: Arc<Leases>,
    name: String,
    lock: Option<Lock>,
    is_for_attempt: bool,
    is_watched: AtomicBool,
}

impl Lease {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Sets whether a stored call still depends on this attempt's lease. Only then is its end reported to
    /// other machines at once, which costs a round trip.
    pub(crate) fn set_watched(&self, is_watched: bool) {
        self.is_watched.store(is_watched, Ordering::Relaxed);
    }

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
        match &self.leases.backend {
            Backend::Memory | Backend::Folder(_) => drop(self.lock.take()),
            #[cfg(feature = "postgres")]
            Backend::Database(registry) if self.is_for_attempt => {
                registry.end_attempt(&self.name, *self.is_watched.get_mut());
            }
            #[cfg(feature = "postgres")]
            Backend::Database(registry) => registry.release(&self.name),
        }
        lock(&self.leases.held_here).remove(&self.name);
    }
}

impl Store {
    /// Takes the lease called `name`, which must be safe as a file name, unless it is held.
    pub(crate) fn try_lease(&self, name: &str) -> Result<Option<Lease>> {
        if !lock(&self.leases.held_here).insert(name.into()) {
            return Ok(None);
        }
        let taken = match &self.leases.backend {
            Backend::Memory => Ok(Some(None)),
            Backend::Folder(folder) => {
                Lock::take(folder, name).map(|lock| lock.map(Some)).map_err(cannot_lock)
            }
            #[cfg(feature = "postgres")]
            Backend::Database(registry) => registry.take(name).map(|is_taken| is_taken.then_some(None)),
        };
        if !matches!(taken, Ok(Some(_))) {
            lock(&self.leases.held_here).remove(name);
        }
        Ok(taken?.map(|lock| self.lease(name.into(), lock, false)))
    }

    /// Takes a new lease for an attempt of a call. It needs no round trip.
    pub(crate) fn attempt_lease(&self) -> Result<Lease> {
        let Leases { backend, node, attempts_started, held_here } = &*self.leases;
        let next_name = || format!("{node}.{}", attempts_started.fetch_add(1, Ordering::Relaxed) + 1);
        Ok(match backend {
            Backend::Memory => {
                let name = next_name();
                lock(held_here).insert(name.clone());
                self.lease(name, None, true)
            }
            Backend::Folder(folder) => {
                let name = next_name();
                let taken = Lock::take(folder, &name).map_err(cannot_lock)?;
                let taken =
                    taken.ok_or_else(|| Error::failed(format!("another process holds the lease {name}")))?;
                self.lease(name, Some(taken), true)
            }
            #[cfg(feature = "postgres")]
            Backend::Database(registry) => self.lease(registry.start_attempt(), None, true),
        })
    }

    fn lease(&self, name: String, lock: Option<Lock>, is_for_attempt: bool) -> Lease {
        Lease {
            leases: Arc::clone(&self.leases),
            name,
            lock,
            is_for_attempt,
            is_watched: AtomicBool::new(false),
        }
    }
}
