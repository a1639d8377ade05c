//! The page that lists calls with an unknown outcome, and lets a person resolve them.

use maud::{Markup, html};
use serde_json::json;

use super::fields::input;
use super::layout::{Page, Tone, empty, notice, paged};
use super::text::{Text, TimeStyle, brief, sentence};
use super::viewer::{NOT_VERIFIED, in_tenant};
use super::{Reply, View, arguments, full_view, paths};
use crate::contract::text::counted;
use crate::door::http::auth::Caller;
use crate::door::http::problem::{ApiResult, Code, Problem};
use crate::door::http::routes::{RESOLVE, SEE_LOG, operate};
use crate::gate::{Gate, UnknownEffect};
use crate::ledger::CallState;

/// `problem` is why the viewer's answer was refused.
pub(super) async fn list(view: &View, problem: Option<Problem>) -> ApiResult<Reply> {
    let calls = view.context.at_gate(|gate, caller, _| Ok(caller.confine(gate).open_calls()?)).await?;
    let (effects, pager) = paged(view, paths::OUTCOMES, &calls.unknown);
    let body = html! {
        h1 { "Unknown outcomes" }
        p.lead {
            "These calls were sent, and may or may not have taken effect. "
            "Look in the other system, and say what happened."
        }
        @if let Some(problem) = &problem {
            (notice(Tone::Bad, html! { "Your answer was not recorded. " (sentence(&problem.message)) }))
        }
        @match view.fields.get("resolved") {
            "yes" => (notice(Tone::Good, "The log now says that the call happened.")),
            "no" => (notice(Tone::Good, "The log now says that the attempt did not happen.")),
            _ => {}
        }
        @if view.may(RESOLVE) && !view.is_identity_accepted() { (notice(Tone::Plain, NOT_VERIFIED)) }
        ul.outcomes id="outcomes" data-list="A call has an unknown outcome." {
            @for effect in effects { (card(view, effect)) }
        }
        (empty("No call waits for a person", "A call that may have changed something appears here if it is cut off."))
        p.hint.running id="running" data-live {
            @if calls.in_flight > 0 { "Still running, with no outcome yet: " (counted(calls.in_flight, "call")) "." }
        }
        (pager)
    };
    let page = Page::new("Unknown outcomes", body).live();
    problem.into_iter().fold(page, |page, problem| page.status(problem.code.status())).within(paths::OUTCOMES)
}

pub(super) async fn resolve(view: &View) -> ApiResult<Reply> {
    match record(view).await {
        Ok(()) => {
            Ok(Reply::Redirect(format!("{}?resolved={}", paths::OUTCOMES, view.fields.get("happened"))))
        }
        Err(problem) if matches!(problem.code, Code::BadRequest | Code::Conflict) => {
            list(view, Some(problem)).await
        }
        Err(problem) => Err(problem),
    }
}

async fn record(View { context, fields, .. }: &View) -> ApiResult<()> {
    let state = match fields.get("happened") {
        "yes" => CallState::Done,
        "no" => CallState::DidNotHappen,
        _ => return Err(Code::BadRequest.because("say whether it happened")),
    };
    let attempt: u32 = fields
        .number("attempt")
        .ok_or_else(|| Code::BadRequest.because("this form names no attempt; answer again below"))?;
    let request = json!({
        "happened": state == CallState::Done, "attempt": attempt,
        "result": fields.filled("result"), "reason": fields.filled("reason"),
    });
    let problem = match operate::resolve(context.clone(), input(request)?).await {
        Err(problem) if problem.code == Code::Conflict => problem,
        other => return other.map(drop),
    };
    // A conflict is not an error if the attempt already has this same outcome, as after a double click.
    let is_recorded = move |gate: &Gate, caller: &Caller, id: &str| {
        let call = caller.confine(gate).call(id)?;
        Ok(call.is_some_and(|call| call.attempt.number == attempt && call.state == state))
    };
    if context.at_gate(is_recorded).await? { Ok(()) } else { Err(problem) }
}

/// The card's id includes the attempt, so that a live page shows a new card if the call's next attempt is
/// also unknown.
fn card(view: &View, effect: &UnknownEffect) -> Markup {
    let path = format!("{}/{}", paths::OUTCOMES, effect.id);
    html! {
        li.card id={ (effect.id) "-" (effect.attempt) } {
            div.heading {
                h2 {
                    span.tool { (brief(&effect.tool, 80)) }
                    @if let Some(who) = &effect.principal { " for " (brief(&who.id, 80)) (in_tenant(view.person(), who)) }
                }
                // It may have been resolved, sent again, or moved to another page.
                span.state data-gone="No longer listed" { (Tone::Wait.label("Unknown")) }
            }
            p.hint {
                "Attempt " (effect.attempt) ", sent " (TimeStyle::Date.of(effect.started)) ". "
                (brief(effect.failure.as_deref().unwrap_or("Whatever ran it never reported back."), 400))
                @if let Some(run) = effect.run.as_ref().filter(|_| view.may(SEE_LOG)) {
                    " " a href=(paths::run(run)) { "See the run" }
                }
            }
            @if effect.principal.is_some() { (arguments::table(&effect.args, None, None)) }
            @else { p.hint { "Its values have been erased." } }
            @if arguments::is_cut(&effect.args) { (full_view::link(&path, "This is too long to show whole.")) }
            p.hint { "The other system may know it by the key " code { (Text(&effect.idempotency_key)) } }
            @if view.may(RESOLVE) && view.is_identity_accepted() { (form(view, effect, &path)) }
        }
    }
}

fn form(view: &View, effect: &UnknownEffect, path: &str) -> Markup {
    // After a refused answer the typed values are restored, but only in the form for the same attempt.
    let was_sent = view.context.id == effect.id && view.fields.number("attempt") == Some(effect.attempt);
    let typed = |name| if was_sent { view.fields.get(name) } else { "" };
    let if_happened = match effect.has_key {
        true => "It will not be sent again.",
        false => "It has no business key, so a new call like it would run again.",
    };
    let choices =
        [("yes", "It happened", if_happened), ("no", "It did not happen", "The agent may send it again.")];
    html! {
        form.stack.while-listed method="post" action=(path) {
            (view.csrf_field())
            input type="hidden" name="attempt" value=(effect.attempt);
            div.choices.beside role="radiogroup" aria-label="What happened" {
                @for (value, name, consequence) in choices {
                    label.choice {
                        input type="radio" name="happened" value=(value) required checked[typed("happened") == value];
                        span { strong { (name) } small { (consequence) } }
                    }
                }
            }
            label {
                "How you know " small { "optional, for the log" }
                input name="reason" value=(typed("reason")) dir="auto" maxlength="2000" autocomplete="off";
            }
            label {
                "If it happened, what the agent should be told " small { "optional, and logged too" }
                input name="result" value=(typed("result")) dir="auto" maxlength="2000" autocomplete="off";
            }
            div.buttons { button.primary { "Record this" } }
        }
    }
}
