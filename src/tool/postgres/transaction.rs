//! One call's transaction, from its start to its commit.

use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::try_join;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use tokio_postgres::{Client, Portal, Statement, Transaction};

use super::arguments::Argument;
use super::cells;
use super::failure::{before_commit, during_commit};
use super::placeholders::Numbered;
use crate::contract::ToolError;
use crate::contract::limits::RESULT_BYTES;
use crate::gate::Dispatch;
use crate::tool::sql::{Rows, Shape};

/// How many rows the server is asked for at once.
const BATCH_ROWS: usize = 128;

pub(super) struct Plan<'a> {
    pub statement: Numbered,
    pub dispatch: &'a Dispatch,
    pub shape: Shape,
    pub timeout: Duration,
    /// When to give up on everything that comes before the commit.
    pub deadline: Instant,
    pub writes: bool,
    pub is_fixed: bool,
}

#[derive(PartialEq)]
pub(super) enum Stage {
    /// The statement has not started, so it is safe to retry.
    Preparing,
    Running,
}

impl Plan<'_> {
    pub(super) async fn run(&self, client: &mut Client, stage: &mut Stage) -> Result<Value, ToolError> {
        let work = async {
            let start = client.build_transaction();
            let start = if self.writes { start } else { start.read_only(true) };
            let transaction = start.start().await.map_err(before_commit)?;
            let Numbered { sql, types, .. } = &self.statement;
            let settings = self.settings();
            let prepared =
                try_join(transaction.batch_execute(&settings), transaction.prepare_typed(sql, types));
            let ((), statement) = prepared.await.map_err(before_commit)?;
            *stage = Stage::Running;
            Ok((self.execute(&transaction, &statement).await?, transaction))
        };
        // A transaction that is dropped is rolled back.
        let (result, transaction) = self.in_time("running the statement", work).await?;
        if self.writes {
            transaction.commit().await.map_err(during_commit)?;
        }
        Ok(result)
    }

    /// Runs `work` until the deadline. It must not commit, since a timeout is reported as "did not happen".
    pub(super) async fn in_time<T>(
        &self,
        doing: &str,
        work: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<T, ToolError> {
        timeout_at(self.deadline, work).await.unwrap_or_else(|_| {
            let timeout = humantime::format_duration(self.timeout);
            Err(ToolError::did_not_happen(format!("it timed out after {timeout} while {doing}")))
        })
    }

    /// The SQL that sets up the transaction. A killed process cannot cancel its statement, so the server is
    /// told to check the connection where it can: from version 14, on Linux. The `SELECT` also makes the
    /// server refuse a later `SET TRANSACTION READ WRITE`.
    fn settings(&self) -> String {
        let millis = self.timeout.as_millis().max(1);
        format!(
            "SET LOCAL statement_timeout = {millis};
             SET LOCAL idle_in_transaction_session_timeout = {millis};
             SET LOCAL intervalstyle = iso_8601;
             SELECT set_config('client_connection_check_interval', '1000', true)
             WHERE current_setting('client_connection_check_interval', true) = '0' AND version() LIKE '%linux%'"
        )
    }

    async fn execute(
        &self,
        transaction: &Transaction<'_>,
        statement: &Statement,
    ) -> Result<Value, ToolError> {
        let placeholders = self.statement.placeholders.iter();
        let arguments = placeholders.map(|placeholder| Argument(placeholder.value(self.dispatch)));
        if statement.columns().is_empty() {
            // A read-only transaction still allows `COPY TO`, `DO`, `LOAD` and `PREPARE TRANSACTION`, which
            // return no rows.
            if !self.is_fixed {
                return Err(ToolError::did_not_happen(
                    "this tool is read-only, and runs only a query that returns rows, such as SELECT",
                ));
            }
            let changed = transaction.execute_raw(statement, arguments).await;
            return self.shape.changed(changed.map_err(before_commit)?);
        }
        statement.columns().iter().try_for_each(cells::check_readable)?;
        let portal = transaction.bind_raw(statement, arguments).await.map_err(before_commit)?;
        let mut rows = Rows::new(self.shape, statement.columns().iter().map(|column| column.name()));
        let has_ended = fetch(transaction, &portal, &mut rows).await?;
        let result = rows.finish()?;
        if self.writes && !has_ended {
            // Run the query to its end. It may call a function for each row, and must not be committed half
            // done.
            let rest = transaction.query_portal_raw(&portal, 0).await.map_err(before_commit)?;
            rest.try_for_each(|_| std::future::ready(Ok(()))).await.map_err(before_commit)?;
        }
        Ok(result)
    }
}

/// Fills `rows` from the portal. Returns false if there was no room for all of its rows.
async fn fetch(transaction: &Transaction<'_>, portal: &Portal, rows: &mut Rows) -> Result<bool, ToolError> {
    loop {
        // Asking for one more row than fits shows whether the result is truncated.
        let asked = BATCH_ROWS.min(rows.room() + 1);
        let mut batch = Vec::new();
        let mut bytes = 0;
        {
            let arriving = transaction.query_portal_raw(portal, asked as i32).await;
            let mut arriving = pin!(arriving.map_err(before_commit)?);
            while let Some(row) = arriving.try_next().await.map_err(before_commit)? {
                bytes += row.raw_size_bytes();
                if bytes > RESULT_BYTES {
                    break;
                }
                batch.push(row);
            }
        }
        for mut row in cells::read(transaction, &batch).await? {
            if !rows.push(|index| Ok(row.get_mut(index).map(Value::take).unwrap_or_default()))? {
                return Ok(false);
            }
        }
        if bytes > RESULT_BYTES {
            rows.cut();
            return Ok(false);
        }
        if batch.len() < asked {
            return Ok(true);
        }
    }
}
