//! Protection against other sites: cookies, CSRF checks and security headers.

use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Redirect, Response};
use url::Url;

use super::paths;
use crate::contract::Result;
use crate::door::http::Server;
use crate::door::http::problem::{ApiResult, Code};
use crate::harness::sign_ins;
use crate::store::random;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        // With `no-referrer`, a browser would also hide the `Origin` of our own forms.
        (header::REFERRER_POLICY, "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Checks that a form's `Origin` is the public URL or, if none is set, the host that the form was sent to.
pub(super) fn check_origin(server: &Server, headers: &HeaderMap) -> ApiResult<()> {
    let text = |name| headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
    let is_ours = text(header::ORIGIN).is_some_and(|origin| match &server.settings.public_url {
        Some(public) => origin == public,
        None => origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(header::HOST)),
    });
    match &server.settings.public_url {
        _ if is_ours => Ok(()),
        Some(public) => {
            Err(Code::Forbidden.because(format!("this form came from another site; use {public}")))
        }
        None => Err(Code::Forbidden.because(
            "this form came from another site; behind a proxy, the server needs `server.public_url`",
        )),
    }
}

pub(super) fn csrf_token(secret: &str) -> String {
    hex::encode(blake3::derive_key("seamgate console form", secret.as_bytes()))
}

/// Compares secrets in constant time, which `blake3::Hash` guarantees.
pub(super) fn is_same_secret(given: &str, known: &str) -> bool {
    blake3::hash(given.as_bytes()) == blake3::hash(known.as_bytes())
}

pub(super) fn new_secret() -> Result<String> {
    Ok(hex::encode(random::<32>()?))
}

/// The path and query of the page that a form was submitted from.
pub(super) fn referring_page(headers: &HeaderMap) -> Option<String> {
    let url = Url::parse(headers.get(header::REFERER)?.to_str().ok()?).ok()?;
    Some(url.query().map_or_else(|| url.path().into(), |query| format!("{}?{query}", url.path())))
}

/// The secret of the browser's sign-in.
pub(super) fn cookie(server: &Server, headers: &HeaderMap) -> Option<String> {
    read_cookie(headers, &cookie_name(server))
}

/// Redirects to `next`, and sets the sign-in cookie to `secret`. An empty secret deletes the cookie.
pub(super) fn with_cookie(server: &Server, secret: &str, next: &str) -> Response {
    set_cookie(server, &cookie_name(server), secret, next)
}

/// The secret that ties single sign-on attempts to this browser. All tabs share one secret, so that one tab
/// does not invalidate another's attempt.
pub(super) fn attempt_secret(server: &Server, headers: &HeaderMap) -> Option<String> {
    let secret = read_cookie(headers, &attempt_cookie_name(server));
    secret.filter(|secret| secret.len() == 64 && secret.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

pub(super) fn with_attempt_cookie(server: &Server, secret: &str, provider: &Url) -> Response {
    set_cookie(server, &attempt_cookie_name(server), secret, provider.as_str())
}

fn read_cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    let start = format!("{name}=");
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    lines
        .into_iter()
        .find_map(|line| line.split(';').find_map(|pair| pair.trim().strip_prefix(&start).map(String::from)))
}

fn set_cookie(server: &Server, name: &str, secret: &str, next: &str) -> Response {
    let reach = if is_https(server) { "/; Secure" } else { paths::HOME };
    let end = if secret.is_empty() { "; Max-Age=0" } else { "" };
    // `Lax` makes the browser send the cookie when it follows a link in a chat message, or the provider's
    // redirect.
    let cookie = format!("{name}={secret}; HttpOnly; SameSite=Lax; Path={reach}{end}");
    ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}

fn attempt_cookie_name(server: &Server) -> String {
    format!("{}-sso", cookie_name(server))
}

/// Browsers share cookies among all the ports of a host, so each store has its own cookie name.
fn cookie_name(server: &Server) -> String {
    let store = sign_ins::cookie_suffix(server.harness.gate());
    format!("{}seamgate-{store}", if is_https(server) { "__Host-" } else { "" })
}

fn is_https(server: &Server) -> bool {
    server.settings.public_url.as_ref().is_some_and(|url| url.starts_with("https:"))
}
