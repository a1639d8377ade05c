//! One transaction. The rest of the store speaks through it, in SQL that both databases take:
//! `?1` for a parameter, and `INTEGER`, `TEXT` and `BLOB` for types. SQLite's value types serve both.

use std::cell::RefCell;

use chrono::{DateTime, Utc};
use rusqlite::types::{FromSql, ValueRef};
use serde::de::DeserializeOwned;

use super::handle::damaged;
use super::{Bind, Store};
use crate::audit::Record;
use crate::contract::Result;

pub(crate) struct Tx<'a> {
    pub(super) link: Link<'a>,
    pub store: &'a Store,
    /// Read once the transaction has begun, so that it follows the order of the log.
    pub now: DateTime<Utc>,
    /// The records that it has added to the log so far.
    pub appended: RefCell<Vec<Record>>,
}

pub(super) enum Link<'a> {
    Sqlite(&'a rusqlite::Connection),
    #[cfg(feature = "postgres")]
    Postgres(&'a super::postgres::Session),
}

impl Tx<'_> {
    /// Runs one statement, and says how many rows it changed.
    pub(super) fn execute(&self, sql: &str, values: &[&dyn Bind]) -> Result<usize> {
        match self.link {
            Link::Sqlite(connection) => Ok(connection.prepare_cached(sql)?.execute(for_sqlite(values))?),
            #[cfg(feature = "postgres")]
            Link::Postgres(session) => session.execute(sql, values),
        }
    }

    /// Runs statements that define tables.
    pub(super) fn define(&self, sql: &str) -> Result<()> {
        match self.link {
            Link::Sqlite(connection) => Ok(connection.execute_batch(sql)?),
            #[cfg(feature = "postgres")]
            Link::Postgres(session) => session.define(sql),
        }
    }

    pub(super) fn tables(&self) -> Result<Vec<String>> {
        let sql = match self.link {
            Link::Sqlite(_) => "SELECT name FROM sqlite_schema WHERE type = 'table'",
            #[cfg(feature = "postgres")]
            Link::Postgres(_) => "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()",
        };
        self.all(sql, &[], |row| row.get(0))
    }

    /// Visits each row in turn, in constant memory, until `visit` returns false.
    pub(super) fn scan(
        &self,
        sql: &str,
        values: &[&dyn Bind],
        visit: impl FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        match self.link {
            Link::Sqlite(_) => self.query(sql, values, visit),
            #[cfg(feature = "postgres")]
            Link::Postgres(session) => session.scan(sql, values, visit),
        }
    }

    /// The same for a few rows, which may all be fetched first.
    fn query(
        &self,
        sql: &str,
        values: &[&dyn Bind],
        mut visit: impl FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        match self.link {
            Link::Sqlite(connection) => {
                let mut statement = connection.prepare_cached(sql)?;
                let mut rows = statement.query(for_sqlite(values))?;
                while let Some(row) = rows.next()?
                    && visit(Row::Sqlite(row))?
                {}
                Ok(())
            }
            #[cfg(feature = "postgres")]
            Link::Postgres(session) => session.query(sql, values, &mut visit).map(drop),
        }
    }

    pub(super) fn all<T>(
        &self,
        sql: &str,
        values: &[&dyn Bind],
        read: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.query(sql, values, |row| {
            found.push(read(row)?);
            Ok(true)
        })?;
        Ok(found)
    }

    pub(super) fn first<T>(
        &self,
        sql: &str,
        values: &[&dyn Bind],
        read: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut found = None;
        self.query(sql, values, |row| {
            found = Some(read(row)?);
            Ok(false)
        })?;
        Ok(found)
    }
}

fn for_sqlite(values: &[&dyn Bind]) -> impl rusqlite::Params {
    rusqlite::params_from_iter(values.iter().map(|value| value.bound()))
}

pub(crate) enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    #[cfg(feature = "postgres")]
    Postgres(&'a tokio_postgres::Row),
}

impl<'a> Row<'a> {
    pub(super) fn value(&self, column: usize) -> Result<ValueRef<'a>> {
        match *self {
            Self::Sqlite(row) => Ok(row.get_ref(column)?),
            #[cfg(feature = "postgres")]
            Self::Postgres(row) => super::postgres::value(row, column),
        }
    }

    pub(super) fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        T::column_result(self.value(column)?).map_err(damaged)
    }

    /// A text or blob column's bytes without a copy, or `None` for NULL.
    pub(super) fn bytes(&self, column: usize) -> Result<Option<&'a [u8]>> {
        self.value(column)?.as_bytes_or_null().map_err(damaged)
    }

    pub(super) fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        serde_json::from_slice(self.bytes(column)?.unwrap_or(b"null")).map_err(damaged)
    }
}
