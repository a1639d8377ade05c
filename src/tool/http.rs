//! Tools that make an HTTP request.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Request, Response};
use serde_json::{Map, Value};
use url::Url;

use super::Outcome;
use super::credential::TakesCredential;
use super::secrets::{CREDENTIAL_VARIABLE, Secrets};
use crate::contract::limits::RESULT_BYTES;
use crate::contract::{Error, Result, ToolError, ToolResult, json};
use crate::gate::Dispatch;
use crate::net;

/// One endpoint of an HTTP API.
///
/// `{name}` in the URL's path takes that argument. The others go in the query of a `GET`, `HEAD` or
/// `DELETE`, and otherwise in a JSON body. The request carries `Idempotency-Key`,
/// `Seamgate-Principal` and `Seamgate-Tenant`. Redirects are not followed.
#[derive(Clone)]
#[must_use]
pub struct HttpTool {
    method: Method,
    url: Url,
    headers: BTreeMap<String, String>,
    did_not_happen: Vec<u16>,
}

impl HttpTool {
    /// An endpoint such as `POST` and `https://api.example.com/orders/{order_id}/refunds`.
    pub fn new(method: &str, url: &str) -> Result<Self> {
        let method = method
            .to_uppercase()
            .parse()
            .map_err(|_| Error::config(format!("`{method}` is not an HTTP method")))?;
        if url.contains("${") {
            return Err(Error::config("${NAME} works only in `headers`, because URLs end up in logs"));
        }
        let url = Url::parse(url).map_err(|error| Error::config(format!("the URL is invalid: {error}")))?;
        let outside_path = [url.host_str(), url.query()].into_iter().flatten().any(|part| part.contains('{'));
        if !["http", "https"].contains(&url.scheme()) || outside_path {
            return Err(Error::config(
                "the URL must start with http:// or https://, and may have {arguments} only in its path",
            ));
        }
        Ok(Self { method, url, headers: BTreeMap::new(), did_not_happen: Vec::new() })
    }

    /// Adds a header. `${NAME}` in its value is that environment variable, masked in the response.
    /// `${SEAMGATE_CREDENTIAL}` is the call's [`Credential`](super::Credential).
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Declares a status by which the server says that the request had no effect.
    pub fn did_not_happen(mut self, status: u16) -> Self {
        self.did_not_happen.push(status);
        self
    }

    /// Identifies the endpoint by a digest, since a URL or header may hold a credential and a `ToolSpec` can
    /// be printed.
    pub(super) fn target(&self) -> String {
        let target = json::of(&(self.method.as_str(), self.url.as_str(), &self.headers));
        blake3::hash(target.to_string().as_bytes()).to_string()
    }

    pub(super) fn takes_credential(&self) -> TakesCredential {
        let placeholder = format!("${{{CREDENTIAL_VARIABLE}}}");
        match self.headers.values().any(|value| value.contains(&placeholder)) {
            true => TakesCredential::Always,
            false => TakesCredential::No,
        }
    }

    pub(super) async fn call(self, dispatch: Dispatch) -> Outcome {
        let mut secrets = Secrets::with_credential(dispatch.credential());
        let outcome = match self.request(dispatch, &mut secrets) {
            Ok(request) => self.send(request).await,
            Err(error) => Err(error),
        };
        secrets.scrub(outcome)
    }

    fn request(&self, dispatch: Dispatch, secrets: &mut Secrets) -> Result<Request, ToolError> {
        let mut args = dispatch.args.as_object().cloned().unwrap_or_default();
        let mut url = self.url.clone();
        url.set_path(&fill(self.url.path(), &mut args)?);
        let in_query = [Method::GET, Method::HEAD, Method::DELETE].contains(&self.method);
        for (name, value) in args.iter().filter(|(_, value)| in_query && !value.is_null()) {
            if self.url.query_pairs().any(|(fixed, _)| fixed == **name) {
                return Err(ToolError::did_not_happen(format!(
                    "`{name}` is fixed, and cannot be an argument"
                )));
            }
            for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                url.query_pairs_mut().append_pair(name, &plain(item));
            }
        }
        let mut request = net::client().map_err(ToolError::never_sent)?.request(self.method.clone(), url);
        if !in_query {
            request = request.body(Value::Object(args).to_string());
            if !self.headers.keys().any(|name| CONTENT_TYPE == name.as_str()) {
                request = request.header(CONTENT_TYPE, "application/json");
            }
        }
        for (name, template) in &self.headers {
            let mut value =
                HeaderValue::from_str(secrets.expand(template)?.trim()).map_err(ToolError::never_sent)?;
            value.set_sensitive(true);
            request = request.header(name, value);
        }
        request
            .header("Idempotency-Key", dispatch.idempotency_key)
            .header("Seamgate-Principal", dispatch.principal.id)
            .header("Seamgate-Tenant", dispatch.principal.tenant)
            .build()
            .map_err(|error| {
                ToolError::did_not_happen(format!("the request is invalid: {}", net::cause(error)))
            })
    }

    async fn send(&self, request: Request) -> Outcome {
        let sent = net::client().map_err(ToolError::never_sent)?.execute(request).await;
        let response = sent.map_err(|error| match error.is_connect() {
            true => ToolError::did_not_happen(format!("could not connect: {}", net::cause(error))),
            false => ToolError::unknown(format!("no answer: {}", net::cause(error))),
        })?;
        let status = response.status();
        let body = body(response).await?;
        match status {
            _ if status.is_success() => {
                Ok(ToolResult::new(if body.is_empty() { format!("HTTP {status}") } else { body }))
            }
            _ if self.did_not_happen.contains(&status.as_u16()) => {
                Err(ToolError::did_not_happen(format!("HTTP {status}: {body}")))
            }
            _ => Err(ToolError::unknown(format!("HTTP {status}: {body}"))),
        }
    }
}

/// Leaves out the headers and all of the URL but its host, since they may hold a credential.
impl std::fmt::Debug for HttpTool {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut shown = formatter.debug_struct("HttpTool");
        shown.field("method", &self.method).field("host", &self.url.host_str()).finish_non_exhaustive()
    }
}

pub(super) async fn body(response: Response) -> Result<String, ToolError> {
    let mut chunks = response.bytes_stream();
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.next().await {
        bytes.extend(
            chunk.map_err(|error| {
                ToolError::unknown(format!("the answer was cut off: {}", net::cause(error)))
            })?,
        );
        if bytes.len() > RESULT_BYTES {
            return Err(ToolError::unknown(format!("the answer is larger than {RESULT_BYTES} bytes")));
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Moves arguments into the path's placeholders, whose `{` the URL parser has encoded as `%7B`. Each value is
/// percent-encoded, so that it stays one segment.
fn fill(template: &str, args: &mut Map<String, Value>) -> Result<String, ToolError> {
    let mut path = String::new();
    let mut rest = template;
    while let Some((before, (name, after))) =
        rest.split_once("%7B").and_then(|(before, open)| Some((before, open.split_once("%7D")?)))
    {
        let value = args.remove(name).map(|value| plain(&value)).unwrap_or_default();
        if ["", ".", ".."].contains(&value.as_str()) {
            return Err(ToolError::did_not_happen(format!(
                "`{name}` is part of the URL, so it cannot be missing, empty, `.` or `..`"
            )));
        }
        path.push_str(before);
        path.push_str(
            &url::form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>().replace('+', "%20"),
        );
        rest = after;
    }
    Ok(path + rest)
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
