//! The SQLite driver. Writers that queue up share one commit, and so one wait for the disk.

use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::keep_out_of_git;
use crate::contract::{Error, Result, lock};

/// How long a writer waits for other processes before its call is refused.
const LOCK_WAIT: Duration = Duration::from_secs(30);
/// How long a transaction takes on more writers. Its first writer, and other processes, wait meanwhile.
const GROUP_TIME: Duration = Duration::from_millis(10);
const IDLE_READERS: usize = 4;

pub(super) struct Sqlite {
    /// `None` for a store in memory, whose one connection also reads.
    path: Option<PathBuf>,
    connect: fn(&Path) -> rusqlite::Result<Connection>,
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Writer>,
    /// How many threads are waiting for `writer`. Each will commit an open group, or join it.
    queued: AtomicUsize,
}

struct Writer {
    connection: Connection,
    group: Option<Group>,
}

/// An open transaction, whose writers wait to hear that it has committed.
struct Group {
    began: Instant,
    committed: Arc<OnceLock<Result<()>>>,
}

impl Sqlite {
    /// Creates the file for its owner alone if it is not there. Also gives its real path.
    pub(super) fn open(path: &Path) -> Result<(Self, PathBuf)> {
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(Error::failed)?;
        }
        // Only when it is new: closing any handle to the file drops this process's SQLite locks.
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
                return Err(Error::failed(error));
            }
            Err(_) => {}
            Ok(created) => {
                drop(created);
                keep_out_of_git(path);
            }
        }
        // Processes that reach one file by different paths must agree on where its leases are.
        let path = path.canonicalize().map_err(Error::failed)?;
        Ok((Self::new(connect(&path).map_err(Error::failed)?, Some(path.clone())), path))
    }

    /// Opens a file that is there, so that nothing can be written to it.
    pub(super) fn inspect(path: &Path) -> Result<(Self, PathBuf)> {
        let path = path.canonicalize().map_err(Error::failed)?;
        let sqlite = Self::new(connect_to_read(&path)?, Some(path.clone()));
        Ok((Self { connect: connect_to_read, ..sqlite }, path))
    }

    pub(super) fn in_memory() -> Result<Self> {
        Ok(Self::new(Connection::open_in_memory()?, None))
    }

    fn new(connection: Connection, path: Option<PathBuf>) -> Self {
        connection.set_prepared_statement_cache_capacity(64);
        Self {
            path,
            connect,
            readers: Mutex::default(),
            writer: Mutex::new(Writer { connection, group: None }),
            queued: 0.into(),
        }
    }

    pub(super) fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let Some(path) = &self.path else { return self.write(work) };
        let idle = lock(&self.readers).pop();
        let connection = idle.map_or_else(|| (self.connect)(path), Ok)?;
        run(&connection, "BEGIN")?;
        let value = work(&connection);
        let ended = run(&connection, "ROLLBACK");
        let mut readers = lock(&self.readers);
        if ended.is_ok() && readers.len() < IDLE_READERS {
            readers.push(connection);
        }
        value
    }

    pub(super) fn write<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.queued.fetch_add(1, Ordering::SeqCst);
        let mut writer = lock(&self.writer);
        self.queued.fetch_sub(1, Ordering::SeqCst);

        let is_first = writer.group.is_none();
        let (began, committed) = writer.join()?;
        let connection = &writer.connection;
        let done = catch_unwind(AssertUnwindSafe(|| {
            if is_first { work(connection) } else { undoable(connection, work) }
        }));
        let succeeded = matches!(done, Ok(Ok(_)));
        // After some failures, such as a full disk, SQLite has rolled the whole transaction back.
        if (is_first && !succeeded) || connection.is_autocommit() {
            writer.end(Err(Error::failed("the store failed while writing for another call")));
        } else if self.path.is_none()
            || self.queued.load(Ordering::SeqCst) == 0
            || began.elapsed() > GROUP_TIME
        {
            writer.commit();
        }
        drop(writer);
        let value = done.unwrap_or_else(|panic| resume_unwind(panic))?;
        committed.wait().clone().map(|()| value)
    }

    /// Rewrites the file, and empties its write-ahead log.
    pub(super) fn scrub(&self) -> Result<()> {
        let mut writer = lock(&self.writer);
        writer.commit();
        writer.connection.execute_batch("VACUUM")?;
        match writer.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
            true => Err(Error::failed("another process is still reading the store")),
            false => Ok(()),
        }
    }
}

impl Writer {
    fn join(&mut self) -> Result<(Instant, Arc<OnceLock<Result<()>>>)> {
        if self.group.is_none() {
            run(&self.connection, "BEGIN IMMEDIATE")?;
        }
        let group =
            self.group.get_or_insert_with(|| Group { began: Instant::now(), committed: Arc::default() });
        Ok((group.began, Arc::clone(&group.committed)))
    }

    fn commit(&mut self) {
        if self.group.is_some() {
            self.end(run(&self.connection, "COMMIT"));
        }
    }

    fn end(&mut self, outcome: Result<()>) {
        if !self.connection.is_autocommit() {
            // If even this fails, the next `BEGIN` does too, and so nothing more is written.
            let _ = run(&self.connection, "ROLLBACK");
        }
        self.group.take().map(|group| group.committed.set(outcome));
    }
}

fn run(connection: &Connection, sql: &str) -> Result<()> {
    Ok(connection.prepare_cached(sql)?.execute([]).map(drop)?)
}

/// Does `work` inside others' transaction, so that its failure or panic takes nothing of theirs.
fn undoable<T>(connection: &Connection, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    struct Undo<'a>(Option<&'a Connection>);

    impl Drop for Undo<'_> {
        fn drop(&mut self) {
            if let Some(connection) = self.0
                && connection.execute_batch("ROLLBACK TO work; RELEASE work").is_err()
            {
                // Half of the work must not be committed with the rest.
                let _ = run(connection, "ROLLBACK");
            }
        }
    }

    run(connection, "SAVEPOINT work")?;
    let mut undo = Undo(Some(connection));
    let value = work(connection)?;
    run(connection, "RELEASE work")?;
    undo.0 = None;
    Ok(value)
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

fn connect_to_read(path: &Path) -> rusqlite::Result<Connection> {
    // With SQLite's read-only flag, its side files would be left behind.
    let connection = Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE)?;
    connection.busy_timeout(LOCK_WAIT)?;
    connection.pragma_update(None, "query_only", "ON")?;
    Ok(connection)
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
