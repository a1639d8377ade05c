//! Standing approvals: offering one with an answer, and listing and revoking those in force.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use chrono::Utc;
use maud::{Markup, html};
use serde_json::{Number, Value};

use super::fields::Fields;
use super::inbox::heading;
use super::layout::{Page, Tone, empty, notice, paged, two_steps};
use super::text::{Text, TimeStyle, brief, grouped};
use super::values::is_identifier;
use super::viewer::in_tenant;
use super::{Reply, View, paths};
use crate::contract::text::{clipped, counted};
use crate::contract::{duration, json};
use crate::door::http::auth::Caller;
use crate::door::http::problem::{ApiResult, Code};
use crate::door::http::routes::APPROVE;
use crate::door::http::routes::approvals::find;
use crate::gate::Gate;
use crate::ledger::{Approval, ApprovalStatus, StandingApproval, StandingTerms};
use crate::outbox::request_path;

/// The durations that are offered, in addition to the longest that the rule allows.
const LENGTHS_IN_MINUTES: [u64; 5] = [15, 60, 4 * 60, 8 * 60, 24 * 60];
const USUAL_LENGTH: Duration = Duration::from_secs(3600);
const MOST_MAXIMUMS: usize = 20;

/// The quantities that can be given a maximum, each with its dotted path. The shallowest are first.
fn quantities(args: &Value) -> Vec<(String, &Number)> {
    let mut found = Vec::new();
    let mut objects = VecDeque::from([(String::new(), args)]);
    while let Some((prefix, object)) = objects.pop_front() {
        // A path must fit in a label, and a dot in a name would make it ambiguous.
        let is_usable =
            |name: &str| prefix.len() + name.len() <= 200 && (prefix.is_empty() || !name.contains('.'));
        for (name, value) in object.as_object().into_iter().flatten().filter(|(name, _)| is_usable(name)) {
            match value {
                Value::Number(number)
                    if !is_identifier(name) && number.as_f64().is_some_and(|number| number >= 0.0) =>
                {
                    found.push((format!("{prefix}{name}"), number));
                }
                Value::Object(_) if !name.contains('.') => {
                    objects.push_back((format!("{prefix}{name}."), value))
                }
                _ => {}
            }
        }
    }
    found.truncate(MOST_MAXIMUMS);
    found
}

/// The part of a request's form that gives a standing approval.
pub(super) fn offer(view: &View, approval: &Approval) -> Markup {
    let longest = approval.longest_standing().unwrap_or_default();
    let lengths = LENGTHS_IN_MINUTES.into_iter().map(|minutes| Duration::from_secs(minutes * 60));
    let lengths = lengths.filter(|length| *length < longest).chain([longest]);
    let chosen = duration::parse(view.fields.get("for")).unwrap_or(USUAL_LENGTH.min(longest));
    let quantities = quantities(approval.args_in_force());
    let has_other_rules = approval.demands.iter().any(|demand| demand.standing.is_none());
    html! {
        details.two-steps.standing-offer open[view.fields.get("answer") == "standing"] {
            summary { "Approve calls like this for a while…" }
            div.stack {
                p.hint {
                    "Calls of this tool for " (brief(&approval.principal.id, 80))
                    @if view.person().is(&approval.principal) { ", in this session," }
                    " will not wait for this approval, whatever their other values, as long as the rule names the same people. "
                    "That includes those that are waiting now. Nobody will read them first."
                    @if has_other_rules { " The rules that allow no standing approval will still pause them." }
                    @if approval.demands.len() > 1 || approval.demands.iter().any(|demand| demand.quorum > 1) {
                        " It starts only if as many people offer it as its rule needs."
                    }
                }
                label {
                    "For how long"
                    select name="for" {
                        @for length in lengths {
                            option value=(duration::in_words(length)) selected[length == chosen] { (in_words(length)) }
                        }
                    }
                }
                @for (index, (path, number)) in quantities.iter().enumerate() {
                    @let name = format!("max-{index}");
                    label {
                        "Highest " (Text(path)) " " small { "in each call; blank for no limit" }
                        input name=(name) value=(view.fields.sent(&name).map_or(number.to_string(), String::from))
                            inputmode="decimal" autocomplete="off";
                    }
                }
                button name="answer" value="standing" { "Approve these too" }
            }
        }
    }
}

/// The terms in a form, if the button that gives a standing approval was the one pressed.
pub(super) fn offered_terms(approval: &Approval, form: &Fields) -> ApiResult<Option<StandingTerms>> {
    if form.get("answer") != "standing" {
        return Ok(None);
    }
    let lasts = duration::parse(form.get("for")).map_err(|problem| Code::BadRequest.because(problem))?;
    let mut terms = StandingTerms::new(lasts);
    for (index, (path, _)) in quantities(approval.args_in_force()).into_iter().enumerate() {
        let Some(typed) = form.filled(&format!("max-{index}")) else { continue };
        let Ok(Value::Number(most)) = json::parse(typed) else {
            let problem = format!("the highest `{}` must be a number, such as 1250.5", clipped(&path, 80));
            return Err(Code::BadRequest.because(problem));
        };
        terms = terms.max(path, most);
    }
    Ok(Some(terms))
}

fn in_words(length: Duration) -> String {
    match length.as_secs() {
        seconds @ 1.. if seconds % 3600 == 0 => counted(seconds / 3600, "hour"),
        seconds @ 1.. if seconds % 60 == 0 => counted(seconds / 60, "minute"),
        _ => duration::in_words(length),
    }
}

fn maximums(max: &BTreeMap<String, Number>) -> Markup {
    html! {
        @if max.is_empty() { "any values" }
        @for (index, (path, most)) in max.iter().enumerate() {
            @if index > 0 { ", " } (brief(path, 200)) " up to " (grouped(most))
        }
    }
}

pub(super) fn offer_in_words(terms: &StandingTerms) -> Markup {
    html! { "Offered to approve like calls for " (in_words(terms.lasts)) ", with " (maximums(&terms.max)) "." }
}

/// Describes the standing approval that a request created or was covered by, for the page of a request that
/// is no longer pending.
pub(super) fn summary(approval: &Approval) -> Markup {
    let was_offered = approval.votes.iter().any(|vote| vote.standing.is_some());
    let was_approved = matches!(approval.status, ApprovalStatus::Approved | ApprovalStatus::Used);
    let words = match (&approval.standing, &approval.covered_by) {
        (Some(standing), _) => html! {
            @if let Some(vote) = &standing.revoked {
                "Its standing approval was revoked by " (brief(&vote.by.id, 80)) " on " (TimeStyle::Date.of(vote.at)) "."
            } @else if standing.expires <= Utc::now() {
                "Its standing approval ended on " (TimeStyle::Date.of(standing.expires)) "."
            } @else {
                "Like calls, with " (maximums(&standing.max)) ", are approved until "
                (TimeStyle::Date.of(standing.expires)) ". " a href=(paths::STANDING) { "See or revoke the standing approval" } "."
            }
            @if standing.covered > 0 { " It covered " (counted(standing.covered, "other request")) " that had been waiting." }
            " " (uses(standing))
        },
        (None, Some(id)) => html! { a href=(request_path(id)) { "See the request that it was given with" } },
        (None, None) if was_offered && was_approved => {
            html! { "No standing approval began, because too few of its approvers offered one." }
        }
        (None, None) => return html! {},
    };
    notice(Tone::Plain, words)
}

fn uses(standing: &StandingApproval) -> String {
    match standing.uses {
        0 => "No later call has used it.".into(),
        uses => format!("{} used it.", counted(uses, "later call")),
    }
}

pub(super) async fn list(view: &View) -> ApiResult<Reply> {
    let all = view.context.at_gate(|gate, caller, _| Ok(caller.queries(gate).standing_approvals()?)).await?;
    let (shown, pager) = paged(view, paths::STANDING, &all);
    let body = html! {
        (heading(view, paths::STANDING))
        @if view.fields.sent("revoked").is_some() {
            (notice(Tone::Plain, "That standing approval is no longer in force."))
        }
        ul.grants id="standing" data-list="A standing approval has been given." {
            @for approval in shown {
                @if let Some(standing) = &approval.standing { (card(view, approval, standing)) }
            }
        }
        (empty("No standing approval is in force", "Where a rule allows it, an approver can let like calls pass for a while."))
        (pager)
    };
    Page::new("Standing approvals", body).live().within(paths::HOME)
}

pub(super) async fn revoke(view: &View) -> ApiResult<Reply> {
    let note = view.fields.get("note").trim().to_owned();
    let revoke = move |gate: &Gate, caller: &Caller, id: &str| {
        find(gate, caller, id)?;
        Ok(caller.confine(gate).revoke(id, &caller.principal, &note)?)
    };
    match view.context.at_gate(revoke).await {
        // A conflict means that it has ended already, perhaps by a double click.
        Err(problem) if problem.code != Code::Conflict => Err(problem),
        _ => Ok(Reply::Redirect(format!("{}?revoked=1", paths::STANDING))),
    }
}

fn card(view: &View, approval: &Approval, standing: &StandingApproval) -> Markup {
    let who = &approval.principal;
    let givers = approval.votes.iter().filter(|vote| vote.standing.is_some()).map(|vote| vote.by.id.as_str());
    let reasons = approval.standing_demands().map(|demand| demand.reason.as_str());
    let may_revoke = view.may(APPROVE) && view.is_identity_accepted() && approval.concerns(view.person());
    html! {
        li.card id=(approval.id) {
            div.heading {
                h2 {
                    span.tool { (brief(approval.tool.as_deref().unwrap_or_default(), 80)) }
                    " for " (brief(&who.id, 80)) (in_tenant(view.person(), who))
                }
                // It may have been revoked, run out, or moved to another page.
                span.state data-gone="No longer listed" { (Tone::Good.label("In force")) }
            }
            p {
                "With " (maximums(&standing.max)) ", until " (TimeStyle::Date.of(standing.expires))
                @if let Some(agent) = &approval.agent { ", through the agent " (Text(agent)) }
                @if let Some(folder) = &approval.folder { ", in the folder " (Text(folder)) }
                @if standing.session_only { ", in one session" }
                ". " strong id={ "uses-" (approval.id) } data-live { (uses(standing)) }
            }
            p.hint { "Passes: " (brief(&Vec::from_iter(reasons).join("; "), 600)) }
            p.hint {
                "Given by " (brief(&Vec::from_iter(givers).join(" and "), 600)) ", with "
                a href=(request_path(&approval.id)) { "this request" } "."
            }
            @if may_revoke {
                form.while-listed method="post" action={ (paths::STANDING) "/" (approval.id) } {
                    (view.csrf_field())
                    (two_steps("Revoke", html! {
                        label {
                            "Note " small { "optional, for the log" }
                            input name="note" dir="auto" maxlength="2000" autocomplete="off";
                        }
                        button.danger { "Revoke it now" }
                    }))
                }
            }
        }
    }
}
