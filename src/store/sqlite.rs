//! The SQLite driver. Writers that queue up share one commit, and so one wait for the disk.

use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rayon_core::{ThreadPool, ThreadPoolBuilder};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::keep_out_of_git;
use crate::contract::{Error, Result, lock};

/// How long a writer waits for other processes before its call is refused.
const LOCK_WAIT: Duration = Duration::from_secs(30);
/// How long a transaction takes on more writers. Its first writer, and other processes, wait meanwhile.
const GROUP_TIME: Duration = Duration::from_millis(10);
const IDLE_READERS: usize = 4;
/// What a main thread has.
const CLERK_STACK_BYTES: usize = 8 << 20;

pub(super) struct Sqlite {
    /// `None` for a store in memory, whose one connection also reads.
    path: Option<PathBuf>,
    connect: fn(&Path) -> rusqlite::Result<Connection>,
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Writer>,
    /// How many threads are waiting for `writer`. Each will commit an open group, or join it.
    queued: AtomicUsize,
    /// One thread, started when writers first have to queue.
    clerk: OnceLock<Option<ThreadPool>>,
}

type SentWork<'a> = Box<dyn FnOnce(&Connection) -> Result<()> + Send + 'a>;
/// What a writer's work came to, and where it hears of the commit.
type Turn<T> = (std::thread::Result<Result<T>>, Arc<OnceLock<Result<()>>>);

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
            clerk: OnceLock::new(),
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
        once_committed(self.take_turn(work)?)
    }

    /// The same, but if it has to queue, one thread does the work of all. To hand the connection
    /// from thread to thread costs about as much as the work itself.
    pub(super) fn write_on_any_thread(&self, work: SentWork<'_>) -> Result<()> {
        let is_busy = self.writer.try_lock().is_err();
        let must_queue = self.queued.fetch_add(1, Ordering::SeqCst) > 0 || is_busy;
        // A thread of the user's own pool would take on other jobs while it waited.
        let hands_over = must_queue && rayon_core::current_thread_index().is_none();
        let start = || {
            let clerk = ThreadPoolBuilder::new().num_threads(1).stack_size(CLERK_STACK_BYTES);
            clerk.thread_name(|_| "seamgate-writer".into()).build().ok()
        };
        once_committed(match hands_over.then(|| self.clerk.get_or_init(start)) {
            Some(Some(clerk)) => clerk.install(|| self.take_turn(work))?,
            _ => self.take_turn(work)?,
        })
    }

    /// For a writer who has been counted in `queued`.
    fn take_turn<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<Turn<T>> {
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
        Ok((done, committed))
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

fn once_committed<T>((done, committed): Turn<T>) -> Result<T> {
    let value = done.unwrap_or_else(|panic| resume_unwind(panic))?;
    committed.wait().clone().map(|()| value)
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

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    const WRITERS: i64 = 12;

    #[test]
    fn of_writers_who_queue_up_each_keeps_its_own_success_error_or_panic() {
        let folder = tempfile::tempdir().unwrap();
        let (sqlite, _) = &Sqlite::open(&folder.path().join("store.db")).unwrap();
        let has = |number: i64| {
            let sql = "SELECT count(*) FROM done WHERE number = ?1";
            sqlite.read(|connection| Ok(connection.query_row(sql, [number], |row| row.get::<_, bool>(0))?))
        };
        let ran_on = &Mutex::new(Vec::new());
        let write = move |number: i64| {
            sqlite.write_on_any_thread(Box::new(move |connection| {
                lock(ran_on).push(thread::current().id());
                connection.execute("INSERT INTO done VALUES (?1)", [number])?;
                assert!(number % 3 != 2, "as planned");
                if number % 3 == 1 { Err(Error::failed("as planned")) } else { Ok(()) }
            }))?;
            // Another connection sees only what has been committed.
            has(number)
        };
        let ends: Vec<_> = thread::scope(|scope| {
            let writers = sqlite.write(|connection| {
                run(connection, "CREATE TABLE done (number INTEGER)")?;
                let writers: Vec<_> = (0..WRITERS).map(|number| scope.spawn(move || write(number))).collect();
                while sqlite.queued.load(Ordering::SeqCst) < writers.len() {
                    thread::yield_now();
                }
                Ok(writers)
            });
            writers.unwrap().into_iter().map(|writer| writer.join().ok()).collect()
        });
        for (number, end) in (0..).zip(ends) {
            let expected = [Some(Ok(true)), Some(Err("as planned".into())), None];
            let end = end.map(|end| end.map_err(|error| error.to_string()));
            assert_eq!(end, expected[number as usize % 3]);
            assert_eq!(has(number).unwrap(), number % 3 == 0);
        }
        let mut ran_on = lock(ran_on).clone();
        ran_on.dedup();
        assert_eq!(ran_on.len(), 1);
    }
}
