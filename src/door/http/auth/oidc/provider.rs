//! Our side of OpenID Connect's authorization code flow, with PKCE.

use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType,
};
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet, EndpointSet,
    ExtraTokenFields, PkceCodeChallenge, RedirectUrl, RequestTokenError, Scope, StandardRevocableToken,
    StandardTokenResponse, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::attempt::Attempt;
use super::discovery::{Discovery, Metadata};
use crate::contract::text::{clipped, printable};
use crate::contract::{Error, Result};
use crate::door::http::auth::claims::{Claims, one_or_many, refused};
use crate::door::http::auth::jwt;
use crate::door::http::problem::{ApiResult, Code, Problem};
use crate::harness::config::OidcSettings;
use crate::net::identity;

type Tokens = StandardTokenResponse<IdTokenField, BasicTokenType>;
/// A client with an authorization endpoint and a token endpoint.
type Client = oauth2::Client<
    BasicErrorResponse,
    Tokens,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
>;

#[derive(Debug, Serialize, Deserialize)]
struct IdTokenField {
    id_token: String,
}

impl ExtraTokenFields for IdTokenField {}

pub(in crate::door::http::auth) struct Provider {
    pub settings: OidcSettings,
    secret: Option<ClientSecret>,
    discovery: Discovery,
}

/// The parameters with which the provider sends the browser back.
pub(crate) struct Callback<'a> {
    /// The callback URL that received these parameters.
    pub redirect_uri: Url,
    pub code: Option<&'a str>,
    pub issuer: Option<&'a str>,
    pub error: Option<&'a str>,
    pub error_description: Option<&'a str>,
}

impl Provider {
    pub(in crate::door::http::auth) fn new(settings: OidcSettings) -> Result<Self> {
        // The variable is not named, in case the secret itself was written in its place.
        let unset = || {
            Error::config("the environment variable that `server.oidc.client_secret_env` names is not set")
        };
        let read = |name| std::env::var(name).ok().filter(|secret| !secret.is_empty()).ok_or_else(unset);
        let secret = settings.client_secret_env.as_ref().map(read).transpose()?.map(ClientSecret::new);
        Ok(Self { discovery: Discovery::new(&settings.issuer)?, secret, settings })
    }

    /// The provider's URL to which the browser is redirected.
    pub(super) async fn authorization_url(&self, attempt: &Attempt, redirect_uri: Url) -> ApiResult<Url> {
        let metadata = self.discovery.metadata().await.map_err(unavailable)?;
        let others = self.settings.request_scopes.iter().filter(|scope| *scope != "openid");
        let (url, _) = self
            .client(&metadata, redirect_uri)
            .authorize_url(|| CsrfToken::new(attempt.state()))
            .add_scope(Scope::new("openid".into()))
            .add_scopes(others.cloned().map(Scope::new))
            .add_extra_param("nonce", attempt.nonce())
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&attempt.verifier()))
            .url();
        Ok(url)
    }

    /// The verified claims about the person who made `attempt`.
    pub(super) async fn claims(&self, attempt: &Attempt, callback: Callback<'_>) -> ApiResult<Claims> {
        let OidcSettings { issuer, client_id, .. } = &self.settings;
        if let Some(error) = callback.error {
            let description = callback.error_description.map(|text| format!(": {}", clipped(text, 300)));
            let said = clipped(error, 60) + &description.unwrap_or_default();
            return Err(
                Code::Unauthenticated.because(format!("your identity provider did not sign you in ({said})"))
            );
        }
        let metadata = self.discovery.metadata().await.map_err(unavailable)?;
        if callback.issuer.map_or(metadata.names_itself, |named| named != issuer) {
            return Err(
                Code::Unauthenticated.because("this answer is from another issuer than the server trusts")
            );
        }
        let no_code = || Code::Unauthenticated.because("your identity provider sent no code; sign in again");
        let code = callback.code.ok_or_else(no_code)?;
        let tokens = exchange(&self.client(&metadata, callback.redirect_uri), attempt, code).await?;
        let verified = jwt::verify(&tokens.extra_fields().id_token, &metadata.keys, issuer, client_id).await;
        let mut claims = verified.map_err(|problem| problem.detail.clone().map_or(problem, unavailable))?;
        check_id_token(&claims.0, client_id, attempt)?;
        if let Some(url) = metadata.userinfo.as_ref().filter(|_| self.settings.userinfo) {
            add_userinfo(&mut claims.0, url, &tokens).await?;
        }
        Ok(claims)
    }

    fn client(&self, metadata: &Metadata, redirect_uri: Url) -> Client {
        let client = oauth2::Client::new(ClientId::new(self.settings.client_id.clone()))
            .set_auth_uri(AuthUrl::from_url(metadata.authorization.clone()))
            .set_token_uri(TokenUrl::from_url(metadata.token.clone()))
            .set_redirect_uri(RedirectUrl::from_url(redirect_uri))
            .set_auth_type(if metadata.wants_secret_in_body {
                AuthType::RequestBody
            } else {
                AuthType::BasicAuth
            });
        match &self.secret {
            Some(secret) => client.set_client_secret(secret.clone()),
            None => client,
        }
    }
}

async fn exchange(client: &Client, attempt: &Attempt, code: &str) -> ApiResult<Tokens> {
    let request =
        client.exchange_code(AuthorizationCode::new(code.into())).set_pkce_verifier(attempt.verifier());
    request.request_async(&identity::post).await.map_err(|error| {
        let cause = match error {
            RequestTokenError::ServerResponse(answer) => match answer.error().as_ref() {
                "invalid_grant" => {
                    return Code::Unauthenticated.because(
                        "your identity provider refused the code, which may be used or out of date; sign in again",
                    );
                }
                other => format!(
                    "it answered `{}`; check `server.oidc.client_id` and the client's secret",
                    printable(&clipped(other, 60))
                ),
            },
            RequestTokenError::Request(cause) => cause.to_string(),
            // The parser's own message could quote a token.
            RequestTokenError::Parse(..) | RequestTokenError::Other(_) => {
                "its answer is not JSON with an `id_token`, an `access_token` and a `token_type`".into()
            }
        };
        unavailable(format!("the token endpoint of `server.oidc.issuer` failed: {cause}"))
    })
}

/// Makes the checks that OpenID Connect requires of an ID token, in addition to those for any JWT.
fn check_id_token(claims: &Value, client_id: &str, attempt: &Attempt) -> ApiResult<()> {
    let text = |name: &str| claims.get(name).and_then(Value::as_str);
    if text("nonce") != Some(&attempt.nonce()) {
        return Err(refused("its `nonce` is that of another sign-in"));
    }
    let is_shared = claims.get("aud").is_some_and(|audiences| one_or_many(audiences).len() > 1);
    if text("azp").map_or(is_shared, |party| party != client_id) {
        return Err(refused("it was issued to another client"));
    }
    text("sub").map(drop).ok_or_else(|| refused("it has no `sub`"))
}

/// Adds the UserInfo claims, because many providers leave names and groups out of the ID token. If both have
/// a claim, the ID token's value is kept.
async fn add_userinfo(claims: &mut Value, url: &Url, tokens: &Tokens) -> ApiResult<()> {
    let fetched =
        identity::json(|client| client.get(url.clone()).bearer_auth(tokens.access_token().secret()));
    let userinfo = fetched.await.map_err(|cause| {
        unavailable(format!(
            "the UserInfo of `server.oidc.issuer` cannot be used: {cause}; \
             if the ID token has every claim, set `server.oidc.userinfo = false`"
        ))
    })?;
    if userinfo.get("sub") != claims.get("sub") {
        return Err(refused("the provider's UserInfo is about someone else"));
    }
    if let (Value::Object(claims), Value::Object(userinfo)) = (claims, userinfo) {
        for (name, value) in userinfo {
            claims.entry(name).or_insert(value);
        }
    }
    Ok(())
}

/// A problem whose cause is shown only to the operator.
fn unavailable(cause: impl ToString) -> Problem {
    let mut problem = Code::Unavailable.because(
        "the server can’t use your identity provider just now; if it lasts, tell whoever runs this server",
    );
    problem.detail = Some(cause.to_string());
    problem
}
