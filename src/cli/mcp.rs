//! `seamgate mcp`.

use std::sync::Arc;
use std::time::Duration;

use super::context::on_interrupt;
use super::output::{DIM, Exit, diagnose};
use super::{Context, logging, pins};
use crate::contract::{Error, Result};
use crate::door::mcp::{Proxy, bind, serve_http};
use crate::harness::config::Project;
use crate::harness::mcp::Servers;
use crate::tool::mcp::Server;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    pins: Option<Command>,
    /// Serve streamable HTTP at /mcp on this port, or loopback address and port [default: stdio]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The session that policies remember in, and that approvals belong to
    #[arg(long, value_name = "ID", default_value = "mcp", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: String,
    /// Use a session that ends with this process, and its approvals with it
    #[arg(long, conflicts_with = "session")]
    new_session: bool,
    /// Let a paused call wait this long for its approval, like 45s [default: answer at once]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// The server to start [default: those in `[mcp.*]`]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Review and accept the definitions of servers' tools
    #[command(subcommand)]
    Pins(pins::Command),
}

impl Args {
    pub(super) fn is_proxy(&self) -> bool {
        self.pins.is_none()
    }
}

pub(super) fn run(context: &Context, args: Args) -> Result<Exit> {
    if let Some(Command::Pins(command)) = args.pins {
        return pins::run(context, command);
    }
    let project = context.project()?;
    let principal = context.principal(&project)?;
    let mut servers = servers(&project, args.command)?;
    servers.iter_mut().for_each(|server| server.wait = args.wait.unwrap_or(server.wait));
    let session = if args.new_session { crate::store::new_id("mcp")? } else { args.session };
    let runtime = super::runtime()?;
    let served = runtime.block_on(async {
        let listener = match &args.listen {
            Some(address) => Some(bind(address).await?),
            None => None,
        };
        let servers = Servers::connect(&project, servers, principal.clone()).await?;
        let proxy = Proxy::new(project, servers, principal, session, Box::new(logging::tell)).await?;
        let stopped = Arc::clone(&proxy);
        let _signals = on_interrupt(move || stopped.stop())?;
        let Some(listener) = listener else { return proxy.serve_stdio().await };
        diagnose(DIM, "listening", format!("http://{}/mcp", listener.local_addr().map_err(Error::failed)?));
        serve_http(&proxy, listener).await
    });
    // A read of stdin cannot be cancelled, and must not keep the process.
    runtime.shutdown_timeout(Duration::from_millis(100));
    served.map(|()| Exit::Success)
}

/// The server that `command` starts, or else those that the project names.
pub(super) fn servers(project: &Project, command: Vec<String>) -> Result<Vec<Server>> {
    let servers = if command.is_empty() { project.mcp_servers()? } else { vec![Server::wrapping(command)] };
    if servers.is_empty() {
        return Err(Error::usage(
            "there is no MCP server; give its command after `--`, or add an `[mcp.NAME]` section",
        ));
    }
    Ok(servers)
}
