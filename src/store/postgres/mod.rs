//! The PostgreSQL driver. The row of the log's head is the lock that orders writers.

mod connect;
mod leases;
mod session;
mod url;
mod values;

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

use chrono::{DateTime, TimeDelta, Utc};
use connect::Server;
pub(super) use leases::Registry;
pub(super) use session::Session;
pub(super) use values::value;

use super::PostgresStore;
use super::handle::Access;
use crate::contract::{Error, Result, lock};

pub(super) struct Postgres {
    server: Server,
    readers: Pool,
    /// One, since writers take turns anyway.
    writers: Pool,
    /// How far the database's clock was ahead of ours when it was last read, in microseconds.
    skew: AtomicI64,
}

impl Postgres {
    /// Connects only when it is first used.
    pub(super) fn new(settings: &PostgresStore) -> Result<Self> {
        Ok(Self {
            server: Server::new(settings)?,
            readers: Pool::new(settings.connections),
            writers: Pool::new(1),
            skew: 0.into(),
        })
    }

    pub(super) fn now(&self) -> DateTime<Utc> {
        Utc::now() + TimeDelta::microseconds(self.skew.load(Ordering::Relaxed))
    }

    pub(super) fn transact<T>(
        &self,
        access: Access,
        work: impl FnOnce(&Session, DateTime<Utc>) -> Result<T>,
    ) -> Result<T> {
        let PostgresStore { schema, timeout, .. } = &self.server.settings;
        let begin = match access {
            Access::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY".into(),
            // A process that stalls with the lock is cut off. Later statements see all earlier commits.
            Access::Write => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = {};
                 SELECT 1 FROM head FOR UPDATE",
                timeout.as_millis()
            ),
            Access::Create => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('seamgate {schema}'));
                 DO $$ BEGIN IF current_schema() IS NULL THEN CREATE SCHEMA \"{schema}\"; END IF; END $$"
            ),
        };
        let pool = if access == Access::Read { &self.readers } else { &self.writers };
        let mut loan = pool.lend(&self.server)?;
        let (session, now) = self.server.first_use(loan.session.take(), |session| session.begin(&begin))?;
        self.skew.store((now - Utc::now()).num_microseconds().unwrap_or(0), Ordering::Relaxed);

        let value = work(&session, now);
        let ended = session.end(value.is_ok());
        // One that is dropped instead closes, which ends its transaction.
        loan.session = ended.is_ok().then_some(session);
        value.and_then(|value| ended.map(|()| value))
    }

    pub(super) fn scrub(&self, tables: &[String]) -> Result<()> {
        // Rewriting the leases would make their holders look dead.
        let tables: Vec<_> =
            tables.iter().filter(|table| *table != "leases").map(|table| format!("\"{table}\"")).collect();
        self.server.connect()?.maintain(&format!("VACUUM FULL {}", tables.join(", ")))
    }
}

struct Pool {
    /// One for each connection that is not on loan: `None` if it has yet to be made.
    free: Mutex<Vec<Option<Session>>>,
    returned: Condvar,
}

struct Loan<'a> {
    pool: &'a Pool,
    session: Option<Session>,
}

impl Pool {
    fn new(size: usize) -> Self {
        Self { free: Mutex::new((0..size).map(|_| None).collect()), returned: Condvar::new() }
    }

    fn lend(&self, server: &Server) -> Result<Loan<'_>> {
        let (started, mut free) = (Instant::now(), lock(&self.free));
        loop {
            if let Some(session) = free.pop() {
                return Ok(Loan { pool: self, session });
            }
            let left = server.settings.timeout.checked_sub(started.elapsed());
            let left = left.ok_or_else(|| {
                Error::failed("the store failed: no connection came free within `store.timeout`")
            })?;
            free = self.returned.wait_timeout(free, left).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        lock(&self.pool.free).push(self.session.take());
        self.pool.returned.notify_one();
    }
}
