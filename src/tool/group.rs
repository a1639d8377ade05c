//! Keeping a tool's processes from outliving its call.

use std::process::Stdio;
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use crate::store::Lease;

/// A process group that does not outlive this value, nor this process.
///
/// Its leader is a reaper that waits on a pipe from us, and kills the group when the pipe closes.
/// The reaper also holds the call's lease. So if we are killed, nobody can conclude that the call
/// did not happen while an orphan is still about to make it happen.
pub(super) struct Group {
    id: Option<Pid>,
    _reaper: Child,
    _lease: Option<Arc<Lease>>,
}

impl Group {
    /// `start` spawns `command`, once that is set to join the group.
    pub(super) fn spawn(
        command: &mut Command,
        lease: Option<Arc<Lease>>,
        start: impl FnOnce(&mut Command) -> std::io::Result<Child>,
    ) -> std::io::Result<(Child, Self)> {
        let held = lease.as_deref().map(Lease::share).transpose()?.flatten();
        let reaper = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM; read -r closed; kill -s KILL 0", "seamgate-reaper"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(held.map_or_else(Stdio::null, Stdio::from))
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

    /// The reaper ignores this signal.
    #[cfg(feature = "mcp")]
    pub(super) fn terminate(&self) {
        if let Some(id) = self.id {
            let _ = kill_process_group(id, Signal::TERM);
        }
    }

    /// The reaper is not waited for until we are dropped, so the id cannot have been reused.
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
