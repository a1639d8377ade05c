//! Tools that run SQL on a SQLite file.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::{Value as Sql, ValueRef};
use rusqlite::{Connection, OpenFlags, Statement, TransactionBehavior};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::sql::{Placeholder, Rows, Shape, SqlSource};
use super::{Outcome, task};
use crate::contract::limits::RESULT_BYTES;
use crate::contract::{ToolError, ToolResult};
use crate::gate::Dispatch;
use crate::regular_file;
use crate::store::Lease;

/// How many SQLite instructions run between checks for cancellation.
const CANCEL_INTERVAL: i32 = 1000;
/// These pragmas are denied. They work even on a read-only file, and affect every connection in the process,
/// including the store's.
const PROCESS_PRAGMAS: [&str; 4] =
    ["hard_heap_limit", "soft_heap_limit", "temp_store_directory", "data_store_directory"];

/// One statement on a SQLite file, in a transaction of its own.
///
/// The result is `{"rows": [...], "truncated": false}`, or for a statement that has no result
/// columns `{"changed": n}`. A statement that fails is rolled back, so it did not happen.
#[derive(Debug, Clone)]
#[must_use]
pub struct SqliteTool {
    path: PathBuf,
    source: SqlSource,
    read_only: bool,
    shape: Shape,
}

impl SqliteTool {
    /// Runs a fixed statement. `:name` is bound to that argument; `@principal`, `@tenant` and
    /// `@idempotency_key` are bound by the gate.
    pub fn statement(path: impl Into<PathBuf>, sql: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            source: SqlSource::Fixed(sql.into()),
            read_only: false,
            shape: Shape::DEFAULT,
        }
    }

    /// Runs whatever statement the model writes in `argument`.
    pub fn any_statement(path: impl Into<PathBuf>, argument: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            source: SqlSource::Argument(argument.into()),
            read_only: false,
            shape: Shape::DEFAULT,
        }
    }

    /// Opens the file read-only, so that SQLite itself refuses to write.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Sets how many rows a result may have, from 1 to 50,000. The default is 1,000.
    pub fn max_rows(self, max_rows: usize) -> Self {
        Self { shape: self.shape.max_rows(max_rows), ..self }
    }

    /// Makes the result one row, as a plain object. With no row or several, the call did not happen.
    pub fn one_row(self, one_row: bool) -> Self {
        Self { shape: self.shape.one_row(one_row), ..self }
    }

    pub(super) fn target(&self) -> String {
        let (SqlSource::Fixed(sql) | SqlSource::Argument(sql)) = &self.source;
        format!("{} {sql}{}", self.path.file_name().unwrap_or_default().display(), self.shape.target())
    }

    pub(super) async fn call(self, dispatch: Dispatch, lease: Arc<Lease>) -> Outcome {
        let cancelled = CancellationToken::new();
        let _cancel_on_drop = cancelled.clone().drop_guard();
        task::blocking(move || (self.transact(&dispatch, cancelled), lease).0).await?
    }

    fn transact(&self, dispatch: &Dispatch, cancelled: CancellationToken) -> Outcome {
        let cannot_open = |cause: &dyn std::fmt::Display| {
            ToolError::did_not_happen(format!("cannot open the database: {cause}"))
        };
        regular_file::check(&self.path).map_err(|error| cannot_open(&error))?;
        let mut connection = self.open(cancelled).map_err(|error| cannot_open(&error))?;
        let behaviour =
            if self.read_only { TransactionBehavior::Deferred } else { TransactionBehavior::Immediate };
        let transaction = connection.transaction_with_behavior(behaviour).map_err(ToolError::never_sent)?;
        let result =
            self.execute(&transaction, dispatch).map_err(|error| ToolError::did_not_happen(error.message))?;
        transaction.commit()?;
        Ok(ToolResult::from(result))
    }

    fn open(&self, cancelled: CancellationToken) -> rusqlite::Result<Connection> {
        let access =
            if self.read_only { OpenFlags::SQLITE_OPEN_READ_ONLY } else { OpenFlags::SQLITE_OPEN_READ_WRITE };
        let mut connection = Connection::open_with_flags(&self.path, access)?;
        connection.busy_timeout(Duration::from_secs(5))?;
        // ATTACH and VACUUM INTO would reach other files, the store among them.
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, RESULT_BYTES as i32)?;
        connection.progress_handler(CANCEL_INTERVAL, Some(move || cancelled.is_cancelled()))?;
        connection.authorizer(Some(keep_to_this_file))?;
        Ok(connection)
    }

    fn execute(&self, connection: &Connection, dispatch: &Dispatch) -> Result<Value, ToolError> {
        let mut statement = connection.prepare(self.source.sql(dispatch)?)?;
        bind(&mut statement, dispatch)?;
        if statement.column_count() == 0 {
            return self.shape.changed(statement.raw_execute()? as u64);
        }
        let mut rows = Rows::new(self.shape, statement.column_names());
        let mut cursor = statement.raw_query();
        while let Some(row) = cursor.next()? {
            if !rows.push(|index| Ok(to_json(row.get_ref(index)?)))? {
                break;
            }
        }
        rows.finish()
    }
}

fn keep_to_this_file(context: AuthContext<'_>) -> Authorization {
    match context.action {
        AuthAction::Pragma { pragma_name, .. }
            if PROCESS_PRAGMAS.iter().any(|name| name.eq_ignore_ascii_case(pragma_name)) =>
        {
            Authorization::Deny
        }
        _ => Authorization::Allow,
    }
}

fn bind(statement: &mut Statement<'_>, dispatch: &Dispatch) -> Result<(), ToolError> {
    for index in 1..=statement.parameter_count() {
        let placeholder = Placeholder::parse(statement.parameter_name(index).unwrap_or("?"))?;
        statement.raw_bind_parameter(index, to_sql(&placeholder.value(dispatch)))?;
    }
    Ok(())
}

fn to_sql(value: &Value) -> Sql {
    match value {
        Value::Null => Sql::Null,
        Value::Bool(flag) => Sql::Integer((*flag).into()),
        Value::Number(number) => {
            number.as_i64().map(Sql::Integer).or(number.as_f64().map(Sql::Real)).unwrap_or(Sql::Null)
        }
        Value::String(text) => Sql::Text(text.clone()),
        structured => Sql::Text(structured.to_string()),
    }
}

fn to_json(cell: ValueRef<'_>) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(bytes) => String::from_utf8_lossy(bytes).into(),
        ValueRef::Blob(bytes) => format!("x'{}'", hex::encode(bytes)).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_changes_only_with_options_that_are_not_the_defaults() {
        let plain = || SqliteTool::statement("data/a.db", "SELECT 1");
        assert_eq!(plain().max_rows(1000).one_row(false).target(), "a.db SELECT 1");
        assert_eq!(plain().max_rows(5).target(), "a.db SELECT 1 (at most 5 rows)");
        assert_eq!(plain().one_row(true).target(), "a.db SELECT 1 (one row)");
    }
}
