//! One connection, and the pipeline of statements that makes one round trip.

use std::error::Error as _;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, maybe_done};
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::{Client, Row, SimpleQueryMessage};

use super::executor::wait;
use super::values::Parameter;
use crate::contract::Error;

pub(super) struct Connection {
    client: Client,
    /// Drives the connection's I/O. The caller's own thread polls it after all of a pipeline's statements are
    /// queued, so that they are sent in one write.
    traffic: Option<BoxFuture<'static, Result<(), tokio_postgres::Error>>>,
}

pub(super) enum Request {
    /// Statements with no parameters. The reply is the first value of their last row.
    Script(String),
    Query(String, Vec<Parameter>),
    Execute(String, Vec<Parameter>),
}

pub(super) enum Reply {
    LastValue(Option<String>),
    Rows(Vec<Row>),
    Changed(u64),
}

pub(super) enum Failure {
    /// The server refused a statement, and so will roll its transaction back.
    Refused(Error),
    /// The connection broke, and nobody knows how much the server has done.
    Lost(Error),
    /// The server gave no answer in time, and may still be at work.
    Silent(Error),
}

impl Connection {
    pub(super) fn new(
        client: Client,
        traffic: BoxFuture<'static, Result<(), tokio_postgres::Error>>,
    ) -> Self {
        Self { client, traffic: Some(traffic) }
    }

    /// Sends all of `requests` at once, and waits up to `limit` for all their replies.
    pub(super) fn round_trip(
        &mut self,
        requests: &[Request],
        limit: Duration,
    ) -> Result<Vec<Reply>, Failure> {
        let Self { client, traffic } = self;
        let mut replies: Vec<_> =
            requests.iter().map(|request| maybe_done(send(client, request).boxed())).collect();
        let mut broke = None;
        let exchange = poll_fn(|context| {
            // Each request is queued when it is first polled, so the order here is the order on the wire.
            let waiting =
                replies.iter_mut().filter_map(|reply| reply.poll_unpin(context).is_pending().then_some(()));
            if waiting.count() == 0 {
                return Poll::Ready(());
            }
            if let Some(Poll::Ready(ended)) = traffic.as_mut().map(|traffic| traffic.poll_unpin(context)) {
                // Dropping it fails the requests that still wait.
                *traffic = None;
                broke = ended.err();
            }
            Poll::Pending
        });
        wait(limit, exchange).map_err(Failure::Silent)?;
        let replies = replies.iter_mut().filter_map(|reply| Pin::new(reply).take_output());
        replies.collect::<Result<_, _>>().map_err(|error| {
            match error
                .as_db_error()
                .is_some_and(|refusal| refusal.parsed_severity() == Some(Severity::Error))
            {
                true => Failure::Refused(explain(error)),
                false => Failure::Lost(explain(broke.filter(|_| error.is_closed()).unwrap_or(error))),
            }
        })
    }
}

/// Sends one request. Statements are unnamed, so that no prepared statement outlives its request.
async fn send(client: &Client, request: &Request) -> Result<Reply, tokio_postgres::Error> {
    match request {
        Request::Script(sql) => {
            let last = client.simple_query(sql).await?.iter().rev().find_map(|message| match message {
                SimpleQueryMessage::Row(row) => row.try_get(0).ok()?.map(String::from),
                _ => None,
            });
            Ok(Reply::LastValue(last))
        }
        Request::Query(sql, values) => {
            let values: Vec<_> = values.iter().map(Parameter::typed).collect();
            client.query_typed(sql, &values).await.map(Reply::Rows)
        }
        Request::Execute(sql, values) => {
            let values: Vec<_> = values.iter().map(Parameter::typed).collect();
            client.execute_typed(sql, &values).await.map(Reply::Changed)
        }
    }
}

/// The cause and remedy of an error that is not the server's refusal. `url` says where the URL is set.
pub(crate) fn connection_problem(error: &tokio_postgres::Error, url: &str) -> String {
    let cause = error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
    match cause.contains("TLS") {
        true => format!(
            "{cause}; name its CA with `sslrootcert=FILE` in the URL, or on a network that you trust use `sslmode=disable`"
        ),
        false => format!("{cause}; check that PostgreSQL is running, and {url}"),
    }
}

/// Converts a driver error. The server's detail is left out, since it may quote a row.
pub(super) fn explain(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        return Error::outage(format!("the store failed: {}", connection_problem(&error, "`store.url`")));
    };
    let remedy = match *refusal.code() {
        SqlState::LOCK_NOT_AVAILABLE => "; another process has held the log for too long",
        SqlState::DISK_FULL => "; free some disk space on the server",
        SqlState::INSUFFICIENT_PRIVILEGE => "; let this user create the schema, or own it",
        SqlState::INVALID_PASSWORD | SqlState::INVALID_CATALOG_NAME => "; check `store.url`",
        _ => "",
    };
    Error::outage(format!("the store failed: {}{remedy}", refusal.message()))
}
