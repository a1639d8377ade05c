//! A coding agent's hooks: one event on stdin, one answer on stdout, and a process for each.

mod answer;
mod event;
mod fields;
#[cfg(all(fuzzing, seamgate_targets))]
#[path = "../../../fuzz/targets/hooks.rs"]
pub(crate) mod fuzzing;
mod install;
mod judge;
mod output;
mod self_test;
mod setup;
mod stop;

pub(crate) use answer::Answer;
pub(crate) use event::{Event, Kind};
pub(crate) use judge::Hook;
pub(crate) use self_test::examine;
pub(crate) use setup::{Request, Setup};
