//! `seamgate approvals`.

mod show;

use std::time::Duration;

use serde_json::{Number, json};
#[cfg(feature = "tui")]
pub(super) use show::provenance_fields;
pub(super) use show::show;
use show::{confirm, show_standing, status, subject};

use super::context::flush;
use super::output::{DIM, Exit, NAME, PLAIN, moment, one_line, paint, say, say_json};
use super::{Context, block_on};
use crate::contract::text::counted;
use crate::contract::{Error, Result, duration, json};
use crate::gate::{Approving, Gate};
use crate::ledger::StandingTerms;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the requests that wait for people
    List {
        /// Also those that are approved, rejected, used, expired or closed
        #[arg(long)]
        all: bool,
    },
    /// Show what a person needs to decide one: who, what, why, and the steps before
    Show {
        /// The request's id, from `approvals list`
        id: String,
    },
    /// Approve a request. It runs when its run is resumed, or its call repeated
    Approve {
        /// The request's id, from `approvals list`
        id: String,
        /// Approve these arguments instead. They are judged again before they run
        #[arg(long, value_name = "JSON")]
        args: Option<String>,
        /// Also let like calls pass for so long, such as 1h. The pausing rule must allow that
        #[arg(long = "for", value_name = "TIME", value_parser = duration::parse)]
        lasts: Option<Duration>,
        /// The highest value of an argument in those calls, such as amount=500. It may be repeated
        #[arg(long, value_name = "NAME=NUMBER", requires = "lasts", value_parser = maximum)]
        max: Vec<(String, Number)>,
        /// A note for the log
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// Reject a request, for good
    Reject {
        /// The request's id, from `approvals list`
        id: String,
        /// What the model is told
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// List the standing approvals in force
    Standing,
    /// End a standing approval
    Revoke {
        /// Its id, from `approvals standing`
        id: String,
        /// A note for the log
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// Log the expiries and escalations that are due, and send the announcements and events that wait
    Announce,
}

fn maximum(text: &str) -> Result<(String, Number), &'static str> {
    let read = text
        .rsplit_once('=')
        .and_then(|(name, most)| Some((name.into(), json::parse(most).ok()?.as_number()?.clone())));
    read.ok_or("write an argument's name and a plain number, like amount=500")
}

pub(super) fn run(context: &Context, command: Command) -> Result<Exit> {
    let (project, harness) = context.operate()?;
    let gate = harness.gate();
    let answered = match command {
        Command::List { all } => return list(context, gate, all),
        Command::Show { id } => return show(context, gate, &gate.approval(&id)?),
        Command::Standing => return list_standing(context, gate),
        Command::Announce => {
            while gate.log_due_approvals()? {}
            let announced = block_on(harness.announce())?;
            if context.json {
                say_json(&json!({"announced": announced}))
            } else {
                say(format!("Announced {}.", counted(announced, "request")))
            }
            return Ok(Exit::Success);
        }
        Command::Approve { id, args, lasts, max, reason } => {
            if let Some((name, _)) =
                max.iter().find(|one| max.iter().any(|other| other.0 == one.0 && other != *one))
            {
                return Err(Error::usage(format!("`{name}` has two different maximums; give one")));
            }
            let standing = lasts.map(|lasts| StandingTerms { lasts, max: max.into_iter().collect() });
            let approving = Approving { edit: args.as_deref(), reason: &reason, standing, is_as_seen: None };
            gate.give_approval(&id, &context.principal(&project)?, approving)?
        }
        Command::Revoke { id, reason } => gate.revoke(&id, &context.principal(&project)?, &reason)?,
        Command::Reject { id, reason } => gate.reject(&id, &context.principal(&project)?, &reason)?,
    };
    confirm(context, &answered);
    flush(&harness)?;
    Ok(Exit::Success)
}

fn list(context: &Context, gate: &Gate, all: bool) -> Result<Exit> {
    let approvals = if all { gate.store().read(|tx| tx.all_approvals())? } else { gate.pending_approvals()? };
    if approvals.is_empty() && !context.json {
        say("Nothing waits for approval.");
    }
    for approval in approvals {
        if context.json {
            say_json(&approval.summary());
            continue;
        }
        let asked = one_line(format!("{} asks for {}", approval.principal.id, subject(&approval)), 160);
        say(format!("{}  {}  {}", paint(NAME, &approval.id), status(&approval), paint(PLAIN, asked)));
        let reasons: Vec<_> = approval.demands.iter().map(|demand| demand.reason.as_str()).collect();
        say(paint(DIM, format!("    {} · {}", moment(approval.created), one_line(reasons.join("; "), 160))));
    }
    Ok(Exit::Success)
}

fn list_standing(context: &Context, gate: &Gate) -> Result<Exit> {
    let approvals = gate.standing_approvals()?;
    if approvals.is_empty() && !context.json {
        say("No standing approval is in force.");
    }
    for approval in approvals {
        if context.json {
            say_json(&approval.summary());
            continue;
        }
        let tool = approval.tool.as_deref().unwrap_or_default();
        say(format!(
            "{}  {}",
            paint(NAME, &approval.id),
            paint(PLAIN, format!("{} may call {tool}", approval.principal.id))
        ));
        show_standing(&approval);
    }
    Ok(Exit::Success)
}
