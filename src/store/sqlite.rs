//! The SQLite driver. The rest of the store speaks plain SQL through [`Tx`].

use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use rusqlite::types::{FromSql, ToSql};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use serde::de::DeserializeOwned;

use super::lease::Leases;
use super::schema;
use crate::contract::{Error, Result};

pub(crate) use rusqlite::params;

/// How long a writer waits for the others before its call is refused.
const LOCK_WAIT: Duration = Duration::from_secs(30);

type Clock = Box<dyn Fn() -> DateTime<Utc> + Send + Sync>;

pub(crate) struct Store {
    connection: Mutex<Connection>,
    path: Option<PathBuf>,
    pub(super) leases: Arc<Leases>,
    /// Keys the pseudonyms and digests, so that they cannot be guessed from an export.
    secret: [u8; 32],
    clock: Clock,
}

impl Store {
    /// Opens the store at `path`, creating it for its owner alone if it is not there.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let context = |cause: &dyn std::fmt::Display| {
            Error::failed(format!("cannot open the store at {}: {cause}", path.display()))
        };
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| context(&error))?;
        }
        // Only when it is new: closing any handle to the file drops this process's SQLite locks.
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(context(&error)),
            created => drop(created),
        }
        // Processes that reach one file by different paths must agree on where its leases are.
        let path = path.canonicalize().map_err(|error| context(&error))?;
        let connection = connect(&path).map_err(|error| context(&error))?;
        let leases = Leases::in_folder(beside(&path, "leases"));
        Self::prepare(connection, Some(path), leases).map_err(|error| context(&error))
    }

    /// A store that forgets everything when it is dropped.
    pub(crate) fn in_memory() -> Result<Self> {
        Self::prepare(Connection::open_in_memory()?, None, Leases::in_memory())
    }

    fn prepare(connection: Connection, path: Option<PathBuf>, leases: Leases) -> Result<Self> {
        connection.set_prepared_statement_cache_capacity(64);
        let mut store = Self {
            connection: Mutex::new(connection),
            path,
            leases: Arc::new(leases),
            secret: [0; 32],
            clock: Box::new(Utc::now),
        };
        store.secret = schema::migrate(&store)?;
        Ok(store)
    }

    /// The same store, for a long read that must not keep this process's decisions waiting.
    pub(crate) fn another_connection(&self) -> Result<Self> {
        Self::open(self.path().ok_or_else(|| Error::failed("a store in memory has only one connection"))?)
    }

    pub(crate) fn with_clock(mut self, clock: impl Fn() -> DateTime<Utc> + Send + Sync + 'static) -> Self {
        self.clock = Box::new(clock);
        self
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(crate) fn now(&self) -> DateTime<Utc> {
        (self.clock)()
    }

    /// A digest of `parts` that only holders of this store can compute.
    pub(crate) fn keyed(&self, purpose: &str, parts: &[&str]) -> String {
        let mut hasher = blake3::Hasher::new_keyed(&self.secret);
        for part in [purpose].iter().chain(parts) {
            hasher.update(&(part.len() as u64).to_be_bytes()).update(part.as_bytes());
        }
        hasher.finalize().to_hex().chars().take(32).collect()
    }

    /// Runs `work` as the only writer among all processes. It commits durably, or not at all.
    pub(crate) fn write<T>(&self, work: impl FnOnce(&Tx<'_>) -> Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Immediate, work)
    }

    /// Runs `work` on one snapshot, without holding up other processes.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Tx<'_>) -> Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    pub(super) fn outside_a_transaction<T>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        Ok(work(&self.connection.lock().unwrap_or_else(PoisonError::into_inner))?)
    }

    fn transact<T>(
        &self,
        behaviour: TransactionBehavior,
        work: impl FnOnce(&Tx<'_>) -> Result<T>,
    ) -> Result<T> {
        // A panic rolls its transaction back on the way out, so the connection is still sound.
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let transaction = connection.transaction_with_behavior(behaviour)?;
        let value = work(&Tx { connection: &transaction, store: self, now: self.now() })?;
        transaction.commit()?;
        Ok(value)
    }
}

/// `store.db` and `leases` give `store.db-leases`.
pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(format!("-{suffix}"));
    name.into()
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let mut connection = Connection::open(path)?;
    // SQLite's own back-off sleeps for up to 100 ms, which starves a waiter among busy writers.
    connection.busy_handler(Some(|tries: i32| {
        let pause = Duration::from_millis(2);
        std::thread::sleep(pause);
        pause * tries.unsigned_abs() < LOCK_WAIT
    }))?;
    // Switching to WAL does not call the busy handler when several processes create one store.
    let started = Instant::now();
    while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || started.elapsed() > LOCK_WAIT {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    connection.pragma_update(None, "synchronous", "FULL")?;
    connection.pragma_update(None, "fullfsync", "ON")?;
    Ok(connection)
}

/// One transaction.
pub(crate) struct Tx<'a> {
    connection: &'a Connection,
    pub store: &'a Store,
    /// Read once the transaction has begun, so that it follows the order of the log.
    pub now: DateTime<Utc>,
}

impl Tx<'_> {
    /// Runs one statement, and says how many rows it changed.
    pub(super) fn execute(&self, sql: &str, values: &[&dyn ToSql]) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(values)?)
    }

    pub(super) fn execute_script(&self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(sql)?)
    }

    /// Visits each row in turn, in constant memory, until `visit` returns false.
    pub(super) fn scan(
        &self,
        sql: &str,
        values: &[&dyn ToSql],
        mut visit: impl FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query(values)?;
        while let Some(row) = rows.next()? {
            if !visit(Row(row))? {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn all<T>(
        &self,
        sql: &str,
        values: &[&dyn ToSql],
        read: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.scan(sql, values, |row| {
            found.push(read(row)?);
            Ok(true)
        })?;
        Ok(found)
    }

    pub(super) fn first<T>(
        &self,
        sql: &str,
        values: &[&dyn ToSql],
        read: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut found = None;
        self.scan(sql, values, |row| {
            found = Some(read(row)?);
            Ok(false)
        })?;
        Ok(found)
    }
}

pub(crate) struct Row<'a>(&'a rusqlite::Row<'a>);

impl<'a> Row<'a> {
    pub(super) fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        Ok(self.0.get(column)?)
    }

    /// A text or blob column's bytes without a copy, or `None` for NULL.
    pub(super) fn bytes(&self, column: usize) -> Result<Option<&'a [u8]>> {
        self.0.get_ref(column)?.as_bytes_or_null().map_err(damaged)
    }

    pub(super) fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        serde_json::from_slice(self.bytes(column)?.unwrap_or(b"null")).map_err(damaged)
    }
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("the store holds a row that cannot be read ({cause}); restore it from a backup"))
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let remedy = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => "; another process has held it for too long",
            Some(ErrorCode::DiskFull) => "; free some disk space",
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => {
                "; check the permissions of the file and its folder"
            }
            _ => "",
        };
        Self::failed(format!("the store failed: {error}{remedy}"))
    }
}
