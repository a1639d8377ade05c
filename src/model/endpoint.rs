//! The HTTP exchange that all providers share: sending, retrying and explaining failure.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use url::Url;

use super::decode::{Assembler, Decoder};
use super::echo::estimated_usage;
use super::fault::Fault;
use super::retry::{LONGEST_WAIT, RetryHints, backoff};
use super::tools::restore_names;
use super::{Delta, DeltaSink, ModelError, ModelRequest};
use crate::contract::Reply;
use crate::contract::limits::{CALLS_PER_REPLY, STREAM_BYTES};
use crate::contract::text::{clipped, printable};
use crate::net;

const ERROR_BODY_BYTES: usize = 64 * 1024;
const READ_TIMEOUT: Duration = Duration::from_secs(300);
/// Shorter header values, such as versions, are not masked in errors, since they would match ordinary words.
const SHORTEST_SECRET: usize = 8;
const QUOTED_CHARS: usize = 400;

/// What differs between provider APIs.
pub(super) trait Api: Sync {
    type Assembler: Assembler;

    /// The path to post to. `base` is the base URL's path, with no trailing slash.
    fn path(base: &str) -> String;

    fn headers(key: Option<&str>) -> Vec<(&'static str, String)>;

    fn body(&self, request: &ModelRequest<'_>) -> Value;

    /// Adjusts later requests after the server has rejected the body `sent` with the message `complaint`.
    fn adapt(&self, complaint: &str, sent: &Value);
}

/// Defines the builder methods that every provider's model has. The type must have a field `endpoint`.
macro_rules! endpoint_settings {
    () => {
        /// Sends this key with every request. It never appears in an error or in `Debug` output.
        pub fn api_key(mut self, key: impl Into<String>) -> Self {
            self.endpoint.set_key(&key.into());
            self
        }

        /// Sends this header with every request, in place of any usual one of that name. Its value is
        /// kept out of errors too.
        pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
            self.endpoint.headers.push((name.into(), value.into()));
            self
        }

        /// How many times to retry after a transient failure. The default is 2.
        pub fn retries(mut self, retries: u32) -> Self {
            self.endpoint.retries = retries;
            self
        }

        /// How long the server may send nothing. The default is 5 minutes.
        pub fn read_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.endpoint.read_timeout = timeout;
            self
        }
    };
}
pub(super) use endpoint_settings;

/// A model's address, credentials and retry settings.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) model: String,
    pub(super) base_url: String,
    pub(super) retries: u32,
    pub(super) read_timeout: Duration,
    pub(super) headers: Vec<(String, String)>,
    key: Option<String>,
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Endpoint").field("model", &self.model).finish_non_exhaustive()
    }
}

impl Endpoint {
    pub(super) fn new(model: String, base_url: &str) -> Self {
        Self {
            model,
            base_url: base_url.into(),
            retries: 2,
            read_timeout: READ_TIMEOUT,
            headers: Vec::new(),
            key: None,
        }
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
        let url = self.url::<A>()?;
        let headers = self.headers::<A>()?;
        let streamed = AtomicBool::new(false);
        let sink = |delta: Delta<'_>| {
            streamed.store(true, Ordering::Relaxed);
            stream(delta);
        };
        let mut retries = 0;
        loop {
            // Text that has been streamed cannot be taken back, so there is no retry once any has been.
            let may_retry = || retries < self.retries && !streamed.load(Ordering::Relaxed);
            let body = api.body(request);
            let post = client.post(url.clone()).headers(headers.clone()).body(body.to_string());
            let outcome = match send(post, self.read_timeout).await {
                Ok(response) => receive::<A::Assembler>(response, &sink, self.read_timeout, may_retry)
                    .await
                    .map_err(without_hints),
                Err(failure) => Err(failure),
            };
            let (fault, hints) = match outcome {
                Ok(mut reply) => {
                    restore_names(&mut reply, request.tools);
                    return Ok(with_usage(reply, request));
                }
                Err(failure) => failure,
            };
            if let Some(complaint) = fault.complaint() {
                // No adaptation is ever undone, so this repeats a bounded number of times.
                api.adapt(complaint, &body);
                if api.body(request) != body {
                    continue;
                }
            }
            let wait = hints.wait.unwrap_or_else(|| backoff(retries));
            if !(may_retry() && hints.should_retry.unwrap_or(fault.is_transient()) && wait <= LONGEST_WAIT) {
                return Err(self.explain(&url, &fault, &hints, retries));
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
        for (name, value) in &self.headers {
            let malformed = || {
                ModelError::new(format!(
                    "the model's header `{}` has a malformed name or value",
                    printable(&clipped(name, 60))
                ))
            };
            let mut value = HeaderValue::from_str(value.trim()).map_err(|_| malformed())?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name).map_err(|_| malformed())?, value);
        }
        Ok(headers)
    }

    fn explain(&self, url: &Url, fault: &Fault, hints: &RetryHints, retries: u32) -> ModelError {
        let problem = match fault {
            Fault::Unreachable(cause) => {
                format!("cannot be reached: {}; check that it is running, and `base_url`", self.quote(cause))
            }
            Fault::Status { code, message: server_message } => {
                format!(
                    "answered {code}: {}; {}",
                    self.quote(server_message),
                    self.remedy(url, *code, server_message)
                )
            }
            Fault::Reported { message: server_message, .. } => {
                format!("reported an error: {}", self.quote(server_message))
            }
            Fault::Overflow(server_message) => {
                format!(
                    "says that the conversation is too long for the model: {}",
                    self.quote(server_message)
                )
            }
            Fault::Filtered(server_message) => {
                format!("refused the request by its content filter: {}", self.quote(server_message))
            }
            Fault::Hosted(kind) => format!(
                "ran a tool of its own (`{}`), which no policy can judge, so its reply is refused; turn hosted tools off there",
                self.quote(kind)
            ),
            Fault::ReadTimeout => format!(
                "sent nothing for {}; check that it is working, or raise `read_timeout`",
                humantime::format_duration(self.read_timeout)
            ),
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
        if let Some(wait) = hints.wait.filter(|wait| *wait > LONGEST_WAIT) {
            message += &format!(" (it asks for a wait of {} s)", wait.as_secs());
        }
        if retries > 0 {
            message += &format!(" (tried {} times)", u64::from(retries) + 1);
        }
        match fault {
            Fault::Overflow(_) => ModelError::overflow(message),
            Fault::Filtered(_) => ModelError { is_filtered: true, ..ModelError::new(message) },
            _ => ModelError::new(message),
        }
    }

    fn remedy(&self, url: &Url, code: u16, server_message: &str) -> String {
        let model = &self.model;
        match code {
            300..=399 => "redirects are not followed, so set `base_url` to the final address".into(),
            400 | 404 if url.path().ends_with("/chat/completions") && needs_responses(server_message) => {
                format!(r#"`{model}` needs OpenAI's Responses API, so set `provider = "openai-responses"`"#)
            }
            401 | 403 if self.key.is_none() && self.headers.is_empty() => {
                "no API key was sent; name its variable in `api_key_env`".into()
            }
            401 | 403 => format!("check that the API key (`api_key_env`) is right and may use `{model}`"),
            404 if server_message.to_lowercase().contains("model") => {
                format!("check the model's `name`, `{model}`")
            }
            404 | 405 => "check `provider` and `base_url`, which usually ends in /v1".into(),
            402 | 429 => "check the account's quota, or try again later".into(),
            408 | 409 | 500.. => "try again later".into(),
            _ => format!(
                "check the model's `name`, `{model}`, and that it supports these settings and this much input"
            ),
        }
    }

    /// Formats the server's text as one short line. Secrets are masked before it is clipped, since clipping
    /// first could leave half of one unmasked.
    fn quote(&self, text: &str) -> String {
        let in_headers = self.headers.iter().flat_map(|(_, value)| value.split_whitespace());
        let secrets =
            self.key.as_deref().into_iter().chain(in_headers.filter(|word| word.len() >= SHORTEST_SECRET));
        let text = secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[key]"));
        let text = clipped(text.trim().trim_end_matches('.'), QUOTED_CHARS);
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if line.is_empty() { "no explanation".into() } else { printable(&line) }
    }
}

fn without_hints(fault: Fault) -> (Fault, RetryHints) {
    (fault, RetryHints::default())
}

fn needs_responses(server_message: &str) -> bool {
    let server_message = server_message.to_lowercase();
    ["/responses", "responses api", "function tools with reasoning_effort"]
        .iter()
        .any(|phrase| server_message.contains(phrase))
}

/// Waits up to `limit` for the server's response or next chunk.
async fn within<T>(limit: Duration, next: impl Future<Output = reqwest::Result<T>>) -> Result<T, Fault> {
    let next = tokio::time::timeout(limit, next).await.map_err(|_| Fault::ReadTimeout)?;
    next.map_err(|error| Fault::Unreachable(net::cause(error)))
}

async fn send(post: RequestBuilder, read_timeout: Duration) -> Result<Response, (Fault, RetryHints)> {
    let mut response = within(read_timeout, post.send()).await.map_err(without_hints)?;
    if response.status().is_success() {
        return Ok(response);
    }
    let hints = RetryHints::read(response.headers(), crate::store::system_time());
    let mut body = Vec::new();
    while body.len() < ERROR_BODY_BYTES
        && let Ok(Some(bytes)) = within(read_timeout, response.chunk()).await
    {
        body.extend_from_slice(&bytes);
    }
    Err((Fault::of_status(response.status().as_u16(), &String::from_utf8_lossy(&body)), hints))
}

async fn receive<A: Assembler>(
    mut response: Response,
    sink: &DeltaSink<'_>,
    read_timeout: Duration,
    may_retry: impl Fn() -> bool,
) -> Result<Reply, Fault> {
    let mut decoder = Decoder::<A>::default();
    while !decoder.has_ended() {
        match within(read_timeout, response.chunk()).await {
            Ok(Some(bytes)) => decoder.feed(&bytes, sink)?,
            Ok(None) => break,
            Err(broken) => {
                return match decoder.finish(sink) {
                    Ok(reply) if !reply.truncated || (!may_retry() && broken != Fault::ReadTimeout) => {
                        Ok(reply)
                    }
                    Err(fault @ Fault::Reported { .. }) => Err(fault),
                    _ => Err(broken),
                };
            }
        }
    }
    decoder.finish(sink)
}

/// Estimates any usage that the server did not report, so that every reply counts against budgets.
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
