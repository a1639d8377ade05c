//! The pages that let a person in.

use std::time::Instant;

use axum::http::StatusCode;
use axum::response::Response;
use maud::{Markup, html};

use super::fields::Fields;
use super::layout::{Page, Tone, notice};
use super::link::Redeemed;
use super::text::{Text, roles, sentence};
use super::{HOME, browser};
use crate::contract::Principal;
use crate::door::http::Server;
use crate::door::http::lanes::Lane;
use crate::door::http::problem::Code;
use crate::door::http::rate::Peer;
use crate::door::http::table::ApiResult;

pub(super) const PATH: &str = "/console/sign-in";

pub(super) fn show(fields: &Fields) -> Response {
    let said = html! {
        @if fields.sent("out").is_some() { (notice(Tone::Good, "You have signed out.")) }
        @if fields.sent("lost").is_some() {
            (notice(Tone::Wait, "You were signed out, so nothing was changed. Sign in, and try again."))
        }
    };
    form(fields, said).render(None)
}

pub(super) async fn submit(server: &Server, peer: Peer, fields: &Fields) -> ApiResult<Response> {
    let signed_in = match fields.filled("link") {
        None => with_token(server, peer, fields.get("token").trim()).await,
        Some(link) => match server.console.redeem(link, fields.get("name"), Instant::now()) {
            Redeemed::As(name) => server.auth.sign_in_asserted(&name).await,
            Redeemed::Choose(candidates) => return Ok(choice(fields, &candidates).render(None)),
            Redeemed::Refused => {
                let refused = Code::Unauthenticated.because(
                    "this link has been used, or has expired; restart the server for another, or use a token",
                );
                server.rates.authenticate(peer, std::future::ready(Err(refused))).await
            }
        },
    };
    match signed_in {
        Ok(secret) => Ok(browser::with_cookie(server, &secret, next(fields))),
        Err(problem) if matches!(problem.code, Code::Unavailable | Code::TooManyRequests) => Err(problem),
        Err(problem) => {
            let page = form(fields, notice(Tone::Bad, sentence(&problem.message)));
            Ok(page.status(StatusCode::FORBIDDEN).render(None))
        }
    }
}

async fn with_token(server: &Server, peer: Peer, token: &str) -> ApiResult<String> {
    let caller = server.rates.authenticate(peer, server.auth.check(token)).await?;
    server.rates.count(&caller, Lane::Control)?;
    server.auth.sign_in(caller, token).await
}

/// The page that was asked for, if it is one of ours.
fn next(fields: &Fields) -> &str {
    let next = fields.get("next");
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/?&=%+-_*:,.".contains(&byte);
    let path = next.split('?').next().unwrap_or_default();
    let is_ours = path.starts_with("/console/") && !path.contains(['.', '%']) && !path.contains("/sign-");
    if is_ours && next.bytes().all(is_plain) { next } else { HOME }
}

fn form(fields: &Fields, said: Markup) -> Page {
    let body = html! {
        h1 { "Sign in" }
        p.lead { "Review what your agents ask to do, and see what they have done." }
        (said)
        form.stack method="post" action=(PATH) {
            input type="hidden" name="next" value=(next(fields));
            label for="token" { "Access token" }
            input id="token" name="token" type="password" autocomplete="current-password" required autofocus
                aria-describedby="token-help";
            button.primary { "Sign in" }
        }
        p.hint id="token-help" {
            "No token yet? Whoever runs this server can make you one with "
            code { "seamgate tokens create NAME --scope approve" }
        }
        form id="by-link" method="post" action=(PATH) hidden {
            input type="hidden" name="next" value=(next(fields));
            input type="hidden" name="link";
        }
        script type="module" src="/console/assets/link.js" {}
    };
    Page::new("Sign in", body)
}

fn choice(fields: &Fields, candidates: &[Principal]) -> Page {
    let body = html! {
        h1 id="who" { "Who are you?" }
        p.lead { "Roles decide what you can approve, and nobody approves their own request." }
        form.stack method="post" action=(PATH) {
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
