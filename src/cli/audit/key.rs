//! `seamgate audit key`.

use serde_json::json;

use crate::auditor;
use crate::cli::output::{BOLD, Exit, PLAIN, WAIT, diagnose, paint, say, say_json};
use crate::cli::{Context, block_on};
use crate::contract::Result;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Replace the signing key, log that, and print the new verifier key
    #[arg(long)]
    rotate: bool,
    /// The old key is lost or stolen: do not have it vouch for the new one
    #[arg(long, requires = "rotate")]
    no_handover: bool,
    /// Why, for the log
    #[arg(long, value_name = "TEXT", requires = "rotate")]
    reason: Option<String>,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let store = context.existing_store()?;
    if args.rotate {
        return rotate(context, args);
    }
    let key = auditor::verifier_key(&store)?;
    if context.json {
        say_json(&json!({"key": key.to_string(), "origin": key.name()}));
    } else {
        say(paint(PLAIN, key));
    }
    Ok(Exit::Success)
}

fn rotate(context: &Context, args: &Args) -> Result<Exit> {
    let (project, harness) = context.operate()?;
    let by = context.principal(&project)?;
    let reason = args.reason.as_deref().unwrap_or_default();
    let rotated = auditor::rotate(harness.gate().store(), !args.no_handover, &by, reason)?;
    let (key, seq) = (rotated.key, rotated.seq);
    if context.json {
        let previous = rotated.previous.to_string();
        say_json(&json!({"key": key.to_string(), "origin": key.name(), "previous": previous, "seq": seq}));
    } else {
        say(paint(PLAIN, key));
        let next = "Back up the new key file, and give auditors the new verifier key";
        diagnose(BOLD, "note", format!("the key was rotated at record {seq}. {next}"));
    }
    if harness.destinations().publishes
        && let Err(error) = block_on(harness.publish())
    {
        diagnose(WAIT, "warning", error);
    }
    Ok(Exit::Success)
}
