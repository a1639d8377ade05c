//! Searching the log.

use maud::{Markup, html};
use serde_json::Value;

use super::fields::{address, input};
use super::layout::{Page, Tone, empty, notice};
use super::text::{brief, log_line, sentence};
use super::{Reply, View, paths, record_parts};
use crate::auditor::{self, ParsedRecord, Take};
use crate::contract::limits::CONSOLE_ROWS;
use crate::door::http::problem::{ApiResult, Code};
use crate::door::http::routes::audit::{SearchQuery, find};

const FILTERS: [&str; 12] = [
    "value",
    "where",
    "principal",
    "tool",
    "verdict",
    "since",
    "until",
    "find",
    "run",
    "session",
    "agent",
    "tenant",
];
/// The filters that are collapsed unless one of them is in use.
const FURTHER_FILTERS: [&str; 5] = ["find", "run", "session", "agent", "tenant"];
const VERDICTS: [(&str, &str); 4] =
    [("", "Any"), ("allow", "Allowed"), ("pause", "Paused"), ("deny", "Denied")];

pub(super) async fn search(view: &View) -> ApiResult<Reply> {
    if let Some(seq) = view.fields.filled("record").and_then(|text| text.trim_start_matches('#').parse().ok())
    {
        return Ok(Reply::Redirect(paths::record(seq)));
    }
    let asked: Vec<_> =
        FILTERS.into_iter().filter_map(|name| Some((name, view.fields.filled(name)?))).collect();
    let search: SearchQuery = input(asked.iter().copied().collect::<Value>())?;
    let page = auditor::Page {
        after: None,
        before: view.fields.number("before"),
        take: Take::Last(CONSOLE_ROWS as u64),
    };
    let found = async { find(&view.context, search.filter(&view.context.caller)?, page).await };
    let results = match found.await {
        Ok((found, next)) => {
            let older = next.and_then(|next| next.before).map(|seq| seq.to_string());
            html! {
                ol.records.card { @for parsed in found.iter().rev() { (row(parsed)) } }
                @if asked.is_empty() {
                    (empty("The log is empty", "Every decision is recorded here, as soon as an agent runs."))
                } @else {
                    (empty("No record matches", "Names and values must match exactly. Try fewer filters, or look for part of a text."))
                }
                p.pager {
                    @if page.before.is_some() { a href=(address(paths::LOG, asked.iter().copied())) { "Latest" } }
                    @if let Some(seq) = &older {
                        a href=(address(paths::LOG, asked.iter().copied().chain([("before", seq.as_str())]))) {
                            "Older"
                        }
                    }
                }
            }
        }
        Err(problem) if matches!(problem.code, Code::BadRequest | Code::Forbidden) => {
            notice(Tone::Bad, sentence(&problem.message))
        }
        Err(problem) => return Err(problem),
    };
    let body = html! {
        h1 { "Log" }
        p.lead { "Everything that was decided, latest first. Times here are in UTC." }
        (filters(view, !asked.is_empty()))
        (results)
    };
    Page::new("Log", body).within(paths::LOG)
}

fn filters(view: &View, is_filtered: bool) -> Markup {
    let field = |label: &str, name: &str, kind: &str| {
        html! {
            label { (label) input type=(kind) name=(name) value=(view.fields.get(name)) autocapitalize="none"; }
        }
    };
    html! {
        form.filters.card action=(paths::LOG) role="search" {
            (field("Value or id", "value", "text"))
            label { "Condition" input name="where" value=(view.fields.get("where")) placeholder="args.amount>500" autocapitalize="none"; }
            (field("Person", "principal", "text"))
            (field("Tool", "tool", "text"))
            label {
                "Verdict"
                select name="verdict" {
                    @for (word, name) in VERDICTS {
                        option value=(word) selected[view.fields.get("verdict") == word] { (name) }
                    }
                }
            }
            (field("From (UTC)", "since", "date"))
            (field("Before (UTC)", "until", "date"))
            (field("Record number", "record", "number"))
            details.further open[FURTHER_FILTERS.iter().any(|name| view.fields.filled(name).is_some())] {
                summary { "More filters" }
                div.filters {
                    (field("Part of a text", "find", "text"))
                    (field("Run", "run", "text"))
                    (field("Session", "session", "text"))
                    (field("Agent", "agent", "text"))
                    @if view.context.caller.tenant().is_none() { (field("Tenant", "tenant", "text")) }
                }
            }
            div.buttons { button.primary { "Search" } @if is_filtered { a href=(paths::LOG) { "Clear" } } }
        }
    }
}

fn row(parsed: &ParsedRecord) -> Markup {
    let record = &parsed.record;
    let entry = &parsed.record.entry;
    html! {
        li {
            // The time is shown in UTC and not in the reader's zone, because the filters use UTC.
            small { (record.time.get(..16).unwrap_or_default().replace('T', " ")) }
            span { (record_parts::status_label(parsed)) }
            div {
                strong { (record_parts::heading(parsed)) }
                @if let Some(actor) = parsed.actor() { small { " · " (brief(actor, 80)) } }
                p { (log_line(&parsed.sentence(), 240)) }
                @if !parsed.reasons().is_empty() && parsed.sentence().chars().count() > 240 {
                    p { (brief(&parsed.reasons(), 240)) }
                }
            }
            small {
                @if let Some(run) = &entry.run {
                    a href={ (paths::run(run)) "?at=" (record.seq) "#record-" (record.seq) } {
                        "Open run"
                    }
                } @else if let Some(id) = entry.call.as_ref().or(entry.approval.as_ref()) {
                    a href=(paths::call(id)) { "Open call" }
                }
                a href=(paths::record(record.seq)) { "#" (record.seq) }
            }
        }
    }
}
