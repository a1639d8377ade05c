//! `seamgate audit erase`.

use chrono::{DateTime, Utc};

use super::target::TargetArgs;
use crate::admin::erase::{Erased, Erasure, Target, erase};
use crate::cli::context::flush;
use crate::cli::output::{Exit, GOOD, PLAIN, WAIT, diagnose, paint, say, say_json};
use crate::cli::{Context, when};
use crate::contract::text::counted;
use crate::contract::{Error, Result};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// Everything that has ended, and is older than this: how long ago, like 90d, or a day
    #[arg(long, value_name = "TIME", group = "what", conflicts_with_all = ["person", "tenant"], value_parser = when::parse)]
    older_than: Option<DateTime<Utc>>,
    /// Everything that is past `audit.retention`, as a running server does by itself
    #[arg(long, group = "what", conflicts_with_all = ["person", "tenant", "evidence"])]
    expired: bool,
    /// Erase the evidence too: the fields that tools declare as such, and who approved
    #[arg(long)]
    evidence: bool,
    /// Say what would be erased, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Rewrite the database's files afterwards, which holds up calls. It may be given alone
    #[arg(long, conflicts_with = "dry_run")]
    compact: bool,
    /// Why, for the log. Leave out what is being erased
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let target =
        args.target.target(&context.project()?).or(args.older_than.map(|before| Target::Age { before }));
    if target.is_none() && !args.expired && !args.compact {
        return Err(Error::usage(
            "say what to erase: --principal, --subject, --session, --run, --older-than or --expired",
        ));
    }
    let store = context.existing_store()?;
    if args.older_than.is_some_and(|before| before > store.now()) {
        return Err(Error::usage(
            "--older-than is in the future, so it would erase everything; give an earlier time",
        ));
    }
    let (project, harness) = context.operate()?;
    let by = context.principal(&project)?;
    let how = Erasure {
        includes_evidence: args.evidence,
        is_dry_run: args.dry_run,
        compacts: args.compact,
        ..Erasure::new(&by, &args.reason)
    };
    let (erased, named) = match &target {
        Some(target) => (erase(harness.gate(), target, &how)?, target.to_string()),
        None if args.expired && project.retention()?.interval().is_none() => {
            return Err(Error::config("nothing expires; set `retention` in `[audit]`, or give --older-than"));
        }
        None if args.expired => {
            (project.retention()?.apply(harness.gate(), &how)?, "what has expired".into())
        }
        None => {
            harness.gate().store().scrub(true)?;
            if context.json {
                say_json(&Erased::default())
            } else {
                say("The store's files were rewritten.")
            }
            return Ok(Exit::Success);
        }
    };
    if erased.records == 0 && target.is_some_and(|target| !matches!(target, Target::Age { .. })) {
        return Err(Error::failed(format!(
            "the log has no record of {named}; check the spelling and --tenant, and search with `seamgate audit show --find`"
        )));
    }
    if !args.dry_run {
        flush(&harness)?;
    }
    if context.json {
        say_json(&erased)
    } else {
        print_result(&erased, &named)
    }
    if erased.old_copies {
        let remedy = "the database's files may still have old copies of the rows; to remove them, run `seamgate audit erase --compact` in a quiet hour";
        diagnose(WAIT, "note", remedy);
    }
    Ok(Exit::Success)
}

fn print_result(erased: &Erased, named: &str) {
    let (payloads, sessions) = (counted(erased.payloads, "payload"), counted(erased.sessions, "session"));
    let verb = if erased.dry_run { paint(WAIT, "Would erase") } else { paint(GOOD, "Erased") };
    say(format!("{verb} {payloads} and {sessions} of {}", paint(PLAIN, named)));
    if erased.approvals > 0 {
        let requests = counted(erased.approvals, "request");
        say(format!("That includes {requests} for approval. One that waits, or stands, ends with it."));
    }
    if erased.unresolved > 0 {
        say(format!(
            "The outcome of {} is unknown; see `seamgate effects list`.",
            counted(erased.unresolved, "such call")
        ));
    }
    if erased.held > 0 {
        say(format!("Legal holds keep another {}.", counted(erased.held, "payload")));
    }
    say(match erased.dry_run {
        true => "Nothing was changed.",
        false => "Exports and backups that were made earlier still hold them.",
    });
}
