//! An answer that is not a success. A denial is no problem: it is a verdict, and comes with 200.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use crate::contract::{Error, ErrorKind, Nuance};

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
    Unavailable,
}

#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Problem {
    pub(super) code: Code,
    pub(super) message: String,
    /// For the operator alone, since it may quote input or name files.
    #[serde(skip)]
    pub detail: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Failure {
    error: Problem,
}

impl Code {
    pub(crate) fn because(self, message: impl ToString) -> Problem {
        Problem { code: self, message: message.to_string(), detail: None }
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
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match (error.nuance(), error.kind()) {
            (Some(Nuance::Missing), _) => Code::NotFound.because(error),
            (Some(Nuance::Conflict), _) => Code::Conflict.because(error),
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
        let code = self.code;
        let mut response = (code.status(), Json(Failure { error: self })).into_response();
        if code == Code::Unauthenticated {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
