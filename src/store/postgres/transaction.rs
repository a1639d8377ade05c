//! One transaction, which takes the store's SQL. It sends nothing until it needs an answer, and then
//! sends all that has gathered in one round trip, its `BEGIN` included.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::Postgres;
use super::connection::{Connection, Failure, Reply, Request};
use super::pool::Pool;
use super::values::{Column, Parameter};
use crate::contract::{Error, Result};
use crate::store::tx::{Insert, Select};
use crate::store::{Bind, Row};

const ROWS_PER_FETCH: usize = 256;
/// For rewriting tables, which takes as long as they are large.
const MAINTENANCE_TIME: Duration = Duration::from_secs(24 * 3600);
/// The client waits this much longer than the server waits for a lock, so that the server's error is the one
/// reported.
const GRACE: Duration = Duration::from_secs(1);

pub(in crate::store) struct Transaction<'a> {
    postgres: &'a Postgres,
    /// `None` before the first statement, and after a failure. Dropping the connection rolls back an open
    /// transaction.
    connection: RefCell<Option<Connection>>,
    begin: String,
    /// How long `begin` may wait for the lock.
    lock_wait: Duration,
    /// Whether each round trip is a whole transaction of its own.
    commits_each_trip: bool,
    is_open: Cell<bool>,
    failure: RefCell<Option<Error>>,
    began_at: Cell<Option<DateTime<Utc>>>,
    deferred: RefCell<Vec<Deferred>>,
    open_scans: Cell<usize>,
}

enum Deferred {
    Statement(Request),
    Rows(&'static Insert, Vec<Column>),
}

impl<'a> Transaction<'a> {
    /// Commits what `work` does if it succeeds.
    pub(super) fn run(
        postgres: &'a Postgres,
        pool: &Pool,
        begin: String,
        lock_wait: Duration,
        commits_each_trip: bool,
        work: impl FnOnce(&Transaction<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut loan = pool.lend(lock_wait)?;
        let (is_open, failure, began_at, deferred, open_scans) = Default::default();
        let connection = RefCell::new(loan.connection.take());
        let transaction = Self {
            postgres,
            connection,
            begin,
            lock_wait,
            commits_each_trip,
            is_open,
            failure,
            began_at,
            deferred,
            open_scans,
        };
        let done = work(&transaction);
        let ended = transaction.end(done.is_ok());
        loan.connection = transaction.connection.take();
        done.and(ended)
    }

    fn end(&self, commit: bool) -> Result<()> {
        if !commit {
            self.deferred.take();
        }
        if self.is_open.get() || !self.deferred.borrow().is_empty() {
            self.exchange(
                Vec::new(),
                self.postgres.timeout(),
                Some(if commit { "COMMIT" } else { "ROLLBACK" }),
            )?;
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    /// The server's time once the lock was held.
    pub(in crate::store) fn began_at(&self) -> Result<DateTime<Utc>> {
        self.began_at.get().ok_or_else(|| Error::outage("the store failed: PostgreSQL gave no time"))
    }

    fn ask(&self, requests: Vec<Request>, limit: Duration) -> Result<Vec<Reply>> {
        self.exchange(requests, limit, self.commits_each_trip.then_some("COMMIT"))
    }

    /// One round trip, which gives the replies to `requests`.
    fn exchange(&self, requests: Vec<Request>, limit: Duration, end: Option<&str>) -> Result<Vec<Reply>> {
        self.failure.borrow().clone().map_or(Ok(()), Err)?;
        let begins = !self.is_open.get();
        let mut pipeline = Vec::from_iter(begins.then(|| Request::Script(self.begin.clone())));
        pipeline.extend(self.deferred.take().into_iter().map(Deferred::into_request));
        let asked = pipeline.len()..pipeline.len() + requests.len();
        pipeline.extend(requests.into_iter().chain(end.map(|end| Request::Script(end.into()))));

        let waits_for_lock = begins && limit != MAINTENANCE_TIME;
        let limit = if waits_for_lock { self.lock_wait } else { limit }.saturating_add(GRACE);
        let mut replies = self.send(&pipeline, limit, begins).map_err(|failure| {
            let error = match failure {
                Failure::Lost(cause) | Failure::Silent(cause) if end == Some("COMMIT") => {
                    Error::commit_in_doubt(cause)
                }
                Failure::Lost(cause) | Failure::Silent(cause) | Failure::Refused(cause) => cause,
            };
            self.failure.replace(Some(error.clone()));
            error
        })?;
        self.is_open.set(end.is_none());
        if let (true, Some(Reply::LastValue(Some(micros)))) = (begins, replies.first()) {
            self.began_at.set(micros.parse().ok().and_then(DateTime::from_timestamp_micros));
            self.began_at.get().into_iter().for_each(|now| self.postgres.note_time(now));
        }
        Ok(replies.drain(asked.start.min(replies.len())..asked.end.min(replies.len())).collect())
    }

    /// Sends a pipeline, and reconnects once if the server has closed an idle connection. Only a
    /// transaction's first round trip is sent again, because it either commits nothing or is safe to repeat.
    fn send(&self, pipeline: &[Request], limit: Duration, is_first: bool) -> Result<Vec<Reply>, Failure> {
        let send_on = |mut connection: Connection| {
            let replies = connection.round_trip(pipeline, limit)?;
            self.connection.replace(Some(connection));
            Ok(replies)
        };
        match self.connection.take().map(send_on) {
            Some(Err(Failure::Lost(_))) if is_first => {}
            Some(answer) => return answer,
            None => {}
        }
        send_on(self.postgres.server.connect().map_err(Failure::Refused)?)
    }

    pub(super) fn maintain(&self, sql: &str) -> Result<()> {
        self.ask(vec![Request::Script(sql.into())], MAINTENANCE_TIME).map(drop)
    }

    /// Runs DDL, translating its types for PostgreSQL. Text is compared by its bytes, as in SQLite, whatever
    /// the database's locale.
    pub(in crate::store) fn define(&self, sql: &str) -> Result<()> {
        let types = [(" INTEGER", " BIGINT"), (" BLOB", " BYTEA"), (" TEXT", " TEXT COLLATE \"C\"")];
        self.maintain(&types.iter().fold(sql.to_owned(), |sql, (ours, theirs)| sql.replace(ours, theirs)))
    }

    pub(in crate::store) fn defer(&self, sql: &str, values: &[&dyn Bind]) {
        let request = Request::Execute(sql.replace('?', "$"), Parameter::all(values));
        self.deferred.borrow_mut().push(Deferred::Statement(request));
    }

    pub(in crate::store) fn insert(&self, insert: &'static Insert, values: &[&dyn Bind]) {
        let mut deferred = self.deferred.borrow_mut();
        if !matches!(deferred.last(), Some(Deferred::Rows(last, _)) if last.sql == insert.sql) {
            deferred.push(Deferred::Rows(insert, insert.types.iter().copied().map(Column::new).collect()));
        }
        if let Some(Deferred::Rows(_, columns)) = deferred.last_mut() {
            columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value.bound()));
        }
    }

    pub(in crate::store) fn execute(&self, sql: &str, values: &[&dyn Bind]) -> Result<usize> {
        let request = Request::Execute(sql.replace('?', "$"), Parameter::all(values));
        match self.ask(vec![request], self.postgres.timeout())?.first() {
            Some(Reply::Changed(rows)) => Ok(usize::try_from(*rows).unwrap_or(usize::MAX)),
            _ => Ok(0),
        }
    }

    /// Visits the rows of a query. Returns how many there were, or `None` if `visit` stopped early.
    pub(in crate::store) fn query(
        &self,
        sql: &str,
        values: &[&dyn Bind],
        visit: &mut dyn FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<Option<usize>> {
        let request = Request::Query(sql.replace('?', "$"), Parameter::all(values));
        let Some(Reply::Rows(rows)) = self.ask(vec![request], self.postgres.timeout())?.pop() else {
            return Ok(Some(0));
        };
        for row in &rows {
            if !visit(Row::Postgres(row))? {
                return Ok(None);
            }
        }
        Ok(Some(rows.len()))
    }

    /// The selects that share their SQL become one statement, which joins it to arrays of their parameters.
    pub(in crate::store) fn select_each(
        &self,
        selects: &[Select<'_>],
        visit: &mut dyn FnMut(usize, Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut groups: Vec<(&str, Vec<(usize, &Select<'_>)>)> = Vec::new();
        for (index, select) in selects.iter().enumerate() {
            match groups.iter_mut().find(|(sql, _)| *sql == select.sql) {
                Some((_, members)) => members.push((index, select)),
                None => groups.push((select.sql, vec![(index, select)])),
            }
        }
        if groups.is_empty() {
            return Ok(());
        }
        let requests = groups.iter().map(|(sql, members)| joined(sql, members)).collect();
        for reply in self.ask(requests, self.postgres.timeout())? {
            let Reply::Rows(rows) = reply else { continue };
            for row in &rows {
                let index = Row::Postgres(row).get::<i64>(row.len().saturating_sub(1))?;
                visit(usize::try_from(index).unwrap_or(usize::MAX), Row::Postgres(row))?;
            }
        }
        Ok(())
    }

    pub(in crate::store) fn scan(
        &self,
        sql: &str,
        values: &[&dyn Bind],
        visit: &mut dyn FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        let depth = self.open_scans.replace(self.open_scans.get() + 1);
        self.defer(&format!("DECLARE scan_{depth} NO SCROLL CURSOR FOR {sql}"), values);
        let fetch = format!("FETCH {ROWS_PER_FETCH} FROM scan_{depth}");
        let mut fetched = Ok(Some(ROWS_PER_FETCH));
        while matches!(fetched, Ok(Some(ROWS_PER_FETCH))) {
            fetched = self.query(&fetch, &[], visit);
        }
        self.defer(&format!("CLOSE scan_{depth}"), &[]);
        self.open_scans.set(depth);
        fetched.map(drop)
    }
}

impl Deferred {
    fn into_request(self) -> Request {
        match self {
            Self::Statement(request) => request,
            Self::Rows(insert, columns) => {
                let (into, values) = insert.sql.split_once("VALUES").unwrap_or_default();
                let (places, rest) = values.split_once(')').unwrap_or_default();
                let sql = format!("{into} SELECT * FROM unnest{}){rest}", places.replace('?', "$"));
                Request::Execute(sql, columns.into_iter().map(Parameter::Array).collect())
            }
        }
    }
}

/// One statement for all the `members` of a group. The last column of each row is its select's index.
fn joined(sql: &str, members: &[(usize, &Select<'_>)]) -> Request {
    if let [(index, only)] = members {
        // A single select needs no join. That is much cheaper to plan, which matters because a lone caller
        // pays for planning on every call.
        let sql = format!("SELECT found.*, {index}::bigint FROM ({}) found", sql.replace('?', "$"));
        return Request::Query(sql, only.values.iter().copied().map(Parameter::of).collect());
    }
    let first = members.first().map_or(&[][..], |(_, select)| &select.values);
    let mut columns: Vec<_> = first.iter().map(|value| Column::new(value.data_type())).collect();
    for (_, select) in members {
        columns.iter_mut().zip(&select.values).for_each(|(column, value)| column.push(*value));
    }
    columns.push(Column::Integers(members.iter().map(|(index, _)| i64::try_from(*index).ok()).collect()));
    let list = |prefix: &str| {
        (1..=columns.len()).map(|place| format!("{prefix}{place}")).collect::<Vec<_>>().join(", ")
    };
    // `OFFSET 0` forces one index look-up for each member, even if the planner thinks that the table is
    // small.
    let sql = format!(
        "SELECT found.*, wanted.p{} FROM unnest({}) AS wanted ({}), LATERAL (SELECT * FROM ({}) each_one OFFSET 0) found",
        columns.len(),
        list("$"),
        list("p"),
        sql.replace('?', "wanted.p"),
    );
    Request::Query(sql, columns.into_iter().map(Parameter::Array).collect())
}
