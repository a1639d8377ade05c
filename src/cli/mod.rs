//! The commands. They print what the library tells them, and own no runtime logic.

mod approvals;
mod audit;
mod budgets;
mod call;
#[cfg(feature = "tui")]
mod chat;
mod completions;
mod confirm;
mod context;
mod demo;
mod doctor;
mod edit_diff;
mod effects;
#[cfg(feature = "mcp")]
mod from_mcp;
mod halt;
mod help;
mod hook;
mod init;
mod logging;
mod manual;
#[cfg(feature = "mcp")]
mod mcp;
#[cfg(feature = "mcp")]
mod mcp_servers;
mod narrate;
mod new_files;
mod output;
#[cfg(feature = "mcp")]
mod pins;
mod policy;
mod rpc;
mod run;
#[cfg(feature = "server")]
mod serve;
mod sessions;
mod state;
mod store;
mod task_options;
mod tokens;
mod wait;
mod when;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use context::Context;
use help::examples;
use output::{BAD, Exit, diagnose};

use crate::contract::{Error, Result};

/// Govern AI agents: wrap an agent, write policy files, verify audit chains
#[derive(Parser)]
#[command(name = "seamgate", version, after_help = help::FIRST_STEPS)]
struct Cli {
    #[command(flatten)]
    context: Context,
    #[command(flatten)]
    logging: logging::Args,
    #[command(subcommand)]
    command: Command,
}

// In the order that a newcomer needs them: a first project, their own agent, and then operations.
#[derive(Subcommand)]
enum Command {
    /// Watch three incidents being stopped, offline, in a temporary folder
    #[command(after_help = examples!("demo", "demo --keep tour"))]
    Demo(demo::Args),
    /// Create a working project
    #[command(after_help = examples!("init my-agent", "init --template coding"))]
    Init(init::Args),
    /// Give the agent a task
    #[command(after_help = examples!(
        "run 'Order 1042 was charged twice' --as alice",
        "run 'And order 1043?' --session monday --wait"
    ))]
    Run(run::RunArgs),
    /// List, inspect and answer requests for approval
    #[command(subcommand, after_help = examples!(
        "approvals list",
        "approvals approve apr_34556f6d93521a47 --as maria"
    ))]
    Approvals(approvals::Command),
    /// Carry on a run that paused, failed or lost its process
    #[command(after_help = examples!("resume run_d260e6c3f9345e58", "resume --session monday --as alice"))]
    Resume(run::ResumeArgs),
    /// Check, test and try out policies
    #[command(subcommand, after_help = examples!("policy check", "policy test", "policy diff proposed"))]
    Policy(policy::Command),
    /// Read, verify and export the audit log
    #[command(subcommand, after_help = examples!("audit show --tail 20", "audit verify --replay"))]
    Audit(audit::Command),
    /// Govern Claude Code, Codex or Gemini CLI through its hooks
    #[command(subcommand, after_help = examples!("hook install", "hook install codex"))]
    Hook(hook::Command),
    /// Govern MCP servers, as a proxy between them and their client
    #[cfg(feature = "mcp")]
    #[command(after_help = examples!("mcp --config /srv/agent/seamgate.toml -- mcp-server-git", "mcp pins list"))]
    Mcp(mcp::Args),
    /// Govern any other agent over HTTP, and serve the web console
    #[cfg(feature = "server")]
    #[command(after_help = examples!("serve --as maria", "serve --listen 127.0.0.1:8080"))]
    Serve(serve::Args),
    /// Make one governed tool call. Repeating an approved call runs it
    #[command(after_help = examples!(r#"call refund --args '{"charge_id": 7002, "amount": 420}' --as alice"#))]
    Call(call::Args),
    /// Talk to the agent in the terminal
    #[cfg(feature = "tui")]
    #[command(after_help = examples!("chat --session monday"))]
    Chat(chat::Args),
    /// Let another program drive the agent, with JSON-RPC on stdin and stdout
    Rpc,
    /// List, read, fork, export and import your conversations
    #[command(subcommand, after_help = examples!("sessions list --as alice", "sessions show monday --as alice"))]
    Sessions(sessions::Command),
    /// Check the configuration, policies, store, keys and sandbox, and change nothing
    Doctor,
    /// Show what has been used of each budget
    Budgets(budgets::Args),
    /// Show and clear what rules have remembered for a tenant
    State(state::Args),
    /// List and resolve calls whose outcome is unknown
    #[command(subcommand)]
    Effects(effects::Command),
    /// Stop everything, or one agent, principal or tool, in every process
    #[command(after_help = examples!("halt", "halt --tool refund --reason 'paying twice'", "halt --list"))]
    Halt(halt::HaltArgs),
    /// Lift one halt by its id, or every halt of what `halt` named
    #[command(after_help = examples!("unhalt", "unhalt --tool refund", "unhalt --id halt_5f0c2a9e41d7b386"))]
    Unhalt(halt::UnhaltArgs),
    /// Create, list and revoke the tokens that `serve` accepts
    #[command(subcommand)]
    Tokens(tokens::Command),
    /// Move the store to PostgreSQL
    #[command(subcommand)]
    Store(store::Command),
    /// Print a script that completes commands and flags in your shell
    #[command(after_help = examples!(
        "completions bash > ~/.local/share/bash-completion/completions/seamgate",
        "completions zsh > ~/.zfunc/_seamgate",
        "completions fish > ~/.config/fish/completions/seamgate.fish"
    ))]
    Completions(completions::Args),
    /// Generate the man pages or the command reference, for packaging
    #[command(subcommand, hide = true)]
    Manual(manual::Command),
}

impl Command {
    /// Whether the exit code reports what a tool did. If so, a failure to write stdout must not change it, or
    /// the caller might repeat the effect.
    fn has_effects(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Resume(_) | Self::Call(_))
    }

    fn default_log(&self) -> logging::DefaultLog {
        match self {
            #[cfg(feature = "server")]
            Self::Serve(args) if !args.child => logging::DefaultLog::Traffic,
            #[cfg(feature = "server")]
            Self::Serve(_) => logging::DefaultLog::Notices,
            #[cfg(feature = "mcp")]
            Self::Mcp(args) if args.is_proxy() => logging::DefaultLog::Notices,
            Self::Rpc => logging::DefaultLog::Notices,
            _ => logging::DefaultLog::Nothing,
        }
    }
}

/// Runs the command line.
pub fn main() -> ExitCode {
    if let Some(error) = crate::tool::sandbox::launcher::exec_if_launcher(std::env::args_os()) {
        diagnose(BAD, "error", error);
        return ExitCode::FAILURE;
    }
    let Cli { context, logging, command } = Cli::parse();
    let log = logging.start(command.default_log());
    let has_effects = command.has_effects();
    let ended = dispatch(&context, command);
    drop(log);
    let mut exit = ended.unwrap_or_else(|error| {
        diagnose(BAD, "error", &error);
        Exit::from(&error)
    });
    if let Some(error) = output::stdout_error().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
        diagnose(BAD, "error", format!("cannot write to stdout: {error}"));
        if exit == Exit::Success && !has_effects {
            exit = Exit::Failed;
        }
    }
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
        Command::Budgets(args) => budgets::run(context, args),
        Command::State(args) => state::run(context, args),
        Command::Halt(args) => halt::halt(context, args),
        Command::Unhalt(args) => halt::unhalt(context, args),
        Command::Hook(command) => hook::run(context, command),
        Command::Policy(command) => policy::run(context, command),
        Command::Doctor => doctor::run(context),
        Command::Store(command) => store::run(context, command),
        Command::Audit(command) => audit::run(context, command),
        Command::Completions(args) => Ok(completions::run(&args)),
        Command::Manual(command) => manual::run(command),
    }
}

fn runtime() -> Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::failed)
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime()?.block_on(work)
}
