//! A request for approval, as a terminal shows it.

use serde_json::Value;

use crate::chain::EditLimit;
use crate::cli::Context;
use crate::cli::output::{
    BAD, BOLD, Exit, GOOD, NAME, PLAIN, WAIT, diagnose, field, moment, one_line, paint, say, say_json,
};
use crate::contract::text::counted;
use crate::contract::{Provenance, Result, Seam, ValuePart, ValueSource, duration, json};
use crate::gate::Gate;
use crate::harness::briefing::ApprovalContext;
use crate::ledger::{Approval, ApprovalStatus};

/// Shows the request's standing approval, or the offers of one if it has not been granted.
pub(super) fn show_standing(approval: &Approval) {
    let offers = approval.votes.iter().filter(|vote| vote.standing.is_some());
    let givers = offers.map(|vote| vote.by.id.as_str()).collect::<Vec<_>>().join(" and ");
    let Some(standing) = &approval.standing else {
        match approval.status {
            _ if givers.is_empty() => {}
            ApprovalStatus::Pending => {
                field("standing", format!("offered by {givers}; the others must give --for too"))
            }
            _ => field("standing", format!("none: only {givers} offered one, and it needs the full quorum")),
        }
        return;
    };
    let end = match &standing.revoked {
        Some(vote) => format!("revoked by {}, {}", vote.by.id, moment(vote.at)),
        None => format!("until {}", moment(standing.expires)),
    };
    let place = approval.session.as_ref().filter(|_| standing.session_only);
    let place = place.map(|session| format!(", in the session {session}")).unwrap_or_default();
    field(
        "standing",
        format!("{}{place}; {end}; given by {givers}; {}", standing.limits(), counted(standing.uses, "use")),
    );
    if standing.covered > 0 {
        field("covered", format!("{} that had been waiting", counted(standing.covered, "other request")));
    }
    approval
        .standing_demands()
        .for_each(|demand| field("passes", format!("{} ({})", demand.reason, demand.label())));
}

/// Shows whether an approver may edit the call or give a standing approval, and when the request escalates.
fn show_terms(approval: &Approval) {
    match approval.edit_limit() {
        _ if approval.seam != Seam::BeforeTool => {}
        EditLimit::None => field("edits", "none are allowed"),
        EditLimit::Lower => field("edits", "only to lower numbers"),
        EditLimit::Any => {}
    }
    for demand in approval.unmet() {
        if let Some((time, escalation)) = demand.escalates(approval.created).zip(demand.escalate.as_ref()) {
            field(
                "escalates",
                format!("to the role {}, from {}", escalation.roles.join(" or "), moment(time)),
            );
        }
    }
    if let Some(longest) = approval.longest_standing() {
        field(
            "like calls",
            format!("can be approved too, with --for and up to {}", duration::in_words(longest)),
        );
    }
}

pub(in crate::cli) fn show(context: &Context, gate: &Gate, approval: &Approval) -> Result<Exit> {
    let mut approval = approval.clone();
    let briefing = ApprovalContext::of(gate, &mut approval)?;
    let approval = &approval;
    if !briefing.agrees_with_log {
        let problem = "the store's copy of this request differs from the log, or a record is damaged; what follows is the log's account";
        diagnose(BAD, "warning", problem);
    }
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
    let call = approval.call.as_deref().filter(|_| approval.seam == Seam::BeforeTool);
    let call = call.map(|id| gate.call(id)).transpose()?.flatten();
    if let Some(body) =
        call.as_ref().and_then(|call| call.body()).filter(|body| body.args != *approval.args_in_force())
    {
        field("sent", format!("{}, after a rule's changes", whole(&body.args)));
    }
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
    for (label, vote) in approval.votes.iter().map(|vote| ("approved", vote)).chain(
        approval
            .rejection
            .iter()
            .map(|vote| (if approval.is_withdrawn() { "withdrawn" } else { "rejected" }, vote)),
    ) {
        let reason = if vote.reason.is_empty() { String::new() } else { format!(" · {}", vote.reason) };
        field(label, format!("by {}, {}{reason}", vote.by.id, moment(vote.at)));
    }
    show_standing(approval);
    approval.covered_by.iter().for_each(|id| field("covered", format!("by the standing approval {id}")));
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
        show_terms(approval);
    }
    if approval.is_open() && !context.in_demo {
        next_step(approval);
    }
    Ok(Exit::Success)
}

/// Where a call's arguments came from, as labelled lines.
pub(in crate::cli) fn provenance_fields(provenance: &Provenance) -> Vec<(&'static str, String)> {
    let mut fields = Vec::new();
    // Show a value only if it is of a sensitive kind, or came from untrusted content.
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

pub(super) fn confirm(context: &Context, approval: &Approval) {
    if context.json {
        return say_json(&approval.summary());
    }
    say(format!(
        "{}  {}  {}",
        paint(NAME, &approval.id),
        status(approval),
        paint(PLAIN, one_line(subject(approval), 160))
    ));
    show_standing(approval);
    match approval.status {
        _ if context.in_demo => {}
        ApprovalStatus::Pending => field("needs", approval.needs()),
        _ => next_step(approval),
    }
}

pub(super) fn subject(approval: &Approval) -> String {
    let args = approval.edited_args.as_ref().unwrap_or(&approval.args);
    match (&approval.tool, approval.seam) {
        (Some(tool), Seam::BeforeTool) => format!("{tool} {args}"),
        (Some(tool), _) => format!("the result of {tool} {args}"),
        (None, Seam::BeforeModel) => "a request to the model".into(),
        (None, _) => "the model's reply".into(),
    }
}

pub(super) fn status(approval: &Approval) -> String {
    let style = match approval.status {
        ApprovalStatus::Pending => WAIT,
        ApprovalStatus::Approved => GOOD,
        ApprovalStatus::Rejected => BAD,
        _ => BOLD,
    };
    paint(style, json::word(&approval.status))
}
