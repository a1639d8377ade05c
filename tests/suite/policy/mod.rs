//! Loading, testing, proving and replaying policies.

mod diff;
mod eval;
mod fail_closed;
mod files;
mod idioms;
mod money;
mod mutants;
mod opa;
#[cfg(feature = "server")]
mod prove;
mod publish;
mod replay_formats;
mod replay_transcripts;
mod rule_ids;
mod state;
mod suggest;
mod test;
