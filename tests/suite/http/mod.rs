//! The server's API, tokens and monitoring.

#[cfg(feature = "server")]
mod access;
#[cfg(feature = "server")]
mod agent_tokens;
#[cfg(feature = "server")]
mod calls;
#[cfg(feature = "server")]
pub(crate) mod jwt;
pub(crate) mod operations;
mod runs;
