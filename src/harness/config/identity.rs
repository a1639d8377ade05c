//! `[server.jwt]` and `[server.oidc]`: the identity provider, and what its claims mean.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use super::Project;
use super::time::DurationValue;
use crate::contract::Result;
use crate::contract::limits::LONGEST_SIGN_IN;

/// Where the common providers put a person's names.
const ALIAS_CLAIMS: [&str; 9] = [
    "sub",
    "preferred_username",
    "email",
    "upn",
    "unique_name",
    "username",
    "cognito:username",
    "oid",
    "uid",
];
const SIGN_IN_LENGTH: Duration = Duration::from_secs(3600);

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JwtSettings {
    pub issuer: String,
    pub audience: String,
    /// A URL, or a file.
    pub jwks: String,
    #[serde(default = "scope_prefix")]
    pub scope_prefix: String,
    #[serde(default)]
    pub claims: ClaimNames,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OidcSection {
    issuer: String,
    client_id: String,
    pub client_secret_env: Option<String>,
    request_scopes: Option<Vec<String>>,
    userinfo: Option<bool>,
    expires_after: Option<DurationValue>,
    scope_prefix: Option<String>,
    pub claims: Option<ClaimNames>,
}

#[derive(Clone)]
pub(crate) struct OidcSettings {
    pub issuer: String,
    pub client_id: String,
    /// `None` for a public client, which PKCE alone protects.
    pub client_secret_env: Option<String>,
    /// The OAuth scopes to ask the provider for, beside `openid`.
    pub request_scopes: Vec<String>,
    /// Whether to add the claims of the provider's UserInfo endpoint to those of the ID token.
    pub userinfo: bool,
    /// How long a sign-in lasts.
    pub expires_after: Duration,
    pub scope_prefix: String,
    pub claims: ClaimNames,
}

/// Where in a token each part of the principal is.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ClaimNames {
    pub id: String,
    pub aliases: ClaimList,
    pub roles: ClaimList,
    scopes: Option<ClaimList>,
    pub tenant: Option<String>,
    pub agent: Option<String>,
    pub attrs: BTreeMap<String, String>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "give the name of a claim, or a list of names")]
pub(crate) enum ClaimList {
    One(String),
    Several(Vec<String>),
}

fn scope_prefix() -> String {
    "seamgate:".into()
}

impl Default for ClaimNames {
    fn default() -> Self {
        Self {
            id: "sub".into(),
            aliases: ClaimList::Several(ALIAS_CLAIMS.map(String::from).into()),
            roles: ClaimList::One("roles".into()),
            scopes: None,
            tenant: None,
            agent: None,
            attrs: BTreeMap::new(),
        }
    }
}

impl ClaimNames {
    /// The claims that hold our scopes.
    pub(crate) fn scopes(&self) -> Vec<&str> {
        self.scopes.as_ref().map_or_else(|| vec!["scope"], |claims| claims.names().collect())
    }
}

impl ClaimList {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let names = match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        };
        names.iter().map(String::as_str)
    }
}

impl Project {
    pub(super) fn jwt(&self) -> Option<JwtSettings> {
        let mut jwt = self.config.server.jwt.clone()?;
        if !jwt.jwks.contains("://") {
            jwt.jwks = self.folder.join(&jwt.jwks).display().to_string();
        }
        Some(jwt)
    }

    pub(super) fn oidc(&self) -> Result<Option<OidcSettings>> {
        let Some(section) = &self.config.server.oidc else { return Ok(None) };
        if section.client_id.is_empty() {
            return Err(self.error_at("server.oidc.client_id", "give the id that the provider issued"));
        }
        let expires_after = section.expires_after.map_or(SIGN_IN_LENGTH, Into::into);
        if expires_after > LONGEST_SIGN_IN {
            return Err(self.error_at("server.oidc.expires_after", "it may be at most 12 hours"));
        }
        // The claim mapping defaults to that of `[server.jwt]`, so that a person is the same principal in the
        // console and in the API.
        let jwt = self.config.server.jwt.as_ref();
        let mut claims = section.claims.as_ref().or(jwt.map(|jwt| &jwt.claims)).cloned().unwrap_or_default();
        // An ID token has no `scope` claim.
        claims.scopes.get_or_insert_with(|| claims.roles.clone());
        let prefix = section.scope_prefix.as_ref().or(jwt.map(|jwt| &jwt.scope_prefix));
        let usual_scopes = || vec!["profile".into(), "email".into()];
        Ok(Some(OidcSettings {
            issuer: section.issuer.clone(),
            client_id: section.client_id.clone(),
            client_secret_env: section.client_secret_env.clone(),
            request_scopes: section.request_scopes.clone().unwrap_or_else(usual_scopes),
            userinfo: section.userinfo.unwrap_or(true),
            expires_after,
            scope_prefix: prefix.cloned().unwrap_or_else(scope_prefix),
            claims,
        }))
    }
}
