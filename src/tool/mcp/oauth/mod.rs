//! OAuth for a remote server: by client credentials, or by a login whose refresh token is kept in a file.

mod discovery;
mod login;
mod saved;

use std::path::PathBuf;
use std::sync::Mutex;

use chrono::{DateTime, TimeDelta, Utc};
use discovery::Provider;
pub(crate) use login::Login;
use oauth2::basic::{BasicClient, BasicErrorResponse, BasicTokenResponse};
use oauth2::{
    AuthType, ClientId, ClientSecret, EndpointNotSet, EndpointSet, RefreshToken, RequestTokenError, Scope,
    TokenResponse, TokenUrl,
};
use saved::{LoginFile, SavedLogin};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::contract::lock;
use crate::contract::text::clipped;
use crate::net::identity;
use crate::tool::Secrets;

/// A token is renewed this long before it expires, so that it does not expire in transit.
const EXPIRY_MARGIN: TimeDelta = TimeDelta::seconds(30);

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OAuthSettings {
    pub grant: Grant,
    pub issuer: Option<String>,
    pub client_id: Option<String>,
    pub client_secret_env: Option<String>,
    pub scopes: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Grant {
    #[default]
    Login,
    ClientCredentials,
}

/// The tokens for one server.
pub(crate) struct OAuth {
    settings: OAuthSettings,
    /// The server's name in the configuration. `resource` is its URL, for which tokens are requested.
    name: String,
    resource: String,
    file: LoginFile,
    current: Mutex<Option<AccessToken>>,
    /// The token before `current`, which a response that is still on its way may repeat.
    previous: Mutex<Option<AccessToken>>,
    renewing: tokio::sync::Mutex<()>,
}

#[derive(Clone, Serialize, Deserialize)]
struct AccessToken {
    secret: String,
    expires: Option<DateTime<Utc>>,
}

/// The token endpoint, and the client's identity there.
#[derive(Clone, Serialize, Deserialize)]
struct Registration {
    token_url: Url,
    client_id: String,
    /// Set only by dynamic registration. A configured secret is read from the environment instead.
    client_secret: Option<String>,
    wants_secret_in_body: bool,
}

type TokenClient = BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

impl OAuthSettings {
    pub(crate) fn problem(&self, url: &str) -> Option<&'static str> {
        let problems = [
            (
                identity::protected_url(url).is_err(),
                "`oauth` needs a `url` that is https, or http on loopback",
            ),
            (
                self.issuer.iter().any(|issuer| identity::protected_url(issuer).is_err()),
                "`oauth.issuer` must be https, or http on loopback",
            ),
            (
                self.grant == Grant::ClientCredentials && self.client_secret_env.is_none(),
                "`client_credentials` needs `oauth.client_secret_env`",
            ),
            // Without a fixed issuer, the MCP server could choose where the secret is sent.
            (
                self.client_secret_env.is_some() && (self.issuer.is_none() || self.client_id.is_none()),
                "`oauth.client_secret_env` needs `oauth.client_id` and `oauth.issuer`",
            ),
        ];
        problems.into_iter().find_map(|(found, problem)| found.then_some(problem))
    }
}

impl std::fmt::Debug for OAuth {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("OAuth").field("settings", &self.settings).finish_non_exhaustive()
    }
}

impl AccessToken {
    fn of(response: &BasicTokenResponse) -> Self {
        let life = response.expires_in().and_then(|life| TimeDelta::from_std(life).ok());
        let expires = life.and_then(|life| Utc::now().checked_add_signed(life - EXPIRY_MARGIN.min(life / 2)));
        Self { secret: response.access_token().secret().clone(), expires }
    }

    fn usable(&self, rejected: Option<&str>) -> Option<String> {
        (rejected != Some(&self.secret) && self.expires.is_none_or(|expires| expires > Utc::now()))
            .then(|| self.secret.clone())
    }
}

impl OAuth {
    /// A login is kept in `file`.
    pub(crate) fn new(name: &str, url: &str, settings: OAuthSettings, file: PathBuf) -> Self {
        let (current, previous, renewing) = Default::default();
        Self {
            settings,
            name: name.into(),
            resource: url.into(),
            file: LoginFile(file),
            current,
            previous,
            renewing,
        }
    }

    /// A token that has not expired, and is not the `rejected` one. The error has no secret in it.
    pub(super) async fn token(&self, rejected: Option<&str>) -> Result<String, String> {
        let _turn = self.renewing.lock().await;
        if let Some(token) = lock(&self.current).as_ref().and_then(|token| token.usable(rejected)) {
            return Ok(token);
        }
        let token = match self.settings.grant {
            Grant::ClientCredentials => {
                self.by_client_credentials().await.map_err(|why| format!("no token could be had: {why}"))?
            }
            Grant::Login => self
                .by_login(rejected)
                .await
                .map_err(|why| format!("{why}; run `seamgate mcp login {}`", self.name))?,
        };
        let secret = token.secret.clone();
        let mut previous = lock(&self.previous);
        *previous = lock(&self.current).replace(token);
        Ok(secret)
    }

    /// Makes the folder in which a login is kept.
    pub(crate) fn make_folder(&self) -> Result<(), String> {
        self.file.make_folder()
    }

    pub(super) fn scrub(&self, text: String) -> String {
        let previous = lock(&self.previous);
        let current = lock(&self.current);
        let tokens = current.iter().chain(previous.iter()).filter(|token| !token.secret.is_empty());
        tokens.fold(text, |text, token| text.replace(&token.secret, "[masked]"))
    }

    async fn by_client_credentials(&self) -> Result<AccessToken, String> {
        let provider = Provider::discover(&self.resource, self.settings.issuer.as_deref()).await?;
        let client =
            self.client(&provider.registration(self.settings.client_id.clone().unwrap_or_default(), None))?;
        let request = client
            .exchange_client_credentials()
            .add_scopes(self.settings.scopes.iter().cloned().map(Scope::new));
        let response =
            request.add_extra_param("resource", &self.resource).request_async(&identity::post).await;
        Ok(AccessToken::of(&response.map_err(explain)?))
    }

    /// Returns the saved login's token, and refreshes it if necessary. A refresh token may be single-use, so
    /// each process locks the file and reads it again first.
    async fn by_login(&self, rejected: Option<&str>) -> Result<AccessToken, String> {
        let _turn = self.file.lock().await?;
        let saved = self.file.read()?.filter(|saved| saved.resource == self.resource);
        let saved = saved.ok_or("nobody has logged in to it")?;
        if saved.access.usable(rejected).is_some() {
            return Ok(saved.access);
        }
        let refresh_token = RefreshToken::new(saved.refresh_token.clone().ok_or("its login has expired")?);
        let client = self.client(&saved.registration)?;
        let request =
            client.exchange_refresh_token(&refresh_token).add_extra_param("resource", &self.resource);
        let response = request
            .request_async(&identity::post)
            .await
            .map_err(|error| format!("its login could not be renewed: {}", explain(error)))?;
        let refresh_token =
            response.refresh_token().map(|token| token.secret().clone()).or(saved.refresh_token);
        let renewed = SavedLogin { access: AccessToken::of(&response), refresh_token, ..saved };
        self.file.write(&renewed).map(|()| renewed.access)
    }

    fn client(&self, registration: &Registration) -> Result<TokenClient, String> {
        let configured = self.settings.client_secret_env.as_ref().map(|name| Secrets::default().read(name));
        let secret =
            configured.transpose().map_err(|error| error.message)?.or(registration.client_secret.clone());
        let client = BasicClient::new(ClientId::new(registration.client_id.clone()))
            .set_token_uri(TokenUrl::from_url(registration.token_url.clone()))
            .set_auth_type(if registration.wants_secret_in_body {
                AuthType::RequestBody
            } else {
                AuthType::BasicAuth
            });
        Ok(secret
            .into_iter()
            .fold(client, |client, secret| client.set_client_secret(ClientSecret::new(secret))))
    }
}

/// Describes the error without the provider's description, which may quote a secret that it was sent.
fn explain(error: RequestTokenError<std::io::Error, BasicErrorResponse>) -> String {
    match error {
        RequestTokenError::ServerResponse(answer) => {
            format!("the provider answered `{}`", clipped(answer.error().as_ref(), 60))
        }
        RequestTokenError::Request(cause) => cause.to_string(),
        _ => "the provider's answer is not a token".into(),
    }
}
