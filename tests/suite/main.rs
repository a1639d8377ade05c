//! The integration tests, in one binary so that they link once.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod chain;
mod cli;
mod cli_config;
mod layering;
mod models_failures;
mod models_mock;
mod models_script;
mod models_wire;
mod puppets;
mod runtime;
mod runtime_providers;
mod support;
mod tools;
