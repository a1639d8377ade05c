//! `[server]`.

use std::time::Duration;

use serde::Deserialize;

use super::Project;
use super::identity::{JwtSettings, OidcSection, OidcSettings};
use super::time::DurationValue;
use crate::contract::Result;
use crate::contract::limits::{AUTH_FAILURES_PER_SECOND, REQUESTS_PER_SECOND, SQLITE_LOCK_WAIT};
use crate::store::Location;

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ServerSection {
    lease: Option<DurationValue>,
    client_timeout: Option<DurationValue>,
    requests_per_second: Option<u32>,
    auth_failures_per_second: Option<u32>,
    private_metrics: bool,
    public_url: Option<String>,
    pub jwt: Option<JwtSettings>,
    pub oidc: Option<OidcSection>,
}

pub(crate) struct ServerSettings {
    /// How long a host may take to settle a call.
    pub lease: Duration,
    /// How long a client may take over its headers or its body, or leave an answer unread.
    pub client_timeout: Duration,
    /// How long a writer waits for the store's lock.
    pub store_timeout: Duration,
    /// The rate limit for each caller. 0 means no limit.
    pub requests_per_second: u32,
    /// The rate limit for each address. 0 means no limit.
    pub auth_failures_per_second: u32,
    /// Whether `/metrics` needs a token even on loopback.
    pub private_metrics: bool,
    pub public_url: Option<String>,
    pub jwt: Option<JwtSettings>,
    pub oidc: Option<OidcSettings>,
}

impl ServerSection {
    /// The attributes that principals get from an identity provider's claims.
    pub(super) fn claimed_attrs(&self) -> impl Iterator<Item = String> {
        let jwt = self.jwt.iter().map(|jwt| &jwt.claims);
        let oidc = self.oidc.iter().flat_map(|oidc| &oidc.claims);
        jwt.chain(oidc).flat_map(|claims| claims.attrs.keys().cloned())
    }
}

impl Project {
    pub(crate) fn server(&self) -> Result<ServerSettings> {
        let ServerSection { lease, client_timeout, private_metrics, .. } = &self.config.server;
        let span = |key, given: &Option<DurationValue>, default| match given
            .map_or(Duration::from_secs(default), Into::into)
        {
            length if length > 30 * DAY => Err(self.error_at(key, "it may be at most 30 days")),
            length => Ok(length),
        };
        let lease = span("server.lease", lease, 600)?;
        let client_timeout = span("server.client_timeout", client_timeout, 30)?;
        let store_timeout = match self.store_location()? {
            Location::Postgres(store) => store.timeout,
            Location::File(_) | Location::Memory => SQLITE_LOCK_WAIT,
        };
        Ok(ServerSettings {
            lease,
            client_timeout,
            store_timeout,
            requests_per_second: self.config.server.requests_per_second.unwrap_or(REQUESTS_PER_SECOND),
            auth_failures_per_second: self
                .config
                .server
                .auth_failures_per_second
                .unwrap_or(AUTH_FAILURES_PER_SECOND),
            private_metrics: *private_metrics,
            public_url: self.public_url()?,
            jwt: self.jwt(),
            oidc: self.oidc()?,
        })
    }

    /// The server's public URL, normalised to the form of a browser's `Origin` header.
    pub(super) fn public_url(&self) -> Result<Option<String>> {
        let Some(given) = &self.config.server.public_url else { return Ok(None) };
        let origin = url::Url::parse(given).ok().and_then(|url| {
            let origin = url.origin().ascii_serialization();
            (origin.starts_with("http") && url.as_str() == format!("{origin}/")).then_some(origin)
        });
        let problem = "write it like \"https://gate.example.com\", with no path";
        origin.map(Some).ok_or_else(|| self.error_at("server.public_url", problem))
    }
}
