//! The integration tests, in one binary so that they link once.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod agent;
mod approvals;
mod audit;
mod cli;
mod console;
mod controls;
mod doors;
mod gate;
mod hooks;
mod http;
mod layering;
mod mcp;
mod models;
mod policy;
mod store;
mod support;
mod tools;
