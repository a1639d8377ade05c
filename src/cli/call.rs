//! `seamgate call`.

use super::context::{cancelled_on_interrupt, or_stdin, with_servers};
use super::narrate::Narrator;
use super::output::{Exit, PLAIN, WAIT, diagnose, paint, say, say_json};
use super::{Context, block_on};
use crate::contract::Result;
use crate::contract::limits::ARGUMENT_BYTES;
use crate::gate::{CallRequest, CallResult, CallStatus};
use crate::harness::Harness;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The tool's name
    tool: String,
    /// Its arguments, or - to read them from stdin
    #[arg(long, value_name = "JSON", default_value = "{}")]
    args: String,
    /// Make the call in the session with this name
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: Option<String>,
}

pub(super) fn run(context: &Context, args: Args) -> Result<Exit> {
    let project = context.project()?;
    let builder = project.builder()?;
    let principal = context.principal(&project)?;
    // A server that is down must not stop the project's own tools.
    let runs_here = builder.tools.iter().any(|tool| tool.spec().name == args.tool && tool.runs());
    let request = CallRequest::new(principal.clone(), args.tool, or_stdin(args.args, ARGUMENT_BYTES)?);
    let request = args.session.into_iter().fold(request, CallRequest::session);
    let request = std::env::var("TRACEPARENT").into_iter().fold(request, CallRequest::traceparent);
    let call = async |harness: Harness| {
        let (cancel, _signals) = cancelled_on_interrupt()?;
        let result = harness.call_until(request, &cancel).await;
        report(context, &result);
        result
            .warnings
            .into_iter()
            .chain(harness.flush().await)
            .for_each(|warning| diagnose(WAIT, "warning", warning));
        Ok(match result.status {
            CallStatus::Done => Exit::Success,
            CallStatus::Failed => Exit::Failed,
            CallStatus::Denied => Exit::Denied,
            CallStatus::Paused => Exit::Paused,
            CallStatus::Unknown => Exit::Unknown,
        })
    };
    if runs_here { block_on(call(builder.build()?)) } else { with_servers(&project, &principal, call) }
}

fn report(context: &Context, result: &CallResult) {
    if context.json {
        return say_json(result);
    }
    let mut narrator = Narrator::new(true, true);
    result.decisions.iter().for_each(|decision| narrator.decision(decision));
    result.alerts.iter().for_each(|alert| narrator.alert(alert));
    if result.repeat {
        diagnose(WAIT, "note", "this was done before, so nothing ran; here is the stored result");
    }
    say(paint(PLAIN, &result.message));
    match (result.status, &result.approval, &result.call) {
        (CallStatus::Paused, Some(approval), _) => {
            narrator.advice(format!("seamgate approvals show {approval}"))
        }
        (CallStatus::Unknown, _, Some(_)) => narrator.advice("seamgate effects list"),
        _ => {}
    }
}
