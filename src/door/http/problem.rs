//! Error responses. A denial is not an error: it is a verdict, and has the status 200.

use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use crate::contract::{Error, ErrorDetail, ErrorKind};

pub(super) type ApiResult<T> = Result<T, Problem>;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Code {
    BadRequest,
    Unauthenticated,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    Timeout,
    Conflict,
    TooLarge,
    TooManyRequests,
    Unavailable,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub(crate) struct Problem {
    pub(super) code: Code,
    pub(super) message: String,
    /// For the operator alone, since it may quote input or name files.
    #[serde(skip)]
    pub detail: Option<String>,
    #[serde(skip)]
    wait: Option<Duration>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Failure {
    error: Problem,
}

impl Code {
    pub(crate) fn because(self, message: impl ToString) -> Problem {
        Problem { code: self, message: message.to_string(), detail: None, wait: None }
    }

    pub(super) fn status(self) -> StatusCode {
        match self {
            Self::BadRequest => StatusCode::BAD_REQUEST,
            Self::Unauthenticated => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::Timeout => StatusCode::REQUEST_TIMEOUT,
            Self::Conflict => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooManyRequests => StatusCode::TOO_MANY_REQUESTS,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl Problem {
    /// A 429 response. Use it only if the request has had no effect, because clients will send it again.
    pub(super) fn retry_after(wait: Duration, message: impl ToString) -> Self {
        Self { wait: Some(wait), ..Code::TooManyRequests.because(message) }
    }

    /// The `Retry-After` and `WWW-Authenticate` headers, where they apply.
    pub(super) fn headers(&self) -> HeaderMap {
        let seconds = self.wait.map(|wait| (header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into()));
        let scheme = (header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        seconds.into_iter().chain((self.code == Code::Unauthenticated).then_some(scheme)).collect()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match (error.nuance(), error.kind()) {
            (Some(ErrorDetail::Missing), _) => Code::NotFound.because(error),
            (Some(ErrorDetail::Conflict), _) => Code::Conflict.because(error),
            (None, ErrorKind::Usage) => Code::BadRequest.because(error),
            (None, ErrorKind::Forbidden) => Code::Forbidden.because(error),
            (None, ErrorKind::Config | ErrorKind::Failed) => Self {
                detail: Some(error.to_string()),
                ..Code::Unavailable.because("the server could not do this; its own output says why")
            },
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.code.status(), self.headers(), Json(Failure { error: self })).into_response()
    }
}
