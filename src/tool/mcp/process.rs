//! A server that runs as a child process, and speaks on its stdin and stdout.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{RoleClient, transport::Transport};
use tempfile::TempDir;
use tokio::io::DuplexStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::repaired_lines;
use crate::gate::ProtectedPaths;
use crate::tool::Sandbox;
use crate::tool::group::Group;

/// How long a server gets to exit after its stdin is closed, and again after `SIGTERM`.
const EXIT_WAIT: Duration = Duration::from_secs(3);

/// A running server. It and its descendants are killed when this is dropped, or when this process dies.
pub(super) struct Process {
    pub transport: AsyncRwTransport<RoleClient, DuplexStream, pipe::Sender>,
    child: Child,
    group: Group,
    _scratch: Option<TempDir>,
}

static SILENCED: AtomicBool = AtomicBool::new(false);

/// Discards the stderr of servers started from now on. Use it when the terminal shows confirmation prompts,
/// which a server could otherwise overwrite.
pub(crate) fn silence_servers() {
    SILENCED.store(true, Ordering::Relaxed);
}

impl Process {
    pub(super) async fn start(
        mut command: Command,
        sandbox: Option<&(Sandbox, Arc<ProtectedPaths>)>,
    ) -> io::Result<Self> {
        let (its_input, input) = io::pipe()?;
        let is_silenced = SILENCED.load(Ordering::Relaxed);
        if is_silenced {
            command.stderr(Stdio::null());
        }
        let (mut child, group, _scratch) = match sandbox {
            Some((sandbox, guarded)) => {
                let started = sandbox.start(command.as_std(), &its_input.into(), guarded, None).await;
                started.map_err(|error| io::Error::other(error.message))?
            }
            None => {
                let (child, group) =
                    Group::spawn(command.stdin(its_input).stdout(Stdio::piped()), None, Command::spawn)?;
                (child, group, None)
            }
        };
        if let Some(errors) = child.stderr.take() {
            let mut errors = std::fs::File::from(errors.into_owned_fd()?);
            std::thread::Builder::new().spawn(move || match is_silenced {
                true => io::copy(&mut errors, &mut io::sink()),
                false => io::copy(&mut errors, &mut io::stderr()),
            })?;
        }
        let output = repaired_lines(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let transport = AsyncRwTransport::new(output, pipe::Sender::from_owned_fd(input.into())?);
        Ok(Self { transport, child, group, _scratch })
    }

    /// Stops the server: closes its stdin, then sends `SIGTERM`, and then `SIGKILL`.
    pub(super) async fn close(&mut self) -> io::Result<()> {
        let closed = self.transport.close().await;
        if tokio::time::timeout(EXIT_WAIT, self.child.wait()).await.is_err() {
            self.group.terminate();
            let _ = tokio::time::timeout(EXIT_WAIT, self.child.wait()).await;
        }
        self.group.kill();
        closed
    }
}
