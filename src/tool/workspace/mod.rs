//! Tools for working in a repository. They confine themselves to the workspace, whatever a policy allows.

mod confined_dir;
mod files;
mod find;
mod git;
mod hints;
mod shell;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use confined_dir::{Bounds, ConfinedDir, Names};
pub(crate) use files::read_lines;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{Sandbox, TakesCredential, Tool, task};
use crate::contract::{Effect, ToolError, ToolResult};
use crate::gate::Dispatch;

/// The settings of `read`, `write`, `edit`, `list`, `search` and `shell`.
#[derive(Debug, Clone)]
#[must_use]
pub struct WorkspaceTools {
    sandbox: Sandbox,
    unsandboxed_shell: bool,
    shell_timeout: Duration,
}

impl Default for WorkspaceTools {
    fn default() -> Self {
        Self { sandbox: Sandbox::new(), unsandboxed_shell: false, shell_timeout: Duration::from_secs(600) }
    }
}

impl WorkspaceTools {
    /// The defaults: `shell` runs only in a sandbox, with no network.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what `shell` may use besides the workspace and the toolchains, such as the network.
    pub fn sandbox(self, sandbox: Sandbox) -> Self {
        Self { sandbox, ..self }
    }

    /// Runs `shell` with no sandbox, and so with all the rights of this process.
    pub fn unsandboxed_shell(self, unsandboxed_shell: bool) -> Self {
        Self { unsandboxed_shell, ..self }
    }

    /// Sets how long one command may take. The default is 10 minutes.
    pub fn shell_timeout(self, shell_timeout: Duration) -> Self {
        Self { shell_timeout, ..self }
    }

    pub(crate) fn is_sandboxed(&self) -> bool {
        !self.unsandboxed_shell
    }

    /// What `shell` may write, if it is sandboxed.
    pub(crate) fn writable(&self, root: &std::path::Path) -> Vec<std::path::PathBuf> {
        self.sandbox.clone().write(".").writable(root)
    }

    pub(crate) fn tools(&self, bounds: &Bounds) -> Vec<Tool> {
        let read = |tool: Tool| tool.effect(Effect::Read);
        let on_paths = [
            read(bounds.tool("read", "Read a text file, with line numbers", files::read)),
            read(bounds.tool("list", "List a folder, but for what git ignores", find::list)),
            read(bounds.tool("search", "Find lines in files, but for what git ignores", find::search))
                .fact("glob", "glob"),
            bounds
                .tool("write", "Create a file and its folders, or replace all its text", files::write)
                .effect(Effect::Idempotent),
            bounds.tool("edit", "Replace text that occurs exactly once in a file", files::edit),
        ];
        on_paths
            .into_iter()
            .map(|tool| tool.fact("path", "path"))
            .chain([shell::tool(self, bounds)])
            .collect()
    }
}

impl Bounds {
    /// Builds a file tool from `act`, which runs on the blocking pool and must have no effect if it fails.
    pub(crate) fn tool<Args: DeserializeOwned + JsonSchema + Send + 'static>(
        &self,
        name: &str,
        description: &str,
        act: impl Fn(&ConfinedDir, Args) -> Result<String, String> + Send + Sync + 'static,
    ) -> Tool {
        let bounds = self.clone();
        let act = Arc::new(act);
        let run = move |args, dispatch: Dispatch| {
            let bounds = bounds.clone();
            let act = Arc::clone(&act);
            let work = move || act(&bounds.jail()?.guarding(&dispatch.grant.guarded), args);
            async { task::blocking(work).await?.map(ToolResult::new).map_err(ToolError::did_not_happen) }
        };
        Tool { takes_credential: TakesCredential::No, ..Tool::new(name, description, run) }
    }
}
