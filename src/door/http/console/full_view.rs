//! Every value of a request or of a call, however long, a page at a time.

use maud::{Markup, html};
use serde_json::{Map, Value};

use super::inbox::headline;
use super::layout::{Page, Tone, notice};
use super::progress::Progress;
use super::text::brief;
use super::values::Excerpt;
use super::{Reply, View, paths};
use crate::contract::text::clipped;
use crate::door::http::auth::Caller;
use crate::door::http::problem::{ApiResult, Code};
use crate::door::http::routes::approvals::find;
use crate::gate::Gate;
use crate::outbox::request_path;

/// A notice that the page at `path` is truncated, with a link to the full view.
pub(super) fn link(path: &str, warning: &str) -> Markup {
    notice(Tone::Wait, html! { (warning) " " a href={ (path) "/whole" } { "Read all of it" } })
}

pub(super) async fn of_request(view: &View) -> ApiResult<Reply> {
    let read = |gate: &Gate, caller: &Caller, id: &str| {
        let approval = find(gate, caller, id)?;
        Ok((Progress::of(gate, &approval)?.sent, approval))
    };
    let (sent, approval) = view.context.at_gate(read).await?;
    let current = approval.args_in_force();
    let mut parts =
        Vec::from_iter(sent.as_ref().filter(|sent| *sent != current).map(|sent| ("What was sent", sent)));
    parts.extend(approval.edited_args.as_ref().map(|edited| ("As an approver changed it", edited)));
    let lookups = Value::Object(Map::clone(&approval.lookups));
    parts.extend([("What was asked for", &approval.args), ("What is held back", &approval.held)]);
    parts.extend((!approval.lookups.is_empty()).then_some(("Looked up", &lookups)));
    let path = request_path(&approval.id);
    let body = html! {
        a.back href=(path) { "The request" }
        h1 { (headline(&approval)) }
        (page_of(view, &path, &parts))
    };
    Page::new("The whole request", body).within(paths::HOME)
}

pub(super) async fn of_unknown_call(view: &View) -> ApiResult<Reply> {
    let read = |gate: &Gate, caller: &Caller, id: &str| {
        let found = caller.confine(gate).unknown_effects()?.into_iter().find(|effect| effect.id == id);
        let problem = || format!("there is no call {} whose outcome is unknown", clipped(id, 80));
        found.ok_or_else(|| Code::NotFound.because(problem()))
    };
    let effect = view.context.at_gate(read).await?;
    let body = html! {
        a.back href=(paths::OUTCOMES) { "Unknown outcomes" }
        h1 { "A call of " span.tool { (brief(&effect.tool, 80)) } }
        (page_of(view, &format!("{}/{}", paths::OUTCOMES, effect.id), &[("What was sent", &effect.args)]))
    };
    Page::new("The whole call", body).within(paths::OUTCOMES)
}

fn page_of(view: &View, path: &str, parts: &[(&str, &Value)]) -> Markup {
    let number = view.fields.number("page").unwrap_or(1_usize).max(1);
    let mut excerpt = Excerpt::page(number - 1);
    let cards = html! {
        @for (heading, value) in parts.iter().filter(|(_, value)| !value.is_null()) {
            @if let Some(shown) = excerpt.show_if_within(value) { section.card { h2 { (heading) } (shown) } }
        }
    };
    html! {
        p.lead {
            @if number == 1 && !excerpt.is_cut { "Nothing is left out of this page." }
            @else { "Page " (number) @if excerpt.is_cut { ". It goes on in the next." } @else { ", the last." } }
        }
        div.subject { (cards) }
        p.pager {
            @if number > 1 { a href={ (path) "/whole?page=" (number - 1) } { "Previous page" } }
            @if excerpt.is_cut { a href={ (path) "/whole?page=" (number.saturating_add(1)) } { "Next page" } }
        }
    }
}
