//! Running a program with fewer privileges than the harness. `docs/sandbox.md` states the guarantees.

mod bubblewrap;
#[cfg(target_os = "linux")]
mod kernel;
pub(crate) mod launcher;
mod layout;
mod sockets;
mod start;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub(crate) use start::available;

use crate::contract::json;

/// What a [`CommandTool`](super::CommandTool) may touch. Where that cannot be enforced, it does not run.
///
/// By default it reads the system's folders and its own, writes only a private temporary folder,
/// and has no network. Whatever is granted, the store and the files of credentials are out of its
/// reach, and policies and configuration are read-only. Paths start from the command's folder, or
/// from the home folder with `~`.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Sandbox {
    backend: Option<SandboxBackend>,
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    hide: Vec<PathBuf>,
    toolchains: bool,
    network: bool,
    unix_sockets: bool,
    memory: Option<u64>,
    cpu_time: Option<Duration>,
    file_size: Option<u64>,
    processes: Option<u64>,
    open_files: Option<u64>,
    /// Whether the program may use Unix sockets that it creates, but not the host's.
    own_sockets: bool,
    /// Maps a hidden path to the substitute that is mounted read-only in its place.
    stand_ins: BTreeMap<PathBuf, PathBuf>,
}

/// What enforces a [`Sandbox`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SandboxBackend {
    /// The `bwrap` program, which gives the command namespaces of its own.
    Bubblewrap,
    /// The kernel's Landlock, in Linux 6.12 and later. It cannot protect a path inside a writable one.
    Landlock,
}

impl Sandbox {
    /// The default sandbox.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses only this backend. The default is the first that can do all that is asked.
    pub fn backend(self, backend: SandboxBackend) -> Self {
        Self { backend: Some(backend), ..self }
    }

    /// Lets it read and run what is at or below `path`. Inside a writable folder, makes that read-only.
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.read.push(path.into());
        self
    }

    /// Lets it change what is at or below `path`.
    pub fn write(mut self, path: impl Into<PathBuf>) -> Self {
        self.write.push(path.into());
        self
    }

    /// Keeps it from reading or changing what is at or below `path`, if that exists.
    pub fn hide(mut self, path: impl Into<PathBuf>) -> Self {
        self.hide.push(path.into());
        self
    }

    /// Lets it read the Rust, Python, Node and Go toolchains in the home folder.
    pub fn toolchains(self, toolchains: bool) -> Self {
        Self { toolchains, ..self }
    }

    /// Lets it use the machine's network.
    pub fn network(self, network: bool) -> Self {
        Self { network, ..self }
    }

    /// Lets it open Unix sockets, and so reach whatever listens in a folder that it can read.
    pub fn unix_sockets(self, unix_sockets: bool) -> Self {
        Self { unix_sockets, ..self }
    }

    /// Limits the address space of each process.
    pub fn max_memory_bytes(self, bytes: u64) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Limits the processor time of each process, rounded down to seconds but at least one.
    pub fn max_cpu_time(self, time: Duration) -> Self {
        Self { cpu_time: Some(time), ..self }
    }

    /// Limits the size of each file that it writes.
    pub fn max_file_bytes(self, bytes: u64) -> Self {
        Self { file_size: Some(bytes), ..self }
    }

    /// Limits its processes and threads together.
    pub fn max_processes(self, count: u64) -> Self {
        Self { processes: Some(count), ..self }
    }

    /// Limits the open files of each process.
    pub fn max_open_files(self, count: u64) -> Self {
        Self { open_files: Some(count), ..self }
    }

    /// Every setting, as part of a tool's target, so that an approval lapses when one changes.
    pub(super) fn target(&self) -> Value {
        let Self {
            backend,
            read,
            write,
            hide,
            toolchains,
            network,
            unix_sockets,
            memory,
            cpu_time,
            file_size,
            processes,
            open_files,
            // These are derived from the tool, and are not settings.
            own_sockets: _,
            stand_ins: _,
        } = self;
        json!({
            "backend": backend, "read": json::of(read), "write": json::of(write), "hide": json::of(hide),
            "toolchains": toolchains, "network": network, "unix_sockets": unix_sockets, "memory": memory,
            "cpu_time": cpu_time, "file_size": file_size, "processes": processes, "open_files": open_files,
        })
    }

    pub(super) fn with_own_sockets(self) -> Self {
        Self { own_sockets: true, ..self }
    }

    pub(super) fn stand_in(mut self, hidden: PathBuf, shown: PathBuf) -> Self {
        self.stand_ins.insert(hidden, shown);
        self
    }

    /// Whether the canonical `path` is covered by the `hide` setting, whose relative paths start at `folder`.
    pub(super) fn hides(&self, path: &Path, folder: &Path) -> bool {
        self.hide.iter().any(|name| folder.join(name).canonicalize().is_ok_and(|real| path.starts_with(real)))
    }

    pub(super) fn has_network(&self) -> bool {
        self.network
    }

    pub(super) fn reaches_servers(&self) -> bool {
        self.network || self.unix_sockets
    }

    /// What a command that runs in `folder` may write.
    pub(super) fn writable(&self, folder: &Path) -> Vec<PathBuf> {
        self.write.iter().map(|path| layout::locate(folder, path)).collect()
    }
}

#[cfg(not(target_os = "linux"))]
mod kernel {
    use std::io::{Error, Result};

    pub(super) fn landlock(_: &super::layout::Layout, _: &std::path::Path) -> Result<()> {
        Err(Error::other("it needs Linux"))
    }

    pub(super) fn can_refuse_outside_sockets() -> bool {
        false
    }

    pub(super) fn refuse_outside_sockets() -> Result<()> {
        Err(Error::other("it needs Linux"))
    }

    pub(super) fn filter_calls(_: &super::Sandbox, _: super::SandboxBackend) -> Result<()> {
        Err(Error::other("it needs Linux"))
    }
}
