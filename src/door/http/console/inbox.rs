//! The lists of requests for approval.

use maud::{Markup, html};

use super::layout::{Page, Tone, empty};
use super::text::{When, brief};
use super::{HOME, Reply, View, arguments};
use crate::contract::Seam;
use crate::contract::limits::CONSOLE_ROWS;
use crate::door::http::auth::Caller;
use crate::door::http::lanes::Lane;
use crate::door::http::routes::APPROVE;
use crate::door::http::table::ApiResult;
use crate::gate::Gate;
use crate::harness::queries::ApprovalList;
use crate::ledger::{Approval, ApprovalStatus};
use crate::outbox::request_path;

const ANSWERED: &str = "/console/answered";

pub(super) async fn waiting(view: &View) -> ApiResult<Reply> {
    let nothing =
        empty("Nothing is waiting", "When an agent needs a person’s approval, its request appears here.");
    Page::new("Inbox", list(view, HOME, nothing).await?).live().within(HOME)
}

pub(super) async fn answered(view: &View) -> ApiResult<Reply> {
    let nothing =
        empty("Nothing has been answered yet", "Approved, rejected and expired requests are kept here.");
    Page::new("Answered requests", list(view, ANSWERED, nothing).await?).within(HOME)
}

async fn list(view: &View, path: &'static str, nothing: Markup) -> ApiResult<Markup> {
    let from: Option<i64> = view.fields.number("from");
    let read = move |gate: &Gate, caller: &Caller, _: &str| {
        let list = match path {
            HOME => ApprovalList::Waiting { from: from.unwrap_or(0) },
            _ => ApprovalList::Answered { from: from.unwrap_or(i64::MAX) },
        };
        let mut rows = Vec::new();
        let next = caller
            .queries(gate)
            .approvals(list, CONSOLE_ROWS, |_, approval| rows.push(row(&approval, caller)))?;
        Ok((rows, next))
    };
    let lane = if path == HOME { Lane::Reads } else { Lane::Searches };
    let (rows, next) = view.context.in_lane(lane, read).await?;
    Ok(html! {
        h1 { "Inbox" }
        p.lead { "Agents stop and wait here when a rule calls for a person." }
        div.tabs {
            @for (tab, name) in [(HOME, "Waiting"), (ANSWERED, "Answered")] {
                a href=(tab) aria-current=[(tab == path).then_some("true")] { (name) }
            }
            span.pager id="pager" data-live {
                @if from.is_some() { a href=(path) { "First page" } }
                @if let Some(seq) = next { a href={ (path) "?from=" (seq) } { "Next page" } }
            }
        }
        ul.requests.card id="requests" data-list="A new request is waiting." { @for row in rows { (row) } }
        (nothing)
    })
}

/// Every row has the same height, whatever becomes of it, so that none moves another.
fn row(approval: &Approval, caller: &Caller) -> Markup {
    let reasons: Vec<_> = approval.demands.iter().map(|demand| demand.reason.as_str()).collect();
    let has_voted = approval.votes.iter().any(|vote| vote.by.is(&caller.principal));
    let may_answer = caller.require(APPROVE).is_ok() && approval.check_standing(&caller.principal).is_ok();
    html! {
        li id=(approval.id) {
            a href=(request_path(&approval.id)) {
                span.what id={ "what-" (approval.id) } data-live {
                    strong { (headline(approval)) }
                    span.values { (arguments::in_a_line(arguments::current(approval))) }
                    span.why { (brief(&reasons.join("; "), 200)) }
                }
                span.state id={ "state-" (approval.id) } data-live data-gone="No longer waiting" {
                    @match approval.status {
                        ApprovalStatus::Pending if may_answer && !has_voted => (Tone::Wait.label("Needs you")),
                        ApprovalStatus::Pending => (Tone::Plain.label("Needs someone else")),
                        _ => (status_label(approval)),
                    }
                }
                small { (When::Relative.of(approval.created)) }
            }
        }
    }
}

pub(super) fn headline(approval: &Approval) -> Markup {
    html! {
        (brief(&approval.principal.id, 80))
        @match (&approval.tool, approval.seam) {
            (Some(tool), Seam::BeforeTool) => { " asks to run " span.tool { (brief(tool, 80)) } }
            (Some(tool), _) => { " asks for the result of " span.tool { (brief(tool, 80)) } }
            (None, Seam::BeforeModel) => " asks to send a message to the model",
            (None, _) => " asks for the model’s reply",
        }
    }
}

pub(super) fn status_label(approval: &Approval) -> Markup {
    match approval.status {
        ApprovalStatus::Pending => Tone::Wait.label("Waiting"),
        ApprovalStatus::Approved | ApprovalStatus::Used => Tone::Good.label("Approved"),
        ApprovalStatus::Rejected => Tone::Bad.label("Rejected"),
        ApprovalStatus::Expired => Tone::Plain.label("Expired"),
        ApprovalStatus::Closed => Tone::Plain.label("Closed"),
    }
}
