//! One request for approval, and a person's answer to it.

use maud::{Markup, html};
use serde_json::json;

use super::background::{self, Background};
use super::fields::Fields;
use super::inbox::{headline, status_label};
use super::layout::{Page, Tone, notice};
use super::text::{Text, When, brief, roles, sentence, visible_json};
use super::{HOME, Reply, View, arguments, timeline};
use crate::contract::{Identity, Seam, json};
use crate::door::http::auth::Caller;
use crate::door::http::problem::{Code, Problem};
use crate::door::http::routes::approvals::find;
use crate::door::http::routes::{APPROVE, SEE_LOG};
use crate::door::http::table::ApiResult;
use crate::gate::Gate;
use crate::ledger::{Approval, ApprovalStatus, Vote};
use crate::outbox::request_path;

pub(super) async fn show(view: &View) -> ApiResult<Reply> {
    page(view, None).await
}

/// All that the page may have cut short.
pub(super) async fn whole(view: &View) -> ApiResult<Reply> {
    let approval = view.context.at_gate(find).await?;
    let (values, held) = (arguments::current(&approval), &approval.held);
    let all = match (held.is_null(), approval.lookups.is_empty()) {
        (true, true) => values.clone(),
        (true, false) => json!({"values": values, "lookups": approval.lookups}),
        (false, _) => json!({"values": values, "held": held}),
    };
    Ok(Reply::Text(visible_json(&all)))
}

pub(super) async fn answer(view: &View) -> ApiResult<Reply> {
    // These go through the form, so that a note that was typed is kept.
    if matches!(view.fields.get("answer"), "edit" | "discard") {
        return page(view, None).await;
    }
    let form = view.fields.clone();
    match view.context.at_gate(move |gate, caller, id| record(gate, caller, id, &form)).await {
        Ok(approval) => Ok(Reply::Go(request_path(&approval.id))),
        Err(problem) if problem.code == Code::Unavailable => Err(problem),
        // The page comes back with what was typed.
        Err(problem) => page(view, Some(problem)).await,
    }
}

fn record(gate: &Gate, caller: &Caller, id: &str, form: &Fields) -> ApiResult<Approval> {
    let (approval, note) = (find(gate, caller, id)?, form.get("note").trim());
    match form.get("answer") {
        "reject" => Ok(caller.confine(gate).reject(id, &caller.principal, note)?),
        "approve" => {
            let edit = arguments::edited(arguments::current(&approval), form)?.map(|args| args.to_string());
            let is_as_seen = |now: &Approval| [now, &approval].map(digest) == [form.get("seen"); 2];
            Ok(caller.confine(gate).give_approval(
                id,
                &caller.principal,
                crate::gate::Approving {
                    edit: edit.as_deref(),
                    reason: note,
                    standing: None,
                    is_as_seen: Some(&is_as_seen),
                },
            )?)
        }
        _ => Err(Code::BadRequest.because("choose to approve or to reject")),
    }
}

fn digest(approval: &Approval) -> String {
    blake3::hash(json::canonical(arguments::current(approval)).as_bytes()).to_hex().to_string()
}

async fn page(view: &View, problem: Option<Problem>) -> ApiResult<Reply> {
    let read = |gate: &Gate, caller: &Caller, id: &str| {
        let approval = find(gate, caller, id)?;
        Ok((Background::of(gate, caller.queries(gate), &approval)?, approval))
    };
    let (background, approval) = view.context.at_gate(read).await?;
    let (path, seen, args) = (request_path(&approval.id), digest(&approval), arguments::current(&approval));
    let obstacle = obstacle(view, &approval);
    let is_waiting = approval.status == ApprovalStatus::Pending;
    let may_edit = is_waiting && obstacle.is_none() && approval.seam == Seam::BeforeTool;
    // What was typed over other values than today's would hide the change.
    let is_fresh = view.fields.sent("seen").is_none_or(|sent| sent == seen);
    let wants_edit = match view.fields.get("answer") {
        "edit" => true,
        "discard" => false,
        _ => view.fields.sent("edit").is_some(),
    };
    let edits = may_edit && is_fresh && wants_edit;
    // To someone who can answer, "someone else" would read as "not you".
    let needs = approval.needs();
    let needs = if obstacle.is_none() {
        needs.replace("someone else", "one person").replace("other people", "people")
    } else {
        needs
    };
    let version = is_waiting.then(|| format!("{seen}-{}", approval.votes.len()));
    let body = html! {
        a.back href=(HOME) { "Inbox" }
        h1 { (headline(&approval)) }
        (byline(&approval))
        @if let Some(problem) = &problem { (notice(Tone::Bad, sentence(&problem.message))) }
        form.request method="post" action=(path) data-version=[version] {
            // The first button is the one that Enter in a field presses, and that must approve nothing.
            button disabled hidden {}
            (view.csrf_field())
            input type="hidden" name="seen" value=(seen);
            @if edits { input type="hidden" name="edit" value="1"; }
            div.subject {
                section.card { h2 { "Why it needs a person" } (background.why) }
                @if approval.tool.is_some() {
                    section.card {
                        div.heading {
                            h2 {
                                @if approval.seam == Seam::BeforeTool { "What it asks for" } @else { "What ran" }
                            }
                            @if edits { button.small name="answer" value="discard" { "Discard changes" } }
                            @else if may_edit { button.small name="answer" value="edit" { "Edit values" } }
                        }
                        (arguments::table(args, Some(&approval), edits.then_some(&view.fields)))
                        @if let Some(folder) = &approval.folder { p { "In the folder " (Text(folder)) } }
                        (background::exposure(&approval))
                    }
                }
                @for (name, result) in &approval.lookups {
                    section.card {
                        h2 { "Looked up: " (Text(name)) }
                        (arguments::table(result, None, None))
                        p.hint { "As it was when the agent asked. It is looked up again before anything runs." }
                    }
                }
                @if !approval.held.is_null() {
                    section.card { h2 { "What is held back" } (arguments::table(&approval.held, None, None)) }
                }
                @if arguments::is_cut(args) || arguments::is_cut(&approval.held) || approval.lookups.values().any(arguments::is_cut) {
                    (notice(Tone::Wait, html! {
                        "This is too long to show whole, and an approval covers all of it. "
                        a href={ (path) "/whole" } { "Read all of it" }
                    }))
                }
            }
            section.card.answer id="answer" data-live[!is_waiting] {
                @if !is_waiting { (outcome(&approval, background.run.as_deref())) } @else {
                    h2 { "Your answer" }
                    p { "It needs " (Text(&needs)) "." }
                    (votes(&approval))
                    (controls(view, &approval, obstacle, edits))
                }
            }
            section.card.before {
                div.heading {
                    h2 { "What led up to it" }
                    @if let Some(run) = approval.run.as_ref().filter(|_| view.may(SEE_LOG)) {
                        a href=(timeline::path(run)) { "See the whole run" }
                    }
                }
                (background.before)
            }
        }
    };
    let page = Page::new("Request for approval", body).live();
    problem.into_iter().fold(page, |page, problem| page.status(problem.code.status())).within(HOME)
}

fn byline(approval: &Approval) -> Markup {
    let who = &approval.principal;
    html! {
        p.asker {
            @match &approval.agent { Some(agent) => { "The agent " (Text(agent)) ", working for " } None => "An agent working for ", }
            (brief(&who.id, 80)) " (" (brief(&roles(who), 200))
            @if who.identity == Identity::Asserted { "; identity not verified" } ")"
        }
        p.lead.standing {
            span id="status" data-live { (status_label(approval)) }
            " Asked " (When::Relative.of(approval.created))
            @if let Some(end) = approval.expires.filter(|_| approval.status == ApprovalStatus::Pending) {
                " · expires " (When::Relative.of(end))
            }
        }
    }
}

/// Why the viewer is offered no approval. The gate has the last word either way.
fn obstacle(view: &View, approval: &Approval) -> Option<&'static str> {
    let viewer = &view.context.caller.principal;
    if !view.may(APPROVE) {
        Some("You can read requests, but not answer them.")
    } else if approval.votes.iter().any(|vote| vote.by.is(viewer)) {
        Some("You have approved it.")
    } else if approval.check_standing(viewer).is_ok() {
        None
    } else if viewer.is(&approval.principal) {
        Some("This is your own request, so you can’t approve it.")
    } else {
        Some("You are not one of the people who can answer it.")
    }
}

fn controls(view: &View, approval: &Approval, obstacle: Option<&str>, edits: bool) -> Markup {
    let viewer = &view.context.caller.principal;
    let is_own = viewer.is(&approval.principal);
    html! {
        @if let Some(obstacle) = obstacle { (notice(Tone::Plain, obstacle)) }
        @if view.may(APPROVE) && (is_own || approval.check_standing(viewer).is_ok()) {
            label for="note" { "Note " small { "optional" } }
            textarea id="note" name="note" rows="2" maxlength="2000" aria-describedby="note-help" {
                (view.fields.get("note"))
            }
            p.hint id="note-help" { "It goes in the log. If you reject, the agent reads it too." }
            div.buttons {
                @if obstacle.is_none() {
                    button.primary name="answer" value="approve" { "Approve" @if edits { " with changes" } }
                }
                button.danger name="answer" value="reject" { @if is_own { "Withdraw" } @else { "Reject" } }
            }
            @if edits { p.hint { "The rules check your values again before anything runs." } }
        }
    }
}

fn outcome(approval: &Approval, run: Option<&str>) -> Markup {
    let (heading, detail) = match approval.status {
        ApprovalStatus::Pending | ApprovalStatus::Approved => {
            ("Approved", "It goes ahead when the agent picks it up, if the rules still allow it.")
        }
        ApprovalStatus::Used => ("Approved", "The agent has gone ahead."),
        ApprovalStatus::Rejected => ("Rejected", "It will not go ahead."),
        ApprovalStatus::Expired => {
            ("Expired", "It was not answered and used in time. The agent may ask again.")
        }
        ApprovalStatus::Closed => {
            ("Closed", "It did not go ahead: a rule denied it, it changed, or the agent moved on.")
        }
    };
    html! {
        h2 { (heading) }
        p role="status" {
            (detail)
            @match run {
                Some("finished") => " The run has finished.",
                Some("paused") => " The run is paused.",
                Some("started" | "resumed") => " The run is under way.",
                Some(_) => " The run stopped before it had finished.",
                None => {}
            }
        }
        (votes(approval))
        a.button href=(HOME) { "Back to the inbox" }
    }
}

fn votes(approval: &Approval) -> Markup {
    let line = |verb: &str, vote: &Vote| {
        html! {
            li {
                strong { (brief(&vote.by.id, 80)) } " " (verb) " on " (When::Date.of(vote.at))
                @if vote.by.identity == Identity::Asserted { small { "Identity not verified" } }
                @if !vote.reason.is_empty() { blockquote { (brief(&vote.reason, 2000)) } }
            }
        }
    };
    html! {
        ul.votes {
            @for vote in &approval.votes { (line("approved", vote)) }
            @if let Some(vote) = &approval.rejection { (line("rejected", vote)) }
        }
    }
}
