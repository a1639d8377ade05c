//! `seamgate hook`. A host lets a call run if its hook exits with code 1 or is killed, so neither must ever
//! happen.

use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use serde_json::json;

use super::output::{BAD, Exit, PLAIN, WAIT, diagnose, paint, say, say_json};
use super::{Context, block_on};
use crate::contract::limits::HOOK_EVENT_BYTES;
use crate::contract::text::shell_word;
use crate::contract::{Result, json};
use crate::door::hook::{Answer, Event, Hook, Kind, Request, Setup};
use crate::gate::Catalog;
use crate::harness::config::Host;

/// The exit code on which every host blocks.
const BLOCK: Exit = Exit::Usage;
const DEFAULT_DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_DEADLINE: Duration = Duration::from_secs(600);
/// The usual stack size of a main thread.
const STACK_BYTES: usize = 8 << 20;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Add the hook to a coding agent's settings for this project
    Install(InstallArgs),
    /// Answer one of Claude Code's events, from stdin
    ClaudeCode(Timing),
    /// Answer one of Codex's events, from stdin
    Codex(Timing),
    /// Answer one of Gemini CLI's events, from stdin
    Gemini(Timing),
}

#[derive(clap::Args)]
pub(super) struct Timing {
    /// Block if there is no answer by then. Keep it well below the host's timeout [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = deadline)]
    deadline: Option<Duration>,
}

#[derive(clap::Args)]
pub(super) struct InstallArgs {
    /// The coding agent
    #[arg(value_enum, default_value_t = Host::ClaudeCode)]
    host: Host,
    /// The file to add it to [default: the host's own, in the workspace]
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Also add it to your own settings, for this project alone, if the host needs that in subfolders
    #[arg(long)]
    user: bool,
    #[command(flatten)]
    timing: Timing,
}

fn deadline(text: &str) -> Result<Duration, &'static str> {
    let length = humantime::parse_duration(text).ok();
    let length = length.filter(|length| !length.is_zero() && *length <= LONGEST_DEADLINE);
    length.ok_or("write it like 10s, and at most 10m")
}

pub(super) fn run(context: &Context, command: Command) -> Result<Exit> {
    let (host, timing) = match command {
        Command::Install(args) => return install(context, args),
        Command::ClaudeCode(timing) => (Host::ClaudeCode, timing),
        Command::Codex(timing) => (Host::Codex, timing),
        Command::Gemini(timing) => (Host::Gemini, timing),
    };
    let allowed = timing.deadline.unwrap_or(DEFAULT_DEADLINE);
    Ok(catch_unwind(AssertUnwindSafe(|| serve(context, host, allowed))).unwrap_or(BLOCK))
}

/// The work is done on other threads. This one only waits and prints, so it can answer by the deadline even
/// if they hang.
fn serve(context: &Context, host: Host, allowed: Duration) -> Exit {
    let started = Instant::now();
    let left = || allowed.saturating_sub(started.elapsed());
    let late = |what: &str| format!("{what} within {}", humantime::format_duration(allowed));

    let (bytes, ended) = read_stdin(left);
    let mut event = Event::read(host, &bytes);
    if !ended {
        event.damage = Some(late("stdin did not end"));
    }
    let event = Arc::new(event);
    let (sender, answers) = mpsc::channel();
    let answer = match (&event.damage, event.kind()) {
        (None, None | Some(Kind::BatchEnd)) => {
            drop(sender);
            Answer::Pass
        }
        // After the tool has run, a blocking exit code would not hide its output, so answer with a failure.
        (Some(damage), Some(Kind::AfterTool | Kind::ToolFailed)) => {
            drop(sender);
            Answer::Failure(damage.clone())
        }
        (Some(damage), _) => {
            diagnose(BAD, "error", damage);
            return BLOCK;
        }
        (None, Some(_)) => {
            let context = context.clone();
            let event = Arc::clone(&event);
            let work = move || {
                if let Err(error) = judge(&context, &event, &sender) {
                    let _ = sender.send(Answer::Failure(error.to_string()));
                }
            };
            // If the thread fails to start or panics, its sender is dropped, and that is reported as a crash
            // below.
            let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work);
            answers.recv_timeout(left()).unwrap_or_else(|error| {
                Answer::Failure(match error {
                    RecvTimeoutError::Timeout => late("there was no verdict") + "; is the store locked?",
                    RecvTimeoutError::Disconnected => "the hook crashed".into(),
                })
            })
        }
    };

    if let Answer::Failure(cause) = &answer {
        diagnose(BAD, "error", cause);
    }
    if let Some(Err(error)) = answer.render(&event).map(|line| writeln!(std::io::stdout(), "{line}")) {
        diagnose(BAD, "error", format!("the answer could not be written: {error}"));
        return BLOCK;
    }
    // Let the worker send its announcements. Any that the deadline cuts off stay queued in the store.
    let _ = answers.recv_timeout(left());
    Exit::Success
}

fn judge(context: &Context, event: &Event, answers: &Sender<Answer>) -> Result<()> {
    let _ = std::thread::Builder::new().spawn(Catalog::warm_up);
    let project = context.project()?;
    let mut hook = Hook::open(&project, context.principal(&project)?, event)?;
    let _ = answers.send(hook.answer()?);
    let warnings = block_on(async { Ok(hook.catch_up().await) })?;
    warnings.into_iter().for_each(|warning| diagnose(WAIT, "warning", warning));
    hook.close_before_exit();
    Ok(())
}

/// Reads stdin for as long as `left` allows. Also returns whether it reached the end of the input or the size
/// limit in time.
fn read_stdin(left: impl Fn() -> Duration) -> (Vec<u8>, bool) {
    let (sender, chunks) = mpsc::channel();
    std::thread::spawn(move || {
        let (mut stdin, mut buffer) = (std::io::stdin().take(HOOK_EVENT_BYTES as u64 + 1), vec![0; 1 << 16]);
        while let Ok(count @ 1..) = stdin.read(&mut buffer) {
            let _ = sender.send(buffer.get(..count).unwrap_or_default().to_vec());
        }
    });
    let mut bytes = Vec::new();
    loop {
        match chunks.recv_timeout(left()) {
            Ok(chunk) => bytes.extend(chunk),
            Err(error) => return (bytes, error == RecvTimeoutError::Disconnected),
        }
    }
}

fn install(context: &Context, InstallArgs { host, settings, user, timing }: InstallArgs) -> Result<Exit> {
    let project = context.project()?;
    // A hook whose policies do not load would block everything.
    let builder = project.builder_for(host)?;
    builder.rules(builder.catalog()?)?;

    let principal = context.principal.iter().map(|principal| format!(" --as={}", shell_word(principal)));
    let deadline = timing.deadline.map(|length| format!(" --deadline {}ms", length.as_millis().max(1)));
    let setup = Setup::new(&project, host)?;
    let options = principal.chain(deadline).collect();
    let deadline = timing.deadline.unwrap_or(DEFAULT_DEADLINE);
    let written = setup.install(Request { file: settings, for_user: user, options, deadline })?;
    let is_newly_listed = project.list_host(host).unwrap_or_else(|error| {
        diagnose(WAIT, "warning", error);
        false
    });

    let changed = written.iter().any(|(_, changed)| *changed);
    let gaps = setup.gaps();
    if context.json {
        let files: Vec<_> = written.iter().map(|(file, _)| file.display().to_string()).collect();
        say_json(
            &json!({"host": host, "file": files.first(), "files": files, "changed": changed, "gaps": gaps}),
        );
        return Ok(Exit::Success);
    }
    for (file, changed) in &written {
        let what = if *changed { "Installed the hook in" } else { "The hook is already in" };
        say(paint(PLAIN, format!("{what} {}", file.display())));
    }
    if is_newly_listed {
        say(paint(
            PLAIN,
            format!("Added {} to `hooks.hosts` in {}", json::word(&host), project.absolute_file().display()),
        ));
    }
    if changed {
        say("It names paths on this machine, and blocks the agent wherever they are missing.");
        say(format!("Start {} again for it to take effect. `seamgate doctor` checks it.", host.title()));
    }
    if changed && host == Host::Codex {
        say("Codex skips a new or changed hook until you trust it with /hooks.");
    }
    for gap in gaps {
        say(format!("{} {}", paint(WAIT, "But"), paint(PLAIN, format!("{}: {}.", gap.problem, gap.remedy))));
    }
    Ok(Exit::Success)
}
