//! What the driver's errors mean for a call, and how they are worded.

use tokio_postgres::Error;
use tokio_postgres::error::{Severity, SqlState};

use crate::contract::ToolError;
use crate::store::connection_problem;

/// An error before the commit means that the call did not happen, since the server rolls back.
pub(super) fn before_commit(error: Error) -> ToolError {
    ToolError::did_not_happen(explain(&error))
}

pub(super) fn during_commit(error: Error) -> ToolError {
    // SQLSTATE class 08 is a broken connection. A pooler reports it as a plain error, but the commit may have
    // succeeded.
    let was_refused = error.as_db_error().is_some_and(|refusal| {
        refusal.parsed_severity() == Some(Severity::Error)
            && !refusal.code().code().starts_with("08")
            && *refusal.code() != SqlState::T_R_STATEMENT_COMPLETION_UNKNOWN
    });
    match was_refused {
        true => before_commit(error),
        false => ToolError::unknown(format!("the commit was not confirmed: {}", explain(&error))),
    }
}

/// The server's detail is left out, since it may quote a row that the statement does not return.
pub(super) fn explain(error: &Error) -> String {
    let Some(refusal) = error.as_db_error() else { return connection_problem(error, "the tool's URL") };
    let remedy = match *refusal.code() {
        SqlState::INDETERMINATE_DATATYPE => Some("give that placeholder a type, as in CAST(:name AS text)"),
        SqlState::INVALID_PASSWORD | SqlState::INVALID_CATALOG_NAME => Some("check the tool's URL"),
        _ => refusal.hint(),
    };
    remedy.map_or_else(|| refusal.message().into(), |remedy| format!("{}; {remedy}", refusal.message()))
}
