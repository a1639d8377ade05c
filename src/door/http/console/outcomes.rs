//! Calls that may or may not have taken effect, and a person's word on them.

use maud::{Markup, html};
use serde_json::json;

use super::fields::input;
use super::layout::{Page, Tone, empty, notice, paged};
use super::text::{Text, When, brief};
use super::{Reply, View, arguments, timeline};
use crate::door::http::problem::Code;
use crate::door::http::routes::{RESOLVE, SEE_LOG, operate};
use crate::door::http::table::ApiResult;
use crate::gate::UnknownEffect;

pub(super) const PATH: &str = "/console/outcomes";

pub(super) async fn list(view: &View) -> ApiResult<Reply> {
    let effects = operate::unknown_effects(&view.context).await?;
    let (effects, pager) = paged(view, PATH, &effects);
    let body = html! {
        h1 { "Unknown outcomes" }
        p.lead {
            "These calls were sent, and no answer came back. Look in the other system, and say what happened."
        }
        @if view.fields.sent("resolved").is_some() { (notice(Tone::Good, "Your answer is in the log.")) }
        ul.outcomes id="outcomes" data-list="A call has an unknown outcome." {
            @for effect in effects { (card(view, effect)) }
        }
        (empty("Every call is accounted for", "A call that is cut off midway appears here."))
        (pager)
    };
    Page::new("Unknown outcomes", body).live().within(PATH)
}

pub(super) async fn resolve(view: &View) -> ApiResult<Reply> {
    let resolution = match view.fields.get("happened") {
        "yes" => json!({"happened": true, "result": view.fields.filled("result")}),
        "no" => json!({"happened": false}),
        _ => return Err(Code::BadRequest.because("say whether it happened")),
    };
    operate::resolve(view.context.clone(), input(resolution)?).await?;
    Ok(Reply::Go(format!("{PATH}?resolved=1")))
}

fn card(view: &View, effect: &UnknownEffect) -> Markup {
    html! {
        li.card id=(effect.id) {
            div.heading {
                h2 {
                    span.tool { (brief(&effect.tool, 80)) }
                    @if let Some(who) = &effect.principal { " for " (brief(&who.id, 80)) }
                }
                span.state data-gone="Resolved" { (Tone::Wait.label("Unknown")) }
            }
            p.hint {
                "Sent " (When::Date.of(effect.started)) ". "
                (brief(effect.failure.as_deref().unwrap_or("Whatever ran it never reported back."), 400))
                @if let Some(run) = effect.run.as_ref().filter(|_| view.may(SEE_LOG)) {
                    " " a href=(timeline::path(run)) { "See the run" }
                }
            }
            (arguments::table(&effect.args, None, None))
            p.hint { "The other system may know it by the key " code { (Text(&effect.idempotency_key)) } }
            @if view.may(RESOLVE) {
                form.stack method="post" action={ (PATH) "/" (effect.id) } {
                    (view.csrf_field())
                    div.choices.beside role="radiogroup" aria-label="What happened" {
                        label.choice {
                            input type="radio" name="happened" value="yes" required;
                            span { strong { "It happened" } small { "It will not be sent again." } }
                        }
                        label.choice {
                            input type="radio" name="happened" value="no" required;
                            span { strong { "It did not happen" } small { "The agent may send it again." } }
                        }
                    }
                    label {
                        "If it happened, what the agent should be told " small { "optional" }
                        input name="result" autocomplete="off";
                    }
                    div.buttons { button.primary { "Record this" } }
                }
            }
        }
    }
}
