//! Logging in once, in a browser: the authorisation code flow with PKCE, and a redirect to loopback.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use axum::extract::Query;
use axum::http::StatusCode;
use oauth2::{
    AuthUrl, AuthorizationCode, CsrfToken, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope,
    TokenResponse,
};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{AccessToken, Grant, OAuth, Provider, Registration, SavedLogin, explain};
use crate::contract::text::clipped;
use crate::net::identity;

const LOGIN_TIME: Duration = Duration::from_secs(600);
/// How long the browser has to fetch its final page before we stop listening.
const LAST_ANSWER_TIME: Duration = Duration::from_secs(1);

/// A login that waits for its user.
pub(crate) struct Login<'a> {
    /// The URL that the user must open.
    pub url: Url,
    oauth: &'a OAuth,
    provider: Provider,
    registration: Registration,
    listener: TcpListener,
    redirect: RedirectUrl,
    state: CsrfToken,
    verifier: PkceCodeVerifier,
}

impl<'a> Login<'a> {
    /// The provider sends the browser back to `port`, or to any free one for 0.
    pub(crate) async fn start(oauth: &'a OAuth, port: u16) -> Result<Self, String> {
        if oauth.settings.grant != Grant::Login {
            return Err("it uses client credentials, and needs no login".into());
        }
        let provider = Provider::discover(&oauth.resource, oauth.settings.issuer.as_deref()).await?;
        let has_pkce = provider.code_challenge_methods_supported.iter().any(|method| method == "S256");
        let page = provider
            .authorization_endpoint
            .clone()
            .filter(|_| has_pkce)
            .ok_or("its provider offers no login with PKCE")?;
        let cannot_listen = |error| format!("cannot listen on port {port}: {error}");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(cannot_listen)?;
        let redirect = format!("http://{}/callback", listener.local_addr().map_err(cannot_listen)?);
        let redirect = RedirectUrl::new(redirect).map_err(|error| error.to_string())?;
        let registration = match oauth.settings.client_id.clone() {
            Some(id) => provider.registration(id, None),
            None => provider.register(redirect.url()).await?,
        };

        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let scopes = Some(&oauth.settings.scopes)
            .filter(|scopes| !scopes.is_empty())
            .unwrap_or(&provider.scopes_of_resource);
        let client = oauth
            .client(&registration)?
            .set_auth_uri(AuthUrl::from_url(page))
            .set_redirect_uri(redirect.clone());
        let mut request =
            client.authorize_url(CsrfToken::new_random).add_scopes(scopes.iter().cloned().map(Scope::new));
        // OpenID Connect gives a refresh token only after it has asked for consent.
        if scopes.iter().any(|scope| scope == "offline_access") {
            request = request.add_extra_param("prompt", "consent");
        }
        let (url, state) =
            request.set_pkce_challenge(challenge).add_extra_param("resource", &oauth.resource).url();
        Ok(Self { url, oauth, provider, registration, listener, redirect, state, verifier })
    }

    /// Waits for the browser's redirect, and saves the tokens. Returns whether there is a refresh token.
    pub(crate) async fn finish(self) -> Result<bool, String> {
        let Self { oauth, provider, registration, listener, redirect, state, verifier, .. } = self;
        let mut answer = receive(listener, state.into_secret()).await?;
        if answer.get("iss").map_or(provider.authorization_response_iss_parameter_supported, |named| {
            *named != provider.issuer
        }) {
            return Err("the answer is from another provider than the one that was asked".into());
        }
        let refusal = answer.get("error").map_or("no code".into(), |error| clipped(error, 60));
        let code = answer.remove("code").ok_or(format!("the provider answered `{refusal}`"))?;
        let client = oauth.client(&registration)?.set_redirect_uri(redirect);
        let request = client.exchange_code(AuthorizationCode::new(code)).set_pkce_verifier(verifier);
        let response = request
            .add_extra_param("resource", &oauth.resource)
            .request_async(&identity::post)
            .await
            .map_err(explain)?;

        let refresh_token = response.refresh_token().map(|token| token.secret().clone());
        let saved = SavedLogin {
            resource: oauth.resource.clone(),
            registration,
            access: AccessToken::of(&response),
            refresh_token,
        };
        let _turn = oauth.file.lock().await?;
        oauth.file.write(&saved).map(|()| saved.refresh_token.is_some())
    }
}

/// Waits for the redirect and returns its query. Requests without our `state` are rejected, to prevent CSRF.
async fn receive(listener: TcpListener, state: String) -> Result<HashMap<String, String>, String> {
    let (sender, mut answers) = mpsc::channel(1);
    let stop = CancellationToken::new();
    let callback = move |Query(query): Query<HashMap<String, String>>| async move {
        match query.get("state") == Some(&state) && sender.try_send(query).is_ok() {
            true => (StatusCode::OK, "Seamgate has the answer. Its terminal says whether the login worked."),
            false => (StatusCode::BAD_REQUEST, "This is not the login that Seamgate is waiting for."),
        }
    };
    let routes = axum::Router::new().route("/callback", axum::routing::get(callback));
    let serving = tokio::spawn(
        axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned()).into_future(),
    );
    let answer = tokio::time::timeout(LOGIN_TIME, answers.recv()).await;
    stop.cancel();
    let _ = tokio::time::timeout(LAST_ANSWER_TIME, serving).await;
    answer.ok().flatten().ok_or("nobody logged in within ten minutes".into())
}
