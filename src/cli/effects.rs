//! `seamgate effects`.

use serde_json::json;

use super::Context;
use super::context::flush;
use super::help::examples;
use super::output::{Exit, NAME, PLAIN, field, moment, one_line, paint, say, say_json};
use crate::contract::Result;
use crate::gate::{ManualResolution, Resolution, UnknownEffect};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the calls that may or may not have taken effect
    List,
    /// Say what became of one, after looking in the other system
    #[command(group = clap::ArgGroup::new("outcome").required(true))]
    #[command(after_help = examples!("effects resolve call_5f0c2a9e41d7b386 --happened --result 'paid'"))]
    Resolve {
        /// The call's id, from `effects list`
        id: String,
        /// It took effect, so its budget, key and approval stay used
        #[arg(long, group = "outcome")]
        happened: bool,
        /// It did not and never will, so its budget, key and approval are given back
        #[arg(long, group = "outcome")]
        did_not_happen: bool,
        /// With --happened, what a repeat of the call is told
        #[arg(long, value_name = "TEXT", conflicts_with = "did_not_happen")]
        result: Option<String>,
        /// The attempt that you checked. The answer is refused if the call has been sent again since
        #[arg(long, value_name = "N")]
        attempt: Option<u32>,
        /// How you know, for the log
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        reason: String,
    },
}

pub(super) fn run(context: &Context, command: Command) -> Result<Exit> {
    let (project, harness) = context.operate()?;
    match command {
        Command::List => {
            let effects = harness.gate().unknown_effects()?;
            if effects.is_empty() && !context.json {
                say("No call has an unknown outcome.");
            }
            effects.iter().for_each(|effect| if context.json { say_json(effect) } else { describe(effect) });
        }
        Command::Resolve { id, happened, result, attempt, reason, .. } => {
            let resolution = if happened { Resolution::confirmed(result) } else { Resolution::DidNotHappen };
            let manual = ManualResolution { resolution, attempt, reason };
            let call = harness.gate().resolve_call(&id, manual, &context.principal(&project)?)?;
            match happened {
                _ if context.json => say_json(&json!({"id": id, "tool": call.tool, "happened": happened})),
                true if call.key.is_none() => say(format!(
                    "{} happened. Its tool has no business key, so a new call like it would run again.",
                    paint(NAME, &id)
                )),
                true => say(format!("{} happened. It will not be sent again.", paint(NAME, &id))),
                false => say(format!("{} did not happen. It may be tried again.", paint(NAME, &id))),
            }
        }
    }
    flush(&harness)?;
    Ok(Exit::Success)
}

fn describe(effect: &UnknownEffect) {
    say(format!(
        "{}  {}",
        paint(NAME, &effect.id),
        paint(PLAIN, one_line(format!("{} {}", effect.tool, effect.args), 400))
    ));
    let principal = effect.principal.as_ref().map_or("(erased)", |principal| &principal.id);
    field(
        "sent",
        format!(
            "{} for {principal}, with the idempotency key {}",
            moment(effect.started),
            effect.idempotency_key
        ),
    );
    let unsaid = if effect.args.is_null() {
        "(erased); `seamgate audit show --call` has any evidence"
    } else {
        "its process died"
    };
    field("cause", one_line(effect.failure.as_deref().unwrap_or(unsaid), 400));
    let UnknownEffect { id, attempt, .. } = effect;
    field(
        "next",
        format!("seamgate effects resolve {id} --attempt {attempt} --happened (or --did-not-happen)"),
    );
}
