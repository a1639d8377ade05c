//! Starting a program in its sandbox.
//!
//! A shell starts in the sandbox first. It sets the resource limits, reports that it is ready, and waits for
//! a line before it executes the program. So any failure up to then is known to have had no effect. That line
//! comes on the shell's stdin, so the program's own input is passed on another descriptor.

use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use command_fds::{CommandFdExt, FdMapping};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::layout::{Access, Layout, TOOLCHAINS};
use super::{Sandbox, SandboxBackend, bubblewrap, kernel, launcher};
use crate::contract::{ToolError, json};
use crate::gate::ProtectedPaths;
use crate::store::Lease;
use crate::tool::group::Group;
use crate::tool::stdin;

const BACKENDS: [SandboxBackend; 2] = [SandboxBackend::Bubblewrap, SandboxBackend::Landlock];
const COMPLAINT_BYTES: u64 = 1000;
/// Where the shell keeps the program's input, until it makes that the program's stdin.
const INPUT_FD: RawFd = 3;

/// The program, its process group, and a temporary folder to remove after the group has ended.
type Started = (Child, Group, Option<TempDir>);

/// Tries the default sandbox with each backend, and returns whether it works here or why it does not.
pub(crate) async fn available() -> Vec<(SandboxBackend, Result<(), String>)> {
    let mut nothing = std::process::Command::new("/bin/sh");
    nothing.args(["-c", ":"]).current_dir("/usr");
    let mut found = Vec::new();
    for backend in BACKENDS {
        let started = async {
            let input = stdin::prefilled("")?;
            Sandbox::new().backend(backend).start(&nothing, &input, &ProtectedPaths::default(), None).await
        };
        found.push((backend, started.await.map(drop).map_err(|error| error.message)));
    }
    found
}

impl Sandbox {
    /// Starts what `wanted` describes, with `input` as its stdin, under the first
    /// backend that can give every guarantee.
    pub(in crate::tool) async fn start(
        &self,
        wanted: &std::process::Command,
        input: &OwnedFd,
        guarded: &ProtectedPaths,
        lease: Option<Arc<Lease>>,
    ) -> Result<Started, ToolError> {
        let refused = |why: String| ToolError::did_not_happen(format!("its sandbox cannot be set up: {why}"));
        let folder = wanted.get_current_dir().unwrap_or(Path::new("/"));
        let layout = Layout::new(self, folder, guarded, self.own_sockets.then(launcher::binary).flatten())
            .map_err(refused)?;
        let mut reasons = Vec::new();
        for backend in BACKENDS.into_iter().filter(|backend| self.backend.is_none_or(|only| only == *backend))
        {
            match self.enter(backend, &layout, wanted, input, folder, lease.clone()).await {
                Ok(started) => return Ok(started),
                Err(why) => reasons.push(format!("{}: {why}", json::word(&backend))),
            }
        }
        Err(refused(reasons.join(". ")))
    }

    async fn enter(
        &self,
        backend: SandboxBackend,
        layout: &Layout,
        wanted: &std::process::Command,
        input: &OwnedFd,
        folder: &Path,
        lease: Option<Arc<Lease>>,
    ) -> Result<Started, String> {
        let (mut shell, scratch) = match backend {
            SandboxBackend::Bubblewrap => (bubblewrap::command(self, layout, folder)?, None),
            SandboxBackend::Landlock => {
                self.check_landlock_suffices(layout)?;
                (Command::new("/bin/sh"), Some(private_folder()?))
            }
        };
        shell.args(["-c", &self.preamble(), "sandbox"]).arg(wanted.get_program()).args(wanted.get_args());
        shell.current_dir(folder).env_clear();
        self.set_home(&mut shell, scratch.as_ref().map_or(Path::new("/tmp"), TempDir::path));
        shell.envs(wanted.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let parent_fd = input.try_clone().map_err(|error| error.to_string())?;
        let mappings = vec![FdMapping { parent_fd, child_fd: INPUT_FD }];
        shell.as_std_mut().fd_mappings(mappings).map_err(|error| error.to_string())?;

        let runtime = tokio::runtime::Handle::current();
        let confined = |shell: &mut Command| {
            let _runtime = runtime.enter();
            if let Some(scratch) = &scratch {
                kernel::landlock(layout, scratch.path())?;
            }
            kernel::filter_calls(self, backend)?;
            shell.spawn()
        };
        // Restrict a temporary thread, and spawn from it. That thread shares our memory and the program's
        // Landlock domain, so it must end before the program starts.
        let spawned = Group::spawn(&mut shell, lease, |shell| {
            std::thread::scope(|scope| {
                let thread = std::thread::Builder::new().spawn_scoped(scope, || confined(shell))?;
                thread.join().unwrap_or_else(|_| Err(std::io::Error::other("starting it panicked")))
            })
        });
        let (mut child, group) = spawned.map_err(|error| error.to_string())?;
        release(&mut child).await?;
        Ok((child, group, scratch))
    }

    fn check_landlock_suffices(&self, layout: &Layout) -> Result<(), String> {
        let writable = layout.paths.iter().filter(|(_, access)| **access == Access::Write);
        let inside =
            writable.filter_map(|(path, _)| layout.within(path, |access| access != Access::Write)).next();
        match inside {
            Some(path) => Err(format!(
                "it cannot protect {} inside a writable folder; use bubblewrap, or let the tool write \
                 only folders that hold nothing protected",
                path.display()
            )),
            None if self.processes.is_some() => Err("`max_processes` needs bubblewrap".into()),
            None if self.unix_sockets => Err("`unix_sockets` needs bubblewrap".into()),
            None => Ok(()),
        }
    }

    /// The script for the shell. Only numbers are interpolated: the program and its arguments are passed as
    /// `"$@"`.
    fn preamble(&self) -> String {
        let limits = [
            // A core file would hold the call's credential.
            ('c', Some(0)),
            ('v', self.memory.map(|bytes| bytes / 1024)),
            ('t', self.cpu_time.map(|time| time.as_secs().max(1))),
            ('f', self.file_size.map(|bytes| bytes / 512)),
            ('n', self.open_files),
        ];
        let mut lines = vec![
            r#"command -v -- "$1" >/dev/null || { echo "$1 is not there, or not in a folder that it may read" >&2; exit 1; }"#
                .to_owned(),
        ];
        // The flag for the process limit is -p in dash, and -u in other shells.
        lines.extend(
            self.processes.map(|most| format!("ulimit -u {most} 2>/dev/null || ulimit -p {most} || exit")),
        );
        lines.extend(
            limits.iter().filter_map(|(flag, most)| Some(format!("ulimit -{flag} {} || exit", (*most)?))),
        );
        lines.push(format!(r#"echo && read -r seamgate_go && exec "$@" <&{INPUT_FD} {INPUT_FD}<&-"#));
        lines.join("\n")
    }

    fn set_home(&self, shell: &mut Command, scratch: &Path) {
        // Toolchains are located through `HOME`, so it keeps its value. The rest of that folder is not
        // visible.
        let home = std::env::home_dir().filter(|_| self.toolchains).unwrap_or_else(|| scratch.into());
        shell.env("HOME", home).env("TMPDIR", scratch).env("XDG_CACHE_HOME", scratch.join(".cache"));
        let moved = TOOLCHAINS.iter().filter(|_| self.toolchains).filter_map(|(variable, ..)| *variable);
        shell.envs(moved.filter_map(|name| Some((name, std::env::var_os(name)?))));
    }
}

fn private_folder() -> Result<TempDir, String> {
    let mode = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let made = tempfile::Builder::new().prefix("seamgate-").permissions(mode).tempdir();
    made.map_err(|error| format!("no temporary folder could be made: {error}"))
}

/// Waits until the shell is ready, and tells it to run the program. On failure, returns its error output.
async fn release(child: &mut Child) -> Result<(), String> {
    if let (Some(stdin), Some(stdout)) = (&mut child.stdin, &mut child.stdout)
        && stdout.read_u8().await.is_ok()
        && stdin.write_all(b"\n").await.is_ok()
    {
        return Ok(());
    }
    drop(child.stdin.take());
    let mut complaint = Vec::new();
    if let Some(stderr) = child.stderr.take() {
        let _ = stderr.take(COMPLAINT_BYTES).read_to_end(&mut complaint).await;
    }
    let complaint = String::from_utf8_lossy(&complaint);
    let remedy = match complaint.trim() {
        "" => "it ended at once; are its limits too low?",
        text if text.contains("namespace") || text.contains("uid map") => {
            "; let `bwrap` make user namespaces"
        }
        _ => "",
    };
    Err(format!("{}{remedy}", complaint.trim()))
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    #[ignore = "needs bubblewrap and Landlock"]
    async fn both_backends_are_found() {
        assert_eq!(crate::tool::sandbox::available().await, super::BACKENDS.map(|backend| (backend, Ok(()))));
    }
}
