//! Tools that run a program.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use super::group::Group;
use super::secrets::{CREDENTIAL_VARIABLE, Secrets};
use super::{Outcome, Sandbox, stdin, transcript};
use crate::contract::limits::RESULT_BYTES;
use crate::contract::{ToolError, ToolResult, json};
use crate::gate::{Dispatch, ProtectedPaths};
use crate::store::Lease;

/// A program that reads its arguments as JSON on stdin, and prints its result on stdout.
///
/// No shell interprets it. It sees `PATH`, the variables named here, and `SEAMGATE_CALL`,
/// `SEAMGATE_TOOL`, `SEAMGATE_IDEMPOTENCY_KEY`, `SEAMGATE_PRINCIPAL`, `SEAMGATE_TENANT` and
/// `SEAMGATE_ROLES`. Its process group is killed when it exits, times out or is cancelled, and
/// when the harness dies.
#[derive(Debug, Clone)]
#[must_use]
pub struct CommandTool {
    argv: Vec<String>,
    folder: Option<PathBuf>,
    env: BTreeMap<String, String>,
    secrets: Vec<String>,
    did_not_happen: Vec<i32>,
    max_output: usize,
    sandbox: Option<Box<Sandbox>>,
    /// The paths that the sandbox must protect. The gate supplies them with each call.
    guarded: Option<Arc<ProtectedPaths>>,
    prints_a_secret: bool,
    transcribed: Option<Duration>,
}

impl CommandTool {
    /// The program and its fixed arguments.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            folder: None,
            env: BTreeMap::new(),
            secrets: Vec::new(),
            did_not_happen: Vec::new(),
            max_output: RESULT_BYTES,
            sandbox: None,
            guarded: None,
            prints_a_secret: false,
            transcribed: None,
        }
    }

    /// Sets the folder that it runs in, and that a path such as `./pay.sh` starts from.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Sets an environment variable that is not secret.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Passes on one of this process's environment variables, and masks its value in the output.
    pub fn secret(mut self, name: impl Into<String>) -> Self {
        self.secrets.push(name.into());
        self
    }

    /// Declares an exit code by which the program says that it had no effect.
    pub fn did_not_happen(mut self, exit_code: i32) -> Self {
        self.did_not_happen.push(exit_code);
        self
    }

    /// Kills the program if it prints more than this. The default, and the most, is 4 MiB.
    pub fn max_output_bytes(self, bytes: usize) -> Self {
        Self { max_output: bytes.min(RESULT_BYTES), ..self }
    }

    /// Runs the program only in `sandbox`. Where that cannot be set up, the call fails with no effect.
    pub fn sandbox(self, sandbox: Sandbox) -> Self {
        Self { sandbox: Some(sandbox.into()), ..self }
    }

    /// Marks the output as a secret. It is then returned unmasked, and error messages never quote it.
    pub(super) fn printing_a_secret(self) -> Self {
        Self { prints_a_secret: true, ..self }
    }

    /// Gives the program `limit` to run, and makes its output the result however it ends.
    pub(super) fn transcribed(self, limit: Duration) -> Self {
        Self { transcribed: Some(limit), ..self }
    }

    /// The program's canonical path, if it is named by a path and exists.
    pub(crate) fn program_file(&self) -> Option<PathBuf> {
        let program = self.argv.first().filter(|program| program.contains('/'))?;
        self.own_folder().join(program).canonicalize().ok()
    }

    pub(crate) fn writable(&self) -> Vec<PathBuf> {
        self.sandbox.iter().flat_map(|sandbox| sandbox.writable(self.own_folder())).collect()
    }

    fn own_folder(&self) -> &Path {
        self.folder.as_deref().unwrap_or(".".as_ref())
    }

    pub(super) fn target(&self) -> String {
        let program = json::of(&(&self.argv, &self.env, &self.secrets));
        self.sandbox
            .iter()
            .fold(program, |program, sandbox| json::of(&(program, sandbox.target())))
            .to_string()
    }

    pub(super) async fn call(mut self, dispatch: Dispatch, lease: Option<Arc<Lease>>) -> Outcome {
        self.guarded = Some(Arc::clone(&dispatch.grant.guarded));
        self.env.extend(dispatch.credential().map(|value| (CREDENTIAL_VARIABLE.into(), value.into())));
        let principal = dispatch.principal;
        let tool = self
            .env("SEAMGATE_CALL", dispatch.id)
            .env("SEAMGATE_TOOL", dispatch.tool)
            .env("SEAMGATE_IDEMPOTENCY_KEY", dispatch.idempotency_key)
            .env("SEAMGATE_ROLES", json::of(&principal.roles).to_string())
            .env("SEAMGATE_PRINCIPAL", principal.id)
            .env("SEAMGATE_TENANT", principal.tenant);
        tool.run(&format!("{}\n", dispatch.args), lease).await
    }

    pub(super) fn guarding(self, guarded: &Arc<ProtectedPaths>) -> Self {
        Self { guarded: Some(Arc::clone(guarded)), ..self }
    }

    /// Runs the program with `input` on its stdin.
    pub(crate) async fn run(&self, input: &str, lease: Option<Arc<Lease>>) -> Outcome {
        let mut secrets = Secrets::default();
        let outcome = async {
            let mut command = self.command(&mut secrets)?;
            let input = stdin::prefilled(input).map_err(|error| {
                ToolError::did_not_happen(format!(
                    "its input could not be prepared: {error}; check the limits on memory and open files"
                ))
            })?;
            if let Some(sandbox) = &self.sandbox {
                let guarded = self.guarded.as_deref().ok_or_else(|| {
                    ToolError::did_not_happen(
                        "only a tool, a probe or a credential's command can have a sandbox",
                    )
                })?;
                let (child, group, scratch) = sandbox.start(command.as_std(), &input, guarded, lease).await?;
                let outcome = self.wait_for_result(child, &group).await;
                drop((group, scratch));
                return outcome;
            }
            let (child, group) =
                Group::spawn(command.stdin(input), lease, Command::spawn).map_err(|error| {
                    ToolError::did_not_happen(format!(
                        "`{}` could not be started: {error}",
                        self.argv.first().map_or("", String::as_str)
                    ))
                })?;
            self.wait_for_result(child, &group).await
        };
        let outcome = outcome.await;
        if self.prints_a_secret { outcome } else { secrets.scrub(outcome) }
    }

    fn command(&self, secrets: &mut Secrets) -> Result<Command, ToolError> {
        let (program, arguments) =
            self.argv.split_first().ok_or_else(|| ToolError::did_not_happen("the command is empty"))?;
        let folder = std::path::absolute(self.own_folder()).map_err(ToolError::never_sent)?;
        let mut command =
            Command::new(if program.contains('/') { folder.join(program) } else { program.into() });
        command.args(arguments).current_dir(folder).env_clear();
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path))).envs(&self.env);
        for name in &self.secrets {
            command.env(name, secrets.read(name)?);
        }
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }

    async fn wait_for_result(&self, mut child: Child, group: &Group) -> Outcome {
        if let Some(limit) = self.transcribed {
            return transcript::transcribe(child, group, limit).await;
        }
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let exit = async {
            let status = child.wait().await?;
            // Processes that it left running would hold the pipes open, and could act after the call is
            // settled.
            group.kill();
            Ok::<_, ToolError>(status)
        };
        let (output, errors, status) = tokio::try_join!(self.collect(stdout), self.collect(stderr), exit)?;
        let details = [errors.trim(), output.trim()]
            .into_iter()
            .filter(|text| !text.is_empty() && !self.prints_a_secret)
            .collect::<Vec<_>>()
            .join("\n");
        let details = if details.is_empty() { details } else { format!(": {details}") };
        match status.code() {
            Some(0) => Ok(ToolResult::new(output.strip_suffix('\n').unwrap_or(&output))),
            Some(code) if self.did_not_happen.contains(&code) => {
                Err(ToolError::did_not_happen(format!("exit code {code}{details}")))
            }
            Some(code) => Err(ToolError::unknown(format!("exit code {code}{details}"))),
            None => Err(ToolError::unknown(format!("it was killed by {status}{details}"))),
        }
    }

    async fn collect(&self, pipe: Option<impl AsyncRead + Unpin>) -> Result<String, ToolError> {
        let mut bytes = Vec::new();
        if let Some(pipe) = pipe {
            pipe.take(self.max_output as u64 + 1).read_to_end(&mut bytes).await?;
        }
        if bytes.len() > self.max_output {
            return Err(ToolError::unknown(format!(
                "it printed more than {} bytes, and was stopped",
                self.max_output
            )));
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}
