//! The parts that pages share: the document itself, notices, labels, and empty and error states.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, Render, html};

use super::text::{Text, roles, sentence};
use super::{Reply, View, paths};
use crate::contract::limits::CONSOLE_ROWS;
use crate::contract::{Identity, Verdict};
use crate::door::http::Server;
use crate::door::http::auth::Permission;
use crate::door::http::problem::{ApiResult, Code, Problem};
use crate::door::http::routes::{SEE_APPROVALS, SEE_HALTS, SEE_LEDGER, SEE_LOG};

pub(super) const MOST_COUNTED: usize = 99;
const SECTIONS: [(&str, &str, Permission); 6] = [
    (paths::HOME, "Inbox", SEE_APPROVALS),
    (paths::OUTCOMES, "Unknown outcomes", SEE_LEDGER),
    (paths::BUDGETS, "Budgets", SEE_LEDGER),
    (paths::HALTS, "Kill switch", SEE_HALTS),
    (paths::LOG, "Log", SEE_LOG),
    (paths::AUDIT, "Audit", SEE_LOG),
];

pub(super) struct Page {
    title: &'static str,
    section: &'static str,
    status: StatusCode,
    live: bool,
    body: Markup,
}

/// The navigation and account details around a page, for someone who is signed in.
pub(super) struct Frame<'a> {
    pub view: &'a View,
    pub log_size: u64,
    /// How many requests need this person.
    pub waiting: usize,
    pub halted: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Tone {
    Plain,
    Good,
    Wait,
    Bad,
}

impl Page {
    pub(super) fn new(title: &'static str, body: Markup) -> Self {
        Self { title, section: "", status: StatusCode::OK, live: false, body }
    }

    pub(super) fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// Has the browser keep the page up to date. `assets/live.js` says how.
    pub(super) fn live(self) -> Self {
        Self { live: true, ..self }
    }

    pub(super) fn within(self, section: &'static str) -> ApiResult<Reply> {
        Ok(Reply::Page(Self { section, ..self }))
    }

    pub(super) fn render(self, frame: Option<Frame<'_>>) -> Response {
        let waiting = frame.as_ref().filter(|frame| frame.waiting > 0).map(Frame::count);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { @if let Some(count) = waiting { "(" (count) ") " } (self.title) " · Seamgate" }
                    link rel="icon" href="/console/assets/icon.svg";
                    link rel="stylesheet" href="/console/assets/base.css";
                    link rel="stylesheet" href="/console/assets/pages.css";
                    script type="module" src="/console/assets/live.js" {}
                    script type="module" src="/console/assets/draft.js" {}
                }
                @if let Some(frame) = &frame {
                    body.framed data-seen=[self.live.then_some(frame.log_size)] {
                        a.skip href="#main" { "Skip to the content" }
                        (frame.header(self.section))
                        main id="main" { (self.body) }
                        div id="news" role="status" {}
                    }
                } @else {
                    body.alone { (brand()) main.card { (self.body) } }
                }
            }
        };
        (self.status, Html(page.into_string())).into_response()
    }
}

impl Frame<'_> {
    fn count(&self) -> String {
        if self.waiting > MOST_COUNTED { format!("{MOST_COUNTED}+") } else { self.waiting.to_string() }
    }

    fn header(&self, section: &str) -> Markup {
        let person = &self.view.context.caller.principal;
        html! {
            header {
                (brand())
                nav aria-label="Sections" {
                    @for (path, name, _) in SECTIONS.iter().filter(|(_, _, needed)| self.view.may(*needed)) {
                        a href=(path) aria-current=[(*path == section).then_some("page")] {
                            (name)
                            @if *path == paths::HOME {
                                span.badge id="waiting" title="Requests that need you" data-live { @if self.waiting > 0 { (self.count()) } }
                            } @else if *path == paths::HALTS {
                                span.badge.bad id="halted" data-live { @if self.halted { "On" } }
                            }
                        }
                    }
                }
                form.account method="post" action="/console/sign-out" {
                    (self.view.csrf_field())
                    span {
                        strong { (Text(&person.id)) }
                        small { (Text(&roles(person))) }
                        small { "tenant " (Text(&person.tenant)) }
                        @if self.view.context.caller.tenant().is_none() { small { "sees all tenants" } }
                        @if person.identity == Identity::Asserted { small { "not verified" } }
                    }
                    button.small { "Sign out" }
                }
            }
        }
    }
}

fn brand() -> Markup {
    html! {
        a.brand href=(paths::HOME) { img src="/console/assets/icon.svg" alt="" width="24" height="24"; "Seamgate" }
    }
}

impl Tone {
    pub(super) fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Wait => "wait",
            Self::Bad => "bad",
        }
    }

    pub(super) fn label(self, text: impl Render) -> Markup {
        html! { span class={ "label " (self.class()) } { (text) } }
    }

    pub(super) fn of(verdict: Verdict) -> (Self, &'static str) {
        match verdict {
            Verdict::Allow => (Self::Good, "Allowed"),
            Verdict::Pause => (Self::Wait, "Paused"),
            Verdict::Deny => (Self::Bad, "Denied"),
        }
    }
}

pub(super) fn verdict_label(verdict: Verdict) -> Markup {
    let (tone, word) = Tone::of(verdict);
    tone.label(word)
}

pub(super) fn notice(tone: Tone, content: impl Render) -> Markup {
    let role = matches!(tone, Tone::Bad).then_some("alert");
    html! { div class={ "notice " (tone.class()) } role=[role] { (content) } }
}

/// A control that must be opened before its button can be pressed. A page is redrawn after each action, so
/// with a plain button the second half of a double click could press whatever had moved under the pointer.
pub(super) fn two_steps(opener: &str, content: Markup) -> Markup {
    html! { details.two-steps { summary { (opener) "…" } div.stack { (content) } } }
}

pub(super) fn empty(heading: &str, detail: &str) -> Markup {
    html! { div.empty { h2 { (heading) } p { (detail) } } }
}

/// The error page for a problem. The problem's detail is only logged, for the operator.
pub(super) fn failure(server: &Server, problem: Problem) -> Page {
    problem.detail.iter().for_each(|detail| server.warn(format!("console: {detail}")));
    let title = match problem.code {
        Code::Forbidden | Code::Unauthenticated => "You don’t have access to this",
        Code::NotFound => "There is nothing here",
        Code::Conflict => "Someone got there first",
        Code::TooManyRequests => "Try again in a moment",
        Code::Unavailable => "The records can’t be reached",
        _ => "That didn’t work",
    };
    let body = html! {
        div.empty {
            h1 { (title) }
            @if problem.code == Code::Unavailable {
                p {
                    "The server can’t use its store, or your identity provider, just now. "
                    "While the store is down, agents’ calls are denied. "
                    "If it lasts, tell whoever runs this server."
                }
                a.button href="" { "Try again" }
            } @else {
                p { (sentence(&problem.message)) }
                a.button href=(paths::HOME) { "Back to the start" }
            }
        }
    };
    Page::new(title, body).status(problem.code.status())
}

/// The rows of `all` on the page that was asked for, and the links to the pages around it.
pub(super) fn paged<'a, T>(view: &View, path: &str, all: &'a [T]) -> (&'a [T], Markup) {
    let pages = all.len().div_ceil(CONSOLE_ROWS).max(1);
    let page = view.fields.number("page").unwrap_or(1_usize).clamp(1, pages);
    let links = html! {
        p.pager id="pager" data-live {
            @if page > 1 { a href={ (path) "?page=" (page - 1) } { "Previous page" } }
            @if pages > 1 { span { "Page " (page) " of " (pages) } }
            @if page < pages { a href={ (path) "?page=" (page + 1) } { "Next page" } }
        }
    };
    (all.chunks(CONSOLE_ROWS).nth(page - 1).unwrap_or_default(), links)
}
