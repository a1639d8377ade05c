//! Leases between machines: rows that their holder renews, and that end by the database's clock.
//!
//! A named lease is a row of its own. All the attempts of one node share the node's row, so a call
//! costs no round trip for its lease. That row's `holder` is a list of numbers: how many attempts the
//! node had started when it wrote the row, and then which of those were still running.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use rusqlite::types::ValueRef;

use super::pool::Pool;
use super::{Postgres, Transaction};
use crate::contract::{Error, Result, lock};
use crate::store::lease::LeaseStatus;
use crate::store::tx::Select;
use crate::store::{Tx, params};

/// Gives a statement the table `times`: `now`, and when the server last `started`, in microseconds.
macro_rules! with_times {
    ($sql:literal) => {
        concat!(
            "WITH times AS (SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint AS now,
                 (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint AS started) ",
            $sql
        )
    };
}

pub(in crate::store) struct Registry {
    postgres: Arc<Postgres>,
    /// A separate connection, because leases are taken and renewed in the middle of other transactions.
    pool: Pool,
    node: String,
    named: Mutex<BTreeSet<String>>,
    attempts: Mutex<Attempts>,
    has_swept: AtomicBool,
}

#[derive(Default)]
struct Attempts {
    started: u64,
    running: BTreeSet<u64>,
    /// Whether an attempt has ended since the node's row was last written.
    has_news: bool,
}

impl Registry {
    pub(in crate::store) fn start(postgres: Arc<Postgres>, node: String) -> Result<Arc<Self>> {
        let pause = postgres.server.settings.lease / 4;
        let (named, attempts, has_swept) = Default::default();
        let registry = Arc::new(Self { postgres, pool: Pool::new(1), node, named, attempts, has_swept });
        let alive: Weak<Self> = Arc::downgrade(&registry);
        let renew = move || {
            while alive.upgrade().map(|registry| registry.renew()).is_some() {
                std::thread::sleep(pause);
            }
        };
        std::thread::Builder::new().name("seamgate-leases".into()).spawn(renew).map_err(Error::failed)?;
        Ok(registry)
    }

    /// Takes the named lease unless another node holds it. Nobody can renew while the server is down, so
    /// after a restart every lease gets its full time again.
    pub(in crate::store) fn take(&self, name: &str) -> Result<bool> {
        let sql = with_times!(
            "INSERT INTO leases (name, holder, until) SELECT ?1, ?2, now + ?3 FROM times
             ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, until = excluded.until
             WHERE leases.holder = excluded.holder
                 OR (SELECT GREATEST(leases.until, started + ?3) < now FROM times)"
        );
        let mut is_taken = false;
        self.write(|transaction| {
            is_taken = transaction.execute(sql, params![name, self.node, self.micros()])? > 0;
            Ok(())
        })?;
        lock(&self.named).extend(is_taken.then(|| name.into()));
        Ok(is_taken)
    }

    /// Releases the named lease. If that fails, the lease is no longer renewed, and so it expires.
    pub(in crate::store) fn release(&self, name: &str) {
        lock(&self.named).remove(name);
        let sql = "DELETE FROM leases WHERE name = ?1 AND holder = ?2";
        let _ = self.write(|transaction| transaction.execute(sql, params![name, self.node]).map(drop));
    }

    /// Registers a new attempt, and returns the name of its lease.
    pub(in crate::store) fn start_attempt(&self) -> String {
        let attempts = &mut *lock(&self.attempts);
        attempts.started += 1;
        attempts.running.insert(attempts.started);
        format!("{}.{}", self.node, attempts.started)
    }

    /// Ends an attempt's lease. Other nodes learn of it at once if `is_watched` is set, and otherwise at the
    /// next renewal.
    pub(in crate::store) fn end_attempt(&self, name: &str, is_watched: bool) {
        let mut attempts = lock(&self.attempts);
        attempts.has_news |= attempt_of(name).is_some_and(|(_, number)| attempts.running.remove(&number));
        drop(attempts);
        if is_watched {
            self.renew();
        }
    }

    pub(in crate::store) fn holder(&self, name: &str) -> LeaseStatus {
        match attempt_of(name) {
            Some((node, number)) if node == self.node => {
                LeaseStatus::Known(lock(&self.attempts).running.contains(&number))
            }
            Some((node, _)) => LeaseStatus::InRow(node.into()),
            None => LeaseStatus::InRow(name.into()),
        }
    }

    pub(in crate::store) fn select<'a>(&self, row: &'a str) -> Select<'a> {
        let sql = with_times!(
            "SELECT holder FROM leases, times WHERE name = ?1 AND GREATEST(until, started + ?2) >= now"
        );
        Select::new(sql, [row.into(), ValueRef::Integer(self.micros())])
    }

    /// Whether a live row with this `holder` covers the lease called `name`.
    pub(in crate::store) fn covers(holder: &str, name: &str) -> bool {
        attempt_of(name).is_none_or(|(_, number)| {
            let mut numbers = holder.split(' ').filter_map(|number| number.parse::<u64>().ok());
            numbers.next().is_none_or(|started| number > started) || numbers.any(|running| running == number)
        })
    }

    pub(in crate::store) fn renew_within(&self, tx: &Tx<'_>) -> Result<()> {
        // Short-lived processes leave their rows behind. A missing row reads like one that has run out.
        if !self.has_swept.swap(true, Ordering::Relaxed) {
            let sql = with_times!(
                "DELETE FROM leases WHERE name IN (
                     SELECT name FROM leases, times WHERE GREATEST(until, started) + 4 * ?1 < now FOR UPDATE OF leases SKIP LOCKED
                 )"
            );
            tx.defer(sql, params![self.micros()])?;
        }
        let sql = with_times!(
            "INSERT INTO leases (name, holder, until) SELECT ?1, '0', now + ?2 FROM times
             ON CONFLICT (name) DO UPDATE SET until = excluded.until"
        );
        tx.defer(sql, params![self.node, self.micros()])
    }

    /// Renews this node's leases. After a failure, the next periodic renewal tries again.
    fn renew(&self) {
        let is_idle = |attempts: &Attempts| attempts.running.is_empty() && !attempts.has_news;
        if is_idle(&lock(&self.attempts)) && lock(&self.named).is_empty() {
            return;
        }
        // Read the lists only while holding the single connection, so that an older list never overwrites a
        // newer one.
        let renewed = self.write(|transaction| {
            let names = lock(&self.named).iter().map(String::as_str).collect::<Vec<_>>().join(" ");
            let sql = with_times!(
                "UPDATE leases SET until = now + ?3 FROM times WHERE holder = ?2 AND name = ANY (string_to_array(?1, ' '))"
            );
            transaction.defer(sql, params![names, self.node, self.micros()]);

            let attempts = &mut *lock(&self.attempts);
            if !is_idle(attempts) {
                let numbers = [&attempts.started].into_iter().chain(&attempts.running).map(u64::to_string);
                let sql = with_times!(
                    "INSERT INTO leases (name, holder, until) SELECT ?1, ?2, now + ?3 FROM times
                     ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, until = excluded.until"
                );
                transaction.defer(sql, params![self.node, numbers.collect::<Vec<_>>().join(" "), self.micros()]);
                attempts.has_news = false;
            }
            Ok(())
        });
        lock(&self.attempts).has_news |= renewed.is_err();
    }

    fn micros(&self) -> i64 {
        i64::try_from(self.postgres.server.settings.lease.as_micros()).unwrap_or(i64::MAX).min(i64::MAX / 8)
    }

    /// Runs `work` with an asynchronous commit. A lease matters only once a later commit has made it durable,
    /// so it need not wait for the disk.
    fn write(&self, work: impl FnOnce(&Transaction<'_>) -> Result<()>) -> Result<()> {
        let postgres = &self.postgres;
        let timeout = self.postgres.timeout();
        let begin =
            postgres.begin("ISOLATION LEVEL READ COMMITTED", timeout, "SET LOCAL synchronous_commit = off;");
        Transaction::run(postgres, &self.pool, begin, timeout, true, work)
    }
}

/// The node and the number in the name of an attempt's lease.
fn attempt_of(name: &str) -> Option<(&str, u64)> {
    let (node, number) = name.split_once('.').filter(|(node, _)| node.starts_with("node_"))?;
    Some((node, number.parse().ok()?))
}
