//! Rows as JSON.
//!
//! The driver requests every value in binary format. Simple types are decoded here. Other values are sent
//! back to the server as parameters of `to_json`, which handles every type, including those of extensions.

use serde_json::Value;
use tokio_postgres::types::private::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};
use tokio_postgres::{Column, Row, Transaction};

use super::decimal::exact_json;
use super::failure::before_commit;
use crate::contract::ToolError;

/// How many values one `to_json` statement converts. The protocol counts parameters in 16 bits.
const VALUES_AT_ONCE: usize = 4096;

type Mismatch = Box<dyn std::error::Error + Sync + Send>;

enum Cell<'a> {
    Read(Value),
    Unread(Binary<'a>),
}

#[derive(Debug)]
struct Binary<'a>(&'a [u8]);

/// Rejects a column of anonymous records. The server can send those, but does not accept them as parameters.
pub(super) fn check_readable(column: &Column) -> Result<(), ToolError> {
    match [Type::RECORD, Type::RECORD_ARRAY].contains(column.type_()) {
        true => Err(ToolError::did_not_happen(format!(
            "the column `{}` is a record with no named type; wrap it in to_json()",
            column.name()
        ))),
        false => Ok(()),
    }
}

pub(super) async fn read(transaction: &Transaction<'_>, rows: &[Row]) -> Result<Vec<Vec<Value>>, ToolError> {
    let mut table: Vec<_> = rows.iter().map(|row| vec![Value::Null; row.len()]).collect();
    let mut unread = Vec::new();
    for (row, values) in rows.iter().zip(&mut table) {
        for (index, (column, value)) in row.columns().iter().zip(values).enumerate() {
            match row.try_get(index).map_err(before_commit)? {
                Some(Cell::Read(read)) => *value = read,
                Some(Cell::Unread(binary)) => unread.push((value, binary, column.type_())),
                None => {}
            }
        }
    }
    for some in unread.chunks_mut(VALUES_AT_ONCE) {
        let calls: Vec<_> = some.iter().zip(1..).map(|((.., sent), number)| to_json(number, sent)).collect();
        let sql = format!("SELECT ARRAY[{}]::pg_catalog.text[]", calls.join(", "));
        let parameters: Vec<(&(dyn ToSql + Sync), Type)> =
            some.iter().map(|(_, binary, sent)| (binary as _, (*sent).clone())).collect();
        let answer = transaction.query_typed_one(&sql, &parameters).await.map_err(before_commit)?;
        let texts: Vec<&str> = answer.try_get(0).map_err(before_commit)?;
        for ((value, ..), text) in some.iter_mut().zip(texts) {
            **value = exact_json(text);
        }
    }
    Ok(table)
}

fn to_json(number: usize, sent: &Type) -> String {
    // Money would be written with the locale's symbol and separators.
    let cast = match *sent {
        Type::MONEY => "::numeric",
        Type::MONEY_ARRAY => "::numeric[]",
        _ => "",
    };
    format!("pg_catalog.to_json(${number}{cast})")
}

impl<'a> FromSql<'a> for Cell<'a> {
    fn from_sql(sent: &Type, raw: &'a [u8]) -> Result<Self, Mismatch> {
        let text = String::from_utf8_lossy;
        Ok(Self::Read(match *sent {
            Type::VOID => Value::Null,
            Type::BOOL => bool::from_sql(sent, raw)?.into(),
            Type::INT2 => i16::from_sql(sent, raw)?.into(),
            Type::INT4 => i32::from_sql(sent, raw)?.into(),
            Type::INT8 => i64::from_sql(sent, raw)?.into(),
            Type::OID => u32::from_sql(sent, raw)?.into(),
            Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::PG_NODE_TREE => text(raw).into(),
            Type::JSON => exact_json(&text(raw)),
            // Its first byte is the version of the format.
            Type::JSONB => exact_json(&text(raw.get(1..).unwrap_or_default())),
            _ if matches!(sent.kind(), Kind::Enum(_)) => text(raw).into(),
            _ => return Ok(Self::Unread(Binary(raw))),
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl ToSql for Binary<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Mismatch> {
        out.extend_from_slice(self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
