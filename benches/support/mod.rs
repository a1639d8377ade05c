//! What the benchmarks share: the binary under test, and measuring a process.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

/// The binary that Cargo built, or the one in `SEAMGATE_BIN`, to compare versions.
pub(crate) fn seamgate() -> Command {
    Command::new(env::var_os("SEAMGATE_BIN").map_or(env!("CARGO_BIN_EXE_seamgate").into(), PathBuf::from))
}

/// A folder on the same disk as the build, since the usual one may be in memory.
pub(crate) fn scratch() -> io::Result<tempfile::TempDir> {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))
}

#[derive(Clone, Copy)]
pub(crate) struct Cost {
    pub wall: Duration,
    /// User and system time.
    pub cpu: Duration,
    pub peak_bytes: u64,
}

impl Cost {
    /// The median times, and the highest peak.
    pub(crate) fn typical(costs: &[Self]) -> Self {
        let median = |time: fn(&Self) -> Duration| {
            let mut times: Vec<_> = costs.iter().map(time).collect();
            times.sort();
            times.get(times.len() / 2).copied().unwrap_or_default()
        };
        let peak_bytes = costs.iter().map(|cost| cost.peak_bytes).max().unwrap_or_default();
        Self { wall: median(|cost| cost.wall), cpu: median(|cost| cost.cpu), peak_bytes }
    }
}

/// Runs a command that must succeed, and returns its cost and its stdout. Linux starts a child's
/// peak at its parent's, so a benchmark that reports memory must stay small itself.
pub(crate) fn measure(command: &mut Command) -> Result<(Cost, String)> {
    let started = Instant::now();
    let mut child =
        command.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot run {command:?}"))?;
    let stdout = io::read_to_string(child.stdout.take().context("no stdout")?)?;
    let used = child.wait4()?;
    let wall = started.elapsed();
    ensure!(used.status.success(), "{command:?} failed: {stdout}");
    Ok((Cost { wall, cpu: used.rusage.utime + used.rusage.stime, peak_bytes: used.rusage.maxrss }, stdout))
}
