//! OpenAI's chat completions API, and the servers that imitate it.

mod fragments;
mod request;
mod stream;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use serde_json::Value;

pub(super) use self::request::effort;
use super::endpoint::{Api, Endpoint, endpoint_settings};
use super::fault::refuses_setting;
use super::{DeltaSink, Model, ModelError, ModelRequest};
use crate::contract::Reply;

pub(super) const DEFAULT_URL: &str = "https://api.openai.com/v1";
/// The key under which this API keeps its data in an `opaque` value.
const OPAQUE: &str = "openai";

/// A model behind an OpenAI-compatible chat completions API.
///
/// ```
/// let model = seamgate::OpenAi::new("some-model").base_url("http://127.0.0.1:8080/v1").retries(4);
/// ```
#[derive(Debug)]
#[must_use]
pub struct OpenAi {
    endpoint: Endpoint,
    refuses_max_tokens: AtomicBool,
    refuses_stream_options: AtomicBool,
    refuses_temperature: AtomicBool,
}

impl OpenAi {
    /// The model called `name`, at OpenAI unless [`base_url`](Self::base_url) says otherwise.
    pub fn new(name: impl Into<String>) -> Self {
        let endpoint = Endpoint::new(name.into(), DEFAULT_URL);
        Self {
            endpoint,
            refuses_max_tokens: false.into(),
            refuses_stream_options: false.into(),
            refuses_temperature: false.into(),
        }
    }

    /// The URL that `/chat/completions` is added to. It usually ends in `/v1`.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.endpoint.base_url = url.into();
        self
    }

    endpoint_settings!();
}

#[async_trait]
impl Model for OpenAi {
    fn name(&self) -> &str {
        &self.endpoint.model
    }

    async fn reply(&self, request: &ModelRequest<'_>, stream: &DeltaSink<'_>) -> Result<Reply, ModelError> {
        self.endpoint.reply(self, request, stream).await
    }
}

impl Api for OpenAi {
    type Assembler = stream::Completion;

    fn path(base: &str) -> String {
        format!("{}/chat/completions", base.trim_end_matches("/chat/completions"))
    }

    fn headers(key: Option<&str>) -> Vec<(&'static str, String)> {
        key.map(|key| ("authorization", format!("Bearer {key}"))).into_iter().collect()
    }

    fn body(&self, request: &ModelRequest<'_>) -> Value {
        // Other servers get the older `max_tokens` first. One that does not know the newer name may silently
        // ignore the limit, whereas one that requires the newer name returns an error.
        let newer_limit = self.endpoint.base_url == DEFAULT_URL || self.refuses_max_tokens.load(Relaxed);
        let dialect = request::Dialect {
            limit: if newer_limit { "max_completion_tokens" } else { "max_tokens" },
            asks_for_usage: !self.refuses_stream_options.load(Relaxed),
            takes_temperature: !self.refuses_temperature.load(Relaxed),
        };
        request::body(&self.endpoint.model, request, &dialect)
    }

    fn adapt(&self, complaint: &str, _: &Value) {
        self.refuses_temperature.fetch_or(refuses_setting(complaint, "temperature"), Relaxed);
        let names_both = complaint.contains("max_tokens") && complaint.contains("max_completion_tokens");
        self.refuses_max_tokens.fetch_or(names_both, Relaxed);
        self.refuses_stream_options.fetch_or(complaint.contains("stream_options"), Relaxed);
    }
}
