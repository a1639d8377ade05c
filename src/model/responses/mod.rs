//! OpenAI's Responses API, and the servers that imitate it. Nothing is stored at the provider.

mod request;
mod stream;

use std::sync::Mutex;

use async_trait::async_trait;
use serde_json::Value;

use self::request::Dialect;
use super::endpoint::{Api, Endpoint, endpoint_settings};
use super::fault::refuses_setting;
use super::reasoning::RejectedReasoning;
use super::{DeltaSink, Model, ModelError, ModelRequest, OpenAi, openai};
use crate::contract::{Reply, lock};

/// The key under which this API keeps its data in an `opaque` value.
const OPAQUE: &str = "openai-responses";

/// A model behind OpenAI's Responses API.
///
/// ```
/// let model = seamgate::OpenAiResponses::new("some-model").base_url("http://127.0.0.1:8080/v1");
/// ```
#[derive(Debug)]
#[must_use]
pub struct OpenAiResponses {
    endpoint: Endpoint,
    dialect: Mutex<Dialect>,
    refused: RejectedReasoning,
}

impl OpenAiResponses {
    /// The model called `name`, at OpenAI unless [`base_url`](Self::base_url) says otherwise.
    pub fn new(name: impl Into<String>) -> Self {
        let endpoint = Endpoint::new(name.into(), openai::DEFAULT_URL);
        Self { endpoint, dialect: Mutex::default(), refused: RejectedReasoning::default() }
    }

    /// The URL that `/responses` is added to. It usually ends in `/v1`.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.endpoint.base_url = url.into();
        self
    }

    endpoint_settings!();
}

#[async_trait]
impl Model for OpenAiResponses {
    fn name(&self) -> &str {
        &self.endpoint.model
    }

    async fn reply(&self, request: &ModelRequest<'_>, stream: &DeltaSink<'_>) -> Result<Reply, ModelError> {
        let reply = self.endpoint.reply(self, request, stream).await?;
        Ok(self.refused.mark(request.messages, OPAQUE, reply))
    }
}

impl Api for OpenAiResponses {
    type Assembler = stream::Items;

    fn path(base: &str) -> String {
        format!("{}/responses", base.trim_end_matches("/responses"))
    }

    fn headers(key: Option<&str>) -> Vec<(&'static str, String)> {
        OpenAi::headers(key)
    }

    fn body(&self, request: &ModelRequest<'_>) -> Value {
        let dialect = *lock(&self.dialect);
        request::body(&self.endpoint.model, request, dialect, &self.refused)
    }

    fn adapt(&self, complaint: &str, sent: &Value) {
        let says = |words: &[&str]| words.iter().any(|word| complaint.to_lowercase().contains(word));
        let input = sent.get("input").and_then(Value::as_array).into_iter().flatten();
        let reasoning: Vec<_> = input.filter(|item| request::is_reasoning(item)).collect();

        let mut dialect = lock(&self.dialect);
        if says(&["encrypted", "'reasoning'", "rs_"]) && !reasoning.is_empty() {
            self.refused.add(reasoning);
        } else if says(&["encrypted", "include"]) {
            dialect.refuses_include = true;
        } else if says(&["summar"]) {
            dialect.refuses_summary = true;
        } else {
            dialect.refuses_temperature |= refuses_setting(complaint, "temperature");
        }
    }
}
