//! One connection, which takes the store's SQL.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::error::Error as _;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::{Client, SimpleQueryMessage, Statement};
use tokio_util::task::AbortOnDropHandle;

use super::connect::wait;
use super::values::with_parameters;
use crate::contract::{Error, Result};
use crate::store::{Bind, Row};

const ROWS_PER_FETCH: usize = 256;
/// For rewriting tables, which takes as long as they are large.
const MAINTENANCE_TIME: Duration = Duration::from_secs(24 * 3600);

type Traffic = AbortOnDropHandle<Result<(), tokio_postgres::Error>>;

pub(in crate::store) struct Session {
    client: Client,
    _traffic: Traffic,
    timeout: Duration,
    prepared: RefCell<HashMap<String, Statement>>,
    /// Whether a statement has failed, after which the server answers `COMMIT` by rolling back.
    failed: Cell<bool>,
    lost: Cell<bool>,
    open_scans: Cell<usize>,
}

impl Session {
    pub(super) fn new(client: Client, traffic: Traffic, timeout: Duration) -> Self {
        let (prepared, failed, lost, open_scans) = Default::default();
        Self { client, _traffic: traffic, timeout, prepared, failed, lost, open_scans }
    }

    pub(super) fn is_lost(&self) -> bool {
        self.lost.get()
    }

    /// Runs `sql`, which starts a transaction, and gives the time after it.
    pub(super) fn begin(&self, sql: &str) -> Result<DateTime<Utc>> {
        let sql = format!("{sql}; SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint");
        let micros =
            self.ask(self.client.simple_query(&sql))?.iter().rev().find_map(|message| match message {
                SimpleQueryMessage::Row(row) => row.try_get(0).ok()??.parse().ok(),
                _ => None,
            });
        micros
            .and_then(DateTime::from_timestamp_micros)
            .ok_or_else(|| Error::failed("PostgreSQL gave no time"))
    }

    /// An error leaves the connection unfit for more.
    pub(super) fn end(&self, commit: bool) -> Result<()> {
        if self.failed.get() {
            return Err(Error::failed("the store failed, and the transaction was rolled back"));
        }
        self.run(if commit { "COMMIT" } else { "ROLLBACK" })
    }

    pub(super) fn run(&self, sql: &str) -> Result<()> {
        self.ask(self.client.batch_execute(sql))
    }

    pub(super) fn maintain(&self, sql: &str) -> Result<()> {
        wait(MAINTENANCE_TIME, self.client.batch_execute(sql))?.map_err(explain)
    }

    /// Text is compared by its bytes, as in SQLite, whatever the database's locale.
    pub(in crate::store) fn define(&self, sql: &str) -> Result<()> {
        let types = [
            (" INTEGER", " BIGINT"),
            (" BLOB", " BYTEA"),
            (" TEXT", " TEXT COLLATE \"C\""),
            (" WITHOUT ROWID", ""),
        ];
        self.maintain(&types.iter().fold(sql.to_owned(), |sql, (ours, theirs)| sql.replace(ours, theirs)))
    }

    pub(in crate::store) fn execute(&self, sql: &str, values: &[&dyn Bind]) -> Result<usize> {
        let statement = self.prepare(sql)?;
        let changed = with_parameters(values, |values| self.ask(self.client.execute(&statement, values)))?;
        Ok(usize::try_from(changed).unwrap_or(usize::MAX))
    }

    /// How many rows there were, or `None` if `visit` had enough of them.
    pub(in crate::store) fn query(
        &self,
        sql: &str,
        values: &[&dyn Bind],
        visit: &mut dyn FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<Option<usize>> {
        self.fetch(&self.prepare(sql)?, values, visit)
    }

    pub(in crate::store) fn scan(
        &self,
        sql: &str,
        values: &[&dyn Bind],
        mut visit: impl FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        let depth = self.open_scans.replace(self.open_scans.get() + 1);
        let mut scan = || {
            self.execute(&format!("DECLARE scan_{depth} NO SCROLL CURSOR FOR {sql}"), values)?;
            // Prepared anew, since its columns are those of the cursor that is open now.
            let next = self.ask(self.client.prepare(&format!("FETCH {ROWS_PER_FETCH} FROM scan_{depth}")))?;
            while self.fetch(&next, &[], &mut visit)? == Some(ROWS_PER_FETCH) {}
            self.run(&format!("CLOSE scan_{depth}"))
        };
        let scanned = scan();
        self.open_scans.set(depth);
        scanned
    }

    fn fetch(
        &self,
        statement: &Statement,
        values: &[&dyn Bind],
        visit: &mut dyn FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<Option<usize>> {
        let rows = with_parameters(values, |values| self.ask(self.client.query(statement, values)))?;
        for row in &rows {
            if !visit(Row::Postgres(row))? {
                return Ok(None);
            }
        }
        Ok(Some(rows.len()))
    }

    fn prepare(&self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.prepared.borrow().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.ask(self.client.prepare(&sql.replace('?', "$")))?;
        self.prepared.borrow_mut().insert(sql.into(), statement.clone());
        Ok(statement)
    }

    fn ask<T>(&self, asking: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        // A little longer than the server waits for a lock, so that its reason is the one given.
        let answer = wait(self.timeout.saturating_add(Duration::from_secs(1)), asking);
        if let Ok(Err(error)) = &answer {
            let goes_on =
                error.as_db_error().is_some_and(|error| error.parsed_severity() == Some(Severity::Error));
            self.lost.set(!goes_on);
        }
        answer.and_then(|answer| answer.map_err(explain)).inspect_err(|_| self.failed.set(true))
    }
}

/// The server's detail is left out, since it may quote a row.
pub(super) fn explain(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        let cause = error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
        let remedy = match cause.contains("TLS") {
            true => {
                "name its CA with `sslrootcert=FILE` in the URL, or on a network that you trust use `sslmode=disable`"
            }
            false => "check that PostgreSQL is running, and `store.url`",
        };
        return Error::failed(format!("the store failed: {cause}; {remedy}"));
    };
    let remedy = match *refusal.code() {
        SqlState::LOCK_NOT_AVAILABLE => "; another process has held the log for too long",
        SqlState::DISK_FULL => "; free some disk space on the server",
        SqlState::INSUFFICIENT_PRIVILEGE => "; let this user create the schema, or own it",
        SqlState::INVALID_PASSWORD | SqlState::INVALID_CATALOG_NAME => "; check `store.url`",
        _ => "",
    };
    Error::failed(format!("the store failed: {}{remedy}", refusal.message()))
}
