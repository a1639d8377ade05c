//! `shell`: a command line in the workspace, in a sandbox that is laid out afresh for each call.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::process::Child;

use super::find::walk;
use super::git::GitFiles;
use super::hints;
use super::{Bounds, Jail, WorkspaceTools};
use crate::contract::limits::SHOWN_BYTES;
use crate::contract::{ToolError, ToolResult, json};
use crate::gate::{Dispatch, Resolution};
use crate::store::Lease;
use crate::tool::group::Group;
use crate::tool::{CommandTool, Handler, Outcome, Sandbox, Tool, task};

/// How long output is awaited after the end, from a process that has left the group.
const LINGER: Duration = Duration::from_secs(1);
/// The tool's own timeout leaves the outcome unknown, so it comes well after the command's.
const SETUP_TIME: Duration = Duration::from_secs(60);
const INTERRUPTED: &str = "[The command was interrupted, and its output is lost. It may have changed files; check before you run it again.]";
const HEAD_BYTES: usize = SHOWN_BYTES / 4;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    /// A bash command line. It starts in the workspace's root, and has no input.
    #[schemars(length(min = 1, max = 100_000))]
    command: String,
}

pub(super) fn tool(settings: &WorkspaceTools, bounds: &Bounds) -> Tool {
    let shared = Arc::new((settings.clone(), bounds.clone()));
    let handler: Handler = Arc::new(move |dispatch, lease| run(Arc::clone(&shared), dispatch, lease).boxed());
    let target = json::of(&(settings.sandbox.target(), settings.unsandboxed_shell)).to_string();
    let description = "Run a command, such as the tests, and get its output and exit code";
    let tool = Tool::with_handler("shell", description, target, handler)
        .parameters(json::schema_of::<Args>())
        .fact("command", "shell")
        .timeout(settings.shell_timeout.saturating_add(SETUP_TIME));
    if settings.unsandboxed_shell || settings.sandbox.reaches_servers() {
        return tool;
    }
    // It can only have changed files, which the model can look at. Left unknown, one interrupted
    // run of the tests would bar every later one until a person had resolved it.
    tool.reconcile(|_| async { Ok(Resolution::Happened(ToolResult::error(INTERRUPTED))) })
}

async fn run(shared: Arc<(WorkspaceTools, Bounds)>, dispatch: Dispatch, lease: Arc<Lease>) -> Outcome {
    let (settings, bounds) = &*shared;
    let args = Args::deserialize(&dispatch.args).map_err(ToolError::never_sent)?;
    let bounds = bounds.clone();
    let jail = task::blocking(move || bounds.jail()).await?.map_err(ToolError::did_not_happen)?;
    // One pipe keeps errors in their place among the output.
    let argv = ["/bin/sh", "-c", r#"exec bash -c -- "$1" 2>&1 </dev/null"#, "shell", &args.command];
    let command = CommandTool::new(argv).folder(&jail.root).transcribed(settings.shell_timeout);
    let command = command.env("LANG", "C.UTF-8").env("TERM", "dumb").env("GIT_TERMINAL_PROMPT", "0");
    if settings.unsandboxed_shell {
        let command =
            std::env::var("HOME").into_iter().fold(command, |command, home| command.env("HOME", home));
        return command.call(dispatch, Some(lease)).await;
    }

    let (root, sandbox) =
        (jail.root.clone(), settings.sandbox.clone().toolchains(true).with_own_sockets().write("."));
    let (sandbox, hidden) = task::blocking(move || confine(sandbox, &jail)).await?;
    // What the user has hidden by name is not shown even as git has it.
    let secret: Vec<_> = hidden.iter().filter(|path| !settings.sandbox.hides(path, &root)).cloned().collect();
    let git = GitFiles::new()?;
    let command = git.prepare(command, sandbox, (&root, &secret), &dispatch.grant.guarded).await;
    let result = command.map_err(ToolError::never_sent)?.call(dispatch, Some(lease)).await?;
    Ok(match hints::for_output(&result.text, &settings.sandbox, &hidden).filter(|_| result.is_error) {
        Some(hint) => ToolResult::error(format!("{}\n[The sandbox may be the cause: {hint}.]", result.text)),
        None => result,
    })
}

/// Hides what is secret, and makes read-only what is protected, in each folder that git does not ignore.
/// Also gives the paths that it hides.
fn confine(mut sandbox: Sandbox, jail: &Jail) -> (Sandbox, Vec<PathBuf>) {
    let mut hidden = Vec::new();
    let is_closed = |path: &Path| jail.secret.cover(path) || jail.protected.cover(path);
    for (folder, _) in
        walk(jail, Path::new(""), None).filter(|(path, kind)| kind.is_dir() && !is_closed(path))
    {
        for entry in fs::read_dir(jail.root.join(&folder)).into_iter().flatten().flatten() {
            let name = folder.join(entry.file_name());
            let Some(real) = is_closed(&name).then(|| entry.path().canonicalize().ok()).flatten() else {
                continue;
            };
            if jail.secret.cover(&name) {
                // `.env` is also a name for Python's virtual environment.
                if !(name.ends_with(".env") && real.join("pyvenv.cfg").exists()) {
                    sandbox = sandbox.hide(&real);
                    hidden.push(real);
                }
                continue;
            }
            // Commits must be possible, so only what makes git run a program is read-only.
            let parts = if name.ends_with(".git") && real.is_dir() {
                let _ = fs::create_dir(real.join("hooks"));
                vec![real.join("hooks"), real.join("config")]
            } else {
                vec![real]
            };
            // A link out of the workspace must not make its target readable.
            let parts = parts.iter().filter_map(|part| part.canonicalize().ok());
            sandbox = parts.filter(|part| part.starts_with(&jail.root)).fold(sandbox, Sandbox::read);
        }
    }
    (sandbox, hidden)
}

/// Waits for a command whose end, however it comes, is a result with the output up to then.
pub(in crate::tool) async fn transcribe(mut child: Child, group: &Group, limit: Duration) -> Outcome {
    let mut pipe = child.stdout.take().ok_or_else(|| ToolError::unknown("its output cannot be read"))?;
    let mut output = Output::default();
    let ended = {
        let reading = async {
            let mut buffer = vec![0; 16384];
            while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
                output.add(buffer.get(..count).unwrap_or_default());
            }
        };
        let mut reading = std::pin::pin!(futures_util::future::maybe_done(reading));
        let mut waiting = std::pin::pin!(tokio::time::timeout(limit, child.wait()));
        let ended = tokio::select! { ended = &mut waiting => ended, () = &mut reading => waiting.await };
        group.kill();
        let _ = tokio::time::timeout(LINGER, reading).await;
        ended
    };
    let text = output.text();
    let ending = match ended.ok().transpose()?.map(|status| (status, status.code())) {
        Some((_, Some(0))) if text.is_empty() => return Ok(ToolResult::new("[No output. Exit code 0.]")),
        Some((_, Some(0))) => return Ok(ToolResult::new(text)),
        Some((_, Some(code))) => format!("Exit code {code}"),
        Some((status, None)) => format!("Killed by {status}"),
        None => format!("Stopped after {}, with its work unfinished", humantime::format_duration(limit)),
    };
    Ok(ToolResult::error(format!("{text}\n[{ending}.]").trim_start_matches('\n')))
}

/// The start and the end, where a test runner puts its summary.
#[derive(Default)]
struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut: usize,
}

impl Output {
    fn add(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.cut += self.tail.drain(..self.tail.len().saturating_sub(SHOWN_BYTES - HEAD_BYTES)).len();
    }

    fn text(mut self) -> String {
        if self.cut > 0 {
            self.head
                .extend(format!("\n[{} bytes cut here. Filter the output to see them.]\n", self.cut).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).trim_end().into()
    }
}
