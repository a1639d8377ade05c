//! Replaying recorded transcripts and the log under a set of policies, and proving claims about every
//! possible call.

mod authority;
mod business_keys;
mod diff;
mod log;
pub(crate) mod prove;
pub(crate) mod suggest;
pub(crate) mod transcript;
mod verdicts;

pub(crate) use diff::{Change, Diff, diff};
pub(crate) use log::{ReplayOptions, replay_log};
