//! The two addresses of single sign-on: one sends the browser to the provider, and one takes it back.

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use url::Url;

use super::fields::{self, Fields};
use super::{HOME, browser, sign_in};
use crate::door::http::Server;
use crate::door::http::auth::{Callback, is_loopback};
use crate::door::http::lanes::Lane;
use crate::door::http::problem::{Code, Problem};
use crate::door::http::rate::Peer;
use crate::door::http::table::ApiResult;

pub(super) const START: &str = "/console/sign-in/start";
/// Operators register this with their provider, so it must never change.
pub(super) const CALLBACK: &str = "/console/sign-in/callback";

/// The link that starts a sign-in. It is on the public URL, since the cookie must be where the callback is.
pub(super) fn address(server: &Server, next: &str) -> String {
    let origin = server.settings.public_url.as_deref().unwrap_or_default();
    fields::address(&format!("{origin}{START}"), [("next", next)])
}

/// This is a link and not a form, since the content security policy lets no form lead to another host.
pub(super) async fn start(server: &Server, headers: &HeaderMap, query: &Fields) -> Response {
    let next = sign_in::own_page(query.get("next"));
    let started = async {
        let secret = browser::attempt_secret(server, headers).map_or_else(browser::new_secret, Ok)?;
        let url = server.auth.start_attempt(&secret, next, redirect_uri(server, headers)?).await?;
        Ok(browser::with_attempt_cookie(server, &secret, &url))
    };
    started.await.unwrap_or_else(|problem| refusal(server, next, problem))
}

pub(super) async fn finish(server: &Server, peer: Peer, headers: &HeaderMap, query: &Fields) -> Response {
    let attempt =
        server.auth.find_attempt(browser::attempt_secret(server, headers).as_deref(), query.get("state"));
    let next = attempt.as_ref().map_or(HOME, |attempt| &attempt.next).to_owned();
    let finished = async {
        let check = async {
            let attempt = attempt?;
            let callback = Callback {
                redirect_uri: redirect_uri(server, headers)?,
                code: query.filled("code"),
                issuer: query.sent("iss"),
                error: query.sent("error"),
                error_description: query.filled("error_description"),
            };
            Ok((server.auth.check_attempt(&attempt, callback).await?, attempt))
        };
        let (caller, attempt) = server.rates.authenticate(peer, check).await?;
        server.rates.count(&caller, Lane::Control)?;
        server.auth.finish_attempt(&attempt, caller).await
    };
    match finished.await {
        Ok(secret) => browser::with_cookie(server, &secret, &next),
        Err(problem) => refusal(server, &next, problem),
    }
}

/// The client writes the `Host` header, so that is believed only if it names this machine.
fn redirect_uri(server: &Server, headers: &HeaderMap) -> ApiResult<Url> {
    let uri = match &server.settings.public_url {
        Some(public) => Url::parse(public).ok(),
        None => {
            let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
            host.and_then(|host| Url::parse(&format!("http://{host}")).ok()).filter(is_loopback)
        }
    };
    uri.and_then(|origin| origin.join(CALLBACK).ok())
        .ok_or_else(|| Code::BadRequest.because("beyond loopback, single sign-on needs `server.public_url`"))
}

/// The sign-in page again, with the reason, and still leading to `next`.
fn refusal(server: &Server, next: &str, problem: Problem) -> Response {
    problem.detail.iter().for_each(|detail| server.warn(format!("single sign-on: {detail}")));
    let page = sign_in::refused(server, next, &problem);
    match problem.code {
        Code::Unauthenticated => page.status(StatusCode::FORBIDDEN).render(None),
        code => (problem.headers(), page.status(code.status()).render(None)).into_response(),
    }
}
