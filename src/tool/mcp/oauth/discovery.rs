//! Finding a server's OAuth provider (RFC 9728) and its endpoints (RFC 8414), and registering there (RFC 7591).

use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::Registration;
use crate::net::identity;

#[derive(Deserialize)]
pub(super) struct Provider {
    pub issuer: String,
    pub authorization_endpoint: Option<Url>,
    token_endpoint: Url,
    registration_endpoint: Option<Url>,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
    #[serde(default)]
    pub code_challenge_methods_supported: Vec<String>,
    #[serde(default)]
    pub authorization_response_iss_parameter_supported: bool,
    /// The scopes in the MCP server's resource metadata, if that was fetched.
    #[serde(skip)]
    pub scopes_of_resource: Vec<String>,
}

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Vec<String>,
    #[serde(default)]
    scopes_supported: Vec<String>,
}

impl Provider {
    /// With no `issuer`, the server at `resource` is asked for its provider.
    pub(super) async fn discover(resource: &str, issuer: Option<&str>) -> Result<Self, String> {
        let (issuer, scopes_of_resource) = match issuer {
            Some(issuer) => (issuer.to_owned(), Vec::new()),
            None => issuer_of(resource)
                .await
                .map_err(|why| format!("its provider is not known ({why}); set `oauth.issuer`"))?,
        };
        let url = identity::protected_url(&issuer)?;
        let origin = url.origin().ascii_serialization();
        let path = url.path().trim_end_matches('/');
        let places = [
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
            format!("{origin}/.well-known/openid-configuration{path}"),
            format!("{origin}{path}/.well-known/openid-configuration"),
        ];
        let unusable = |why: String| format!("its provider's metadata cannot be used: {why}");
        let provider = Self::deserialize(first_found(&places).await.map_err(unusable)?)
            .map_err(|error| unusable(error.to_string()))?;
        if provider.issuer.trim_end_matches('/') != issuer.trim_end_matches('/') {
            return Err(unusable("it names another issuer".into()));
        }
        let endpoints = [&provider.token_endpoint]
            .into_iter()
            .chain(&provider.authorization_endpoint)
            .chain(&provider.registration_endpoint);
        for endpoint in endpoints {
            identity::protected_url(endpoint.as_str()).map_err(unusable)?;
        }
        Ok(Self { scopes_of_resource, ..provider })
    }

    pub(super) fn registration(&self, client_id: String, client_secret: Option<String>) -> Registration {
        let takes = |method: &str| self.token_endpoint_auth_methods_supported.iter().any(|it| it == method);
        let wants_secret_in_body = takes("client_secret_post") && !takes("client_secret_basic");
        Registration {
            token_url: self.token_endpoint.clone(),
            client_id,
            client_secret,
            wants_secret_in_body,
        }
    }

    pub(super) async fn register(&self, redirect_uri: &Url) -> Result<Registration, String> {
        let failed = |why: String| {
            format!(
                "its provider did not register a client ({why}); register one there, and set `oauth.client_id`"
            )
        };
        let endpoint =
            self.registration_endpoint.clone().ok_or_else(|| failed("it offers no way to".into()))?;
        let wanted = json!({
            "client_name": "Seamgate", "application_type": "native", "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"], "token_endpoint_auth_method": "none",
        });
        let request = |client: reqwest::Client| {
            client.post(endpoint).header("content-type", "application/json").body(wanted.to_string())
        };
        let answer = identity::json(request).await.map_err(failed)?;
        let text = |name| Some(answer.get(name)?.as_str()?.to_owned());
        Ok(self.registration(
            text("client_id").ok_or_else(|| failed("its answer has no id".into()))?,
            text("client_secret"),
        ))
    }
}

/// The provider that the server at `resource` names, and the scopes that it asks for.
async fn issuer_of(resource: &str) -> Result<(String, Vec<String>), String> {
    let url = identity::protected_url(resource)?;
    let root = format!("{}/.well-known/oauth-protected-resource", url.origin().ascii_serialization());
    let found = first_found(&[format!("{root}{}", url.path().trim_end_matches('/')), root]).await?;
    let metadata = ResourceMetadata::deserialize(found).map_err(|error| error.to_string())?;
    if !Url::parse(&metadata.resource).is_ok_and(|named| named.origin() == url.origin()) {
        return Err("its metadata is about another server".into());
    }
    Ok((metadata.authorization_servers.into_iter().next().ok_or("it names none")?, metadata.scopes_supported))
}

async fn first_found(urls: &[String]) -> Result<Value, String> {
    let mut found = Err(String::new());
    for url in urls {
        if found.is_err() {
            found = identity::json(|client| client.get(url)).await;
        }
    }
    found
}
