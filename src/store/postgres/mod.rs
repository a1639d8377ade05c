//! The PostgreSQL driver. The row of the log's head is the lock that orders writers.
//!
//! A connection keeps no state between transactions: no setting, prepared statement or lock. So a
//! pooler in transaction mode may hand each transaction to any of the server's connections.

mod connect;
mod connection;
mod executor;
mod leases;
mod pool;
mod transaction;
mod url;
mod values;

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
pub(crate) use connect::Endpoint;
use connect::Server;
pub(crate) use connection::connection_problem;
pub(crate) use executor::runtime;
pub(super) use leases::Registry;
use pool::Pool;
pub(super) use transaction::Transaction;
pub(super) use values::value;

use super::handle::Access;
use super::{PostgresStore, system_time};
use crate::contract::Result;
use crate::contract::limits::QUICKLY_REWRITTEN_BYTES;

pub(super) struct Postgres {
    server: Server,
    readers: Pool,
    /// Connections for single queries, such as a token check, so that long searches cannot keep calls
    /// waiting.
    quick_readers: Pool,
    /// A single connection, since writers take turns anyway.
    writers: Pool,
    /// How far the database's clock was ahead of ours when it was last read, in microseconds.
    skew: AtomicI64,
}

impl Postgres {
    /// Connects only when it is first used.
    pub(super) fn new(settings: &PostgresStore) -> Result<Self> {
        let quick = settings.connections.div_ceil(2);
        Ok(Self {
            server: Server::new(settings)?,
            readers: Pool::new((settings.connections - quick).max(1)),
            quick_readers: Pool::new(quick),
            writers: Pool::new(1),
            skew: 0.into(),
        })
    }

    pub(super) fn now(&self) -> DateTime<Utc> {
        system_time() + TimeDelta::microseconds(self.skew.load(Ordering::Relaxed))
    }

    fn note_time(&self, now: DateTime<Utc>) {
        self.skew.store((now - system_time()).num_microseconds().unwrap_or(0), Ordering::Relaxed);
    }

    pub(super) fn timeout(&self) -> Duration {
        self.server.settings.timeout
    }

    pub(super) fn transact(
        &self,
        access: Access,
        work: impl FnOnce(&Transaction<'_>) -> Result<()>,
    ) -> Result<()> {
        let schema = &self.server.settings.schema;
        let timeout = self.timeout();
        // The idle timeout disconnects a process that stalls while it holds the lock. Commits must be
        // synchronous, because a commit that the server forgot would let a payment repeat. Under READ
        // COMMITTED, the statements after the lock see all earlier commits.
        let write = |wait: Duration, lock: &str| {
            let stall = millis(timeout);
            self.begin(
                "ISOLATION LEVEL READ COMMITTED",
                wait,
                &format!(
                    "SET LOCAL idle_in_transaction_session_timeout = {stall};
                     SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
                     {lock};"
                ),
            )
        };
        let read = || self.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY", timeout, "");
        let (pool, begin, wait) = match access {
            Access::Read => (&self.readers, read(), timeout),
            Access::ReadOnce | Access::HealthCheck => (&self.quick_readers, read(), timeout),
            Access::Write(deadline) => {
                let wait = deadline.saturating_duration_since(Instant::now());
                (&self.writers, write(wait, "SELECT 1 FROM head FOR UPDATE"), wait)
            }
            Access::Create => {
                let lock = format!(
                    "SELECT pg_advisory_xact_lock(hashtext('seamgate {schema}'));
                     DO $$ BEGIN IF current_schema() IS NULL THEN CREATE SCHEMA \"{schema}\"; END IF; END $$"
                );
                (&self.writers, write(timeout, &lock), timeout)
            }
        };
        Transaction::run(
            self,
            pool,
            begin,
            wait,
            matches!(access, Access::ReadOnce | Access::HealthCheck),
            work,
        )
    }

    /// The statements that start a transaction. The last one gives the time.
    fn begin(&self, mode: &str, lock_wait: Duration, then: &str) -> String {
        let schema = &self.server.settings.schema;
        let lock_wait = millis(lock_wait);
        format!(
            "BEGIN {mode}; SET LOCAL search_path = \"{schema}\"; SET LOCAL lock_timeout = {lock_wait}; {then}
             SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
        )
    }

    /// Rewrites each table with `CLUSTER`. `VACUUM FULL` would do the same, but it cannot run in a
    /// transaction, so its wait for a lock could not be limited. Returns false, and does nothing, if the
    /// store is too large for a quick rewrite and `compacts` is not set.
    pub(super) fn scrub(&self, compacts: bool) -> Result<bool> {
        // Rewriting the leases would make their holders look dead.
        let sql = "SELECT format('CLUSTER %I USING %I', t.relname, i.relname), pg_total_relation_size(t.oid)
                   FROM pg_index x JOIN pg_class t ON t.oid = x.indrelid JOIN pg_class i ON i.oid = x.indexrelid
                   WHERE x.indisprimary AND t.relnamespace = current_schema()::regnamespace AND t.relname <> 'leases'";
        let mut rewrites = Vec::<String>::new();
        let mut bytes = 0_i64;
        self.transact(Access::ReadOnce, |transaction| {
            let mut note = |row: super::Row<'_>| {
                rewrites.push(row.get(0)?);
                bytes = bytes.saturating_add(row.get(1)?);
                Ok(true)
            };
            transaction.query(sql, &[], &mut note).map(drop)
        })?;
        if bytes > QUICKLY_REWRITTEN_BYTES && !compacts {
            return Ok(false);
        }
        let own = Pool::new(1);
        let timeout = self.timeout();
        rewrites.iter().try_for_each(|rewrite| {
            let begin = self.begin("", timeout, "");
            Transaction::run(self, &own, begin, timeout, false, |transaction| transaction.maintain(rewrite))
        })?;
        Ok(true)
    }
}

/// A timeout in milliseconds for the server. It is never 0, which the server reads as "no limit".
fn millis(length: Duration) -> u128 {
    length.as_millis().saturating_add(1).min(i32::MAX as u128)
}
