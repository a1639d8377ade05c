//! What commands print: results on stdout, diagnostics on stderr, and exit codes.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;

use anstyle::{AnsiColor, Style};
use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::contract::text::{clipped, printable};
use crate::contract::{Error, ErrorKind, Verdict, json};

pub(super) const PLAIN: Style = Style::new();
pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();
pub(super) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(super) const WAIT: Style = AnsiColor::Yellow.on_default().bold();
pub(super) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(super) const NAME: Style = AnsiColor::Cyan.on_default();

/// The width of the labels at the start of lines.
pub(super) const MARGIN: usize = 10;

/// The exit codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    Success = 0,
    Failed = 1,
    Usage = 2,
    Denied = 3,
    Paused = 4,
    Unknown = 5,
}

impl From<&Error> for Exit {
    fn from(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Config | ErrorKind::Usage => Self::Usage,
            ErrorKind::Forbidden => Self::Denied,
            ErrorKind::Failed => Self::Failed,
        }
    }
}

/// Styles `text`, and escapes its control characters. All untrusted text must pass through here on its way to
/// the terminal.
pub(super) fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", printable(&text.to_string()))
}

/// `text` on one line, of at most `chars` characters.
pub(super) fn one_line(text: impl Display, chars: usize) -> String {
    clipped(text.to_string().trim(), chars).replace(['\n', '\r'], " ")
}

pub(super) fn moment(time: DateTime<Utc>) -> String {
    time.format("%Y-%m-%d %H:%M UTC").to_string()
}

pub(super) fn verdict_style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Allow => GOOD,
        Verdict::Pause => WAIT,
        Verdict::Deny => BAD,
    }
}

/// The first error from writing stdout. It is reported at exit, because a closed pipe must not stop a run
/// halfway.
static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();

/// Why some of the output was lost, if it was.
pub(super) fn stdout_error() -> Option<&'static io::Error> {
    STDOUT_ERROR.get()
}

fn deliver(mut stdout: impl Write, bytes: &[u8]) {
    if let Err(error) = stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        let _ = STDOUT_ERROR.set(error);
    }
}

/// Prints to stdout, with no line ending.
pub(super) fn write(text: impl Display) {
    deliver(anstream::stdout(), text.to_string().as_bytes());
}

/// Prints what a program will read to stdout, byte for byte.
pub(super) fn write_exactly(bytes: impl AsRef<[u8]>) {
    deliver(io::stdout(), bytes.as_ref());
}

/// Prints a line for people to stdout.
pub(super) fn say(line: impl Display) {
    write(format!("{line}\n"));
}

/// Prints a labelled value. Its later lines are indented, so none can pose as another label.
pub(super) fn field(label: &str, value: impl Display) {
    let value = value.to_string().replace('\n', &format!("\n{:MARGIN$}  ", ""));
    say(format!("{}  {}", paint(DIM, format!("{label:>MARGIN$}")), paint(PLAIN, value)));
}

/// Prints to stderr, with no line ending.
pub(super) fn write_stderr(text: impl Display) {
    let _ = anstream::stderr().write_all(text.to_string().as_bytes());
}

/// Prints a line for programs to stdout.
pub(super) fn say_json(value: &impl Serialize) {
    write_exactly(format!("{}\n", json::of(value)));
}

/// Prints a diagnostic, such as a `note` or a `warning`, to stderr.
pub(super) fn diagnose(style: Style, label: &str, message: impl Display) {
    let _ = writeln!(anstream::stderr(), "{}: {}", paint(style, label), paint(PLAIN, message));
}
