//! The kill switch.

use std::sync::Arc;

use maud::{Markup, html};
use serde_json::json;

use super::fields::input;
use super::layout::{Page, Tone, notice, two_steps};
use super::text::{TimeStyle, brief, sentence};
use super::{Reply, View, paths};
use crate::contract::text::counted;
use crate::door::http::problem::{ApiResult, Code, Problem};
use crate::door::http::routes::{HALT, operate};
use crate::harness::halt_names::{CheckedHalt, checked_halts};

const SCOPES: [(&str, &str); 4] =
    [("all", "Everything"), ("agent", "One agent"), ("principal", "One person"), ("tool", "One tool")];

pub(super) async fn list(view: &View) -> ApiResult<Reply> {
    page(view, None).await
}

pub(super) async fn switch(view: &View) -> ApiResult<Reply> {
    if let Some(id) = view.fields.sent("lift").map(String::from) {
        let lifted = view.context.at_gate(move |gate, caller, _| Ok(gate.lift_halt(&id, &caller.principal)?));
        return match lifted.await {
            // A conflict means that it has been lifted already, perhaps by a double click.
            Err(problem) if problem.code != Code::Conflict => Err(problem),
            _ => Ok(Reply::Redirect(format!("{}?lifted=1", paths::HALTS))),
        };
    }
    match stop(view).await {
        Ok(()) => Ok(Reply::Redirect(paths::HALTS.into())),
        Err(problem) if problem.code == Code::BadRequest => page(view, Some(problem)).await,
        Err(problem) => Err(problem),
    }
}

async fn stop(View { context, fields, .. }: &View) -> ApiResult<()> {
    let scope = fields.get("scope");
    let name = fields.filled("name");
    if (scope == "all") == name.is_some() {
        return Err(Code::BadRequest
            .because("name the agent, person or tool to stop, or choose Everything and no name"));
    }
    let switch = json!({"scope": scope, "name": name, "reason": fields.filled("reason")});
    operate::halt(context.clone(), input(switch)?).await.map(drop)
}

async fn page(view: &View, problem: Option<Problem>) -> ApiResult<Reply> {
    let configured = Arc::clone(&view.context.server.principals);
    let halts = view.context.at_gate(move |gate, _, _| Ok(checked_halts(gate, &configured)?)).await?;
    let body = html! {
        h1 { "Kill switch" }
        p.lead { "A stop denies every later call until it is lifted. A call under way is not undone." }
        @if view.fields.sent("lifted").is_some() { (notice(Tone::Plain, "That halt is no longer in force.")) }
        div id="in-force" role="status" data-live {
            @if halts.is_empty() { (notice(Tone::Good, "Nothing is stopped.")) }
            @else { p { strong { (counted(halts.len(), "halt")) " in force" } } }
        }
        ul.halts id="halts" data-list="A halt has been set." {
            @for checked in &halts { (in_force(view, checked, &halts)) }
        }
        @if view.may(HALT) {
            form.card.stack method="post" action=(paths::HALTS) {
                (view.csrf_field())
                h2 id="reach" { "What should stop?" }
                @if let Some(problem) = &problem { (notice(Tone::Bad, sentence(&problem.message))) }
                div.choices.beside role="radiogroup" aria-labelledby="reach" {
                    @for (scope, name) in SCOPES {
                        label.choice {
                            input type="radio" name="scope" value=(scope) required
                                checked[view.fields.get("scope") == scope];
                            strong { (name) }
                        }
                    }
                }
                label {
                    "Its exact name " small { "unless you stop everything" }
                    input name="name" value=(view.fields.get("name")) autocomplete="off" autocapitalize="none";
                }
                label {
                    "Why " small { "for the log; agents don’t see it" }
                    input name="reason" value=(view.fields.get("reason")) autocomplete="off";
                }
                div.buttons { button.primary.danger { "Stop now" } }
            }
        }
    };
    let page = Page::new("Kill switch", body).live();
    problem.into_iter().fold(page, |page, problem| page.status(problem.code.status())).within(paths::HALTS)
}

fn in_force(view: &View, CheckedHalt { halt, warning }: &CheckedHalt, all: &[CheckedHalt]) -> Markup {
    let is_shared = all.iter().any(|other| other.halt.target == halt.target && other.halt.id != halt.id);
    html! {
        li.card id=(halt.id) {
            h2 {
                span.state id={ "state-" (halt.id) } data-live data-gone="Lifted or replaced" {
                    @if warning.is_some() { (Tone::Wait.label("Unknown name")) } @else { (Tone::Bad.label("Stopped")) }
                }
                " " (brief(&halt.target.to_string(), 600))
            }
            p {
                "By " (brief(&halt.by, 80)) " on " (TimeStyle::Date.of(halt.at))
                @if !halt.reason.is_empty() { ": " (brief(&halt.reason, 600)) }
            }
            div.while-listed id={ "about-" (halt.id) } data-live {
                @if let Some(warning) = warning { (notice(Tone::Wait, sentence(warning))) }
                @if is_shared { p.hint { "Another operator has halted this too. Each halt is lifted on its own." } }
            }
            @if view.may(HALT) {
                form.while-listed method="post" action=(paths::HALTS) {
                    (view.csrf_field())
                    (two_steps("Lift", html! { button.danger name="lift" value=(halt.id) { "Lift this halt" } }))
                }
            }
        }
    }
}
