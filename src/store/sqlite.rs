//! The SQLite driver.

use std::cell::Cell;
use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::files::{self, OpenFiles};
use super::keep_out_of_git;
use crate::contract::limits::SQLITE_LOCK_WAIT;
use crate::contract::{Error, Result, lock};

/// SQLite's own back-off sleeps for up to 100 ms, which starves a waiter among busy writers.
const LOCK_POLL: Duration = Duration::from_millis(1);
const IDLE_READERS: usize = 8;
const CACHED_STATEMENTS: usize = 96;
/// A write-ahead log that a long read has let grow is cut back to this afterwards.
const JOURNAL_BYTES: i64 = 16 << 20;

thread_local! {
    /// When this thread stops waiting for the lock. The busy handler is a plain function, with no state.
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub(super) struct Sqlite {
    /// Declared first so that it is dropped before the connections. Closing the last connection deletes the
    /// WAL and shared-memory files.
    files: Option<OpenFiles>,
    /// `None` for a store in memory, whose one connection also reads.
    path: Option<PathBuf>,
    connect: fn(&Path) -> rusqlite::Result<Connection>,
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Connection>,
}

impl Sqlite {
    /// Opens the database, and also returns its canonical path. A missing file is created with access for its
    /// owner only.
    pub(super) fn open(path: &Path) -> Result<(Self, PathBuf)> {
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(Error::outage)?;
        }
        files::require_never_created(path)?;
        // Open the file directly only to create it, because closing any handle to it drops this process's
        // SQLite locks.
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
                return Err(Error::outage(error));
            }
            Err(_) => {}
            Ok(created) => {
                drop(created);
                keep_out_of_git(path);
            }
        }
        Self::at(path, connect, false)
    }

    /// Opens an existing database for reading only.
    pub(super) fn inspect(path: &Path) -> Result<(Self, PathBuf)> {
        Self::at(path, connect_to_read, true)
    }

    fn at(
        path: &Path,
        connect: fn(&Path) -> rusqlite::Result<Connection>,
        only_inspects: bool,
    ) -> Result<(Self, PathBuf)> {
        // Processes that reach one file by different paths must agree on where its leases are.
        let path = path.canonicalize().map_err(Error::outage)?;
        let connection = connect(&path).map_err(Error::outage)?;
        // The first read opens the WAL and shared-memory files.
        connection.pragma_query(None, "schema_version", |_| Ok(()))?;
        let files = Some(OpenFiles::watch(&path, only_inspects)?);
        let readers = Mutex::default();
        let writer = Mutex::new(connection);
        Ok((Self { files, path: Some(path.clone()), connect, readers, writer }, path))
    }

    pub(super) fn in_memory() -> Result<Self> {
        let connection = Connection::open_in_memory()?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        Ok(Self {
            files: None,
            path: None,
            connect,
            readers: Mutex::default(),
            writer: Mutex::new(connection),
        })
    }

    pub(super) fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(super) fn changed_file(&self) -> Result<Option<&Path>> {
        self.files.as_ref().map_or(Ok(None), OpenFiles::changed_file)
    }

    /// Copies the latest commits into the database. If the write-ahead log has been deleted, only
    /// the processes that have it open can still read them, and a kill would lose them.
    pub(super) fn rescue_commits(&self) {
        let _ = lock(&self.writer).query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()));
    }

    /// Reads on a new connection. An open one answers from its cache, whatever has become of the file.
    pub(super) fn read_uncached(&self, work: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
        match &self.path {
            Some(path) => work(&(self.connect)(path)?),
            None => self.read(work),
        }
    }

    pub(super) fn read(&self, work: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
        let Some(path) = &self.path else { return work(&lock(&self.writer)) };
        let idle = lock(&self.readers).pop();
        // A new connection would open whatever is at the path now.
        let connection = match idle {
            Some(connection) => connection,
            None => match self.changed_file()? {
                Some(file) => return Err(super::files::replaced(file)),
                None => (self.connect)(path)?,
            },
        };
        run(&connection, "BEGIN")?;
        let done = work(&connection);
        let ended = run(&connection, "ROLLBACK");
        let mut readers = lock(&self.readers);
        if ended.is_ok() && readers.len() < IDLE_READERS {
            readers.push(connection);
        }
        done
    }

    pub(super) fn write(
        &self,
        deadline: Instant,
        work: impl FnOnce(&Connection) -> Result<()>,
    ) -> Result<()> {
        /// Ends the transaction however `work` ends, a panic included.
        struct Rollback<'a>(&'a Connection);

        impl Drop for Rollback<'_> {
            fn drop(&mut self) {
                // If even this fails, the next `BEGIN` does too, and so nothing more is written.
                if !self.0.is_autocommit() {
                    let _ = run(self.0, "ROLLBACK");
                }
            }
        }

        let connection = lock(&self.writer);
        waiting_until(deadline, || run(&connection, "BEGIN IMMEDIATE"))?;
        let _unless_committed = Rollback(&connection);
        work(&connection)?;
        run(&connection, "COMMIT")
    }

    pub(super) fn bytes(&self) -> Result<i64> {
        let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        Ok(lock(&self.writer).query_row(sql, [], |row| row.get(0))?)
    }

    /// Rewrites the file.
    pub(super) fn vacuum(&self) -> Result<()> {
        Ok(lock(&self.writer).execute_batch("VACUUM")?)
    }

    /// Copies into the database as much of the write-ahead log as it can, and holds up no writer.
    pub(super) fn checkpoint_without_waiting(&self) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        Ok((self.connect)(path)?.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?)
    }

    /// Empties the write-ahead log, unless a reader or another writer is using it. It waits for neither.
    pub(super) fn try_to_empty_journal(&self) -> Result<bool> {
        let connection = lock(&self.writer);
        let checkpoint =
            || connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
        // Long enough for another process's commit, and no longer.
        Ok(!waiting_until(Instant::now() + 10 * LOCK_POLL, checkpoint)?)
    }
}

fn waiting_until<T>(deadline: Instant, work: impl FnOnce() -> T) -> T {
    DEADLINE.set(Some(deadline));
    let value = work();
    DEADLINE.set(None);
    value
}

fn keeps_waiting(tries: i32) -> bool {
    let has_time = match DEADLINE.get() {
        Some(deadline) => Instant::now() < deadline,
        None => LOCK_POLL * tries.unsigned_abs() < SQLITE_LOCK_WAIT,
    };
    if has_time {
        std::thread::sleep(LOCK_POLL);
    }
    has_time
}

fn run(connection: &Connection, sql: &str) -> Result<()> {
    Ok(connection.prepare_cached(sql)?.execute([]).map(drop)?)
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let mut connection =
        Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    connection.busy_handler(Some(keeps_waiting))?;
    // Switching to WAL does not call the busy handler when several processes create one store.
    let started = Instant::now();
    while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || started.elapsed() > SQLITE_LOCK_WAIT
        {
            return Err(error);
        }
        std::thread::sleep(LOCK_POLL);
    }
    connection.pragma_update(None, "synchronous", "FULL")?;
    connection.pragma_update(None, "fullfsync", "ON")?;
    // What is deleted or replaced is overwritten at once. A row that SQLite has moved can still leave a copy behind.
    connection.pragma_update(None, "secure_delete", "ON")?;
    connection.pragma_update(None, "journal_size_limit", JOURNAL_BYTES)?;
    Ok(connection)
}

fn connect_to_read(path: &Path) -> rusqlite::Result<Connection> {
    // Use `query_only`, because SQLite's read-only flag would leave the WAL and shared-memory files behind.
    let connection = Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE)?;
    connection.busy_timeout(SQLITE_LOCK_WAIT)?;
    connection.pragma_update(None, "query_only", "ON")?;
    Ok(connection)
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let failed = |remedy: &str| format!("the store failed: {error}{remedy}");
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::corruption(failed("; restore it from a backup"))
            }
            // The gate looked the business key up under the lock and did not find it, so the index must be
            // damaged.
            Some(ErrorCode::ConstraintViolation) if error.to_string().contains("calls.key") => {
                Self::corruption(failed("; the index of business keys is damaged, so run `seamgate doctor`"))
            }
            Some(ErrorCode::DatabaseBusy) => {
                Self::outage(failed("; another process has held it for too long"))
            }
            Some(ErrorCode::DiskFull) => Self::outage(failed("; free some disk space")),
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => {
                Self::outage(failed("; check the permissions of the file and its folder"))
            }
            _ => Self::outage(failed("")),
        }
    }
}
