//! A tool that gets the URL that it is given.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use reqwest::header::LOCATION;
use serde_json::Value;
use url::{Host, Url};

use super::Outcome;
use super::http::body;
use crate::contract::{Error, Result, ToolError, ToolResult, json};
use crate::facts::url::{Range, normalise, normalise_host, range_of};
use crate::gate::{CallRequest, CallResult, CallStatus, Dispatch};
use crate::net;

/// How the result of a redirect starts. The rest is the target.
const REDIRECT: &str = "REDIRECT to ";
pub(super) const MAX_REDIRECTS: usize = 10;

/// Makes a `GET` request to the URL in an argument.
///
/// One call is one request. A redirect's result is `REDIRECT to <url>`, and the harness follows it
/// with another call, which is judged and logged like the first. Private addresses are refused.
#[derive(Debug, Clone)]
#[must_use]
pub struct FetchTool {
    pub(super) argument: String,
    private_hosts: BTreeSet<String>,
    addresses: BTreeMap<String, IpAddr>,
}

impl FetchTool {
    /// A tool that takes its URL from `argument`.
    pub fn new(argument: impl Into<String>) -> Self {
        Self { argument: argument.into(), private_hosts: BTreeSet::new(), addresses: BTreeMap::new() }
    }

    /// Lets `host` be, or resolve to, an address that is not public.
    pub fn private_host(mut self, host: &str) -> Result<Self> {
        self.private_hosts.insert(configured(host)?);
        Ok(self)
    }

    /// Uses `address` for `host` instead of a DNS lookup. It is still refused if it is private and not
    /// allowed.
    pub fn resolve(mut self, host: &str, address: IpAddr) -> Result<Self> {
        self.addresses.insert(configured(host)?, address);
        Ok(self)
    }

    pub(super) fn target(&self) -> String {
        json::of(&("fetch", &self.argument, &self.private_hosts, &self.addresses)).to_string()
    }

    pub(super) async fn call(self, dispatch: Dispatch) -> Outcome {
        let text = dispatch.args.get(&self.argument).and_then(Value::as_str).unwrap_or_default();
        let (url, has_credentials) = normalise(text).map_err(|problem| {
            ToolError::did_not_happen(format!("`{}` is not a URL: {problem}", self.argument))
        })?;
        if has_credentials || !["http", "https"].contains(&url.scheme()) {
            return Err(ToolError::did_not_happen(
                "only http and https URLs with no credentials are fetched",
            ));
        }
        // The client connects only to the addresses that were checked, which prevents DNS rebinding.
        let client = net::pinned(url.host_str().unwrap_or_default(), &self.addresses_of(&url).await?);
        let response = client.map_err(ToolError::never_sent)?.get(url.clone()).send().await;
        let response = response
            .map_err(|error| ToolError::did_not_happen(format!("no answer: {}", net::cause(error))))?;
        let status = response.status();
        if let Some(location) = response.headers().get(LOCATION).filter(|_| status.is_redirection()) {
            return Ok(match url.join(&String::from_utf8_lossy(location.as_bytes())) {
                Ok(target) => ToolResult::new(format!("{REDIRECT}{target}")),
                Err(error) => ToolResult::error(format!("HTTP {status}, to an invalid URL: {error}")),
            });
        }
        let body = body(response).await?;
        Ok(match status.is_success() {
            true if body.is_empty() || body.starts_with(REDIRECT) => {
                ToolResult::new(format!("HTTP {status}\n{body}"))
            }
            true => ToolResult::new(body),
            false => ToolResult::error(format!("HTTP {status}: {body}")),
        })
    }

    async fn addresses_of(&self, url: &Url) -> Result<Vec<SocketAddr>, ToolError> {
        let name = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        let addresses: Vec<SocketAddr> = match (url.host(), self.addresses.get(name)) {
            (Some(Host::Ipv4(address)), _) => vec![(address, port).into()],
            (Some(Host::Ipv6(address)), _) => vec![(address, port).into()],
            (_, Some(address)) => vec![(*address, port).into()],
            (_, None) => tokio::net::lookup_host((name, port))
                .await
                .map_err(|error| ToolError::did_not_happen(format!("cannot find {name}: {error}")))?
                .collect(),
        };
        if !self.private_hosts.contains(name)
            && addresses.iter().any(|address| range_of(address.ip()) != Range::Public)
        {
            return Err(ToolError::did_not_happen(format!(
                "{name} has a private address, and is not in the tool's `private_hosts`"
            )));
        }
        Ok(addresses)
    }
}

fn configured(host: &str) -> Result<String> {
    let host =
        normalise_host(host).map_err(|problem| Error::config(format!("`{host}` is not a host: {problem}")));
    Ok(host?.to_string())
}

/// Builds the next call if `result` is a redirect that `after_tool` has released.
pub(super) fn follow(argument: &str, request: &CallRequest, result: &CallResult) -> Option<CallRequest> {
    let target = result.message.strip_prefix(REDIRECT).filter(|_| result.status == CallStatus::Done)?;
    let mut args = json::parse(&request.call.arguments).ok()?;
    args.as_object_mut()?.insert(argument.into(), target.into());
    let mut next = request.clone();
    // The id is deterministic, so that a run which paused at this redirect finds its approval after a
    // restart.
    next.id =
        format!("call_{:.20}", blake3::hash(format!("{}/{target}", request.id).as_bytes()).to_hex().as_str());
    next.call.arguments = args.to_string();
    Some(next)
}
