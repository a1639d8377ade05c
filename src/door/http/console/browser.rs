//! What keeps other sites out: the cookie, the checks against forged forms, and the headers.

use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Redirect, Response};

use super::HOME;
use crate::door::http::Server;
use crate::door::http::problem::Code;
use crate::door::http::table::ApiResult;
use crate::harness::sign_ins;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) async fn confine(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        // With `no-referrer`, a browser would hide the origin of our own forms too.
        (header::REFERRER_POLICY, "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// A form must come from the public URL or, if none is set, from the host that it is sent to.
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

/// A `blake3::Hash` compares in constant time.
pub(super) fn is_same_secret(given: &str, known: &str) -> bool {
    blake3::hash(given.as_bytes()) == blake3::hash(known.as_bytes())
}

pub(super) fn cookie(server: &Server, headers: &HeaderMap) -> Option<String> {
    let start = format!("{}=", cookie_name(server));
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    lines
        .into_iter()
        .find_map(|line| line.split(';').find_map(|pair| pair.trim().strip_prefix(&start).map(String::from)))
}

/// Sends the browser to `next` with this secret in its cookie, or with no cookie if it is empty.
pub(super) fn with_cookie(server: &Server, secret: &str, next: &str) -> Response {
    let reach = if is_https(server) { "/; Secure" } else { HOME };
    let end = if secret.is_empty() { "; Max-Age=0" } else { "" };
    // Lax, so that a link in a chat message opens signed in.
    let cookie = format!("{}={secret}; HttpOnly; SameSite=Lax; Path={reach}{end}", cookie_name(server));
    ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}

/// Browsers share cookies among a host's ports, so each store has a name of its own.
fn cookie_name(server: &Server) -> String {
    let store = sign_ins::cookie_suffix(server.harness.gate());
    format!("{}seamgate-{store}", if is_https(server) { "__Host-" } else { "" })
}

fn is_https(server: &Server) -> bool {
    server.settings.public_url.as_ref().is_some_and(|url| url.starts_with("https:"))
}
