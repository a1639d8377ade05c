//! Anthropic's Messages API, and the servers that imitate it.

mod request;
mod stream;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use serde_json::Value;

use super::endpoint::{Api, Endpoint};
use super::{DeltaSink, Model, ModelError, ModelRequest};
use crate::contract::Reply;

/// The member of an `opaque` value that belongs to this API.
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
    refuses_adaptive_thinking: AtomicBool,
}

impl Anthropic {
    /// The model called `name`, at Anthropic unless [`base_url`](Self::base_url) says otherwise.
    pub fn new(name: impl Into<String>) -> Self {
        let endpoint = Endpoint::new(name.into(), "https://api.anthropic.com");
        Self { endpoint, refuses_adaptive_thinking: false.into() }
    }

    /// The server's URL, with or without `/v1`.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.endpoint.base_url = url.into();
        self
    }

    /// Sends this key with every request. It never appears in an error or in `Debug` output.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.endpoint.set_key(&key.into());
        self
    }

    /// How often to try again after a passing failure. The default is 2.
    pub fn retries(mut self, retries: u32) -> Self {
        self.endpoint.retries = retries;
        self
    }
}

#[async_trait]
impl Model for Anthropic {
    fn name(&self) -> &str {
        &self.endpoint.model
    }

    async fn reply(&self, request: &ModelRequest<'_>, stream: &DeltaSink<'_>) -> Result<Reply, ModelError> {
        self.endpoint.reply(self, request, stream).await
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
        request::body(&self.endpoint.model, request, !self.refuses_adaptive_thinking.load(Relaxed))
    }

    fn adapt(&self, complaint: &str) {
        let refused = ["adaptive", "output_config", "effort"].iter().any(|word| complaint.contains(word));
        self.refuses_adaptive_thinking.fetch_or(refused, Relaxed);
    }
}
