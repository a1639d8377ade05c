//! Rewording the TOML parser's errors in the terms of the configuration file instead of Rust types.

use std::path::Path;

use crate::contract::Error;
use crate::contract::text::did_you_mean;

const WORDS: [(&str, &str); 11] = [
    ("unknown field", "unknown key"),
    ("missing field", "missing key"),
    ("unknown variant", "unknown value"),
    ("expected a sequence", r#"expected a list, like ["a", "b"]"#),
    ("expected a map", "expected a table"),
    ("expected a nonzero u32", "expected a whole number above 0"),
    ("expected a nonzero u64", "expected a whole number above 0"),
    ("expected u16", "expected an exit code or an HTTP status"),
    ("expected u32", "expected a whole number"),
    ("expected usize", "expected a whole number"),
    ("expected f64", "expected a number"),
];

/// Gives the line number and the problem, and suggests the nearest key for an unknown one. It never quotes
/// the line or a string value, because a mistaken key such as `api_key` usually has a secret as its value.
pub(super) fn explain(file: &Path, text: &str, error: &toml::de::Error) -> Error {
    let line = error
        .span()
        .and_then(|span| text.get(..span.start))
        .map_or(1, |before| before.matches('\n').count() + 1);
    let mut message = error.message().trim().to_owned();
    if let Some((found, expected)) = message.rsplit_once(", expected ") {
        let found = if found.starts_with("invalid type: string") { "invalid type: string" } else { found };
        let expected = if expected.starts_with("struct ") { "a table" } else { expected };
        message = format!("{found}, expected {expected}");
    }
    let message = WORDS.iter().fold(message, |message, (rust, plain)| message.replace(rust, plain));
    let mut quoted = message.split('`').skip(1).step_by(2);
    let hint = match quoted.next() {
        Some("api_key") if message.contains("`api_key_env`") => {
            "; keep the key in an environment variable, and name that in `api_key_env`".into()
        }
        Some("client_secret") if message.contains("`client_secret_env`") => {
            "; keep the secret in an environment variable, and name that in `client_secret_env`".into()
        }
        Some("value" | "token" | "password") if message.contains("`tenants`") => {
            "; a credential is never written here, but comes from `env`, `file` or `command`".into()
        }
        Some(word) if message.starts_with("unknown") => did_you_mean(word, quoted),
        _ => String::new(),
    };
    let message = if hint.is_empty() {
        message.as_str()
    } else {
        message.split(", expected").next().unwrap_or_default()
    };
    Error::config(format!("{}:{line}: {message}{hint}", file.display()))
}
