//! A layout as a `bwrap` command line.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::layout::{Access, Layout};
use super::{Sandbox, launcher};

/// Builds the `bwrap` command, which ends in `/bin/sh`. The caller appends the shell's arguments.
///
/// `--new-session` is not used, so that the sandbox's first process stays in the group that dies with the
/// harness, and its death kills the rest. To protect the terminal, `/dev/null` is mounted over `/dev/tty`.
pub(super) fn command(sandbox: &Sandbox, layout: &Layout, folder: &Path) -> Result<Command, String> {
    if sandbox.processes.is_some() && rustix::process::getuid().is_root() {
        return Err("the kernel does not hold root to `max_processes`; run Seamgate as another user".into());
    }
    let program = find(layout).ok_or("`bwrap` is not on PATH; install the bubblewrap package")?;
    let mut command = Command::new(program);
    command.args(["--unshare-all", "--unshare-user", "--cap-drop", "ALL"]);
    command.args(sandbox.network.then_some("--share-net"));

    let root = Path::new("/");
    if let Some(access) = layout.paths.get(root) {
        mount(&mut command, root, *access);
    }
    // Root could otherwise write to `/proc/sys`, for which it needs no capability.
    command.args(["--proc", "/proc", "--remount-ro", "/proc"]);
    command.args(["--dev", "/dev", "--dev-bind", "/dev/null", "/dev/tty"]);
    for scratch in ["/tmp", "/dev/shm"].map(Path::new).into_iter().chain(layout.home.as_deref()) {
        command.args(sandbox.memory.iter().flat_map(|bytes| ["--size".into(), bytes.to_string()]));
        command.arg("--tmpfs").arg(scratch);
    }
    for (path, access) in layout.paths.iter().filter(|(path, _)| *path != root) {
        match sandbox.stand_ins.get(path).filter(|_| *access == Access::Hidden) {
            Some(shown) => _ = command.arg("--ro-bind").args([shown, path]),
            None => mount(&mut command, path, *access),
        }
    }
    for (link, target) in layout.links.iter().filter(|(link, _)| layout.access(link).is_none()) {
        if !["/tmp", "/dev", "/proc"].iter().any(|made| link == Path::new(made)) {
            command.arg("--symlink").args([target, link]);
        }
    }
    if let Some(binary) = &layout.launcher {
        command.arg("--ro-bind").arg(binary).arg(launcher::MOUNT_POINT);
    }
    command.args(["--remount-ro", "/dev"]);
    if layout.access(root).is_none() {
        command.args(["--remount-ro", "/"]);
    }
    command.arg("--chdir").arg(folder).arg("--");
    command.args(layout.launcher.as_ref().map(|_| launcher::MOUNT_POINT)).arg("/bin/sh");
    Ok(command)
}

fn mount(command: &mut Command, path: &Path, access: Access) {
    match access {
        Access::Write => command.arg("--bind").args([path, path]),
        Access::Read => command.arg("--ro-bind").args([path, path]),
        Access::Hidden if path.is_dir() => command.arg("--tmpfs").arg(path).arg("--remount-ro").arg(path),
        Access::Hidden => command.args(["--ro-bind", "/dev/null"]).arg(path),
    };
}

/// Finds `bwrap` on `PATH`, skipping folders that a sandboxed tool can write, such as a project's
/// `.venv/bin`.
fn find(layout: &Layout) -> Option<PathBuf> {
    let trusted = |path: PathBuf| path.canonicalize().ok().filter(|real| layout.trusts(real));
    std::env::split_paths(&std::env::var_os("PATH")?)
        .filter(|folder| folder.is_absolute() && layout.trusts(folder))
        .find_map(|folder| trusted(trusted(folder)?.join("bwrap")))
}
