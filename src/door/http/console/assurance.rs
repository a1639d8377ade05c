//! How far the log can be relied on: its last verification, and its last published checkpoint.

use std::sync::Arc;

use maud::{Markup, html};

use super::layout::{Page, Tone, notice};
use super::text::{Text, TimeStyle, grouped, sentence};
use super::{Reply, View, chart, paths};
use crate::auditor::Status;
use crate::contract::text::counted;
use crate::door::http::auth::Caller;
use crate::door::http::lanes::Lane;
use crate::door::http::problem::{ApiResult, Code};
use crate::door::http::routes::VERIFY;
use crate::gate::Gate;
use crate::harness::assurance::{self, SavedVerification};

pub(super) async fn show(view: &View) -> ApiResult<Reply> {
    let destinations = view.context.server.harness.destinations();
    let sees_all = view.may(VERIFY);
    let read = move |gate: &Gate, caller: &Caller, _: &str| {
        let chart = chart::verdicts(caller.queries(gate))?;
        Ok((chart, assurance::status(gate, &destinations), assurance::saved_verification(gate)?))
    };
    let (chart, status, verified) = view.context.in_lane(Lane::Searches, read).await?;
    // The chart was just read, so the store is reachable. A failure here therefore means that its data is
    // damaged.
    let status = status.map_err(|error| error.to_string());
    let body = html! {
        h1 { "Audit" }
        p.lead { "What the rules have decided, and how far the log can be relied on." }
        section.card { h2 { "Verdicts over time" } (chart) }
        @if sees_all {
            @let problem = status.as_ref().map_or_else(Some, |status| status.contradiction.as_ref());
            @if let Some(problem) = problem { (notice(Tone::Bad, sentence(problem))) }
            div.halves {
                (verification(view, status.as_ref().map_or(0, |status| status.records), verified, problem.is_some()))
                @if let Ok(status) = &status { (checkpoint(status)) }
            }
        } @else {
            (notice(Tone::Plain, "To see verification and checkpoints, you need a token for every tenant."))
        }
    };
    Page::new("Audit", body).within(paths::AUDIT)
}

pub(super) async fn verify(view: &View) -> ApiResult<Reply> {
    let turn = Arc::clone(&view.context.server.console.verifying).try_lock_owned();
    let turn =
        turn.map_err(|_| Code::Conflict.because("the log is being verified now; look again in a moment"))?;
    let destinations = view.context.server.harness.destinations();
    let verify = move |gate: &Gate, _: &Caller, _: &str| {
        let _turn = turn;
        Ok(assurance::verify_and_save(gate, &destinations)?)
    };
    view.context.in_lane(Lane::Searches, verify).await?;
    Ok(Reply::Redirect(paths::AUDIT.into()))
}

fn verification(view: &View, records: u64, verified: Option<SavedVerification>, has_problem: bool) -> Markup {
    html! {
        form.card method="post" action=(paths::AUDIT) {
            (view.csrf_field())
            div.heading {
                h2 { "Verification" }
                @match &verified {
                    None => (Tone::Plain.label("Not checked yet")),
                    Some(SavedVerification { damage: None, .. }) if has_problem => (Tone::Wait.label("Out of date")),
                    Some(SavedVerification { damage: None, .. }) => (Tone::Good.label("No damage found")),
                    Some(_) => (Tone::Bad.label("Damaged")),
                }
            }
            @if let Some(verified) = &verified {
                @if let Some(damage) = &verified.damage {
                    (notice(Tone::Bad, html! {
                        (sentence(damage))
                        @if let Some(seq) = verified.damaged_record { " " a href=(paths::record(seq)) { "Open record " (seq) } }
                    }))
                }
                dl {
                    dt { "Last checked" } dd { (TimeStyle::Relative.of(verified.at)) }
                    dt { "Records that passed" } dd { (grouped(verified.records)) }
                    dt { "Records not checked" } dd {
                        (grouped(records.saturating_sub(verified.records)))
                    }
                }
                details {
                    summary { "What this did and did not prove" }
                    @for (heading, claims) in [("Proved", &verified.proved), ("Not proved", &verified.not_proved)] {
                        @if !claims.is_empty() { h3 { (heading) } }
                        ul.claims { @for claim in claims { li { (Text(claim)) } } }
                    }
                }
            } @else {
                p { "This reads the whole log, and checks that each record follows from the one before." }
            }
            div.buttons { button { "Verify now" } }
        }
    }
}

fn checkpoint(status: &Status) -> Markup {
    let publication = &status.publication;
    html! {
        section.card {
            div.heading {
                h2 { "Published checkpoint" }
                @if status.contradiction.is_some() { (Tone::Bad.label("Records are missing")) }
                @else if status.is_failing() || status.lacks_witnesses() { (Tone::Bad.label("Failing")) }
                @else if !status.publishing && !status.witnesses.is_empty() { (Tone::Plain.label("Witnesses only")) }
                @else if !status.publishing { (Tone::Wait.label("Not set up")) }
                @else if status.unpublished() == 0 { (Tone::Good.label("Up to date")) }
                @else { (Tone::Plain.label(counted(status.unpublished(), "record") + " behind")) }
            }
            @if let Some(error) = publication.error.as_ref().filter(|_| status.is_failing()) {
                (notice(Tone::Bad, sentence(error)))
            }
            dl {
                dt { "Last published" }
                dd {
                    @if let Some(time) = publication.published_at { (TimeStyle::Relative.of(time)) } @else { "never" }
                }
                dt { "Records in the log" } dd { (grouped(status.records)) }
                dt { "Signed" } dd { (grouped(status.signed)) }
                dt { "Published" } dd { (grouped(publication.published.unwrap_or(0))) }
                @for witness in &status.witnesses { dt { "Cosigned by " (Text(&witness.name)) } dd { (grouped(witness.cosigned)) } }
            }
            @for witness in status.failing_witnesses() {
                (notice(Tone::Wait, html! { (Text(&witness.name)) " failed: " (Text(witness.error.as_deref().unwrap_or_default())) "." }))
            }
            @if !status.publishing && status.witnesses.is_empty() {
                p.hint {
                    "Only a checkpoint kept elsewhere shows that history was rewritten. Set "
                    code { "audit.publish" } " to send them."
                }
            }
        }
    }
}
