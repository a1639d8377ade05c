//! `seamgate audit hold`.

use super::target::TargetArgs;
use crate::admin::erase::{Hold, Target, count_held};
use crate::admin::holds;
use crate::cli::Context;
use crate::cli::context::flush;
use crate::cli::output::{
    DIM, Exit, GOOD, NAME, PLAIN, WAIT, diagnose, moment, one_line, paint, say, say_json,
};
use crate::contract::text::counted;
use crate::contract::{Error, Result};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// The whole log
    #[arg(long, group = "what", conflicts_with_all = ["person", "tenant"])]
    all: bool,
    /// List the holds in force
    #[arg(long, group = "what", conflicts_with_all = ["person", "tenant"])]
    list: bool,
    /// End this hold
    #[arg(long, value_name = "ID", group = "what", conflicts_with_all = ["person", "tenant"])]
    release: Option<String>,
    /// Why, for the log
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let (project, harness) = context.operate()?;
    let gate = harness.gate();
    if args.list {
        let holds = holds::list(gate)?;
        if holds.is_empty() && !context.json {
            say("No legal hold is in force.");
        }
        holds.iter().for_each(|hold| show(context, hold));
        return Ok(Exit::Success);
    }
    let by = context.principal(&project)?;
    let (verb, hold) = match (&args.release, args.target.target(&project).or(args.all.then_some(Target::All)))
    {
        (Some(id), _) => ("Released", holds::release(gate, id, &by, &args.reason)?),
        (None, Some(target)) => ("Placed", holds::place(gate, target, &by, &args.reason)?),
        (None, None) => {
            return Err(Error::usage("say what to hold: --principal, --subject, --session, --run or --all"));
        }
    };
    flush(&harness)?;
    if !context.json {
        say(paint(GOOD, verb));
    }
    show(context, &hold);
    if args.release.is_none() {
        match count_held(gate, &hold.target)? {
            0 => diagnose(WAIT, "warning", "the log has nothing of that yet; check the name and the tenant"),
            payloads => diagnose(DIM, "note", format!("it keeps {} so far", counted(payloads, "payload"))),
        }
    }
    Ok(Exit::Success)
}

fn show(context: &Context, hold: &Hold) {
    if context.json {
        return say_json(hold);
    }
    say(format!("{}  {}", paint(NAME, &hold.id), paint(PLAIN, one_line(&hold.target, 200))));
    say(paint(
        DIM,
        format!("    by {}, {}  {}", hold.by, moment(hold.at), one_line(&hold.reason, 200)).trim_end(),
    ));
}
