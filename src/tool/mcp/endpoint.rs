//! The HTTP client for a remote server. It adds OAuth tokens, and distinguishes a request that the server
//! refused from one that it may have run.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::stream::BoxStream;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::ClientJsonRpcMessage;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::{Error as SseError, Sse};

use super::oauth::OAuth;

type Headers = HashMap<HeaderName, HeaderValue>;
type Failure = StreamableHttpError<EndpointError>;

#[derive(Clone)]
pub(super) struct Endpoint {
    client: reqwest::Client,
    oauth: Option<Arc<OAuth>>,
    /// Set once the server has redirected its URL, as many do to add or drop a trailing slash.
    toggles_trailing_slash: Arc<AtomicBool>,
}

/// Why a server did not start on a request.
#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it has forgotten the session")]
    SessionExpired,
    #[error("it refused the credentials (HTTP 401)")]
    Unauthenticated,
    #[error("it does not let these credentials do that (HTTP 403)")]
    Forbidden,
    #[error("it has had too many requests (HTTP 429); try again later")]
    Busy,
    #[error("it redirects to another address, which is not followed; give that address as `url`")]
    Redirected,
    #[error("{0}")]
    NotSent(String),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum EndpointError {
    #[error(transparent)]
    Refused(Refusal),
    #[error("{0}")]
    Other(#[source] Box<StreamableHttpError<reqwest::Error>>),
}

impl Refusal {
    /// Classifies the error of a POST. Do not use it for a later stream, whose request has already run.
    fn of(error: &StreamableHttpError<reqwest::Error>) -> Option<Self> {
        let status = match error {
            StreamableHttpError::SessionExpired => return Some(Self::SessionExpired),
            StreamableHttpError::Client(error) if error.is_connect() => {
                let cause =
                    std::iter::successors(std::error::Error::source(error), |&cause| cause.source()).last();
                return Some(Self::NotSent(cause.map_or("it cannot be reached".into(), ToString::to_string)));
            }
            StreamableHttpError::AuthRequired(_) => 401,
            StreamableHttpError::InsufficientScope(_) => 403,
            StreamableHttpError::HttpStatus(error) => error.status,
            StreamableHttpError::UnexpectedServerResponse(text) => {
                text.strip_prefix("HTTP ")?.get(..3)?.parse().ok()?
            }
            _ => return None,
        };
        match status {
            307 | 308 => Some(Self::Redirected),
            401 => Some(Self::Unauthenticated),
            403 => Some(Self::Forbidden),
            429 => Some(Self::Busy),
            _ => None,
        }
    }
}

/// Wraps an error for rmcp. The three variants that rmcp acts on are kept as they are.
fn wrap_error(error: StreamableHttpError<reqwest::Error>) -> Failure {
    match error {
        StreamableHttpError::ServerDoesNotSupportSse => StreamableHttpError::ServerDoesNotSupportSse,
        StreamableHttpError::ServerDoesNotSupportDeleteSession => {
            StreamableHttpError::ServerDoesNotSupportDeleteSession
        }
        StreamableHttpError::SessionExpired => StreamableHttpError::SessionExpired,
        other => StreamableHttpError::Client(EndpointError::Other(other.into())),
    }
}

fn refused(refusal: Refusal) -> Failure {
    StreamableHttpError::Client(EndpointError::Refused(refusal))
}

impl Endpoint {
    pub(super) fn new(client: reqwest::Client, oauth: Option<Arc<OAuth>>) -> Self {
        Self { client, oauth, toggles_trailing_slash: Arc::default() }
    }

    /// Gets the token to send, if OAuth is used. `rejected` is a token that the server has just refused.
    async fn token(&self, rejected: Option<&str>) -> Result<Option<String>, Failure> {
        let Some(oauth) = &self.oauth else { return Ok(None) };
        oauth.token(rejected).await.map(Some).map_err(|why| refused(Refusal::NotSent(why)))
    }

    fn address(&self, url: &Arc<str>) -> Arc<str> {
        if !self.toggles_trailing_slash.load(Ordering::Relaxed) {
            return Arc::clone(url);
        }
        let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        path.strip_suffix('/')
            .map_or_else(|| format!("{path}/{query}"), |path| format!("{path}{query}"))
            .into()
    }
}

impl StreamableHttpClient for Endpoint {
    type Error = EndpointError;

    async fn post_message(
        &self,
        url: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        let mut token = self.token(None).await?;
        let mut may_renew = self.oauth.is_some();
        loop {
            let sent = self.client.post_message(
                self.address(&url),
                message.clone(),
                session.clone(),
                token.clone(),
                headers.clone(),
            );
            let error = match sent.await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            match Refusal::of(&error) {
                Some(Refusal::Unauthenticated) if std::mem::take(&mut may_renew) => {
                    token = self.token(token.as_deref()).await?
                }
                Some(Refusal::Redirected) if !self.toggles_trailing_slash.swap(true, Ordering::Relaxed) => {}
                Some(refusal) => return Err(refused(refusal)),
                None => return Err(wrap_error(error)),
            }
        }
    }

    async fn delete_session(
        &self,
        url: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Failure> {
        let token = self.token(None).await?;
        self.client.delete_session(self.address(&url), session, token, headers).await.map_err(wrap_error)
    }

    async fn get_stream(
        &self,
        url: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<BoxStream<'static, Result<Sse, SseError>>, Failure> {
        let token = self.token(None).await?;
        self.client
            .get_stream(self.address(&url), session, last_event, token, headers)
            .await
            .map_err(wrap_error)
    }
}
