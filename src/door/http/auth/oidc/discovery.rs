//! OpenID Connect Discovery: where a provider's endpoints and keys are.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use tokio::sync::Mutex;
use url::Url;

use crate::contract::text::clipped;
use crate::contract::{Error, Result};
use crate::door::http::auth::jwks::Keys;
use crate::net::identity::{self, protected_url};

const FRESH_FOR: Duration = Duration::from_secs(300);
/// How long a failure is cached. Anyone can start a sign-in, and that must not cause a call to a failing
/// provider each time.
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// The document is read when someone first signs in, so that a provider's outage never stops the gate.
pub(super) struct Discovery {
    issuer: String,
    url: Url,
    /// The lock is held while the document is fetched.
    latest: Mutex<Option<Cached>>,
}

struct Cached {
    until: Instant,
    metadata: Result<Arc<Metadata>>,
}

pub(super) struct Metadata {
    pub authorization: Url,
    pub token: Url,
    pub userinfo: Option<Url>,
    pub keys: Keys,
    /// Whether the client's secret must go in the form, and not in an `Authorization` header.
    pub wants_secret_in_body: bool,
    /// Whether each callback has an `iss` parameter (RFC 9207).
    pub names_itself: bool,
}

#[derive(Deserialize)]
struct Document {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    userinfo_endpoint: Option<String>,
    jwks_uri: String,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    authorization_response_iss_parameter_supported: Option<bool>,
}

impl Discovery {
    pub(super) fn new(issuer: &str) -> Result<Self> {
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let url = protected_url(&url)
            .map_err(|cause| Error::config(format!("`server.oidc.issuer` cannot be used: {cause}")))?;
        Ok(Self { issuer: issuer.into(), url, latest: Mutex::default() })
    }

    pub(super) async fn metadata(&self) -> Result<Arc<Metadata>> {
        let mut latest = self.latest.lock().await;
        if let Some(cached) = latest.as_ref().filter(|cached| Instant::now() < cached.until) {
            return cached.metadata.clone();
        }
        // Cache a failure before the read, because this future is dropped if the client disconnects.
        let interrupted = Err(unusable("it could not be read a moment ago"));
        *latest = Some(Cached { until: Instant::now() + RETRY_AFTER, metadata: interrupted });
        let metadata = self.read().await.map(Arc::new);
        let until = Instant::now() + if metadata.is_ok() { FRESH_FOR } else { RETRY_AFTER };
        *latest = Some(Cached { until, metadata: metadata.clone() });
        metadata
    }

    async fn read(&self) -> Result<Metadata> {
        let document = identity::json(|client| client.get(self.url.clone())).await.map_err(unusable)?;
        let document = Document::deserialize(document).map_err(unusable)?;
        if document.issuer != self.issuer {
            let named = clipped(&document.issuer, 200);
            return Err(unusable(format!(
                "it names the issuer {named:?}, and the two must be exactly the same"
            )));
        }
        let endpoint = |name: &str, url: &str| {
            protected_url(url).map_err(|cause| unusable(format!("`{name}`: {cause}")))
        };
        let methods = document.token_endpoint_auth_methods_supported.unwrap_or_default();
        let supports = |method: &str| methods.iter().any(|supported| supported == method);
        Ok(Metadata {
            authorization: endpoint("authorization_endpoint", &document.authorization_endpoint)?,
            token: endpoint("token_endpoint", &document.token_endpoint)?,
            userinfo: document
                .userinfo_endpoint
                .map(|url| endpoint("userinfo_endpoint", &url))
                .transpose()?,
            keys: Keys::at(endpoint("jwks_uri", &document.jwks_uri)?, "the JWKS of `server.oidc.issuer`"),
            wants_secret_in_body: supports("client_secret_post") && !supports("client_secret_basic"),
            names_itself: document.authorization_response_iss_parameter_supported == Some(true),
        })
    }
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::config(format!("the discovery document of `server.oidc.issuer` cannot be used: {cause}"))
}
