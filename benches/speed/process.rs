//! The binary under test, and measuring a process or talking to one.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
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
}

impl Cost {
    /// The median times.
    pub(crate) fn typical(costs: &[Self]) -> Self {
        let median = |time: fn(&Self) -> Duration| {
            let mut times: Vec<_> = costs.iter().map(time).collect();
            times.sort();
            times.get(times.len() / 2).copied().unwrap_or_default()
        };
        Self { wall: median(|cost| cost.wall), cpu: median(|cost| cost.cpu) }
    }
}

/// Runs a command that must succeed, and returns its cost and its stdout.
pub(crate) fn measure(command: &mut Command) -> Result<(Cost, String)> {
    let started = Instant::now();
    let mut child =
        command.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot run {command:?}"))?;
    let stdout = io::read_to_string(child.stdout.take().context("no stdout")?)?;
    let used = child.wait4()?;
    let wall = started.elapsed();
    ensure!(used.status.success(), "{command:?} failed: {stdout}");
    Ok((Cost { wall, cpu: used.rusage.utime + used.rusage.stime }, stdout))
}

/// A size in Linux's `/proc/PID/status`.
pub(crate) fn megabytes(process: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let size = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(size.context("the process has ended")?.trim().parse::<f64>()? * 1024.0 / 1e6)
}

/// Runs a command that must succeed, and watches its peak memory. What `wait4` reports would start at
/// this process's own peak.
pub(crate) fn peak_megabytes(command: &mut Command) -> Result<f64> {
    let (mut child, mut peak) = (command.stdout(Stdio::null()).spawn()?, f64::NAN);
    while let Ok(so_far) = megabytes(child.id(), "VmHWM:") {
        peak = so_far;
        thread::sleep(Duration::from_millis(1));
    }
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok(peak)
}

/// A child that reads and writes lines of JSON. It is killed when this is dropped.
pub(crate) struct Dialogue {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Dialogue {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started.with_context(|| format!("cannot run {command:?}"))?;
        let stdout = BufReader::new(child.stdout.take().context("no stdout")?);
        Ok(Self { child, stdout })
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn say(&mut self, message: &Value) -> Result<()> {
        Ok(self.child.stdin.as_mut().context("no stdin")?.write_all(format!("{message}\n").as_bytes())?)
    }

    pub(crate) fn hear(&mut self) -> Result<Value> {
        let mut line = String::new();
        ensure!(self.stdout.read_line(&mut line)? > 0, "the process ended without an answer");
        serde_json::from_str(&line).with_context(|| format!("the process said {line}"))
    }

    pub(crate) fn ask(&mut self, message: &Value) -> Result<Value> {
        self.say(message)?;
        self.hear()
    }
}

impl Drop for Dialogue {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
