//! An open store, on either database.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use parking_lot::{FairMutex, FairMutexGuard};

use super::lease::Leases;
#[cfg(feature = "postgres")]
use super::postgres::Postgres;
use super::sqlite::Sqlite;
use super::tx::{Driver, Tx};
use super::{Head, Location, check_clock, files, schema, system_time};
use crate::contract::limits::{QUICKLY_REWRITTEN_BYTES, SQLITE_LOCK_WAIT};
use crate::contract::{Error, Principal, Result, lock};
use crate::ledger::{Key, Loaded, Pseudonyms};

/// A writer that has waited this long for another process's lock makes the store unhealthy.
const HEALTHY_LOCK_WAIT: Duration = Duration::from_secs(3);

type Clock = Box<dyn Fn() -> DateTime<Utc> + Send + Sync>;

pub(crate) struct Store {
    pub(super) database: Database,
    pub(super) leases: Arc<Leases>,
    /// Where the log's signing key is kept, unless the store is in memory.
    key_path: Option<PathBuf>,
    pseudonyms: Pseudonyms,
    clock: Option<Clock>,
    /// This process's writers take turns, in the order in which they came.
    turn: FairMutex<()>,
    /// Since when a writer has been waiting for the database's lock.
    waiting_since: Mutex<Option<Instant>>,
    /// The largest log size that this process has seen.
    longest_log: AtomicU64,
    /// Damage that has been noticed. From then on, this process writes nothing.
    damage: OnceLock<Error>,
    /// The digests of the policy bundles that are known to be stored. None is ever removed.
    pub(super) stored_bundles: Mutex<BTreeSet<String>>,
}

pub(super) enum Database {
    Sqlite(Box<Sqlite>),
    #[cfg(feature = "postgres")]
    Postgres(Arc<Postgres>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// One snapshot.
    Read,
    /// One query, which PostgreSQL then answers in one round trip.
    ReadOnce,
    /// One query that bypasses every cache.
    HealthCheck,
    /// Write as the only writer, if the lock can be taken by this deadline.
    Write(Instant),
    /// Write as the only writer, when the tables may not exist yet.
    Create,
}

impl Store {
    /// Opens the store, creating it if it is not there.
    pub(crate) fn at(location: &Location) -> Result<Self> {
        let opened = || {
            let store = Self::connect(location, Sqlite::open)?;
            Ok(Self { pseudonyms: schema::migrate(&store)?, ..store })
        };
        opened().map_err(cannot_open(location))
    }

    /// Opens the store only to read it, if there is one. Nothing is created or migrated.
    pub(crate) fn inspect(location: &Location) -> Result<Option<Self>> {
        let opened = || {
            if let Location::File(path) = location
                && !path.try_exists().map_err(Error::failed)?
            {
                return files::require_never_created(path).map(|()| None);
            }
            let store = Self::connect(location, Sqlite::inspect)?;
            Ok(schema::inspect(&store)?.map(|pseudonyms| Self { pseudonyms, ..store }))
        };
        opened().map_err(cannot_open(location))
    }

    fn connect(location: &Location, open: fn(&std::path::Path) -> Result<(Sqlite, PathBuf)>) -> Result<Self> {
        let (database, leases, key_path) = match location {
            Location::Memory => (Database::Sqlite(Sqlite::in_memory()?.into()), Leases::in_memory()?, None),
            Location::File(path) => {
                let (sqlite, path) = open(path)?;
                let leases = Leases::in_folder(files::lease_folder(&path))?;
                (Database::Sqlite(sqlite.into()), leases, Some(files::beside(&path, "key")))
            }
            #[cfg(feature = "postgres")]
            Location::Postgres(settings) => {
                let postgres = Arc::new(Postgres::new(settings)?);
                let leases = Leases::in_database(Arc::clone(&postgres))?;
                (Database::Postgres(postgres), leases, Some(settings.key_file.clone()))
            }
            #[cfg(not(feature = "postgres"))]
            Location::Postgres(_) => return Err(Error::config("this build lacks the `postgres` feature")),
        };
        Ok(Self {
            database,
            leases: Arc::new(leases),
            key_path,
            pseudonyms: Pseudonyms::new([0; 32]),
            clock: None,
            turn: FairMutex::default(),
            waiting_since: Mutex::default(),
            longest_log: AtomicU64::default(),
            damage: OnceLock::new(),
            stored_bundles: Mutex::default(),
        })
    }

    pub(crate) fn open(path: &std::path::Path) -> Result<Self> {
        Self::at(&Location::File(path.into()))
    }

    /// A store that forgets everything when it is dropped.
    pub(crate) fn in_memory() -> Result<Self> {
        Self::at(&Location::Memory)
    }

    pub(crate) fn with_clock(self, clock: impl Fn() -> DateTime<Utc> + Send + Sync + 'static) -> Self {
        Self { clock: Some(Box::new(clock)), ..self }
    }

    pub(crate) fn key_path(&self) -> Option<PathBuf> {
        self.key_path.clone()
    }

    /// The time as the database has it.
    pub(crate) fn now(&self) -> DateTime<Utc> {
        match (&self.clock, &self.database) {
            (Some(clock), _) => clock(),
            (None, Database::Sqlite(_)) => system_time(),
            #[cfg(feature = "postgres")]
            (None, Database::Postgres(postgres)) => postgres.now(),
        }
    }

    pub(crate) fn pseudonyms(&self) -> &Pseudonyms {
        &self.pseudonyms
    }

    pub(crate) fn keyed(&self, purpose: &str, parts: &[&str]) -> String {
        self.pseudonyms.keyed(purpose, parts)
    }

    pub(crate) fn pseudonym(&self, principal: &Principal) -> String {
        self.pseudonyms.principal(principal)
    }

    pub(crate) fn tenant_pseudonym(&self, tenant: &str) -> Option<String> {
        self.pseudonyms.tenant(tenant)
    }

    /// How long a caller waits for the lock, in all, before it is refused.
    pub(crate) fn lock_wait(&self) -> Duration {
        match &self.database {
            Database::Sqlite(_) => SQLITE_LOCK_WAIT,
            #[cfg(feature = "postgres")]
            Database::Postgres(postgres) => postgres.timeout(),
        }
    }

    /// When a wait for the lock that begins now ends.
    pub(crate) fn deadline(&self) -> Instant {
        // An `Instant` cannot hold every `Duration`, and nobody waits for a year.
        Instant::now() + self.lock_wait().min(Duration::from_secs(365 * 24 * 3600))
    }

    pub(crate) fn lock_timeout(&self) -> Error {
        let waited = humantime::format_duration(self.lock_wait());
        Error::outage(format!(
            "the store failed: it stayed locked for {waited}; another process has held it for too long"
        ))
    }

    /// Runs `work` on one snapshot, without holding up writers.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Tx<'_>) -> Result<T>) -> Result<T> {
        self.transact(Access::Read, |driver| work(&Tx::new(driver, self)))
    }

    /// Like [`Self::read`], for work whose queries need not share a snapshot, such as a single query.
    pub(crate) fn read_once<T>(&self, work: impl FnOnce(&Tx<'_>) -> Result<T>) -> Result<T> {
        self.transact(Access::ReadOnce, |driver| work(&Tx::new(driver, self)))
    }

    /// Runs `work` as the only writer among all processes. It commits durably, or not at all.
    pub(crate) fn write<T>(&self, work: impl FnOnce(&Tx<'_>) -> Result<T>) -> Result<T> {
        self.lock_and_load(self.deadline(), Vec::new(), |tx, _| work(tx))
    }

    /// Like [`Self::write`], but first loads the rows of `keys`. On PostgreSQL they come in the round trip
    /// that takes the lock.
    pub(crate) fn lock_and_load<T>(
        &self,
        deadline: Instant,
        keys: Vec<Key>,
        work: impl FnOnce(&Tx<'_>, Loaded) -> Result<T>,
    ) -> Result<T> {
        let _turn = self.take_turn(deadline)?;
        self.require_undamaged()?;
        let mut value = None;
        let mut added = None;
        *lock(&self.waiting_since) = Some(Instant::now());
        let committed = self.transact(Access::Write(deadline), |driver| {
            let mut tx = Tx::new(driver, self);
            let mut loaded = Loaded::default();
            let (head, secret) = tx.load_with_head(keys, &mut loaded)?;
            *lock(&self.waiting_since) = None;
            let size = head.tree.size();
            self.require_same_store(self.longest_log.fetch_max(size, Ordering::Relaxed), size, &secret)?;
            tx.now = self.time_under_lock(driver)?;
            tx.head.replace(Some(head));
            value = Some(work(&tx, loaded)?);
            added = tx.head.take().filter(|head| head.tree.size() > size);
            Ok(())
        });
        *lock(&self.waiting_since) = None;
        match (committed, &added) {
            (Err(error), Some(head)) if error.is_commit_in_doubt() => self.confirm_commit(head, error)?,
            (committed, _) => committed?,
        }
        self.longest_log.fetch_max(added.map_or(0, |head| head.tree.size()), Ordering::Relaxed);
        value.ok_or_else(not_done)
    }

    fn take_turn(&self, deadline: Instant) -> Result<FairMutexGuard<'_, ()>> {
        self.turn.try_lock_until(deadline).ok_or_else(|| self.lock_timeout())
    }

    fn time_under_lock(&self, driver: Driver<'_>) -> Result<DateTime<Utc>> {
        let now = match driver {
            #[cfg(feature = "postgres")]
            Driver::Postgres(transaction) if self.clock.is_none() => transaction.began_at()?,
            _ => self.now(),
        };
        // A scenario's clock may say anything.
        if self.clock.is_none() {
            check_clock(now).map_err(Error::outage)?;
        }
        Ok(now)
    }

    /// Checks in the log whether a commit happened, after the connection broke while it was in progress.
    fn confirm_commit(&self, ours: &Head, cause: Error) -> Result<()> {
        let deadline = self.deadline();
        loop {
            // Read under the write lock, because the transaction in doubt holds that lock until it has
            // committed or rolled back.
            match self.transact(Access::Write(deadline), |driver| Tx::new(driver, self).has_record(ours)) {
                Ok(true) => return Ok(()),
                Ok(false) => return Err(Error::outage(format!("{cause}. Nothing was committed"))),
                Err(_) if Instant::now() >= deadline => {
                    return Err(Error::outage(format!(
                        "{cause}. It may have been committed, and the call would then show in `seamgate effects list`"
                    )));
                }
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
    }

    fn require_undamaged(&self) -> Result<()> {
        self.damage.get().cloned().map_or(Ok(()), Err)?;
        match &self.database {
            Database::Sqlite(sqlite) => {
                let Some(file) = sqlite.changed_file()? else { return Ok(()) };
                if sqlite.path().is_some_and(|path| file == super::files::beside(path, "wal")) {
                    sqlite.rescue_commits();
                }
                Err(self.note_damage(super::files::replaced(file)))
            }
            #[cfg(feature = "postgres")]
            Database::Postgres(_) => Ok(()),
        }
    }

    /// Fails if the store has been replaced or rolled back. `longest` is the largest log size seen before
    /// `size` was read.
    fn require_same_store(&self, longest: u64, size: u64, secret: &str) -> Result<()> {
        let problem = if schema::pseudonyms_of(secret).ok().as_ref() != Some(&self.pseudonyms) {
            "its secret has changed or is gone, so it has been replaced or damaged".into()
        } else if size < longest {
            format!("its log had {longest} records and now has {size}, so an older copy has replaced it")
        } else {
            return Ok(());
        };
        let remedy = "run `seamgate doctor`, and restart this process once the store is the right one";
        Err(self.note_damage(Error::outage(format!("the store failed: {problem}; {remedy}"))))
    }

    fn note_damage(&self, error: Error) -> Error {
        self.damage.get_or_init(|| error).clone()
    }

    /// Whether a call could be recorded now. It takes no lock, and writes nothing.
    pub(crate) fn check_health(&self) -> Result<()> {
        self.require_undamaged()?;
        if lock(&self.waiting_since).is_some_and(|since| since.elapsed() > HEALTHY_LOCK_WAIT) {
            return Err(Error::outage("the store is locked; another process has held it for too long"));
        }
        let longest = self.longest_log.load(Ordering::Relaxed);
        let (head, secret) = self.transact(Access::HealthCheck, |driver| {
            Tx::new(driver, self).load_with_head(Vec::new(), &mut Loaded::default())
        })?;
        self.require_same_store(longest, head.tree.size(), &secret)
    }

    pub(super) fn transact<T>(
        &self,
        access: Access,
        work: impl FnOnce(Driver<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut work = Some(work);
        let mut value = None;
        self.run(access, &mut |driver| {
            value = work.take().map(|work| work(driver)).transpose()?;
            Ok(())
        })?;
        value.ok_or_else(not_done)
    }

    /// Not generic, so that the drivers are compiled once and not for each caller.
    fn run(&self, access: Access, work: &mut dyn FnMut(Driver<'_>) -> Result<()>) -> Result<()> {
        let done = match &self.database {
            Database::Sqlite(sqlite) => {
                let work = |connection: &rusqlite::Connection| work(Driver::Sqlite(connection));
                match access {
                    Access::Read | Access::ReadOnce => sqlite.read(work),
                    Access::HealthCheck => sqlite.read_uncached(work),
                    Access::Write(deadline) => sqlite.write(deadline, work),
                    Access::Create => sqlite.write(self.deadline(), work),
                }
            }
            #[cfg(feature = "postgres")]
            Database::Postgres(postgres) => {
                postgres.transact(access, |transaction| work(Driver::Postgres(transaction)))
            }
        };
        done.map_err(|error| if error.is_corruption() { self.note_damage(error) } else { error })
    }

    /// Removes old copies of rows from the store's files, and returns whether none are left. Only rewriting
    /// the files guarantees that. A rewrite blocks every writer, so a large store is rewritten only if
    /// `compacts` is set.
    pub(crate) fn scrub(&self, compacts: bool) -> Result<bool> {
        match &self.database {
            Database::Sqlite(sqlite) => {
                let rewrites = compacts || sqlite.bytes()? <= QUICKLY_REWRITTEN_BYTES;
                if rewrites {
                    self.take_turn(self.deadline()).and_then(|_turn| sqlite.vacuum())?;
                }
                sqlite.checkpoint_without_waiting()?;
                // The lock is given up between tries, so that calls go on while a reader is in the way.
                let deadline = self.deadline();
                while !self.take_turn(deadline).and_then(|_turn| sqlite.try_to_empty_journal())? {
                    if Instant::now() >= deadline {
                        return Err(Error::failed("another process is still reading the store"));
                    }
                    std::thread::sleep(Duration::from_millis(20));
                }
                Ok(rewrites)
            }
            #[cfg(feature = "postgres")]
            Database::Postgres(postgres) => postgres.scrub(compacts),
        }
    }
}

fn not_done() -> Error {
    Error::failed("the store did not do what it was given")
}

fn cannot_open(location: &Location) -> impl Fn(Error) -> Error {
    move |error| error.about(format!("cannot open the store {location}"))
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::outage(format!("the store holds a row that cannot be read ({cause}); restore it from a backup"))
}
