//! Leases between machines: rows that their holder renews, and that end by the database's clock.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};

use super::{Postgres, Session};
use crate::contract::{Error, Result, lock};
use crate::store::{Bind, new_id, params};

const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";
const STARTED: &str = "(extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint";

pub(in crate::store) struct Registry {
    postgres: Arc<Postgres>,
    holder: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Its own, since leases are taken in the middle of transactions.
    session: Option<Session>,
    held: BTreeSet<String>,
}

impl Registry {
    pub(in crate::store) fn start(postgres: Arc<Postgres>) -> Result<Arc<Self>> {
        let pause = postgres.server.settings.lease / 4;
        let registry = Arc::new(Self { postgres, holder: new_id("node")?, state: Mutex::default() });
        let alive: Weak<Self> = Arc::downgrade(&registry);
        let renew = move || {
            while alive.upgrade().map(|registry| registry.renew()).is_some() {
                std::thread::sleep(pause);
            }
        };
        std::thread::Builder::new().name("seamgate-leases".into()).spawn(renew).map_err(Error::failed)?;
        Ok(registry)
    }

    /// Nobody could renew while the server was down, so a restart gives each lease its time again.
    pub(in crate::store) fn take(&self, name: &str) -> Result<bool> {
        let sql = format!(
            "INSERT INTO leases (name, holder, until) VALUES (?1, ?2, {NOW} + ?3)
             ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, until = excluded.until
             WHERE leases.holder = excluded.holder OR GREATEST(leases.until, {STARTED} + ?3) < {NOW}"
        );
        let mut state = lock(&self.state);
        let taken = self.execute(&mut state, &sql, params![name, self.holder, self.micros()])? > 0;
        state.held.extend(taken.then(|| name.into()));
        Ok(taken)
    }

    /// One that cannot be given up now is no longer renewed, and so ends in time.
    pub(in crate::store) fn release(&self, name: &str) {
        let mut state = lock(&self.state);
        state.held.remove(name);
        let _ = self.execute(
            &mut state,
            "DELETE FROM leases WHERE name = ?1 AND holder = ?2",
            params![name, self.holder],
        );
    }

    /// A failure is tried again at the next beat.
    fn renew(&self) {
        let mut state = lock(&self.state);
        if !state.held.is_empty() {
            let held = state.held.iter().map(String::as_str).collect::<Vec<_>>().join(" ");
            let sql = format!(
                "UPDATE leases SET until = {NOW} + ?3 WHERE holder = ?2 AND name = ANY (string_to_array(?1, ' '))"
            );
            let _ = self.execute(&mut state, &sql, params![held, self.holder, self.micros()]);
        }
    }

    fn micros(&self) -> i64 {
        i64::try_from(self.postgres.server.settings.lease.as_micros()).unwrap_or(i64::MAX / 2)
    }

    fn execute(&self, state: &mut State, sql: &str, values: &[&dyn Bind]) -> Result<usize> {
        let (is_new, server) = (state.session.is_none(), &self.postgres.server);
        let (session, changed) =
            server.first_use(state.session.take(), |session| session.execute(sql, values))?;
        // A lease matters only once a later commit has made it durable, so it need not wait for the disk.
        if is_new {
            session.run("SET synchronous_commit = off")?;
        }
        state.session = Some(session);
        Ok(changed)
    }
}
