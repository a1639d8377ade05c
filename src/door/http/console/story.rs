//! The story of one call, and one record in full. Both are told from the log alone.

use maud::{Markup, html};

use super::layout::{Page, Tone, notice};
use super::text::{Text, When, brief, log_line};
use super::{Reply, View, arguments, log, timeline};
use crate::auditor::{self, Filter, Told};
use crate::contract::json;
use crate::contract::text::clipped;
use crate::door::http::lanes::Lane;
use crate::door::http::problem::Code;
use crate::door::http::routes::audit::find;
use crate::door::http::table::ApiResult;
use crate::outbox::request_path;

const PAYLOAD_CHARS: usize = 100_000;

/// `id` is that of a call, or of a request for approval.
pub(super) fn call_path(id: &str) -> String {
    format!("/console/calls/{id}")
}

pub(super) fn record_path(seq: u64) -> String {
    format!("/console/records/{seq}")
}

pub(super) async fn call(view: &View) -> ApiResult<Reply> {
    let read = view.context.in_lane(Lane::Searches, |gate, caller, id| {
        let found = caller.queries(gate).records_of(id)?;
        Ok((timeline::rows(&found, true, caller.queries(gate))?, found))
    });
    let ((rows, found), id) = (read.await?, &view.context.id);
    let first = found.iter().find(|told| !told.is_unreadable());
    let first =
        first.ok_or_else(|| Code::NotFound.because(format!("the log has no call {}", clipped(id, 80))))?;
    let body = html! {
        a.back href=(log::PATH) { "Log" }
        h1 {
            @if let Some(tool) = first.tool() { "A call of " span.tool { (brief(tool, 80)) } } @else { "A request" }
            @if let Some(actor) = first.actor() { " for " (brief(actor, 80)) }
        }
        p.lead {
            (When::Date.of_text(&first.record.time)) " · " code { (Text(id)) }
            @if let Some(run) = &first.record.entry.run { " · " a href=(timeline::path(run)) { "See the whole run" } }
        }
        ol.timeline.card { @for row in rows { (row) } }
    };
    Page::new("Call", body).within(log::PATH)
}

pub(super) async fn record(view: &View) -> ApiResult<Reply> {
    let id = &view.context.id;
    let missing = || Code::NotFound.because(format!("there is no record {}", clipped(id, 80)));
    let page = auditor::Page::of_record(id.parse().map_err(|_| missing())?);
    let told = find(&view.context, Filter::default(), page).await?.0.pop().ok_or_else(missing)?;
    let (entry, fields) = (&told.record.entry, told.call_fields());
    let body = html! {
        a.back href=(log::PATH) { "Log" }
        h1 { "Record " (told.record.seq) }
        p.lead { (log::state(&told)) " " (log::place(&told)) " · " (When::Date.of_text(&told.record.time)) }
        (damage(&told))
        section.card {
            p { (log_line(&told.sentence(), 1500)) }
            div.buttons {
                @if let Some(id) = entry.call.as_ref().or(entry.approval.as_ref()) { a.button href=(call_path(id)) { "The call’s story" } }
                @if let Some(run) = &entry.run { a.button href=(timeline::path(run)) { "The run" } }
                @if let Some(id) = &entry.approval { a.button href=(request_path(id)) { "The request" } }
            }
        }
        @if !fields.args.is_null() { section.card { h2 { "Values" } (arguments::table(fields.args, None, None)) } }
        @if !told.is_unreadable() {
            section.card {
                h2 { "As it is logged" }
                pre tabindex="0" { (brief(&format!("{:#}", json::of(&told)), PAYLOAD_CHARS)) }
            }
        }
    };
    Page::new("Record", body).within(log::PATH)
}

pub(super) fn damage(told: &Told) -> Markup {
    html! {
        @if let Some(damage) = &told.damage {
            (notice(Tone::Bad, html! { strong { "Record " (told.record.seq) " is damaged: " } (brief(damage, 300)) ". Do not rely on it." }))
        }
    }
}
