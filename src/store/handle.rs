//! An open store, on either database.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::lease::Leases;
#[cfg(feature = "postgres")]
use super::postgres::Postgres;
use super::sqlite::{Sqlite, beside};
use super::tx::{Link, Tx};
use super::{Location, schema};
use crate::contract::{Error, Result};

type BoxedWork<'a> = Box<dyn FnOnce(&Tx<'_>) -> Result<()> + 'a>;
type Clock = Box<dyn Fn() -> DateTime<Utc> + Send + Sync>;

pub(crate) struct Store {
    pub(super) database: Database,
    pub(super) leases: Arc<Leases>,
    /// Where the log's signing key is kept, unless the store is in memory.
    key_path: Option<PathBuf>,
    /// Keys the pseudonyms and digests, so that they cannot be guessed from an export.
    secret: [u8; 32],
    clock: Option<Clock>,
}

pub(super) enum Database {
    Sqlite(Box<Sqlite>),
    #[cfg(feature = "postgres")]
    Postgres(Arc<Postgres>),
}

impl Store {
    /// Opens the store, creating it if it is not there.
    pub(crate) fn at(location: &Location) -> Result<Self> {
        let opened = || {
            let store = Self::connect(location, Sqlite::open)?;
            Ok(Self { secret: schema::migrate(&store)?, ..store })
        };
        opened().map_err(cannot_open(location))
    }

    /// Opens the store only to read it, if there is one. Nothing is created or migrated.
    pub(crate) fn inspect(location: &Location) -> Result<Option<Self>> {
        let opened = || {
            if let Location::File(path) = location
                && !path.try_exists().map_err(Error::failed)?
            {
                return Ok(None);
            }
            let store = Self::connect(location, Sqlite::inspect)?;
            if store.read(schema::version)? == 0 {
                return Ok(None);
            }
            Ok(Some(Self { secret: schema::secret(&store)?, ..store }))
        };
        opened().map_err(cannot_open(location))
    }

    fn connect(location: &Location, open: fn(&Path) -> Result<(Sqlite, PathBuf)>) -> Result<Self> {
        let (database, leases, key_path) = match location {
            Location::Memory => (Database::Sqlite(Sqlite::in_memory()?.into()), Leases::in_memory(), None),
            Location::File(path) => {
                let (sqlite, path) = open(path)?;
                let leases = Leases::in_folder(beside(&path, "leases"));
                (Database::Sqlite(sqlite.into()), leases, Some(beside(&path, "key")))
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
        Ok(Self { database, leases: Arc::new(leases), key_path, secret: [0; 32], clock: None })
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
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
            (None, Database::Sqlite(_)) => Utc::now(),
            #[cfg(feature = "postgres")]
            (None, Database::Postgres(postgres)) => postgres.now(),
        }
    }

    /// A digest of `parts` that only holders of this store can compute.
    pub(crate) fn keyed(&self, purpose: &str, parts: &[&str]) -> String {
        let mut hasher = blake3::Hasher::new_keyed(&self.secret);
        for part in [purpose].iter().chain(parts) {
            hasher.update(&(part.len() as u64).to_be_bytes()).update(part.as_bytes());
        }
        hasher.finalize().to_hex().get(..32).unwrap_or_default().into()
    }

    /// Runs `work` as the only writer among all processes. It commits durably, or not at all.
    pub(crate) fn write<T>(&self, work: impl FnOnce(&Tx<'_>) -> Result<T>) -> Result<T> {
        self.transact(Access::Write, work)
    }

    /// The same for work that many threads bring at once.
    pub(crate) fn write_on_any_thread<T: Send>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T> + Send,
    ) -> Result<T> {
        match &self.database {
            Database::Sqlite(sqlite) => {
                let mut value = None;
                sqlite.write_on_any_thread(Box::new(|connection| {
                    work(&self.tx(Link::Sqlite(connection), self.now())).map(|done| value = Some(done))
                }))?;
                value.ok_or_else(not_done)
            }
            #[cfg(feature = "postgres")]
            Database::Postgres(_) => self.write(work),
        }
    }

    /// Runs `work` on one snapshot, without holding up writers.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Tx<'_>) -> Result<T>) -> Result<T> {
        self.transact(Access::Read, work)
    }

    pub(super) fn transact<T>(&self, access: Access, work: impl FnOnce(&Tx<'_>) -> Result<T>) -> Result<T> {
        let mut value = None;
        self.run(access, Box::new(|tx| work(tx).map(|done| value = Some(done))))?;
        value.ok_or_else(not_done)
    }

    fn tx<'a>(&'a self, link: Link<'a>, now: DateTime<Utc>) -> Tx<'a> {
        Tx { link, store: self, now, appended: Default::default() }
    }

    /// Not generic, so that the drivers are compiled once and not for each caller.
    fn run(&self, access: Access, work: BoxedWork<'_>) -> Result<()> {
        let work = |link: Link<'_>, now| work(&self.tx(link, now));
        match &self.database {
            Database::Sqlite(sqlite) => {
                let work = |connection: &rusqlite::Connection| work(Link::Sqlite(connection), self.now());
                if access == Access::Read { sqlite.read(work) } else { sqlite.write(work) }
            }
            #[cfg(feature = "postgres")]
            Database::Postgres(postgres) => {
                postgres.transact(access, |session, now| work(Link::Postgres(session), now))
            }
        }
    }

    /// Rewrites the store's files, which keep old copies of rows.
    pub(crate) fn scrub(&self) -> Result<()> {
        match &self.database {
            Database::Sqlite(sqlite) => sqlite.scrub(),
            #[cfg(feature = "postgres")]
            Database::Postgres(postgres) => postgres.scrub(&self.read(|tx| tx.tables())?),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
    /// As the only writer, when the tables may not be there yet.
    Create,
}

fn not_done() -> Error {
    Error::failed("the store did not do what it was given")
}

fn cannot_open(location: &Location) -> impl Fn(Error) -> Error {
    move |error| error.about(format!("cannot open the store {location}"))
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("the store holds a row that cannot be read ({cause}); restore it from a backup"))
}
