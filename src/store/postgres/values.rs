//! SQLite's value types, which the store is written in, on PostgreSQL's wire.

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

pub(super) fn with_parameters<T>(
    values: &[&dyn Bind],
    send: impl FnOnce(&[&(dyn ToSql + Sync)]) -> Result<T>,
) -> Result<T> {
    let wires: Vec<_> = values.iter().map(|value| Wire(value.bound())).collect();
    send(&wires.iter().map(|wire| wire as _).collect::<Vec<_>>())
}

impl ToSql for Wire<'_> {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Result<IsNull, Mismatch> {
        match (self.0, wanted) {
            (ValueRef::Null, _) => Ok(IsNull::Yes),
            (ValueRef::Integer(number), &Type::INT4) => i32::try_from(number)?.to_sql(wanted, out),
            (ValueRef::Integer(number), &Type::INT8) => number.to_sql(wanted, out),
            (ValueRef::Text(bytes) | ValueRef::Blob(bytes), &Type::TEXT | &Type::BYTEA) => {
                bytes.to_sql(wanted, out)
            }
            (value, _) => Err(format!("{} is not {wanted}", value.data_type()).into()),
        }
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
