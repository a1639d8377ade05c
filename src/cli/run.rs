//! `seamgate run` and `seamgate resume`.

use std::io::IsTerminal;

use super::context::{on_interrupt, or_piped, with_servers};
use super::narrate::Narrator;
use super::output::{DIM, Exit, PLAIN, diagnose, paint, say, say_json};
use super::task_options::{ACCEPTANCE, TaskOptions};
use super::{Context, wait};
use crate::agent::{Event, Run, RunResult, RunState, StopReason, Task};
use crate::contract::limits::TASK_BYTES;
use crate::contract::text::shell_word;
use crate::contract::{Error, Principal, Result};
use crate::harness::Harness;
use crate::harness::config::Project;
use crate::store::Store;

#[derive(clap::Args)]
pub(super) struct RunArgs {
    /// What the agent should do, or /NAME for a prompt template [default: what is piped in]
    task: Option<String>,
    #[command(flatten)]
    options: TaskOptions,
    /// Accept the plan of the session that is continued, and end plan mode
    #[arg(long, conflicts_with = "plan")]
    accept_plan: bool,
    /// If the run pauses, wait for people to answer, and then carry on
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
pub(super) struct ResumeArgs {
    /// The run's id. It goes on as its own principal, whoever resumes it
    #[arg(required_unless_present = "session")]
    run: Option<String>,
    /// Carry on whatever is unfinished in your session with this name
    #[arg(long, value_name = "ID", conflicts_with = "run", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// If the run pauses, wait for people to answer, and then carry on
    #[arg(long)]
    wait: bool,
}

pub(super) fn start(context: &Context, args: RunArgs) -> Result<Exit> {
    let project = context.project()?;
    let principal = context.principal(&project)?;
    if args.accept_plan && !args.options.latest && args.options.session.is_none() {
        return Err(Error::usage(
            "--accept-plan needs the session that has the plan; add --continue or --session",
        ));
    }
    let mut text = or_piped(args.task.or_else(|| args.accept_plan.then(|| ACCEPTANCE.into())), TASK_BYTES)?;
    if text.trim_start().starts_with('/') {
        text = project.prompt_templates()?.expand_task(text)?;
    }
    let planning = (args.options.plan || args.accept_plan).then_some(args.options.plan);
    let task = Task { model: args.options.model.clone(), planning, ..Task::new(principal.clone(), text) };
    drive(context, &project, &principal, args.wait, |harness| {
        let session = args.options.session(harness, &principal)?;
        if let Some(id) = session.as_ref().filter(|_| args.accept_plan)
            && !harness.session(principal.clone(), id).is_planning()?
        {
            return Err(Error::usage(format!(
                "{}'s session {id} is not in plan mode; check --as and --session",
                principal.id
            )));
        }
        harness.run(session.into_iter().fold(task, Task::session))
    })
}

pub(super) fn resume(context: &Context, args: &ResumeArgs) -> Result<Exit> {
    match &args.run {
        Some(run) if args.wait => resume_when_answered(context, run),
        Some(run) => resume_now(context, run),
        None => {
            let project = context.project()?;
            let owner = context.principal(&project)?;
            let id = args.session.as_deref().unwrap_or_default();
            drive(context, &project, &owner, args.wait, |harness| harness.session(owner.clone(), id).resume())
        }
    }
}

/// Each resumption reads the project afresh, so a call is judged under the policies of that moment.
pub(super) fn resume_when_answered(context: &Context, run: &str) -> Result<Exit> {
    while wait::for_answers(context, run)? {
        match resume_now(context, run)? {
            Exit::Paused => {}
            exit => return Ok(exit),
        }
    }
    Ok(Exit::Paused)
}

fn resume_now(context: &Context, run: &str) -> Result<Exit> {
    let project = context.project()?;
    let owner = RunState::load(&Store::at(&project.store_location()?)?, run)?.principal;
    let owner = project.principal(&owner.id);
    drive(context, &project, &owner, false, |harness| harness.resume(run, owner.clone()))
}

fn drive(
    context: &Context,
    project: &Project,
    owner: &Principal,
    waits: bool,
    begin: impl FnOnce(&Harness) -> Result<Run>,
) -> Result<Exit> {
    let mut id = String::new();
    let exit = with_servers(project, owner, async |harness| {
        let run = begin(&harness)?;
        id = run.id().into();
        follow(context, run, owner).await
    })?;
    if waits && exit == Exit::Paused { resume_when_answered(context, &id) } else { Ok(exit) }
}

async fn follow(context: &Context, mut run: Run, principal: &Principal) -> Result<Exit> {
    let abort = run.abort_handle();
    let _signals = on_interrupt(move || abort.abort())?;
    // When stdout is a pipe, it gets only the answer, and the narration goes to stderr.
    let piped = !context.in_demo && !std::io::stdout().is_terminal();
    let mut narrator = Narrator::new(piped, !context.in_demo);
    while let Some(event) = run.next_event().await {
        match &event {
            _ if context.json => say_json(&event),
            Event::RunEnd(result) if piped => {
                narrator.event(&event);
                result.answer.iter().for_each(|answer| say(paint(PLAIN, answer)));
            }
            _ => narrator.event(&event),
        }
    }
    let result = run.finish().await;
    if result.plan_mode && result.stop_reason == StopReason::Finished && !context.json {
        let command = format!(
            "seamgate run --session {} --as {} --accept-plan",
            shell_word(&result.session),
            shell_word(&principal.id)
        );
        diagnose(
            DIM,
            "note",
            format!("the session is in plan mode; to have the plan carried out: {command}"),
        );
    }
    Ok(exit(&result))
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
