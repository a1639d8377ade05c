//! JSON values as statement parameters. They are sent as text, which the server parses as the type it needs.

use serde_json::Value;
use tokio_postgres::types::private::BytesMut;
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::contract::json;

#[derive(Debug)]
pub(super) struct Argument(pub Value);

impl ToSql for Argument {
    fn to_sql(
        &self,
        wanted: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        if self.0.is_null() {
            return Ok(IsNull::Yes);
        }
        out.extend_from_slice(text(&self.0, wanted).as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

fn text(value: &Value, wanted: &Type) -> String {
    match (value, wanted.kind()) {
        (_, Kind::Domain(base)) => text(value, base),
        (Value::String(text), _) => text.clone(),
        (Value::Array(items), Kind::Array(element)) => {
            let item = |item: &Value| match item {
                Value::Null => "NULL".into(),
                Value::Array(_) if ![Type::JSON, Type::JSONB].contains(element) => text(item, wanted),
                _ => format!("\"{}\"", text(item, element).replace('\\', "\\\\").replace('"', "\\\"")),
            };
            format!("{{{}}}", items.iter().map(item).collect::<Vec<_>>().join(","))
        }
        // Canonical JSON writes `7.0` as `7`, which an integer column accepts.
        _ => json::canonical(value),
    }
}
