//! Blocks a sandboxed program's access to the host's Unix sockets with Landlock, where the kernel supports
//! it.
//!
//! A process that Landlock restricts cannot mount, so the restriction must come after bubblewrap's mounts.
//! The `seamgate` binary therefore runs itself as the sandbox's first program. Other programs that embed the
//! library cannot do that, and hide the sockets with mounts instead (see `sockets`).

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use super::kernel;

/// Where the binary is mounted in the sandbox, and so the name that it is started by.
pub(super) const MOUNT_POINT: &str = "/dev/seamgate-launcher";

static IS_OUR_BINARY: OnceLock<()> = OnceLock::new();

/// If this process was started as the launcher, this restricts it and executes the program that its arguments
/// name, returning only on failure. Otherwise it records that the running binary can serve as the launcher.
pub(crate) fn exec_if_launcher(mut words: impl Iterator<Item = OsString>) -> Option<std::io::Error> {
    if words.next().is_none_or(|name| name != MOUNT_POINT) {
        IS_OUR_BINARY.get_or_init(|| ());
        return None;
    }
    let restricted = kernel::refuse_outside_sockets();
    Some(
        restricted.err().unwrap_or_else(|| Command::new(words.next().unwrap_or_default()).args(words).exec()),
    )
}

/// The binary to mount, if the launcher can work here.
pub(super) fn binary() -> Option<PathBuf> {
    IS_OUR_BINARY.get().filter(|()| kernel::can_refuse_outside_sockets())?;
    std::env::current_exe().ok().filter(|binary| binary.exists())
}
