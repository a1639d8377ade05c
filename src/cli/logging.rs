//! Printing the library's `tracing` events on stderr.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::set_global_default;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use super::output::{WAIT, diagnose};
use crate::contract::text::printable;

const QUEUED_LINES: usize = 8192;
/// How long to wait for queued lines to be written, once the command has ended.
const LAST_LINES: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
#[group(id = "logging")]
pub(super) struct Args {
    /// How much to log on stderr [default: info for serve, mcp and rpc; otherwise off] [env: SEAMGATE_LOG]
    #[arg(long, global = true, value_name = "LEVEL")]
    log_level: Option<Level>,
    /// How to write that log [default: text] [env: SEAMGATE_LOG_FORMAT]
    #[arg(long, global = true, value_name = "FORMAT")]
    log_format: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    Off,
    Error,
    Warn,
    Info,
    #[value(alias = "trace")]
    Debug,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// What a command logs unless it is given a level.
#[derive(PartialEq)]
pub(super) enum DefaultLog {
    Nothing,
    /// Notes and warnings, but not each request or record. This is for commands whose stderr belongs to
    /// another program.
    Notices,
    Traffic,
}

/// Waits for the last lines when it is dropped.
pub(super) struct Log {
    queue: Arc<Queue>,
    ended: mpsc::Receiver<()>,
}

/// Lines are written by a separate thread, and dropped if the queue fills up, so that a full pipe cannot
/// block the gate.
struct Queue {
    /// `None` ends the thread.
    lines: SyncSender<Option<Vec<u8>>>,
    dropped: Arc<AtomicU64>,
}

impl Args {
    pub(super) fn start(&self, default_log: DefaultLog) -> Option<Log> {
        let given = self.log_level.or_else(|| from_environment("SEAMGATE_LOG"));
        let level = match given.unwrap_or(if default_log == DefaultLog::Nothing {
            Level::Off
        } else {
            Level::Info
        }) {
            Level::Off => return None,
            Level::Error => LevelFilter::ERROR,
            Level::Warn => LevelFilter::WARN,
            Level::Info => LevelFilter::INFO,
            Level::Debug => LevelFilter::DEBUG,
        };
        let traffic =
            if given.is_none() && default_log == DefaultLog::Notices { LevelFilter::OFF } else { level };
        // Dependencies log whole messages and queries, which may be sensitive, so their events are filtered
        // out at every level.
        let ours = Targets::new().with_target("seamgate", level).with_target("seamgate::", traffic);

        let is_json =
            self.log_format.or_else(|| from_environment("SEAMGATE_LOG_FORMAT")) == Some(Format::Json);
        let log = Log::start(is_json).ok()?;
        let lines = tracing_subscriber::fmt().with_max_level(level).with_writer(Arc::clone(&log.queue));
        let installed = match is_json {
            true => set_global_default(lines.json().flatten_event(true).finish().with(ours)),
            false => set_global_default(lines.with_target(false).finish().with(ours)),
        };
        installed.ok().map(|()| log)
    }
}

/// An invalid value only causes a warning, because it is no reason to stop a hook or a server.
fn from_environment<T: ValueEnum>(variable: &str) -> Option<T> {
    let given = std::env::var(variable).ok().filter(|given| !given.is_empty())?;
    let parsed = T::from_str(&given, true).ok();
    if parsed.is_none() {
        let known = T::value_variants().iter().filter_map(T::to_possible_value);
        let known: Vec<_> = known.map(|value| value.get_name().to_owned()).collect();
        diagnose(WAIT, "warning", format!("{variable} is ignored; it takes one of {}", known.join(", ")));
    }
    parsed
}

impl Log {
    fn start(is_json: bool) -> io::Result<Self> {
        let (lines, queued) = mpsc::sync_channel(QUEUED_LINES);
        let (end, ended) = mpsc::channel();
        let queue = Arc::new(Queue { lines, dropped: Arc::default() });
        let dropped = Arc::clone(&queue.dropped);
        std::thread::Builder::new().name("seamgate-log".into()).spawn(move || {
            let _end: mpsc::Sender<()> = end;
            while let Ok(Some(line)) = queued.recv() {
                let line = if is_json { line } else { as_text(&line).into_bytes() };
                let _ = io::stderr().write_all(&line);
                if let lines @ 1.. = dropped.swap(0, Ordering::Relaxed) {
                    tracing::warn!(target: "seamgate", lines, "stderr was read too slowly, and lines were dropped");
                }
            }
        })?;
        Ok(Self { queue, ended })
    }
}

/// Later lines of one event are indented, so that none can pose as another event.
fn as_text(event: &[u8]) -> String {
    printable(String::from_utf8_lossy(event).trim_end()).replace('\n', "\n    ") + "\n"
}

impl Drop for Log {
    fn drop(&mut self) {
        let _ = self.queue.lines.try_send(None);
        let _ = self.ended.recv_timeout(LAST_LINES);
    }
}

impl Write for &Queue {
    /// The subscriber passes one whole event in each call.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        if self.lines.try_send(Some(event.into())).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Logs a note (`Ok`) or a warning (`Err`) from a long-running command.
pub(super) fn log_notice(notice: Result<&str, String>) {
    match notice {
        Ok(note) => tracing::info!(target: "seamgate", "{note}"),
        Err(warning) => tracing::warn!(target: "seamgate", "{warning}"),
    }
}
