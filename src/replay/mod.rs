//! Deciding the past again: recorded transcripts, and the log.

mod diff;

pub(crate) use diff::{Change, Diff, diff};
