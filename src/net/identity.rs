//! Requests to an identity provider, with limits on time and size. Errors never include the URL.

use std::time::Duration;

use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use url::{Host, Url};

use crate::contract::json;
use crate::contract::limits::JWKS_BYTES;
use crate::net;

const TIMEOUT: Duration = Duration::from_secs(5);

/// Accepts only HTTPS, or HTTP on loopback. Anyone who could alter a provider's responses in transit could
/// impersonate any user.
pub(crate) fn protected_url(url: &str) -> Result<Url, String> {
    let url = Url::parse(url).map_err(|error| format!("it is not a URL: {error}"))?;
    match url.scheme() {
        "https" => Ok(url),
        "http" if is_loopback(&url) => Ok(url),
        _ => Err("its URL must be https, or http on loopback".into()),
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// The JSON of a successful answer.
pub(crate) async fn json(request: impl FnOnce(Client) -> RequestBuilder) -> Result<Value, String> {
    let response = send(request).await?;
    if !response.status().is_success() {
        return Err(format!("its server answered {}", response.status()));
    }
    json::parse_rounding(&String::from_utf8_lossy(response.body())).map_err(|_| "it is not JSON".into())
}

/// Sends a request that the `oauth2` crate has built.
pub(crate) async fn post(request: oauth2::HttpRequest) -> std::io::Result<oauth2::HttpResponse> {
    let (head, body) = request.into_parts();
    let sent = send(|client| client.post(head.uri.to_string()).headers(head.headers).body(body));
    sent.await.map_err(std::io::Error::other)
}

pub(crate) async fn send(
    request: impl FnOnce(Client) -> RequestBuilder,
) -> Result<oauth2::HttpResponse, String> {
    let client = net::client().map_err(|error| error.to_string())?;
    let response = request(client).timeout(TIMEOUT).send().await.map_err(net::cause)?;
    let mut whole = oauth2::HttpResponse::default();
    *whole.status_mut() = response.status();
    *whole.body_mut() = net::body_within(response, JWKS_BYTES).await?;
    Ok(whole)
}
