//! The kill switch.

use maud::{Markup, html};
use serde_json::json;

use super::fields::input;
use super::layout::{Page, Tone, notice};
use super::text::{When, brief, sentence};
use super::{Reply, View};
use crate::contract::json;
use crate::door::http::problem::{Code, Problem};
use crate::door::http::routes::{HALT, operate};
use crate::door::http::table::ApiResult;
use crate::ledger::Halt;

pub(super) const PATH: &str = "/console/halts";
const SCOPES: [(&str, &str); 4] =
    [("all", "Everything"), ("agent", "One agent"), ("principal", "One person"), ("tool", "One tool")];

pub(super) async fn list(view: &View) -> ApiResult<Reply> {
    page(view, None).await
}

pub(super) async fn switch(view: &View) -> ApiResult<Reply> {
    match flip(view).await {
        Ok(()) => Ok(Reply::Go(PATH.into())),
        Err(problem) if problem.code == Code::BadRequest => page(view, Some(problem)).await,
        Err(problem) => Err(problem),
    }
}

async fn flip(View { context, fields, .. }: &View) -> ApiResult<()> {
    if let Some(target) = fields.sent("lift") {
        let target = json::parse(target).map_err(|_| Code::BadRequest.because("that names no halt"))?;
        return operate::lift(context.clone(), input(target)?).await.map(drop);
    }
    let (scope, name) = (fields.get("scope"), fields.filled("name"));
    if (scope == "all") == name.is_some() {
        return Err(Code::BadRequest
            .because("name the agent, person or tool to stop, or choose Everything and no name"));
    }
    let switch = json!({"scope": scope, "name": name, "reason": fields.filled("reason")});
    operate::halt(context.clone(), input(switch)?).await.map(drop)
}

async fn page(view: &View, problem: Option<Problem>) -> ApiResult<Reply> {
    let halts = view.context.at_gate(|gate, _, _| Ok(gate.halts()?)).await?;
    let version = blake3::hash(json::of(&halts).to_string().as_bytes());
    let body = html! {
        h1 { "Kill switch" }
        p.lead { "A stop denies every later call until it is lifted. A call under way is not undone." }
        div data-version=(version) {
            @if halts.is_empty() { (notice(Tone::Good, "Nothing is stopped.")) }
            @for halt in &halts { (in_force(view, halt)) }
        }
        @if view.may(HALT) {
            form.card.stack method="post" action=(PATH) {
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
    problem.into_iter().fold(page, |page, problem| page.status(problem.code.status())).within(PATH)
}

fn in_force(view: &View, halt: &Halt) -> Markup {
    html! {
        form.notice.bad.halt method="post" action=(PATH) {
            (view.csrf_field())
            div {
                strong { "Stopped: " (brief(&halt.target.to_string(), 600)) }
                p {
                    "By " (brief(&halt.by, 80)) " on " (When::Date.of(halt.at))
                    @if !halt.reason.is_empty() { ": " (brief(&halt.reason, 600)) }
                }
            }
            @if view.may(HALT) { button name="lift" value=(json::of(&halt.target)) { "Lift" } }
        }
    }
}
