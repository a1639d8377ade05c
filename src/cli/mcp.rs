//! `seamgate mcp`.

use std::sync::Arc;
use std::time::Duration;

use super::context::on_interrupt;
use super::help::examples;
use super::output::{DIM, Exit, WAIT, diagnose, say};
use super::{Context, logging, mcp_servers, pins};
use crate::contract::{Error, Result};
use crate::door::mcp::{DEFAULT_SESSION, Proxy, Requester, bind, serve_http};
use crate::harness::config::Project;
use crate::harness::mcp::Servers;
use crate::tool::mcp::Login;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    pins: Option<Command>,
    /// Serve streamable HTTP at /mcp on this port, or loopback address and port [default: stdio]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The session that policies remember in, and that approvals belong to
    #[arg(long, value_name = "ID", default_value = DEFAULT_SESSION, value_parser = clap::builder::NonEmptyStringValueParser::new())]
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
    /// Log in to a remote server once, in a browser
    #[command(after_help = examples!("mcp login tickets"))]
    Login {
        /// Its name in `[mcp.NAME]`
        server: String,
        /// The port on 127.0.0.1 that the browser is sent back to [default: any free one]
        #[arg(long, value_name = "PORT", default_value_t = 0, hide_default_value = true)]
        port: u16,
    },
}

impl Args {
    pub(super) fn is_proxy(&self) -> bool {
        self.pins.is_none()
    }
}

pub(super) fn run(context: &Context, args: Args) -> Result<Exit> {
    match args.pins {
        Some(Command::Pins(command)) => return pins::run(context, command),
        Some(Command::Login { server, port }) => return log_in(&context.project()?, &server, port),
        None => {}
    }
    let project = context.project()?;
    let principal = context.principal(&project)?;
    let mut servers = mcp_servers::select(&project, args.command)?;
    servers.iter_mut().for_each(|server| server.wait = args.wait.unwrap_or(server.wait));
    let session = if args.new_session { crate::store::new_id("mcp")? } else { args.session };
    let runtime = super::runtime()?;
    let served = runtime.block_on(async {
        let listener = match &args.listen {
            Some(address) => Some(bind(address).await?),
            None => None,
        };
        let servers = Servers::new(&project, servers, principal.clone())?;
        let user = Requester { principal, bearer: None, session, admission: None };
        let proxy = Proxy::new(project, servers, Some(user), Box::new(logging::log_notice)).await?;
        let stopped = Arc::clone(&proxy);
        let _signals = on_interrupt(move || stopped.stop())?;
        let Some(listener) = listener else { return proxy.serve_stdio().await };
        diagnose(DIM, "listening", format!("http://{}/mcp", listener.local_addr().map_err(Error::failed)?));
        serve_http(&proxy, listener).await
    });
    // A read of stdin cannot be cancelled, so do not let it keep the process alive.
    runtime.shutdown_timeout(Duration::from_millis(100));
    served.map(|()| Exit::Success)
}

fn log_in(project: &Project, name: &str, port: u16) -> Result<Exit> {
    let oauth =
        project.mcp_servers()?.into_iter().find(|server| server.name == name).and_then(|server| server.oauth);
    let oauth =
        oauth.ok_or_else(|| Error::usage(format!("the configuration has no `[mcp.{name}.oauth]`")))?;
    let failed = |why| Error::failed(format!("cannot log in to the MCP server `{name}`: {why}"));
    let can_be_renewed = super::block_on(async {
        let login = Login::start(&oauth, port).await.map_err(failed)?;
        say(format!("Open this in a browser on this machine:\n\n  {}\n", login.url));
        login.finish().await.map_err(failed)
    })?;
    say(format!("Logged in to {name}."));
    if !can_be_renewed {
        diagnose(
            WAIT,
            "warning",
            "the provider gave no refresh token, so the login will expire; it may need the scope `offline_access`",
        );
    }
    Ok(Exit::Success)
}
