//! The HTTP exchange that both providers share: sending, retrying and explaining failure.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use url::Url;

use super::decode::{Assembler, Decoder};
use super::echo::estimated_usage;
use super::fault::{Fault, error_text};
use super::retry::{Advice, LONGEST_WAIT, backoff};
use super::{Delta, DeltaSink, ModelError, ModelRequest};
use crate::contract::Reply;
use crate::contract::limits::{CALLS_PER_REPLY, STREAM_BYTES};
use crate::contract::text::{clipped, printable};
use crate::net;

const ERROR_BODY_BYTES: usize = 64 * 1024;
const QUOTED_CHARS: usize = 400;

/// What differs between provider APIs.
pub(super) trait Api: Sync {
    type Assembler: Assembler;

    /// The path to post to, given the base URL's, which has no trailing slash.
    fn path(base: &str) -> String;

    fn headers(key: Option<&str>) -> Vec<(&'static str, String)>;

    fn body(&self, request: &ModelRequest<'_>) -> Value;

    /// Learns from a refusal that this server spells some setting another way.
    fn adapt(&self, complaint: &str);
}

/// Where a model is, and how to ask for it.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) model: String,
    pub(super) base_url: String,
    pub(super) retries: u32,
    key: Option<String>,
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Endpoint").field("model", &self.model).finish_non_exhaustive()
    }
}

impl Endpoint {
    pub(super) fn new(model: String, base_url: &str) -> Self {
        Self { model, base_url: base_url.into(), retries: 2, key: None }
    }

    pub(super) fn set_key(&mut self, key: &str) {
        self.key = Some(key.trim().to_owned()).filter(|key| !key.is_empty());
    }

    pub(super) async fn reply<A: Api>(
        &self,
        api: &A,
        request: &ModelRequest<'_>,
        stream: &DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let client = net::client().map_err(|error| ModelError::new(error.to_string()))?;
        let (url, headers) = (self.url::<A>()?, self.headers::<A>()?);
        let streamed = AtomicBool::new(false);
        let sink = |delta: Delta<'_>| {
            streamed.store(true, Ordering::Relaxed);
            stream(delta);
        };
        let mut retries = 0;
        loop {
            // What has been shown cannot be taken back, so a second answer must not follow it.
            let may_retry = || retries < self.retries && !streamed.load(Ordering::Relaxed);
            let body = api.body(request);
            let post = client.post(url.clone()).headers(headers.clone()).body(body.to_string());
            let outcome = match send(post).await {
                Ok(response) => {
                    receive::<A::Assembler>(response, &sink, may_retry).await.map_err(without_advice)
                }
                Err(failure) => Err(failure),
            };
            let (fault, advice) = match outcome {
                Ok(reply) => return Ok(with_usage(reply, request)),
                Err(failure) => failure,
            };
            if let Some(complaint) = fault.complaint() {
                // Each adaptation is one-way, so this repeats a bounded number of times.
                api.adapt(complaint);
                if api.body(request) != body {
                    continue;
                }
            }
            let wait = advice.wait.unwrap_or_else(|| backoff(retries));
            if !(may_retry() && advice.should_retry.unwrap_or(fault.is_transient()) && wait <= LONGEST_WAIT) {
                return Err(self.explain(&url, &fault, &advice, retries));
            }
            tokio::time::sleep(wait).await;
            retries += 1;
        }
    }

    fn url<A: Api>(&self) -> Result<Url, ModelError> {
        let parsed = Url::parse(&self.base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = parsed.ok_or_else(|| {
            ModelError::new(
                "the model's `base_url` is not an HTTP URL; write it like http://127.0.0.1:8080/v1",
            )
        })?;
        url.set_path(&A::path(url.path().trim_end_matches('/')));
        Ok(url)
    }

    fn headers<A: Api>(&self) -> Result<HeaderMap, ModelError> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for (name, value) in A::headers(self.key.as_deref()) {
            let mut value = HeaderValue::from_str(&value).map_err(|_| {
                ModelError::new("the API key holds a line break or control character; copy it again")
            })?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }

    fn explain(&self, url: &Url, fault: &Fault, advice: &Advice, retries: u32) -> ModelError {
        let problem = match fault {
            Fault::Unreachable(cause) => {
                format!("cannot be reached: {}; check that it is running, and `base_url`", self.quote(cause))
            }
            Fault::Status { code, said } => {
                format!("answered {code}: {}; {}", self.quote(said), self.remedy(*code, said))
            }
            Fault::Reported { said, .. } => format!("reported an error: {}", self.quote(said)),
            Fault::Empty => {
                "ended its response with no reply; check its log, `provider` and `base_url`".into()
            }
            Fault::Unreadable(text) => {
                format!(
                    "sent something that is not a reply: {}; check `provider` and `base_url`",
                    self.quote(text)
                )
            }
            Fault::TooLong => {
                format!("sent over {STREAM_BYTES} bytes for one reply; set `max_output_tokens`")
            }
            Fault::TooManyCalls => {
                format!("asked for over {CALLS_PER_REPLY} tool calls in one reply; split the task")
            }
        };
        // The user name, password and query are left out, since any of them may be a credential.
        let mut message = format!(
            "the model server at {}{} {problem}",
            url.origin().ascii_serialization(),
            self.quote(url.path())
        );
        if let Some(wait) = advice.wait.filter(|wait| *wait > LONGEST_WAIT) {
            message += &format!(" (it asks for a wait of {} s)", wait.as_secs());
        }
        if retries > 0 {
            message += &format!(" (tried {} times)", u64::from(retries) + 1);
        }
        ModelError::new(message)
    }

    fn remedy(&self, code: u16, said: &str) -> String {
        let model = &self.model;
        match code {
            300..=399 => "redirects are not followed, so set `base_url` to the final address".into(),
            401 | 403 if self.key.is_none() => {
                "no API key was sent; name its variable in `api_key_env`".into()
            }
            401 | 403 => format!("check that the API key (`api_key_env`) is right and may use `{model}`"),
            404 if said.to_lowercase().contains("model") => format!("check the model's `name`, `{model}`"),
            404 | 405 => "check `provider` and `base_url`, which usually ends in /v1".into(),
            402 | 429 => "check the account's quota, or try again later".into(),
            408 | 409 | 500.. => "try again later".into(),
            _ => format!(
                "check the model's `name`, `{model}`, and that it supports these settings and this much input"
            ),
        }
    }

    /// Someone else's words, on one line. The key goes before the cut, which could leave half of it.
    fn quote(&self, text: &str) -> String {
        let text = self.key.as_ref().map_or_else(|| text.to_owned(), |key| text.replace(key, "[key]"));
        let text = clipped(text.trim().trim_end_matches('.'), QUOTED_CHARS);
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if line.is_empty() { "no explanation".into() } else { printable(&line) }
    }
}

fn without_advice(fault: Fault) -> (Fault, Advice) {
    (fault, Advice::default())
}

async fn send(post: RequestBuilder) -> Result<Response, (Fault, Advice)> {
    let mut response =
        post.send().await.map_err(|error| without_advice(Fault::Unreachable(net::cause(error))))?;
    if response.status().is_success() {
        return Ok(response);
    }
    let advice = Advice::read(response.headers(), crate::store::system_time());
    let mut body = Vec::new();
    while body.len() < ERROR_BODY_BYTES
        && let Ok(Some(bytes)) = response.chunk().await
    {
        body.extend_from_slice(&bytes);
    }
    let said = error_text(&String::from_utf8_lossy(&body));
    Err((Fault::Status { code: response.status().as_u16(), said }, advice))
}

async fn receive<A: Assembler>(
    mut response: Response,
    sink: &DeltaSink<'_>,
    may_retry: impl Fn() -> bool,
) -> Result<Reply, Fault> {
    let mut decoder = Decoder::<A>::default();
    while !decoder.has_ended() {
        match response.chunk().await {
            Ok(Some(bytes)) => decoder.feed(&bytes, sink)?,
            Ok(None) => break,
            Err(error) => {
                return match decoder.finish(sink) {
                    Ok(reply) if !reply.truncated || !may_retry() => Ok(reply),
                    Err(fault @ Fault::Reported { .. }) => Err(fault),
                    _ => Err(Fault::Unreachable(net::cause(error))),
                };
            }
        }
    }
    decoder.finish(sink)
}

/// Estimates what the server did not count, so that no reply looks free.
fn with_usage(mut reply: Reply, request: &ModelRequest<'_>) -> Reply {
    let estimate = estimated_usage(request, &reply);
    if reply.usage.input_tokens == 0 {
        reply.usage.input_tokens = estimate.input_tokens;
    }
    if reply.usage.output_tokens == 0 {
        reply.usage.output_tokens = estimate.output_tokens;
    }
    reply
}
