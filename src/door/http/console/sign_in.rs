//! The sign-in pages.

use std::time::Instant;

use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};

use super::fields::{self, Fields};
use super::layout::{Page, Tone, notice};
use super::link::Redeemed;
use super::text::{Text, roles, sentence};
use super::{browser, paths};
use crate::contract::Principal;
use crate::door::http::Server;
use crate::door::http::lanes::Lane;
use crate::door::http::problem::{ApiResult, Code, Problem};
use crate::door::http::rate::Peer;

/// The longest `next` address. It travels to the identity provider and back, and providers refuse long URLs.
const LONGEST_NEXT: usize = 1000;

/// The sign-in page, leading back to where the request came from. `why` is `out` or `lost`.
pub(super) fn address(head: &Parts, why: Option<&str>) -> String {
    let back = page_of(head);
    fields::address(paths::SIGN_IN, [("next", back.as_str())].into_iter().chain(why.map(|why| (why, "1"))))
}

/// The answer to a form from an earlier sign-in, as when the person has signed in again in another tab.
pub(super) fn out_of_date(head: &Parts) -> Response {
    let body = html! {
        div.empty {
            h1 { "Nothing was changed" }
            p { "This form is out of date, because you have signed in again since you opened it." }
            a.button href=(own_page(&page_of(head))) { "Open it again" }
        }
    };
    Page::new("Nothing was changed", body).status(StatusCode::FORBIDDEN).render(None)
}

/// The page to return to: the requested URL, or for a `POST` the page that the form was on, because a form's
/// own URL may not be a page.
fn page_of(head: &Parts) -> String {
    let referrer = browser::referring_page(&head.headers).filter(|_| head.method == Method::POST);
    referrer.unwrap_or_else(|| head.uri.path_and_query().map_or(paths::HOME, |asked| asked.as_str()).into())
}

pub(super) fn show(server: &Server, fields: &Fields) -> Response {
    let notices = html! {
        @if fields.sent("out").is_some() { (notice(Tone::Good, "You have signed out.")) }
        @if fields.sent("lost").is_some() {
            (notice(Tone::Wait, "You were signed out, so nothing was changed. Sign in, and try again."))
        }
    };
    form(server, next(fields), notices).render(None)
}

pub(super) async fn submit(
    server: &Server,
    peer: Peer,
    head: &Parts,
    fields: &Fields,
) -> ApiResult<Response> {
    let signed_in = match fields.filled("link") {
        None => with_token(server, peer, fields.get("token").trim()).await,
        Some(link) => match server.console.redeem(link, fields.get("name"), Instant::now()) {
            Redeemed::As(name) => server.auth.sign_in_asserted(&name).await,
            Redeemed::Choose(candidates) => return Ok(choice(fields, &candidates).render(None)),
            // Someone who is already signed in may open the used link again to get back to the console.
            Redeemed::Refused if is_signed_in(server, peer, head).await? => {
                return Ok(Redirect::to(next(fields)).into_response());
            }
            Redeemed::Refused => {
                let refused = Code::Unauthenticated.because(
                    "this link has been used, or has expired; restart the server for another, or use a token",
                );
                server.rate_limits.authenticate(peer, std::future::ready(Err(refused))).await
            }
        },
    };
    match signed_in {
        Ok(secret) => Ok(browser::with_cookie(server, &secret, next(fields))),
        Err(problem) if matches!(problem.code, Code::Unavailable | Code::TooManyRequests) => Err(problem),
        Err(problem) => {
            Ok(refused(server, next(fields), &problem).status(StatusCode::FORBIDDEN).render(None))
        }
    }
}

async fn is_signed_in(server: &Server, peer: Peer, head: &Parts) -> ApiResult<bool> {
    let Some(secret) = browser::cookie(server, &head.headers) else { return Ok(false) };
    Ok(super::signed_in(server, peer, &secret).await?.is_some())
}

async fn with_token(server: &Server, peer: Peer, token: &str) -> ApiResult<String> {
    let caller = server.rate_limits.authenticate(peer, server.auth.check(token)).await?;
    server.rate_limits.count(&caller, Lane::Control)?;
    server.auth.sign_in(caller, token).await
}

fn next(fields: &Fields) -> &str {
    own_page(fields.get("next"))
}

/// `address` if it is a page of the console, or else the front page.
pub(super) fn own_page(address: &str) -> &str {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/?&=%+-_*:,.@~".contains(&byte);
    let path = address.split('?').next().unwrap_or_default();
    let is_ours = (path == paths::HOME || path.starts_with("/console/"))
        && !path.contains(['.', '%'])
        && !path.contains("/sign-");
    if is_ours && address.len() <= LONGEST_NEXT && address.bytes().all(is_plain) {
        address
    } else {
        paths::HOME
    }
}

/// The sign-in page, with why the last try failed.
pub(super) fn refused(server: &Server, next: &str, problem: &Problem) -> Page {
    form(server, next, notice(Tone::Bad, sentence(&problem.message)))
}

fn form(server: &Server, next: &str, notices: Markup) -> Page {
    let body = html! {
        h1 { "Sign in" }
        p.lead { "Review what your agents ask to do, and see what they have done." }
        (notices)
        @if server.auth.has_single_sign_on() {
            div.stack {
                a.button href=(single_sign_on_link(server, next)) autofocus { "Continue with single sign-on" }
                details { summary { "Use an access token instead" } (token_form(next, false)) }
            }
        } @else {
            (token_form(next, true))
            p.hint id="token-help" {
                "No token yet? Whoever runs this server can make you one with "
                code { "seamgate tokens create NAME --scope approve" }
            }
        }
        form id="by-link" method="post" action=(paths::SIGN_IN) hidden {
            input type="hidden" name="next" value=(next);
            input type="hidden" name="link";
        }
        script type="module" src="/console/assets/link.js" {}
    };
    Page::new("Sign in", body)
}

/// The link that starts a sign-in. It uses the public URL, because the cookie must be set on the callback's
/// origin.
fn single_sign_on_link(server: &Server, next: &str) -> String {
    let origin = server.settings.public_url.as_deref().unwrap_or_default();
    fields::address(&format!("{origin}{}", paths::SSO_START), [("next", next)])
}

fn token_form(next: &str, is_only_way: bool) -> Markup {
    html! {
        form.stack method="post" action=(paths::SIGN_IN) {
            input type="hidden" name="next" value=(next);
            label for="token" { "Access token" }
            input id="token" name="token" type="password" autocomplete="current-password" required
                autofocus[is_only_way] aria-describedby=[is_only_way.then_some("token-help")];
            button.primary[is_only_way] { "Sign in" }
        }
    }
}

fn choice(fields: &Fields, candidates: &[Principal]) -> Page {
    let body = html! {
        h1 id="who" { "Who are you?" }
        p.lead { "Roles decide what you can approve, and nobody approves their own request." }
        form.stack method="post" action=(paths::SIGN_IN) {
            input type="hidden" name="next" value=(next(fields));
            input type="hidden" name="link" value=(fields.get("link"));
            div.choices role="radiogroup" aria-labelledby="who" {
                @for person in candidates {
                    label.choice {
                        input type="radio" name="name" value=(person.id) required;
                        span { strong { (Text(&person.id)) } small { (Text(&roles(person))) } }
                    }
                }
            }
            button.primary { "Continue" }
        }
        p.hint { "Nobody checks this choice, so the log marks what you do as " em { "asserted" } "." }
    };
    Page::new("Who are you?", body)
}
