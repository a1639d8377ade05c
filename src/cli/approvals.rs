//! `seamgate approvals`.

use serde_json::{Value, json};

use super::context::flush;
use super::output::{
    BAD, BOLD, DIM, Exit, GOOD, NAME, PLAIN, WAIT, field, moment, one_line, paint, say, say_json,
};
use super::{Context, block_on};
use crate::contract::text::counted;
use crate::contract::{Provenance, Result, Seam, ValuePart, ValueSource, json};
use crate::gate::Gate;
use crate::harness::briefing::Briefing;
use crate::ledger::{Approval, ApprovalStatus};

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
    /// Try again to tell approvers of the requests whose announcement failed
    Announce,
}

pub(super) fn run(context: &Context, command: Command) -> Result<Exit> {
    let (project, harness) = context.operate()?;
    let gate = harness.gate();
    let answered = match command {
        Command::List { all } => return list(context, gate, all),
        Command::Show { id } => return show(context, gate, &gate.approval(&id)?),
        Command::Announce => {
            let announced = block_on(harness.announce())?;
            if context.json {
                say_json(&json!({"announced": announced}))
            } else {
                say(format!("Announced {}.", counted(announced, "request")))
            }
            return Ok(Exit::Success);
        }
        Command::Approve { id, args, reason } => {
            gate.approve_with(&id, &context.principal(&project)?, args.as_deref(), &reason)?
        }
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

fn show(context: &Context, gate: &Gate, approval: &Approval) -> Result<Exit> {
    let briefing = Briefing::of(gate, approval)?;
    if context.json {
        say_json(&briefing.with(approval));
        return Ok(Exit::Success);
    }
    say(format!("{}  {}", paint(NAME, &approval.id), status(approval)));
    let principal = &approval.principal;
    let roles = if principal.roles.is_empty() { "no roles".into() } else { principal.roles.join(", ") };
    field("who", format!("{} ({roles}; {})", principal.id, json::word(&principal.identity)));
    approval.agent.iter().for_each(|agent| field("agent", agent));
    briefing.task.iter().for_each(|task| field("task", task));
    // Never shortened: an approver must see all that they approve.
    let whole =
        |value: &Value| if value.to_string().len() <= 80 { value.to_string() } else { format!("{value:#}") };
    approval.tool.iter().for_each(|tool| field("what", format!("{tool} {}", whole(&approval.args))));
    approval.folder.iter().for_each(|folder| field("in", folder));
    approval.edited_args.iter().for_each(|args| field("edited to", whole(args)));
    approval
        .lookups
        .iter()
        .for_each(|(name, result)| field("looked up", format!("{name} {}", whole(result))));
    if approval.seam != Seam::BeforeTool {
        field("held", format!("at {}: {}", approval.seam, whole(&approval.held)));
    }
    approval.provenance.iter().flat_map(provenance_fields).for_each(|(label, text)| field(label, text));
    approval
        .demands
        .iter()
        .for_each(|demand| field("why", format!("{} ({})", demand.reason, demand.label())));
    for (label, vote) in approval
        .votes
        .iter()
        .map(|vote| ("approved", vote))
        .chain(approval.rejection.iter().map(|vote| ("rejected", vote)))
    {
        let reason = if vote.reason.is_empty() { String::new() } else { format!(" · {}", vote.reason) };
        field(label, format!("by {}, {}{reason}", vote.by.id, moment(vote.at)));
    }
    field(
        "opened",
        format!(
            "{}; expires {}",
            moment(approval.created),
            approval.expires.map_or_else(|| "never".into(), moment)
        ),
    );
    for (index, told) in briefing.steps.iter().enumerate() {
        field(
            if index == 0 { "before" } else { "" },
            one_line(format!("{}: {}", told.heading().1, told.sentence()), 200),
        );
    }
    if approval.status == ApprovalStatus::Pending {
        field("needs", approval.needs());
    }
    if approval.is_open() && !context.in_demo {
        next_step(approval);
    }
    Ok(Exit::Success)
}

/// Where a call's arguments came from, as labelled lines.
pub(super) fn provenance_fields(provenance: &Provenance) -> Vec<(&'static str, String)> {
    let mut fields = Vec::new();
    // Of the other arguments, only what calls for a second look.
    let shown = provenance
        .values
        .iter()
        .filter(|traced| traced.kind.is_some() || traced.source == ValueSource::Untrusted);
    for (index, traced) in shown.enumerate() {
        let source = match traced.source {
            ValueSource::User => "from the user",
            ValueSource::Trusted => "from a trusted field",
            ValueSource::Untrusted if traced.tool.is_empty() => "perhaps from UNTRUSTED content",
            ValueSource::Untrusted => "from UNTRUSTED content",
            ValueSource::Nowhere => "from no known source",
        };
        let call = if traced.tool.is_empty() {
            String::new()
        } else {
            format!(" of {} ({})", traced.tool, traced.call)
        };
        let verb = if traced.part == ValuePart::Whole { "is" } else { "mentions" };
        let (argument, value) = (one_line(&traced.argument, 40), one_line(&traced.value, 80));
        fields.push((
            if index == 0 { "sources" } else { "" },
            format!("{argument} {verb} {value:?}, {source}{call}"),
        ));
    }
    if !provenance.complete {
        fields.push(("", "the rest of the arguments is too large to trace".into()));
    }
    let read = match (provenance.untrusted_read, provenance.private_read) {
        (true, true) => "untrusted content and private data",
        (true, false) => "untrusted content, and no private data",
        (false, true) => "private data, and no untrusted content",
        (false, false) => "no untrusted content and no private data",
    };
    fields.push(("has read", read.into()));
    fields
}

fn next_step(Approval { id, status, run, principal, session, .. }: &Approval) {
    let next = match (status, run) {
        (ApprovalStatus::Pending, _) => format!(
            "seamgate approvals approve {id} --as NAME\nseamgate approvals reject {id} --as NAME --reason TEXT"
        ),
        (_, Some(run)) => format!("seamgate resume {run}"),
        (ApprovalStatus::Approved, None) => {
            let place = session.as_ref().map(|name| format!(" in the session {name}")).unwrap_or_default();
            format!("{} repeats the original call{place}, and it goes ahead", principal.id)
        }
        _ => return,
    };
    field("next", next);
}

fn confirm(context: &Context, approval: &Approval) {
    if context.json {
        return say_json(&approval.summary());
    }
    say(format!(
        "{}  {}  {}",
        paint(NAME, &approval.id),
        status(approval),
        paint(PLAIN, one_line(subject(approval), 160))
    ));
    match approval.status {
        _ if context.in_demo => {}
        ApprovalStatus::Pending => field("needs", approval.needs()),
        _ => next_step(approval),
    }
}

fn subject(approval: &Approval) -> String {
    let args = approval.edited_args.as_ref().unwrap_or(&approval.args);
    match (&approval.tool, approval.seam) {
        (Some(tool), Seam::BeforeTool) => format!("{tool} {args}"),
        (Some(tool), _) => format!("the result of {tool} {args}"),
        (None, Seam::BeforeModel) => "a request to the model".into(),
        (None, _) => "the model's reply".into(),
    }
}

fn status(approval: &Approval) -> String {
    let style = match approval.status {
        ApprovalStatus::Pending => WAIT,
        ApprovalStatus::Approved => GOOD,
        ApprovalStatus::Rejected => BAD,
        _ => BOLD,
    };
    paint(style, json::word(&approval.status))
}
