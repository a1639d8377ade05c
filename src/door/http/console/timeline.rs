//! A run, step by step through the five seams.

use maud::{Markup, html};

use super::layout::{Page, Tone};
use super::rules::Rules;
use super::text::{Text, TimeStyle, brief, log_line, seam_name};
use super::{Reply, View, paths, record_parts};
use crate::audit::Kind;
use crate::auditor::{self, Filter, ParsedRecord, Take};
use crate::contract::limits::TIMELINE_RECORDS;
use crate::contract::text::{clipped, counted};
use crate::contract::{Result, Seam, Verdict};
use crate::door::http::problem::{ApiResult, Code};
use crate::door::http::routes::audit::find;
use crate::harness::queries::Queries;
use crate::outbox::request_path;

pub(super) async fn show(view: &View) -> ApiResult<Reply> {
    let context = &view.context;
    let run = &view.context.id;
    let filter = Filter { run: Some(run.clone()), ..Filter::default() };
    let page = |after| auditor::Page { after, before: None, take: Take::First(TIMELINE_RECORDS) };
    let mut after = view.fields.number("after");
    let (mut found, mut next) = find(context, filter.clone(), page(after)).await?;
    // A link from the log names a record, which may lie beyond the first page.
    if let Some(at) =
        view.fields.number::<u64>("at").filter(|at| found.last().is_some_and(|last| last.record.seq < *at))
    {
        after = at.checked_sub(1);
        (found, next) = find(context, filter, page(after)).await?;
    }
    let Some(first) = found.iter().find(|parsed| !parsed.is_unreadable()) else {
        return Err(Code::NotFound.because(format!("there is no run {}", clipped(run, 80))));
    };
    let later = next.and_then(|next| next.after);
    let top = html! {
        a.back href=(paths::LOG) { "Log" }
        h1 {
            "A run" @if let Some(actor) = first.actor().filter(|_| after.is_none()) { " for " (brief(actor, 80)) }
        }
        p.lead {
            (TimeStyle::Date.of_text(&first.record.time)) " · " code { (Text(run)) }
            @if after.or(later).is_some() { " · one page of it" }
        }
        ol.seams id="seams" data-live aria-label="The five seams" {
            @for seam in Seam::ALL { (tally(seam, &found)) }
        }
    };
    let rows = context.at_gate(move |gate, caller, _| Ok(rows(&found, false, caller.queries(gate))?)).await?;
    let body = html! {
        (top)
        ol.timeline.card id="timeline" data-list="The run has moved on." { @for row in rows { (row) } }
        p.pager id="pager" data-live {
            @if after.is_some() { a href=(paths::run(run)) { "Start of the run" } }
            @if let Some(seq) = later { a href={ (paths::run(run)) "?after=" (seq) } { "Later" } }
        }
    };
    Page::new("Run", body).live().within(paths::LOG)
}

fn tally(seam: Seam, found: &[ParsedRecord]) -> Markup {
    let count = |verdict| {
        found
            .iter()
            .filter(|parsed| parsed.is_decision_at(seam) && parsed.record.entry.verdict == Some(verdict))
            .count()
    };
    let counts =
        [Verdict::Allow, Verdict::Pause, Verdict::Deny].map(|verdict| (Tone::of(verdict), count(verdict)));
    let alerts = found.iter().filter(|parsed| parsed.record.entry.kind == Kind::Alert).count();
    html! {
        li.card {
            strong { (seam_name(seam)) }
            code { (seam) }
            @if seam == Seam::OnEvent {
                small class=[(alerts > 0).then_some("bad")] { (counted(alerts, "alert")) }
            } @else {
                @for ((tone, word), count) in counts {
                    small class=[(count > 0).then_some(tone.class())] { (count) " " (word.to_lowercase()) }
                }
            }
        }
    }
}

/// Renders one row for each record. An evidence record is shown only in a call's history, and only once the
/// call's other payloads have been erased.
pub(super) fn rows(found: &[ParsedRecord], is_one_call: bool, queries: Queries<'_>) -> Result<Vec<Markup>> {
    let mut rules = Rules::default();
    let call = if is_one_call { found } else { &[] };
    let is_told = |parsed: &&ParsedRecord| {
        parsed.record.entry.kind != Kind::Evidence || !parsed.narrative_lines_in_call(call).is_empty()
    };
    found.iter().filter(is_told).map(|parsed| row(parsed, call, queries, &mut rules)).collect()
}

fn row(
    parsed: &ParsedRecord,
    call: &[ParsedRecord],
    queries: Queries<'_>,
    rules: &mut Rules,
) -> Result<Markup> {
    let record = &parsed.record;
    let entry = &parsed.record.entry;
    let tone = entry.verdict.map_or(Tone::Plain, |verdict| Tone::of(verdict).0);
    let mut narrative_lines = parsed.narrative_lines_in_call(call);
    narrative_lines.retain(|beat| beat.verdict.is_none() && !beat.detail.is_empty());
    let is_plain_allow = entry.verdict == Some(Verdict::Allow);
    Ok(html! {
        li id={ "record-" (record.seq) } class=(tone.class()) {
            div.heading {
                span {
                    strong { (record_parts::heading(parsed)) } " " (record_parts::status_label(parsed))
                    @if let Some(agent) = &entry.agent { small { " in " (Text(agent)) } }
                }
                small {
                    @if let Some(step) = entry.step { "Step " (step) " · " } (TimeStyle::Clock.of_text(&record.time))
                    " · " a href=(paths::record(record.seq)) { "#" (record.seq) }
                }
            }
            (record_parts::damage_notice(parsed))
            @for beat in &narrative_lines {
                p {
                    @if matches!(entry.kind, Kind::Decision | Kind::Approval) {
                        span.speaker { (brief(&beat.who, 80)) " " (Text(&beat.did)) ":" } " "
                    }
                    (log_line(&beat.detail, 1500))
                }
            }
            @if !parsed.reasons().is_empty() { p.reason { (brief(&parsed.reasons(), 600)) } }
            @if entry.kind == Kind::Decision && entry.status.as_ref().is_some_and(|plan| plan != "dispatch") {
                p.hint { "It repeats an earlier call, and was not sent anew." }
            }
            @if let Some(verdict) = entry.shadow {
                p.hint { "Policies in shadow mode would have said " (verdict) "." }
            }
            @for rule in &entry.rules {
                (rules.show(queries, entry.bundle.as_deref(), rule, &parsed.rule_label(rule), !is_plain_allow)?)
            }
            @if let Some(id) = entry.approval.as_ref().filter(|_| entry.verdict == Some(Verdict::Pause)) {
                p { a href=(request_path(id)) { "Open the request" } }
            }
        }
    })
}
