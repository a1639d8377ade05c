//! The two routes of single sign-on: the redirect to the provider, and the provider's callback.

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use url::Url;

use super::fields::Fields;
use super::{browser, paths, sign_in};
use crate::door::http::Server;
use crate::door::http::auth::{Callback, is_loopback};
use crate::door::http::lanes::Lane;
use crate::door::http::problem::{ApiResult, Code, Problem};
use crate::door::http::rate::Peer;

/// Redirects to the provider. It is reached by a link, because the content security policy lets no form lead
/// to another host.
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
    let next = attempt.as_ref().map_or(paths::HOME, |attempt| &attempt.next).to_owned();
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
        let (caller, attempt) = server.rate_limits.authenticate(peer, check).await?;
        server.rate_limits.count(&caller, Lane::Control)?;
        server.auth.finish_attempt(&attempt, caller).await
    };
    match finished.await {
        Ok(secret) => browser::with_cookie(server, &secret, &next),
        Err(problem) => refusal(server, &next, problem),
    }
}

/// The callback URL. The client controls the `Host` header, so the header is trusted only if it names a
/// loopback address.
fn redirect_uri(server: &Server, headers: &HeaderMap) -> ApiResult<Url> {
    let uri = match &server.settings.public_url {
        Some(public) => Url::parse(public).ok(),
        None => {
            let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
            host.and_then(|host| Url::parse(&format!("http://{host}")).ok()).filter(is_loopback)
        }
    };
    uri.and_then(|origin| origin.join(paths::SSO_CALLBACK).ok())
        .ok_or_else(|| Code::BadRequest.because("beyond loopback, single sign-on needs `server.public_url`"))
}

/// Shows the sign-in page again with the reason for the failure, and keeps `next`.
fn refusal(server: &Server, next: &str, problem: Problem) -> Response {
    problem.detail.iter().for_each(|detail| server.warn(format!("single sign-on: {detail}")));
    let page = sign_in::refused(server, next, &problem);
    match problem.code {
        Code::Unauthenticated => page.status(StatusCode::FORBIDDEN).render(None),
        code => (problem.headers(), page.status(code.status()).render(None)).into_response(),
    }
}
