//! The pages for the history of one call, and for one record in full. Both use only the log.

use maud::html;

use super::layout::Page;
use super::text::{Text, TimeStyle, brief, log_line};
use super::{Reply, View, arguments, paths, record_parts, timeline};
use crate::auditor::{self, Filter};
use crate::contract::json;
use crate::contract::text::clipped;
use crate::door::http::lanes::Lane;
use crate::door::http::problem::{ApiResult, Code};
use crate::door::http::routes::audit::find;
use crate::outbox::request_path;

const PAYLOAD_CHARS: usize = 100_000;

pub(super) async fn call(view: &View) -> ApiResult<Reply> {
    let read = view.context.in_lane(Lane::Searches, |gate, caller, id| {
        let found = caller.queries(gate).records_of(id)?;
        Ok((timeline::rows(&found, true, caller.queries(gate))?, found))
    });
    let (rows, found) = read.await?;
    let id = &view.context.id;
    let first = found.iter().find(|told| !told.is_unreadable());
    let first =
        first.ok_or_else(|| Code::NotFound.because(format!("the log has no call {}", clipped(id, 80))))?;
    let body = html! {
        a.back href=(paths::LOG) { "Log" }
        h1 {
            @if let Some(tool) = first.tool() { "A call of " span.tool { (brief(tool, 80)) } } @else { "A request" }
            @if let Some(actor) = first.actor() { " for " (brief(actor, 80)) }
        }
        p.lead {
            (TimeStyle::Date.of_text(&first.record.time)) " · " code { (Text(id)) }
            @if let Some(run) = &first.record.entry.run { " · " a href=(paths::run(run)) { "See the whole run" } }
        }
        ol.timeline.card { @for row in rows { (row) } }
    };
    Page::new("Call", body).within(paths::LOG)
}

pub(super) async fn record(view: &View) -> ApiResult<Reply> {
    let id = &view.context.id;
    let missing = || Code::NotFound.because(format!("there is no record {}", clipped(id, 80)));
    let page = auditor::Page::of_record(id.parse().map_err(|_| missing())?);
    let told = find(&view.context, Filter::default(), page).await?.0.pop().ok_or_else(missing)?;
    let entry = &told.record.entry;
    let fields = told.call_fields();
    let body = html! {
        a.back href=(paths::LOG) { "Log" }
        h1 { "Record " (told.record.seq) }
        p.lead { (record_parts::status_label(&told)) " " (record_parts::heading(&told)) " · " (TimeStyle::Date.of_text(&told.record.time)) }
        (record_parts::damage_notice(&told))
        section.card {
            p { (log_line(&told.sentence(), 1500)) }
            div.buttons {
                @if let Some(id) = entry.call.as_ref().or(entry.approval.as_ref()) { a.button href=(paths::call(id)) { "The call’s story" } }
                @if let Some(run) = &entry.run { a.button href=(paths::run(run)) { "The run" } }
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
    Page::new("Record", body).within(paths::LOG)
}
