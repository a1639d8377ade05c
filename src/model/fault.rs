//! What can go wrong in one exchange with a provider, before it is put into words.

use serde_json::Value;

#[derive(Debug, PartialEq)]
pub(super) enum Fault {
    /// No response came.
    Unreachable(String),
    /// The response has an error status.
    Status { code: u16, said: String },
    /// The response began well, and then reported an error.
    Reported { said: String, transient: bool },
    /// The response ended before any of the reply.
    Empty,
    /// The response is not in the provider's format. This holds the offending text.
    Unreadable(String),
    /// The response is over `STREAM_BYTES`.
    TooLong,
    /// The reply has over `CALLS_PER_REPLY` calls.
    TooManyCalls,
}

impl Fault {
    /// The fault that an error object, or plain text, inside a successful response describes.
    pub(super) fn reported(body: &str) -> Self {
        let value: Value = serde_json::from_str(body).unwrap_or_default();
        let error = value.get("error").unwrap_or(&value);
        let transient = ["type", "code", "status"].iter().filter_map(|key| error.get(key)).any(|kind| {
            let word = kind.as_str().unwrap_or_default();
            let status = kind.as_u64().or_else(|| word.parse().ok());
            status.is_some_and(is_transient)
                || ["overloaded", "rate_limit", "server_error", "api_error"].iter().any(|w| word.contains(w))
        });
        Self::Reported { said: error_text(body), transient }
    }

    /// What the server said, if it refused the request as malformed.
    pub(super) fn complaint(&self) -> Option<&str> {
        match self {
            Self::Status { code: 400 | 422, said } => Some(said),
            _ => None,
        }
    }

    /// Whether the same request might succeed later.
    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Empty => true,
            Self::Status { code, .. } => is_transient(u64::from(*code)),
            Self::Reported { transient, .. } => *transient,
            Self::Unreadable(_) | Self::TooLong | Self::TooManyCalls => false,
        }
    }
}

fn is_transient(status: u64) -> bool {
    matches!(status, 408 | 409 | 429 | 500..=599)
}

/// The message in an error body, wherever the server put it.
pub(super) fn error_text(body: &str) -> String {
    let Ok(value) = serde_json::from_str::<Value>(body) else { return body.to_owned() };
    let places = ["/error/message", "/0/error/message", "/message", "/error", "/detail", ""];
    let message = places.iter().find_map(|place| value.pointer(place)?.as_str());
    message.map_or_else(|| value.to_string(), str::to_owned)
}
