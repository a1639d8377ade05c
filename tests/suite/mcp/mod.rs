//! The MCP proxy, and MCP servers as tools.

#[cfg(feature = "mcp")]
mod agent_loop;
#[cfg(feature = "mcp")]
mod calls;
#[cfg(feature = "mcp")]
mod conformance;
#[cfg(feature = "mcp")]
mod content;
#[cfg(feature = "mcp")]
mod remote;
#[cfg(feature = "mcp")]
mod servers;
pub(crate) mod team;
mod upstreams;
