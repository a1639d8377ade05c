//! `shell`: a command line in the workspace, in a sandbox that is laid out afresh for each call.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;

use super::find::walk;
use super::git::GitFiles;
use super::hints;
use super::{Bounds, ConfinedDir, WorkspaceTools};
use crate::contract::{ToolError, ToolResult, json};
use crate::gate::{Dispatch, Resolution};
use crate::store::Lease;
use crate::tool::{CommandTool, Handler, Outcome, Sandbox, Tool, task};

/// Added to the tool's timeout. That timeout leaves the outcome unknown, so the command's own must fire
/// first.
const SETUP_TIME: Duration = Duration::from_secs(60);
const INTERRUPTED: &str = "[The command was interrupted, and its output is lost. It may have changed files; check before you run it again.]";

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
    // A sandboxed command can only have changed files, which the model can inspect. If its outcome stayed
    // unknown, one interrupted test run would block every later one until a person resolved it.
    tool.reconcile(|_| async { Ok(Resolution::Happened(ToolResult::error(INTERRUPTED))) })
}

async fn run(shared: Arc<(WorkspaceTools, Bounds)>, dispatch: Dispatch, lease: Arc<Lease>) -> Outcome {
    let (settings, bounds) = &*shared;
    let args = Args::deserialize(&dispatch.args).map_err(ToolError::never_sent)?;
    let bounds = bounds.clone();
    let jail = task::blocking(move || bounds.jail()).await?.map_err(ToolError::did_not_happen)?;
    // Merging stderr into stdout keeps the two in order.
    let argv = ["/bin/sh", "-c", r#"exec bash -c -- "$1" 2>&1 </dev/null"#, "shell", &args.command];
    let command = CommandTool::new(argv).folder(&jail.root).transcribed(settings.shell_timeout);
    let command = command.env("LANG", "C.UTF-8").env("TERM", "dumb").env("GIT_TERMINAL_PROMPT", "0");
    if settings.unsandboxed_shell {
        let command =
            std::env::var("HOME").into_iter().fold(command, |command, home| command.env("HOME", home));
        return command.call(dispatch, Some(lease)).await;
    }

    let root = jail.root.clone();
    let sandbox = settings.sandbox.clone().toolchains(true).with_own_sockets().write(".");
    let (sandbox, hidden) = task::blocking(move || confine(sandbox, &jail)).await?;
    // Paths in the user's `hide` setting stay fully hidden, with no substitute from git.
    let secret: Vec<_> = hidden.iter().filter(|path| !settings.sandbox.hides(path, &root)).cloned().collect();
    let git = GitFiles::new()?;
    let command = git.prepare(command, sandbox, (&root, &secret), &dispatch.grant.guarded).await;
    let result = command.map_err(ToolError::never_sent)?.call(dispatch, Some(lease)).await?;
    Ok(match hints::for_output(&result.text, &settings.sandbox, &hidden).filter(|_| result.is_error) {
        Some(hint) => ToolResult::error(format!("{}\n[The sandbox may be the cause: {hint}.]", result.text)),
        None => result,
    })
}

/// Hides secret paths and makes protected ones read-only, in each folder that git does not ignore. Returns
/// the sandbox and the hidden paths.
fn confine(mut sandbox: Sandbox, jail: &ConfinedDir) -> (Sandbox, Vec<PathBuf>) {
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
            // Commits must work, so only the hooks and the config, which can make git run a program, are
            // read-only.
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
