//! What can go wrong in one exchange with a provider. `Endpoint::explain` turns it into a message.

use serde_json::Value;

#[derive(Debug, PartialEq)]
pub(super) enum Fault {
    /// No response came.
    Unreachable(String),
    /// The response has an error status.
    Status { code: u16, message: String },
    /// The response has a success status, but its body reports an error.
    Reported { message: String, transient: bool },
    /// The request does not fit the model's context.
    Overflow(String),
    /// The provider's content filter refused the request.
    Filtered(String),
    /// The reply has a call of a hosted tool, which the provider runs itself. Holds the item's type.
    Hosted(String),
    /// Nothing came for as long as the read timeout.
    ReadTimeout,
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
    /// Classifies an error object, or plain text, that came inside a successful response.
    pub(super) fn reported(body: &str) -> Self {
        if let Some(fault) = Self::input_fault(body) {
            return fault;
        }
        let value: Value = serde_json::from_str(body).unwrap_or_default();
        let error = value.get("error").unwrap_or(&value);
        let transient = ["type", "code", "status"].iter().filter_map(|key| error.get(key)).any(|kind| {
            let word = kind.as_str().unwrap_or_default();
            let status = kind.as_u64().or_else(|| word.parse().ok());
            status.is_some_and(is_transient)
                || ["overloaded", "rate_limit", "server_error", "api_error"].iter().any(|w| word.contains(w))
        });
        Self::Reported { message: error_text(body), transient }
    }

    /// Classifies a response with an error status.
    pub(super) fn of_status(code: u16, body: &str) -> Self {
        match code {
            413 => Self::Overflow(error_text(body)),
            // A rate limit's message also mentions too many tokens, and must not be taken for an overflow.
            401 | 429 => Self::Status { code, message: error_text(body) },
            _ => Self::input_fault(body).unwrap_or_else(|| Self::Status { code, message: error_text(body) }),
        }
    }

    /// Recognises a context overflow or a content filter by its wording, since only some servers use a code.
    fn input_fault(body: &str) -> Option<Self> {
        const OVERFLOWS: [&str; 10] = [
            "context_length_exceeded",
            "maximum context length",
            "context window",
            "context size",
            "context limit",
            "exceed_context_size",
            "prompt is too long",
            "input is too long",
            "maximum prompt length",
            "exceeds the maximum number of tokens",
        ];
        const FILTERS: [&str; 5] =
            ["content_filter", "content filtering", "content_policy_violation", "bio_policy", "usage policy"];
        // Search only the error: a failed response also repeats the request's instructions, which could
        // match.
        let error =
            serde_json::from_str::<Value>(body).ok().and_then(|body| Some(body.get("error")?.to_string()));
        let error = error.as_deref().unwrap_or(body).to_lowercase();
        let has = |phrases: &[&str]| phrases.iter().any(|phrase| error.contains(phrase));
        match () {
            () if has(&OVERFLOWS) => Some(Self::Overflow(error_text(body))),
            () if has(&FILTERS) => Some(Self::Filtered(error_text(body))),
            () => None,
        }
    }

    /// What the server said, if it refused the request as malformed.
    pub(super) fn complaint(&self) -> Option<&str> {
        match self {
            Self::Status { code: 400 | 422, message } => Some(message),
            _ => None,
        }
    }

    /// Whether the same request might succeed later.
    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::ReadTimeout | Self::Empty => true,
            Self::Status { code, .. } => is_transient(u64::from(*code)),
            Self::Reported { transient, .. } => *transient,
            Self::Overflow(_) | Self::Filtered(_) | Self::Hosted(_) => false,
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

/// Whether a server says that the model has no such setting, rather than that its value is out of range.
pub(super) fn refuses_setting(complaint: &str, name: &str) -> bool {
    let complaint = complaint.to_lowercase();
    let phrases =
        ["support", "deprecated", "not permitted", "not allowed", "may only be", "unknown", "unrecognized"];
    complaint.contains(name) && phrases.iter().any(|phrase| complaint.contains(phrase))
}
