//! The integration tests, in one binary so that they link once.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod agents;
mod approvals;
mod approvals_cases;
mod audit_erase;
mod audit_replay;
mod budgets;
mod chain;
mod cli;
mod cli_config;
mod crash;
mod docs;
mod effects;
mod forger;
mod layering;
mod models_failures;
mod models_mock;
mod models_script;
mod models_wire;
mod policy_diff;
mod policy_fail_closed;
mod policy_files;
mod policy_idioms;
mod policy_mutants;
mod policy_state;
mod policy_test;
mod puppets;
mod replay_transcripts;
mod runtime;
mod runtime_providers;
mod shop;
mod soak;
mod support;
mod tools;
