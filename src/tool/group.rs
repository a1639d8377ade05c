//! Keeping a tool's processes from outliving its call.

use std::process::Stdio;
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use crate::store::Lease;

/// A process group that does not outlive this value, nor this process.
///
/// Its leader is a reaper that waits on a pipe from us, and kills the group when the pipe closes.
/// The reaper also holds the call's lease. So if this process is killed, recovery cannot conclude that the
/// call did not happen while an orphaned process could still carry it out.
pub(super) struct Group {
    id: Option<Pid>,
    _reaper: Child,
    _lease: Option<Arc<Lease>>,
}

impl Group {
    /// Creates the group, sets `command` to join it, and calls `start` to spawn the command.
    pub(super) fn spawn(
        command: &mut Command,
        lease: Option<Arc<Lease>>,
        start: impl FnOnce(&mut Command) -> std::io::Result<Child>,
    ) -> std::io::Result<(Child, Self)> {
        let shared_lease = lease.as_deref().map(Lease::share).transpose()?.flatten();
        let reaper = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM; read -r closed; kill -s KILL 0", "seamgate-reaper"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(shared_lease.map_or_else(Stdio::null, Stdio::from))
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let id = reaper
            .id()
            .and_then(|id| i32::try_from(id).ok())
            .ok_or_else(|| std::io::Error::other("no process id"))?;
        let group = Self { id: Pid::from_raw(id), _reaper: reaper, _lease: lease };
        Ok((start(command.process_group(id).kill_on_drop(true))?, group))
    }

    /// Sends `SIGTERM` to the group. The reaper ignores it.
    #[cfg(feature = "mcp")]
    pub(super) fn terminate(&self) {
        if let Some(id) = self.id {
            let _ = kill_process_group(id, Signal::TERM);
        }
    }

    /// Sends `SIGKILL` to the group. The reaper is not reaped until `self` is dropped, so the group id cannot
    /// have been reused.
    pub(super) fn kill(&self) {
        if let Some(id) = self.id {
            let _ = kill_process_group(id, Signal::KILL);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}
