//! A server that runs as a child process, and speaks on its stdin and stdout.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rmcp::transport::async_rw::{AsyncRwTransport, DEFAULT_MAX_LINE_LENGTH};
use rmcp::{RoleClient, transport::Transport};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use crate::contract::json;
use crate::gate::Guarded;
use crate::tool::group::Group;
use crate::tool::{Sandbox, task};

/// How long a server gets to exit once its stdin is closed, and again once it is told to.
const EXIT_WAIT: Duration = Duration::from_secs(3);
const BUFFER_BYTES: usize = 64 * 1024;

/// Whatever the server has started ends when this is dropped, or when this process dies.
pub(super) struct Process {
    pub transport: AsyncRwTransport<RoleClient, DuplexStream, pipe::Sender>,
    child: Child,
    group: Group,
    _scratch: Option<TempDir>,
}

impl Process {
    pub(super) async fn start(
        mut command: Command,
        sandbox: Option<&(Sandbox, Arc<Guarded>)>,
    ) -> io::Result<Self> {
        let (its_input, input) = io::pipe()?;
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
            std::thread::Builder::new().spawn(move || io::copy(&mut errors, &mut io::stderr()))?;
        }
        let output = with_whole_characters(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let transport = AsyncRwTransport::new(output, pipe::Sender::from_owned_fd(input.into())?);
        Ok(Self { transport, child, group, _scratch })
    }

    /// Closes its stdin, then tells it to stop, and then kills it.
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

/// `lines` of JSON, with no half of a surrogate pair. rmcp would drop such a message, and its peer would wait.
pub(crate) fn with_whole_characters(lines: impl AsyncRead + Unpin + Send + 'static) -> DuplexStream {
    let (mut sink, mended) = tokio::io::duplex(BUFFER_BYTES);
    let copy = async move {
        let (mut lines, most) =
            (BufReader::with_capacity(BUFFER_BYTES, lines), DEFAULT_MAX_LINE_LENGTH as u64);
        loop {
            let mut line = Vec::new();
            if (&mut lines).take(most).read_until(b'\n', &mut line).await? == 0 {
                return io::Result::Ok(());
            }
            match str::from_utf8(&line) {
                Ok(text) => sink.write_all(json::whole_characters(text).as_bytes()).await?,
                Err(_) => sink.write_all(&line).await?,
            }
        }
    };
    // The reader takes a failure for the end of the stream.
    task::spawn(copy.map(drop));
    mended
}
