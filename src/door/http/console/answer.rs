//! A person's answer to a request: the controls that they are offered, and what pressing one does.

use maud::{Markup, html};

use super::fields::Fields;
use super::layout::{Tone, notice, two_steps};
use super::text::{Text, TimeStyle, brief};
use super::viewer::has_approved;
use super::{View, editor, paths, standing};
use crate::contract::{Identity, Principal, json};
use crate::door::http::auth::Caller;
use crate::door::http::problem::{ApiResult, Code};
use crate::door::http::routes::approvals::find;
use crate::gate::{Approving, Gate};
use crate::ledger::{Approval, ApprovalStatus, Vote};

pub(super) fn record(gate: &Gate, caller: &Caller, id: &str, form: &Fields) -> ApiResult<Approval> {
    let approval = find(gate, caller, id)?;
    let note = form.get("note").trim();
    match form.get("answer") {
        "reject" => Ok(caller.confine(gate).reject(id, &caller.principal, note)?),
        "approve" | "standing" => {
            let edit = editor::edited(approval.args_in_force(), form)?.map(|args| args.to_string());
            let is_as_seen = |now: &Approval| [now, &approval].map(digest) == [form.get("seen"); 2];
            let approving = Approving {
                edit: edit.as_deref(),
                reason: note,
                standing: standing::offered_terms(&approval, form)?,
                is_as_seen: Some(&is_as_seen),
            };
            Ok(caller.confine(gate).give_approval(id, &caller.principal, approving)?)
        }
        _ => Err(Code::BadRequest.because("choose to approve or to reject")),
    }
}

/// Whether the request already has this same answer from `person`, as happens after a double click.
pub(super) fn is_recorded(approval: &Approval, person: &Principal, form: &Fields) -> bool {
    match form.get("answer") {
        "reject" => approval.rejection.as_ref().is_some_and(|vote| vote.by.is(person)),
        "approve" | "standing" => {
            // If they edited the arguments, their first click changed the digest, but the form's fields then
            // equal the current arguments.
            let has_same_values = (form.sent("edit").is_some() || form.get("seen") == digest(approval))
                && editor::edited(approval.args_in_force(), form).is_ok_and(|edit| edit.is_none());
            let is_same_vote = |vote: &Vote| {
                vote.by.is(person)
                    && standing::offered_terms(approval, form).is_ok_and(|terms| terms == vote.standing)
            };
            has_same_values && approval.votes.iter().any(is_same_vote) && !approval.awaits(person)
        }
        _ => false,
    }
}

/// A digest of the current arguments. The form sends it back, so that an approval covers only the values that
/// the page showed.
pub(super) fn digest(approval: &Approval) -> String {
    blake3::hash(json::canonical(approval.args_in_force()).as_bytes()).to_hex().to_string()
}

pub(super) fn panel(view: &View, approval: &Approval, is_editing: bool) -> Markup {
    if approval.status != ApprovalStatus::Pending {
        return html! {
            h2 { "Answers" }
            @if approval.votes.is_empty() && approval.rejection.is_none() { p.hint { "Nobody answered it." } }
            (votes(approval))
            a.button href=(paths::HOME) { "Back to the inbox" }
            @if view.may_refuse(approval) { (reject_control(view, approval)) }
        };
    }
    let obstacle = view.obstacle(approval);
    // To someone who can answer, "someone else" would read as "not you".
    let needs = match obstacle {
        None => approval.needs().replace("someone else", "one person").replace("other people", "people"),
        Some(_) => approval.needs(),
    };
    html! {
        h2 { "Your answer" }
        p { "It needs " (Text(&needs)) "." }
        (votes(approval))
        @if let Some(obstacle) = obstacle { (notice(Tone::Plain, obstacle)) }
        @if obstacle.is_none() {
            (note(view))
            div.buttons {
                button.primary name="answer" value="approve" { "Approve" @if is_editing { " with changes" } }
                button.danger name="answer" value="reject" { (refusal(view, approval)) }
            }
            @if is_editing { p.hint { "The rules check your values now, and again before anything runs." } }
            @else if approval.may_give_standing(view.person()) { (standing::offer(view, approval)) }
        } @else if view.may_refuse(approval) {
            (reject_control(view, approval))
        }
    }
}

fn refusal(view: &View, approval: &Approval) -> &'static str {
    if view.person().is(&approval.principal) && approval.needs_another_person() {
        "Withdraw"
    } else {
        "Reject"
    }
}

/// The control that rejects or withdraws a request. It takes two clicks, because it may appear exactly where
/// Approve was just double-clicked.
fn reject_control(view: &View, approval: &Approval) -> Markup {
    let verb = refusal(view, approval);
    let opener = if has_approved(view.person(), approval) { "Take back your approval" } else { verb };
    two_steps(
        opener,
        html! {
            p.hint { "This ends the request for good, whoever else has approved it." }
            (note(view))
            button.danger name="answer" value="reject" { (verb) " the request" }
        },
    )
}

fn note(view: &View) -> Markup {
    html! {
        div.note {
            label for="note" { "Note " small { "optional" } }
            textarea id="note" name="note" dir="auto" rows="2" maxlength="2000" aria-describedby="note-help" {
                (view.fields.get("note"))
            }
            p.hint id="note-help" { "It goes in the log. If you reject, the agent reads it too." }
        }
    }
}

fn votes(approval: &Approval) -> Markup {
    let line = |verb: &str, vote: &Vote| {
        html! {
            li {
                strong { (brief(&vote.by.id, 80)) } " " (verb) " on " (TimeStyle::Date.of(vote.at))
                @if vote.by.identity == Identity::Asserted { small { "Identity not verified" } }
                @if let Some(terms) = &vote.standing { small { (standing::offer_in_words(terms)) } }
                @if !vote.reason.is_empty() { blockquote { (brief(&vote.reason, 2000)) } }
            }
        }
    };
    html! {
        ul.votes {
            @for vote in &approval.votes { (line("approved", vote)) }
            @if let Some(vote) = &approval.rejection {
                (line(if approval.is_withdrawn() { "withdrew it" } else { "rejected it" }, vote))
            }
        }
    }
}
