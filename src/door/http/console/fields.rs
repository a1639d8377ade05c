//! The fields of query strings and forms.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;
use url::form_urlencoded;

use crate::contract::text::clipped;
use crate::door::http::problem::{ApiResult, Code};

/// The most fields that are parsed. Our own forms have far fewer.
const MOST_FIELDS: usize = 1000;

#[derive(Clone)]
pub(super) struct Fields(BTreeMap<String, String>);

impl Fields {
    /// Parses URL-encoded fields. Browsers send each line break as CRLF, so that is converted to LF.
    pub(super) fn parse(bytes: &[u8]) -> Self {
        let pairs = form_urlencoded::parse(bytes).take(MOST_FIELDS);
        Self(pairs.map(|(name, value)| (name.into(), value.replace("\r\n", "\n"))).collect())
    }

    pub(super) fn sent(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn get(&self, name: &str) -> &str {
        self.sent(name).unwrap_or_default()
    }

    /// The field's trimmed value, or `None` if it is blank or missing.
    pub(super) fn filled(&self, name: &str) -> Option<&str> {
        Some(self.get(name).trim()).filter(|value| !value.is_empty())
    }

    pub(super) fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.get(name).parse().ok()
    }
}

/// Deserialises `fields` as the input of one of the API's routes.
pub(super) fn input<T: DeserializeOwned>(fields: Value) -> ApiResult<T> {
    serde_json::from_value(fields).map_err(|error| Code::BadRequest.because(clipped(&error.to_string(), 300)))
}

pub(super) fn address<'a>(path: &str, query: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}
