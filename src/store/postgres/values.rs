//! Converting between SQLite's value types, which the store's code uses, and PostgreSQL's wire format.

use rusqlite::types::ValueRef;
use tokio_postgres::types::private::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::contract::Result;
use crate::store::Bind;
use crate::store::handle::damaged;

type Mismatch = Box<dyn std::error::Error + Sync + Send>;

#[derive(Debug)]
struct Wire<'a>(ValueRef<'a>);

pub(in crate::store) fn value(row: &tokio_postgres::Row, column: usize) -> Result<ValueRef<'_>> {
    row.try_get(column).map(|Wire(value)| value).map_err(damaged)
}

/// A statement's parameter, kept until its round trip.
pub(super) enum Parameter {
    /// The server works out its type.
    Null(Option<Untyped>),
    Integer(i64),
    Text(String),
    Blob(Vec<u8>),
    Array(Column),
}

/// One column of many rows.
pub(super) enum Column {
    Integers(Vec<Option<i64>>),
    Texts(Vec<Option<String>>),
    Blobs(Vec<Option<Vec<u8>>>),
}

/// A type with no values, so that its `None` is a null for a column of any type.
#[derive(Debug)]
pub(super) enum Untyped {}

impl Parameter {
    pub(super) fn all(values: &[&dyn Bind]) -> Vec<Self> {
        values.iter().map(|value| Self::of(value.bound())).collect()
    }

    pub(super) fn of(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Text(bytes) => Self::Text(text(bytes)),
            ValueRef::Blob(bytes) => Self::Blob(bytes.into()),
            // The store has no column of floating-point numbers.
            ValueRef::Null | ValueRef::Real(_) => Self::Null(None),
        }
    }

    pub(super) fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
        match self {
            Self::Null(null) => (null, Type::UNKNOWN),
            Self::Integer(number) => (number, Type::INT8),
            Self::Text(text) => (text, Type::TEXT),
            Self::Blob(bytes) => (bytes, Type::BYTEA),
            Self::Array(Column::Integers(numbers)) => (numbers, Type::INT8_ARRAY),
            Self::Array(Column::Texts(texts)) => (texts, Type::TEXT_ARRAY),
            Self::Array(Column::Blobs(blobs)) => (blobs, Type::BYTEA_ARRAY),
        }
    }
}

impl Column {
    pub(super) fn new(kind: rusqlite::types::Type) -> Self {
        match kind {
            rusqlite::types::Type::Integer => Self::Integers(Vec::new()),
            rusqlite::types::Type::Blob => Self::Blobs(Vec::new()),
            _ => Self::Texts(Vec::new()),
        }
    }

    pub(super) fn push(&mut self, value: ValueRef<'_>) {
        match self {
            Self::Integers(numbers) => numbers.push(value.as_i64().ok()),
            Self::Texts(texts) => texts.push(value.as_bytes().ok().map(text)),
            Self::Blobs(blobs) => blobs.push(value.as_bytes().ok().map(Vec::from)),
        }
    }
}

/// Converts text for PostgreSQL, replacing each NUL, which it cannot store and which would fail a whole
/// batch. This is safe: JSON escapes NUL and keys are digests, so one can occur only in a displayed name, or
/// in an id that matches nothing anyway.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}")
}

impl ToSql for Untyped {
    fn to_sql(&self, _: &Type, _: &mut BytesMut) -> Result<IsNull, Mismatch> {
        match *self {}
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Wire<'a> {
    fn from_sql(sent: &Type, raw: &'a [u8]) -> Result<Self, Mismatch> {
        Ok(Self(match *sent {
            Type::BOOL => ValueRef::Integer(bool::from_sql(sent, raw)?.into()),
            Type::INT4 => ValueRef::Integer(i32::from_sql(sent, raw)?.into()),
            Type::INT8 => ValueRef::Integer(i64::from_sql(sent, raw)?),
            Type::TEXT => ValueRef::Text(raw),
            Type::BYTEA => ValueRef::Blob(raw),
            _ => return Err(format!("a column of type {sent}").into()),
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Mismatch> {
        Ok(Self(ValueRef::Null))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
