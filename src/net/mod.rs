//! The one HTTP client set-up that models, tools and notifications share.

#[cfg(feature = "server")]
pub(crate) mod identity;

use std::error::Error as _;
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::time::Duration;

use crate::contract::{Error, Result};

/// A client that follows no redirect, since one could carry a credential to another host.
pub(crate) fn client() -> Result<reqwest::Client> {
    static CLIENT: OnceLock<Result<reqwest::Client>> = OnceLock::new();
    CLIENT.get_or_init(|| build(reqwest::Client::builder())).clone()
}

/// A client that connects to `host` only at `addresses`. It uses no proxy, because a proxy would resolve the
/// name again.
pub(crate) fn pinned(host: &str, addresses: &[SocketAddr]) -> Result<reqwest::Client> {
    build(reqwest::Client::builder().no_proxy().resolve_to_addrs(host, addresses))
}

fn build(builder: reqwest::ClientBuilder) -> Result<reqwest::Client> {
    builder
        .user_agent(concat!("seamgate/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(Duration::from_secs(10))
        .build()
        .map_err(|error| Error::failed(format!("cannot set up HTTP: {}", cause(error))))
}

/// The root cause of `error`, without the URL, which may hold a credential.
pub(crate) fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    root.map_or_else(|| error.to_string(), ToString::to_string)
}

/// The body of `response`, unless it has more than `limit` bytes.
pub(crate) async fn body_within(mut response: reqwest::Response, limit: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(cause)? {
        body.extend_from_slice(&chunk);
        if body.len() > limit {
            return Err(format!("its answer is larger than {limit} bytes"));
        }
    }
    Ok(body)
}
