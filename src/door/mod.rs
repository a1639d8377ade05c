//! The front doors. Each only translates between its wire format and the gate.

pub(crate) mod hook;
#[cfg(feature = "server")]
pub(crate) mod http;
#[cfg(feature = "mcp")]
pub(crate) mod mcp;
pub(crate) mod rpc;
