//! The page of one request for approval.

use maud::{Markup, html};

use super::background::{self, Background};
use super::editor::Editor;
use super::inbox::headline;
use super::layout::{Page, Tone, notice};
use super::progress::Progress;
use super::text::{Text, TimeStyle, brief, roles, sentence};
use super::viewer::{has_approved, in_tenant};
use super::{Reply, View, answer, arguments, full_view, paths, standing};
use crate::contract::{Identity, Seam};
use crate::door::http::auth::Caller;
use crate::door::http::problem::{ApiResult, Code, Problem};
use crate::door::http::routes::SEE_LOG;
use crate::door::http::routes::approvals::find;
use crate::gate::Gate;
use crate::ledger::{Approval, ApprovalStatus};
use crate::outbox::request_path;

/// `problem` is why the viewer's answer was refused.
pub(super) async fn page(view: &View, problem: Option<Problem>) -> ApiResult<Reply> {
    let read = |gate: &Gate, caller: &Caller, id: &str| {
        let mut approval = find(gate, caller, id)?;
        Ok((
            Background::of(gate, caller.queries(gate), &mut approval)?,
            Progress::of(gate, &approval)?,
            approval,
        ))
    };
    let (background, progress, approval) = view.context.at_gate(read).await?;
    let path = request_path(&approval.id);
    let seen = answer::digest(&approval);
    let is_waiting = approval.status == ApprovalStatus::Pending;
    let editor = Editor::of(view, &approval);
    // If the arguments have changed since the form was shown, leave edit mode. The typed values would hide
    // the change.
    let is_fresh = view.fields.sent("seen").is_none_or(|sent| sent == seen);
    let wants_edit = match view.fields.get("answer") {
        "edit" => true,
        "discard" => false,
        _ => view.fields.sent("edit").is_some(),
    };
    let is_editing = editor.is_some() && is_fresh && wants_edit;
    // A pending request is not updated live under someone who is deciding. When this version changes, they
    // are told that the page is out of date.
    let version =
        is_waiting.then(|| format!("{seen}-{}-{}", approval.votes.len(), approval.awaits(view.person())));
    let args = progress.sent.as_ref().unwrap_or(approval.args_in_force());
    let is_cut = [args, &approval.held].into_iter().chain(approval.lookups.values()).any(arguments::is_cut);
    let body = html! {
        a.back href=(paths::HOME) { "Inbox" }
        h1 { (headline(&approval)) }
        (byline(view, &approval, &progress))
        @if let Some(problem) = &problem { (notice(Tone::Bad, sentence(&problem.message))) }
        @if !background.agrees_with_log {
            (notice(Tone::Bad, "The store’s copy of this request differs from the log, or one of its records is damaged. This page shows the log’s account. Tell whoever runs this server."))
        }
        div id="progress" role="status" data-live[!is_waiting] {
            (summary(view, &approval, &progress, background.run.as_deref()))
        }
        form.request method="post" action=(path) data-version=[version] {
            // Pressing Enter in a field activates the form's first button. This disabled one keeps Enter from
            // approving.
            button disabled hidden {}
            (view.csrf_field())
            input type="hidden" name="seen" value=(seen);
            @if is_editing { input type="hidden" name="edit" value="1"; }
            div.subject {
                section.card { h2 { "Why it needs a person" } (background.why) }
                @if approval.tool.is_some() {
                    section.card id="values" data-live[!is_waiting] {
                        div.heading {
                            h2 {
                                @if approval.seam != Seam::BeforeTool { "What ran" }
                                @else if progress.sent.is_some() { "What was sent" }
                                @else { "What it asks for" }
                            }
                            @if is_editing { button.small name="answer" value="discard" { "Discard changes" } }
                            @else if editor.is_some() { button.small name="answer" value="edit" { "Edit values" } }
                        }
                        (arguments::table(args, Some(&approval), editor.as_ref().filter(|_| is_editing)))
                        @if approval.edited_args.is_some() && approval.is_open() {
                            p.hint { "A rule may still cap or set these values. This page will show what was sent." }
                        }
                        @if let Some(folder) = &approval.folder { p { "In the folder " (Text(folder)) } }
                        (background::exposure(&approval))
                    }
                }
                (records(&approval))
                @if is_cut {
                    (full_view::link(&path, "This is too long to show whole, and an approval covers all of it."))
                }
            }
            section.card.answer id="answer" data-live[!is_waiting] { (answer::panel(view, &approval, is_editing)) }
            section.card.before {
                div.heading {
                    h2 { "What led up to it" }
                    @if let Some(run) = approval.run.as_ref().filter(|_| view.may(SEE_LOG)) {
                        a href=(paths::run(run)) { "See the whole run" }
                    } @else if view.may(SEE_LOG) {
                        a href=(paths::call(&approval.id)) { "See it in the log" }
                    }
                }
                (background.before)
            }
        }
    };
    let page = Page::new("Request for approval", body).live();
    problem.into_iter().fold(page, |page, problem| page.status(problem.code.status())).within(paths::HOME)
}

/// Handles the form on a request's page.
pub(super) async fn submit(view: &View) -> ApiResult<Reply> {
    // Editing and discarding submit the form, so that a note that was already typed is kept.
    if matches!(view.fields.get("answer"), "edit" | "discard") {
        return page(view, None).await;
    }
    let form = view.fields.clone();
    let record_once = move |gate: &Gate, caller: &Caller, id: &str| {
        answer::record(gate, caller, id, &form).or_else(|problem| {
            let approval = find(gate, caller, id)?;
            if answer::is_recorded(&approval, &caller.principal, &form) { Ok(approval) } else { Err(problem) }
        })
    };
    match view.context.at_gate(record_once).await {
        Ok(approval) => Ok(Reply::Redirect(request_path(&approval.id))),
        Err(problem) if problem.code == Code::Unavailable => Err(problem),
        // Show the page again, with the problem and with what was typed.
        Err(problem) => page(view, Some(problem)).await,
    }
}

fn byline(view: &View, approval: &Approval, progress: &Progress) -> Markup {
    let who = &approval.principal;
    html! {
        p.asker {
            @match &approval.agent {
                Some(agent) => { "The agent " (Text(agent)) ", working for " }
                None => "An agent working for ",
            }
            (brief(&who.id, 80)) (in_tenant(view.person(), who)) " (" (brief(&roles(who), 200))
            @if who.identity == Identity::Asserted { "; identity not verified" } ")"
        }
        p.lead.timing {
            span id="status" data-live { (progress.label()) }
            " Asked " (TimeStyle::Relative.of(approval.created))
            @if let Some(end) = approval.expires.filter(|_| approval.status == ApprovalStatus::Pending) {
                " · expires " (TimeStyle::Relative.of(end))
            }
        }
    }
}

/// The request's current state. It is at the top of the page, because that is all a phone shows after an
/// answer.
fn summary(view: &View, approval: &Approval, progress: &Progress, run: Option<&str>) -> Markup {
    if approval.status == ApprovalStatus::Pending {
        let thanks = html! { strong { "Your approval is recorded." } " It still needs " (Text(&approval.needs())) "." };
        return html! { @if has_approved(view.person(), approval) && !approval.awaits(view.person()) { (notice(Tone::Wait, thanks)) } };
    }
    let words = html! {
        strong { (progress.name) "." } " " (progress.detail)
        @match run {
            Some("finished") => " The run has finished.",
            Some("paused") => " The run is paused.",
            Some("started" | "resumed") => " The run is under way.",
            Some(_) => " The run stopped before it had finished.",
            None => {}
        }
    };
    html! { (notice(progress.tone, words)) (standing::summary(approval)) }
}

/// The results of the request's look-ups, and the content that is withheld until it is approved.
fn records(approval: &Approval) -> Markup {
    html! {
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
    }
}
