//! The integration tests, in one binary so that they link once.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod models_failures;
mod models_mock;
mod models_script;
mod models_wire;
mod support;
