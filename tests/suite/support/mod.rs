//! What the tests of several areas share.

pub(crate) mod browser;
pub(crate) mod forger;
#[cfg(feature = "server")]
pub(crate) mod identity_provider;
pub(crate) mod mcp;
pub(crate) mod model_provider;
pub(crate) mod postgres;
mod project;
pub(crate) mod scripted;
#[cfg(feature = "server")]
pub(crate) mod served;
pub(crate) mod shop;

pub(crate) use project::{Project, Ran, STORE_VARIABLE};
