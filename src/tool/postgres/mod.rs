//! Tools that run SQL on a PostgreSQL server.

mod arguments;
mod cells;
mod decimal;
mod failure;
#[cfg(all(fuzzing, seamgate_targets))]
#[path = "../../../fuzz/targets/postgres.rs"]
pub(crate) mod fuzzing;
mod placeholders;
mod pool;
mod session;
mod transaction;
mod url;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use self::placeholders::Numbered;
use self::pool::Pool;
use self::transaction::{Plan, Stage};
use self::url::UrlTemplate;

use super::credential::TakesCredential;
use super::secrets::Secrets;
use super::sql::{Shape, SqlSource};
use super::{DEFAULT_TIMEOUT, Outcome};
use crate::contract::{Error, Result, ToolError, ToolResult, json};
use crate::gate::Dispatch;

/// A call gives up at most this long before its timeout. It can then still report that it sent no commit,
/// whereas the timeout would leave the outcome unknown.
const DEADLINE_MARGIN: Duration = Duration::from_millis(100);
/// The longest `statement_timeout` that the server takes.
const LONGEST_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);

/// One statement on a PostgreSQL server, in a transaction of its own.
///
/// The result is that of a [`SqliteTool`](super::SqliteTool). A decimal that a double would round is a
/// string. The transaction is read-only if the tool's [effect](super::Tool::effect) is to read.
///
/// The URL is like a [`PostgresStore`](crate::PostgresStore)'s. `${NAME}`, as a part or the whole of it,
/// is that environment variable, and `${SEAMGATE_CREDENTIAL}` is the call's [`Credential`](super::Credential).
#[derive(Clone)]
#[must_use]
pub struct PostgresTool {
    url: UrlTemplate,
    source: SqlSource,
    shape: Shape,
    pool: Arc<Pool>,
}

impl PostgresTool {
    /// Runs a fixed statement. `:name` is bound to that argument; `@principal`, `@tenant` and
    /// `@idempotency_key` are bound by the gate.
    pub fn statement(url: impl Into<String>, sql: impl Into<String>) -> Result<Self> {
        let sql = sql.into();
        Numbered::new(&sql).map_err(|error| Error::config(error.message))?;
        Self::new(url.into(), SqlSource::Fixed(sql))
    }

    /// Runs whatever query the model writes in `argument`, always in a read-only transaction.
    pub fn any_query(url: impl Into<String>, argument: impl Into<String>) -> Result<Self> {
        Self::new(url.into(), SqlSource::Argument(argument.into()))
    }

    fn new(url: String, source: SqlSource) -> Result<Self> {
        Ok(Self { url: UrlTemplate::new(url)?, source, shape: Shape::DEFAULT, pool: Arc::default() })
    }

    /// Sets how many rows a result may have, from 1 to 50,000. The default is 1,000.
    pub fn max_rows(self, max_rows: usize) -> Self {
        Self { shape: self.shape.max_rows(max_rows), ..self }
    }

    /// Makes the result one row, as a plain object. With no row or several, the call did not happen.
    pub fn one_row(self, one_row: bool) -> Self {
        Self { shape: self.shape.one_row(one_row), ..self }
    }

    pub(super) fn is_fixed(&self) -> bool {
        matches!(self.source, SqlSource::Fixed(_))
    }

    /// Identifies the statement by a digest, since the URL may hold a password and a `ToolSpec` can be
    /// printed.
    pub(super) fn target(&self) -> String {
        let (SqlSource::Fixed(sql) | SqlSource::Argument(sql)) = &self.source;
        let target = json::text(&(self.url.as_str(), self.is_fixed(), sql, self.shape.target()));
        blake3::hash(target.as_bytes()).to_string()
    }

    pub(super) fn takes_credential(&self) -> TakesCredential {
        if self.url.has_credential() { TakesCredential::Always } else { TakesCredential::No }
    }

    pub(super) async fn call(self, dispatch: Dispatch) -> Outcome {
        let mut secrets = Secrets::with_credential(dispatch.credential());
        let url = self.url.expand(&mut secrets)?;
        // Only errors are masked. The server never echoes a password, and masking a port number would corrupt
        // rows.
        self.run(&url, &dispatch).await.map(ToolResult::from).or_else(|error| secrets.scrub(Err(error)))
    }

    async fn run(&self, url: &str, dispatch: &Dispatch) -> Result<Value, ToolError> {
        let timeout = dispatch.grant.timeout.unwrap_or(DEFAULT_TIMEOUT).min(LONGEST_TIMEOUT);
        let plan = Plan {
            deadline: Instant::now() + (timeout - DEADLINE_MARGIN.min(timeout / 10)),
            statement: Numbered::new(self.source.sql(dispatch)?)?,
            dispatch,
            shape: self.shape,
            timeout,
            writes: self.is_fixed() && dispatch.grant.may_write,
            is_fixed: self.is_fixed(),
        };
        let mut idle = plan.in_time("connecting", async { Ok(self.pool.take(url).await) }).await?;
        loop {
            let is_reused = idle.is_some();
            let mut session = match idle.take() {
                Some(session) => session,
                None => plan.in_time("connecting", self.pool.connect(url)).await?,
            };
            let mut stage = Stage::Preparing;
            let outcome = plan.run(&mut session.client, &mut stage).await;
            if Instant::now() >= plan.deadline && outcome.is_err() {
                // Wait for the cancellation, since a CLI command may exit as soon as it has the outcome.
                session.cancel().await;
            } else if outcome.is_err() && is_reused && stage == Stage::Preparing {
                // The server may have closed the connection while it was idle, so retry on a new one.
                continue;
            } else if self.is_fixed() {
                self.pool.keep(url, session);
            } else {
                // Never reuse the connection: no reset undoes all that the model's query can do, such as
                // opening a `dblink`.
                session.close();
            }
            return outcome;
        }
    }
}

/// Leaves out the URL, which may hold a password.
impl std::fmt::Debug for PostgresTool {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("PostgresTool").field("source", &self.source).finish_non_exhaustive()
    }
}
