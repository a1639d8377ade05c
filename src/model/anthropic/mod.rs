//! Anthropic's Messages API, and the servers that imitate it.

mod request;
mod stream;

use std::sync::Mutex;

use async_trait::async_trait;
use serde_json::Value;

use self::request::{Caching, Dialect};
use super::endpoint::{Api, Endpoint, endpoint_settings};
use super::fault::refuses_setting;
use super::reasoning::RejectedReasoning;
use super::{DeltaSink, Model, ModelError, ModelRequest};
use crate::contract::{Reply, lock};

/// The key under which this API keeps its data in an `opaque` value.
const OPAQUE: &str = "anthropic";

/// A model behind Anthropic's Messages API.
///
/// ```
/// let model = seamgate::Anthropic::new("some-model").base_url("http://127.0.0.1:8080").retries(4);
/// ```
#[derive(Debug)]
#[must_use]
pub struct Anthropic {
    endpoint: Endpoint,
    dialect: Mutex<Dialect>,
    refused: RejectedReasoning,
}

impl Anthropic {
    /// The model called `name`, at Anthropic unless [`base_url`](Self::base_url) says otherwise.
    pub fn new(name: impl Into<String>) -> Self {
        let endpoint = Endpoint::new(name.into(), "https://api.anthropic.com");
        Self { endpoint, dialect: Mutex::default(), refused: RejectedReasoning::default() }
    }

    /// The server's URL, with or without `/v1`.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.endpoint.base_url = url.into();
        self
    }

    endpoint_settings!();
}

#[async_trait]
impl Model for Anthropic {
    fn name(&self) -> &str {
        &self.endpoint.model
    }

    async fn reply(&self, request: &ModelRequest<'_>, stream: &DeltaSink<'_>) -> Result<Reply, ModelError> {
        let reply = self.endpoint.reply(self, request, stream).await?;
        Ok(self.refused.mark(request.messages, OPAQUE, reply))
    }
}

impl Api for Anthropic {
    type Assembler = stream::Blocks;

    fn path(base: &str) -> String {
        format!("{}/v1/messages", base.trim_end_matches("/v1/messages").trim_end_matches("/v1"))
    }

    fn headers(key: Option<&str>) -> Vec<(&'static str, String)> {
        let mut headers = vec![("anthropic-version", "2023-06-01".to_owned())];
        headers.extend(key.map(|key| ("x-api-key", key.to_owned())));
        headers
    }

    fn body(&self, request: &ModelRequest<'_>) -> Value {
        let dialect = *lock(&self.dialect);
        request::body(&self.endpoint.model, request, dialect, &self.refused)
    }

    fn adapt(&self, complaint: &str, sent: &Value) {
        let says = |words: &[&str]| words.iter().any(|word| complaint.to_lowercase().contains(word));
        let is_sent = |place: &str, values: &[&str]| {
            sent.pointer(place).is_some_and(|sent| values.iter().any(|value| sent == value))
        };
        let turns = sent.get("messages").and_then(Value::as_array).into_iter().flatten();
        let blocks = turns.filter_map(|turn| turn.get("content")?.as_array()).flatten();
        let thinking: Vec<_> = blocks.filter(|block| request::is_thinking(block)).collect();

        let mut dialect = lock(&self.dialect);
        if says(&["expected `thinking`", "start with a thinking block"]) {
            dialect.needs_thinking_before_calls = true;
        } else if says(&["thinking"])
            && says(&["block", "signature", "conversation", "prefix"])
            && !thinking.is_empty()
        {
            self.refused.add(thinking);
        } else if says(&["cache_control"]) {
            dialect.caching =
                if sent.get("cache_control").is_some() { Caching::OnLastBlock } else { Caching::Off };
        } else if refuses_setting(complaint, "temperature") {
            dialect.refuses_temperature = true;
        } else if is_sent("/thinking/type", &["disabled"]) {
            dialect.always_thinks |= says(&["thinking"]);
        } else if is_sent("/output_config/effort", &["xhigh", "max"]) && says(&["effort"]) {
            dialect.stops_at_high_effort = true;
        } else if is_sent("/thinking/type", &["adaptive"]) {
            dialect.takes_a_budget |= says(&["adaptive", "output_config", "effort"]);
        }
    }
}
