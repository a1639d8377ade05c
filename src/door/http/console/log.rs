//! Searching the log.

use maud::{Markup, html};
use serde_json::Value;

use super::fields::{address, input};
use super::layout::{Page, Tone, empty, notice, verdict_label};
use super::text::{brief, log_line, seam_name, sentence};
use super::{Reply, View, story, timeline};
use crate::audit::Kind;
use crate::auditor::{self, Take, Told};
use crate::contract::Seam;
use crate::contract::limits::CONSOLE_ROWS;
use crate::door::http::problem::Code;
use crate::door::http::routes::audit::{SearchQuery, find};
use crate::door::http::table::ApiResult;

pub(super) const PATH: &str = "/console/log";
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
/// Those that are folded away until they are used.
const FURTHER_FILTERS: [&str; 5] = ["find", "run", "session", "agent", "tenant"];
const VERDICTS: [(&str, &str); 4] =
    [("", "Any"), ("allow", "Allowed"), ("pause", "Paused"), ("deny", "Denied")];

pub(super) async fn search(view: &View) -> ApiResult<Reply> {
    if let Some(seq) = view.fields.filled("record").and_then(|text| text.trim_start_matches('#').parse().ok())
    {
        return Ok(Reply::Go(story::record_path(seq)));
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
                ol.records.card { @for told in found.iter().rev() { (row(told)) } }
                @if asked.is_empty() {
                    (empty("The log is empty", "Every decision is recorded here, as soon as an agent runs."))
                } @else {
                    (empty("No record matches", "Names and values must match exactly. Try fewer filters, or look for part of a text."))
                }
                p.pager {
                    @if page.before.is_some() { a href=(address(PATH, asked.iter().copied())) { "Latest" } }
                    @if let Some(seq) = &older {
                        a href=(address(PATH, asked.iter().copied().chain([("before", seq.as_str())]))) {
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
    Page::new("Log", body).within(PATH)
}

fn filters(view: &View, is_filtered: bool) -> Markup {
    let field = |label: &str, name: &str, kind: &str| {
        html! {
            label { (label) input type=(kind) name=(name) value=(view.fields.get(name)) autocapitalize="none"; }
        }
    };
    html! {
        form.filters.card action=(PATH) role="search" {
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
            div.buttons { button.primary { "Search" } @if is_filtered { a href=(PATH) { "Clear" } } }
        }
    }
}

fn row(told: &Told) -> Markup {
    let (record, entry) = (&told.record, &told.record.entry);
    html! {
        li {
            // Not in the reader's zone, since the filters are in UTC.
            small { (record.time.get(..16).unwrap_or_default().replace('T', " ")) }
            span { (state(told)) }
            div {
                strong { (place(told)) }
                @if let Some(actor) = told.actor() { small { " · " (brief(actor, 80)) } }
                p { (log_line(&told.sentence(), 240)) }
                @if !told.reasons().is_empty() && told.sentence().chars().count() > 240 {
                    p { (brief(&told.reasons(), 240)) }
                }
            }
            small {
                @if let Some(run) = &entry.run {
                    a href={ (timeline::path(run)) "?at=" (record.seq) "#record-" (record.seq) } {
                        "Open run"
                    }
                } @else if let Some(id) = entry.call.as_ref().or(entry.approval.as_ref()) {
                    a href=(story::call_path(id)) { "Open call" }
                }
                a href=(story::record_path(record.seq)) { "#" (record.seq) }
            }
        }
    }
}

/// Where a record was made: at a seam, or of what.
pub(super) fn place(told: &Told) -> &'static str {
    match (told.record.entry.kind, told.record.entry.seam) {
        (Kind::Decision, Some(seam)) => seam_name(seam),
        (Kind::Alert | Kind::Event, _) => seam_name(Seam::OnEvent),
        (Kind::Run, _) => "Run",
        (Kind::Outcome, _) => "Tool call",
        (Kind::Approval, _) => "Approval",
        (Kind::Halt, _) => "Kill switch",
        (Kind::Session, _) => "Session",
        (Kind::Erasure, _) => "Erasure",
        (Kind::Key, _) => "Signing key",
        (Kind::Token, _) => "Access token",
        (Kind::Pin, _) => "Tool definition",
        (Kind::Evidence, _) => "Evidence",
        (Kind::Hold, _) => "Legal hold",
        (Kind::State, _) => "State cleared",
        (Kind::Policy, _) => "Policies published",
        (Kind::Decision | Kind::Other, _) => "Record",
    }
}

pub(super) fn state(told: &Told) -> Markup {
    let entry = &told.record.entry;
    match (entry.verdict, entry.status.as_deref()) {
        _ if told.damage.is_some() => Tone::Bad.label("Damaged"),
        (Some(verdict), _) => verdict_label(verdict),
        _ if entry.kind == Kind::Alert => Tone::Bad.label("Alert"),
        (None, Some("unknown")) => Tone::Wait.label("Unknown"),
        (None, Some("did_not_happen")) => Tone::Plain.label("No effect"),
        (None, Some(status)) => Tone::Plain.label(html! { span.word { (brief(status, 40)) } }),
        (None, None) => html! {},
    }
}
