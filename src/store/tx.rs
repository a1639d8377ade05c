//! One transaction. The rest of the store speaks through it, in SQL that both databases take:
//! `?1` for a parameter, and `INTEGER`, `TEXT` and `BLOB` for types. SQLite's value types serve both.
//!
//! On PostgreSQL, [`Tx::select_each`] takes one round trip however many rows it looks up, and
//! [`Tx::insert`] and [`Tx::defer`] take none: they are sent with the next query, or with the commit.

use std::cell::{Cell, RefCell};

use chrono::{DateTime, Utc};
use rusqlite::types::{FromSql, Type, ValueRef};
use serde::de::DeserializeOwned;

use super::handle::damaged;
use super::{Bind, Head, Store};
use crate::contract::Result;

pub(crate) struct Tx<'a> {
    pub(super) driver: Driver<'a>,
    pub store: &'a Store,
    /// The time. In a write, it is read once the lock is held, so that it follows the order of the log.
    pub now: DateTime<Utc>,
    /// In a write, the end of the log with the records that have been added so far.
    pub(super) head: RefCell<Option<Head>>,
    pub(super) has_saved_bundle: Cell<bool>,
}

#[derive(Clone, Copy)]
pub(super) enum Driver<'a> {
    Sqlite(&'a rusqlite::Connection),
    #[cfg(feature = "postgres")]
    Postgres(&'a super::postgres::Transaction<'a>),
}

/// A query and its parameters, none of which is null.
pub(super) struct Select<'a> {
    pub sql: &'static str,
    pub values: Vec<ValueRef<'a>>,
}

/// An `INSERT … VALUES (?1, …)` of one row. Consecutive rows go to PostgreSQL as one statement, so no
/// two of them may conflict with each other.
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(super) struct Insert {
    pub sql: &'static str,
    pub types: &'static [Type],
}

impl<'a> Select<'a> {
    pub(super) fn new(sql: &'static str, values: impl IntoIterator<Item = ValueRef<'a>>) -> Self {
        Self { sql, values: values.into_iter().collect() }
    }
}

impl<'a> Tx<'a> {
    pub(super) fn new(driver: Driver<'a>, store: &'a Store) -> Self {
        Self { driver, store, now: store.now(), head: RefCell::default(), has_saved_bundle: Cell::default() }
    }

    /// Runs one statement, and says how many rows it changed.
    pub(super) fn execute(&self, sql: &str, values: &[&dyn Bind]) -> Result<usize> {
        match self.driver {
            Driver::Sqlite(connection) => Ok(connection.prepare_cached(sql)?.execute(for_sqlite(values))?),
            #[cfg(feature = "postgres")]
            Driver::Postgres(transaction) => transaction.execute(sql, values),
        }
    }

    /// Runs one statement whose answer is not needed. A failure may be reported by a later one.
    pub(super) fn defer(&self, sql: &str, values: &[&dyn Bind]) -> Result<()> {
        match self.driver {
            Driver::Sqlite(_) => self.execute(sql, values).map(drop),
            #[cfg(feature = "postgres")]
            Driver::Postgres(transaction) => {
                transaction.defer(sql, values);
                Ok(())
            }
        }
    }

    /// Inserts one row. A failure may be reported by a later statement.
    pub(super) fn insert(&self, insert: &'static Insert, values: &[&dyn Bind]) -> Result<()> {
        match self.driver {
            Driver::Sqlite(_) => self.execute(insert.sql, values).map(drop),
            #[cfg(feature = "postgres")]
            Driver::Postgres(transaction) => {
                transaction.insert(insert, values);
                Ok(())
            }
        }
    }

    /// Visits the rows of each query, with the query's index. The queries come in no set order.
    pub(super) fn select_each(
        &self,
        selects: &[Select<'_>],
        visit: &mut dyn FnMut(usize, Row<'_>) -> Result<()>,
    ) -> Result<()> {
        match self.driver {
            Driver::Sqlite(connection) => selects.iter().enumerate().try_for_each(|(index, select)| {
                let mut statement = connection.prepare_cached(select.sql)?;
                let mut rows = statement.query(rusqlite::params_from_iter(select.values.iter().copied()))?;
                while let Some(row) = rows.next()? {
                    visit(index, Row::Sqlite(row))?;
                }
                Ok(())
            }),
            #[cfg(feature = "postgres")]
            Driver::Postgres(transaction) => transaction.select_each(selects, visit),
        }
    }

    /// Runs statements that define tables.
    pub(super) fn define(&self, sql: &str) -> Result<()> {
        match self.driver {
            Driver::Sqlite(connection) => Ok(connection.execute_batch(sql)?),
            #[cfg(feature = "postgres")]
            Driver::Postgres(transaction) => transaction.define(sql),
        }
    }

    pub(super) fn tables(&self) -> Result<Vec<String>> {
        let sql = match self.driver {
            Driver::Sqlite(_) => "SELECT name FROM sqlite_schema WHERE type = 'table'",
            #[cfg(feature = "postgres")]
            Driver::Postgres(_) => {
                "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()"
            }
        };
        self.all(sql, &[], |row| row.get(0))
    }

    /// Visits each row in turn, in constant memory, until `visit` returns false.
    pub(super) fn scan(
        &self,
        sql: &str,
        values: &[&dyn Bind],
        mut visit: impl FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        match self.driver {
            Driver::Sqlite(_) => self.query(sql, values, &mut visit),
            #[cfg(feature = "postgres")]
            Driver::Postgres(transaction) => transaction.scan(sql, values, &mut visit),
        }
    }

    /// Like [`Self::scan`], for a few rows, which may all be fetched first.
    fn query(
        &self,
        sql: &str,
        values: &[&dyn Bind],
        visit: &mut dyn FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        match self.driver {
            Driver::Sqlite(connection) => {
                let mut statement = connection.prepare_cached(sql)?;
                let mut rows = statement.query(for_sqlite(values))?;
                while let Some(row) = rows.next()?
                    && visit(Row::Sqlite(row))?
                {}
                Ok(())
            }
            #[cfg(feature = "postgres")]
            Driver::Postgres(transaction) => transaction.query(sql, values, visit).map(drop),
        }
    }

    pub(super) fn all<T>(
        &self,
        sql: &str,
        values: &[&dyn Bind],
        read: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.query(sql, values, &mut |row| {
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
        self.query(sql, values, &mut |row| {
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
