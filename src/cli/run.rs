//! `seamgate run` and `seamgate resume`.

use std::io::IsTerminal;

use super::Context;
use super::context::{on_interrupt, or_piped, with_servers};
use super::narrate::Narrator;
use super::output::{Exit, PLAIN, paint, say, say_json};
use crate::agent::{Event, Run, RunResult, RunState, StopReason, Task};
use crate::contract::Result;
use crate::contract::limits::TASK_BYTES;
use crate::store::Store;

#[derive(clap::Args)]
pub(super) struct RunArgs {
    /// What the agent should do, or /NAME for a prompt template [default: what is piped in]
    task: Option<String>,
    /// Continue, or start, the session with this name
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct ResumeArgs {
    /// The run's id. It goes on as its own principal, whoever resumes it
    #[arg(required_unless_present = "session")]
    run: Option<String>,
    /// Carry on whatever is unfinished in your session with this name
    #[arg(long, value_name = "ID", conflicts_with = "run")]
    session: Option<String>,
}

pub(super) fn start(context: &Context, args: RunArgs) -> Result<Exit> {
    let project = context.project()?;
    let principal = context.principal(&project)?;
    let mut text = or_piped(args.task, TASK_BYTES)?;
    if text.trim_start().starts_with('/') {
        text = project.prompt_templates()?.expand_task(text)?;
    }
    let task = Task::new(principal.clone(), text);
    let task = args.session.into_iter().fold(task, Task::session);
    with_servers(&project, &principal, async |harness| follow(context, harness.run(task)?).await)
}

pub(super) fn resume(context: &Context, args: &ResumeArgs) -> Result<Exit> {
    let project = context.project()?;
    let Some(run) = &args.run else {
        let (owner, id) = (context.principal(&project)?, args.session.as_deref().unwrap_or_default());
        return with_servers(&project, &owner, async |harness| {
            follow(context, harness.session(owner.clone(), id).resume()?).await
        });
    };
    let owner = RunState::load(&Store::at(&project.store_location()?)?, run)?.principal;
    let owner = project.principal(&owner.id);
    with_servers(&project, &owner, async |harness| follow(context, harness.resume(run, owner.clone())?).await)
}

async fn follow(context: &Context, mut run: Run) -> Result<Exit> {
    let abort = run.abort_handle();
    let _signals = on_interrupt(move || abort.abort())?;
    // In a pipe, stdout carries the answer alone.
    let piped = !context.in_demo && !std::io::stdout().is_terminal();
    let mut narrator = Narrator::new(piped, !context.in_demo);
    while let Some(event) = run.next_event().await {
        match &event {
            _ if context.json => say_json(&event),
            Event::RunEnd(result) if piped => {
                narrator.tell(&event);
                result.answer.iter().for_each(|answer| say(paint(PLAIN, answer)));
            }
            _ => narrator.tell(&event),
        }
    }
    Ok(exit(&run.finish().await))
}

fn exit(result: &RunResult) -> Exit {
    match result.stop_reason {
        StopReason::Paused => Exit::Paused,
        StopReason::Finished if result.unknown.is_empty() => Exit::Success,
        StopReason::Finished => Exit::Unknown,
        StopReason::Denied => Exit::Denied,
        StopReason::MaxSteps | StopReason::Timeout | StopReason::Aborted | StopReason::Failed => Exit::Failed,
    }
}
