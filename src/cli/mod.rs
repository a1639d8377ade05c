//! The commands. They print what the library tells them, and own no runtime logic.

mod approvals;
mod audit;
mod budgets;
mod call;
#[cfg(feature = "tui")]
mod chat;
mod context;
mod demo;
mod doctor;
mod effects;
#[cfg(feature = "mcp")]
mod from_mcp;
mod halt;
mod hook;
mod init;
mod logging;
#[cfg(feature = "mcp")]
mod mcp;
mod narrate;
mod output;
#[cfg(feature = "mcp")]
mod pins;
mod policy;
mod rpc;
mod run;
#[cfg(feature = "server")]
mod serve;
mod sessions;
mod store;
mod tokens;
mod wait;
mod when;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use context::Context;
use output::{BAD, Exit, diagnose};

use crate::contract::{Error, Result};

/// Govern AI agents: wrap an agent, write policy files, verify audit chains
#[derive(Parser)]
#[command(
    name = "seamgate",
    version,
    after_help = "Exit codes: 0 success, 1 a check or run failed, 2 usage, configuration or policy error, 3 denied, 4 paused, 5 outcome unknown"
)]
struct Cli {
    #[command(flatten)]
    context: Context,
    #[command(flatten)]
    logging: logging::Args,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch three incidents being stopped, offline, in a temporary folder
    Demo(demo::Args),
    /// Create a working project
    Init(init::Args),
    /// Give the agent a task
    Run(run::RunArgs),
    /// Carry on a run that paused, failed or lost its process
    Resume(run::ResumeArgs),
    /// Talk to the agent in the terminal
    #[cfg(feature = "tui")]
    Chat(chat::Args),
    /// List, read, fork, export and import your conversations
    #[command(subcommand)]
    Sessions(sessions::Command),
    /// Let another program drive the agent, with JSON-RPC on stdin and stdout
    Rpc,
    /// Make one governed tool call. Repeating an approved call runs it
    Call(call::Args),
    /// Offer the seams, approvals and the log over HTTP
    #[cfg(feature = "server")]
    Serve(serve::Args),
    /// Create, list and revoke the server's tokens
    #[command(subcommand)]
    Tokens(tokens::Command),
    /// Govern MCP servers, as a proxy between them and their client
    #[cfg(feature = "mcp")]
    Mcp(mcp::Args),
    /// List, inspect and answer requests for approval
    #[command(subcommand)]
    Approvals(approvals::Command),
    /// List and resolve calls whose outcome is unknown
    #[command(subcommand)]
    Effects(effects::Command),
    /// Show what has been used of each budget
    Budgets,
    /// Stop everything, or one agent, principal or tool, in every process
    Halt(halt::HaltArgs),
    /// Lift a halt
    Unhalt(halt::Target),
    /// Govern a coding agent through its hooks
    #[command(subcommand)]
    Hook(hook::Command),
    /// Check, test and try out policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Export, verify and read the audit log
    #[command(subcommand)]
    Audit(audit::Command),
    /// Check the configuration, policies, store, keys and sandbox, and change nothing
    Doctor,
    /// Move the store to PostgreSQL
    #[command(subcommand)]
    Store(store::Command),
}

impl Command {
    fn usual_log(&self) -> logging::Usual {
        match self {
            #[cfg(feature = "server")]
            Self::Serve(args) if !args.child => logging::Usual::Traffic,
            #[cfg(feature = "server")]
            Self::Serve(_) => logging::Usual::News,
            #[cfg(feature = "mcp")]
            Self::Mcp(args) if args.is_proxy() => logging::Usual::News,
            Self::Rpc => logging::Usual::News,
            _ => logging::Usual::Nothing,
        }
    }
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let Cli { context, logging, command } = Cli::parse();
    let log = logging.start(command.usual_log());
    let ended = dispatch(&context, command);
    drop(log);
    let exit = ended.unwrap_or_else(|error| {
        diagnose(BAD, "error", &error);
        Exit::from(&error)
    });
    ExitCode::from(exit as u8)
}

fn dispatch(context: &Context, command: Command) -> Result<Exit> {
    match command {
        Command::Demo(args) => demo::run(context, &args),
        Command::Init(args) => init::run(context, &args),
        Command::Run(args) => run::start(context, args),
        Command::Resume(args) => run::resume(context, &args),
        #[cfg(feature = "tui")]
        Command::Chat(args) => chat::run(context, args),
        Command::Sessions(command) => sessions::run(context, command),
        Command::Rpc => rpc::run(context),
        Command::Call(args) => call::run(context, args),
        #[cfg(feature = "server")]
        Command::Serve(args) => serve::run(context, &args),
        Command::Tokens(command) => tokens::run(context, command),
        #[cfg(feature = "mcp")]
        Command::Mcp(args) => mcp::run(context, args),
        Command::Approvals(command) => approvals::run(context, command),
        Command::Effects(command) => effects::run(context, command),
        Command::Budgets => budgets::run(context),
        Command::Halt(args) => halt::halt(context, args),
        Command::Unhalt(target) => halt::unhalt(context, target),
        Command::Hook(command) => hook::run(context, command),
        Command::Policy(command) => policy::run(context, command),
        Command::Doctor => doctor::run(context),
        Command::Store(command) => store::run(context, command),
        Command::Audit(command) => audit::run(context, command),
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::failed)?;
    runtime.block_on(work)
}
