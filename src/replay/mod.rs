//! Deciding the past again: recorded transcripts, and the log.

mod authority;
mod business_keys;
mod diff;
mod log;
pub(crate) mod transcript;
mod verdicts;

pub(crate) use diff::{Change, Diff, diff};
pub(crate) use log::{ReplayOptions, replay_log};
