//! Choosing the MCP servers that a command works with.

use crate::contract::{Error, Result};
use crate::harness::config::Project;
use crate::tool::mcp::Server;

/// The server that `command` starts, or else those that the project names.
pub(super) fn select(project: &Project, command: Vec<String>) -> Result<Vec<Server>> {
    let servers = if command.is_empty() { project.mcp_servers()? } else { vec![Server::wrapping(command)] };
    if servers.is_empty() {
        return Err(Error::usage(
            "there is no MCP server; give its command after `--`, or add an `[mcp.NAME]` section",
        ));
    }
    Ok(servers)
}
