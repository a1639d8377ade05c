//! The lists of requests for approval.

use maud::{Markup, html};

use super::fields::address;
use super::layout::{Page, Tone, empty};
use super::progress::Progress;
use super::text::{TimeStyle, brief};
use super::viewer::{self, has_approved, in_tenant, is_needed};
use super::{Reply, View, paths, values};
use crate::contract::limits::{CONSOLE_ROWS, SEARCHED_REQUESTS};
use crate::contract::{Result, Seam};
use crate::door::http::auth::Caller;
use crate::door::http::lanes::Lane;
use crate::door::http::problem::ApiResult;
use crate::door::http::routes::APPROVE;
use crate::gate::Gate;
use crate::harness::queries::ApprovalList;
use crate::ledger::{Approval, ApprovalStatus};
use crate::outbox::request_path;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tab {
    Waiting,
    NeedsYou,
    Answered,
}

impl Tab {
    fn path(self) -> &'static str {
        match self {
            Self::Waiting => paths::HOME,
            Self::NeedsYou => "/console/mine",
            Self::Answered => "/console/answered",
        }
    }

    fn when_empty(self) -> Markup {
        match self {
            Self::Waiting => empty(
                "Nothing is waiting",
                "When an agent needs a person’s approval, its request appears here.",
            ),
            Self::NeedsYou => {
                empty("Nothing needs you", "A request appears here if your approval would count.")
            }
            Self::Answered => empty(
                "Nothing has been answered yet",
                "Approved, rejected and expired requests are kept here.",
            ),
        }
    }
}

pub(super) async fn list(view: &View, tab: Tab) -> ApiResult<Reply> {
    let from: Option<i64> = view.fields.number("from");
    let search = view.fields.filled("search");
    let words: Vec<_> = search.unwrap_or_default().split_whitespace().map(str::to_lowercase).collect();
    let read = move |gate: &Gate, caller: &Caller, _: &str| {
        let is_wanted = |approval: &Approval| {
            (tab != Tab::NeedsYou || is_needed(gate, caller, approval)) && mentions(approval, &words)
        };
        let mut found = Vec::new();
        let next = scan(gate, caller, tab, from, CONSOLE_ROWS, is_wanted, |approval| found.push(approval))?;
        let rows = found.iter().map(|approval| row(gate, caller, approval, tab));
        Ok((rows.collect::<Result<Vec<_>>>()?, next))
    };
    let lane = if tab == Tab::Answered { Lane::Searches } else { Lane::Reads };
    let (rows, next) = view.context.in_lane(lane, read).await?;
    let link = |from: Option<i64>| {
        let from = from.map(|place| place.to_string());
        let query = [("from", from.as_deref()), ("search", search)];
        address(tab.path(), query.into_iter().filter_map(|(name, value)| Some((name, value?))))
    };
    let body = html! {
        (heading(view, tab.path()))
        div.toolbar {
            form.search action=(tab.path()) role="search" {
                input type="search" name="search" value=[search] aria-label="Filter the requests"
                    placeholder="Person, tool, reason or value" autocapitalize="none";
                button { "Filter" }
            }
            span.pager id="pager" data-live {
                @if from.is_some() { a href=(link(None)) { "First page" } }
                @if next.is_some() { a href=(link(next)) { "Next page" } }
            }
        }
        ul.requests.card id="requests" data-list="A new request is waiting." { @for row in rows { (row) } }
        @if next.is_some() {
            (empty("None so far", "There are more requests than one page searches. Go on to the next page."))
        } @else if search.is_some() {
            (empty("No request matches", "Each word must be in its person, tenant, tool, reason, id or values."))
        } @else if from.is_some() {
            (empty("There are no more", "Go back to the first page."))
        } @else {
            (tab.when_empty())
        }
        p.pager id="more" data-live { @if next.is_some() { a href=(link(next)) { "Next page" } } }
    };
    match tab {
        Tab::Answered => Page::new("Answered requests", body).within(paths::HOME),
        _ => Page::new("Inbox", body).live().within(paths::HOME),
    }
}

/// `current` is the path of the tab that is open.
pub(super) fn heading(view: &View, current: &str) -> Markup {
    let tabs = [
        (Tab::Waiting.path(), "Waiting"),
        (Tab::NeedsYou.path(), "Needs you"),
        (Tab::Answered.path(), "Answered"),
        (paths::STANDING, "Standing"),
    ];
    html! {
        h1 { "Inbox" }
        p.lead { "Agents stop and wait here when a rule calls for a person." }
        div.tabs {
            @for (path, name) in tabs.into_iter().filter(|(path, _)| *path != Tab::NeedsYou.path() || view.may(APPROVE)) {
                a href=(path) aria-current=[(path == current).then_some("true")] { (name) }
            }
        }
    }
}

/// Counts the requests that need the viewer's approval, up to `most`.
pub(super) fn count_needing(gate: &Gate, caller: &Caller, most: usize) -> Result<usize> {
    let mut count = 0;
    if viewer::may_answer(gate, caller) {
        scan(
            gate,
            caller,
            Tab::NeedsYou,
            None,
            most,
            |approval| is_needed(gate, caller, approval),
            |_| count += 1,
        )?;
    }
    Ok(count)
}

/// Visits up to `most` requests that `is_wanted` accepts. Returns the cursor to continue from, or `None` at
/// the end of the list.
fn scan(
    gate: &Gate,
    caller: &Caller,
    tab: Tab,
    mut from: Option<i64>,
    most: usize,
    is_wanted: impl Fn(&Approval) -> bool,
    mut visit: impl FnMut(Approval),
) -> Result<Option<i64>> {
    let mut visited = 0;
    let batch = most + 1;
    for _ in 0..SEARCHED_REQUESTS.div_ceil(batch) {
        let list = match tab {
            Tab::Answered => ApprovalList::Answered { from: from.unwrap_or(i64::MAX) },
            _ => ApprovalList::Waiting { from: from.unwrap_or(0) },
        };
        let mut first_left_out = None;
        from = caller.queries(gate).approvals(list, batch, |place, approval| match is_wanted(&approval) {
            true if visited == most => first_left_out = first_left_out.or(Some(place)),
            true => {
                visited += 1;
                visit(approval);
            }
            false => {}
        })?;
        if first_left_out.is_some() || from.is_none() {
            return Ok(first_left_out);
        }
    }
    Ok(from)
}

/// Whether the request contains each of `words`, which must be in lower case.
fn mentions(approval: &Approval, words: &[String]) -> bool {
    if words.is_empty() {
        return true;
    }
    let values = serde_json::json!([approval.args_in_force(), approval.lookups]).to_string();
    let names = [&approval.id, &approval.principal.id, &approval.principal.tenant, &values];
    let reasons = approval.demands.iter().map(|demand| &demand.reason);
    let texts: Vec<_> =
        names.into_iter().chain(&approval.tool).chain(reasons).map(|text| text.to_lowercase()).collect();
    // An amount may be typed as the page shows it, with commas between thousands.
    words
        .iter()
        .all(|word| texts.iter().any(|text| text.contains(word) || text.contains(&word.replace(',', ""))))
}

/// Every row keeps the same height in every state, so that a live update never moves other rows.
fn row(gate: &Gate, caller: &Caller, approval: &Approval, tab: Tab) -> Result<Markup> {
    let reasons: Vec<_> = approval.demands.iter().map(|demand| demand.reason.as_str()).collect();
    let progress = Progress::of(gate, approval)?;
    let answered = approval.votes.iter().chain(&approval.rejection).map(|vote| vote.at).max();
    let gone = if tab == Tab::NeedsYou { "No longer needs you" } else { "No longer waiting" };
    Ok(html! {
        li id=(approval.id) {
            a href=(request_path(&approval.id)) {
                span.what id={ "what-" (approval.id) } data-live {
                    strong {
                        (headline(approval))
                        @if approval.principal.tenant != caller.principal.tenant {
                            (in_tenant(&caller.principal, &approval.principal))
                        }
                    }
                    span.values { (values::in_a_line(progress.sent.as_ref().unwrap_or(approval.args_in_force()))) }
                    span.why { (brief(&reasons.join("; "), 200)) }
                }
                span.state id={ "state-" (approval.id) } data-live data-gone=(gone) {
                    @if approval.status != ApprovalStatus::Pending { (progress.label()) }
                    @else if is_needed(gate, caller, approval) { (Tone::Wait.label("Needs you")) }
                    @else if has_approved(&caller.principal, approval) { (Tone::Plain.label("You approved")) }
                    @else { (Tone::Plain.label("Needs someone else")) }
                }
                small {
                    @match answered.filter(|_| tab == Tab::Answered) {
                        Some(at) => { "answered " (TimeStyle::Relative.of(at)) }
                        None => { "asked " (TimeStyle::Relative.of(approval.created)) }
                    }
                }
            }
        }
    })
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
