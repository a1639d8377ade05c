//! The commands. They print what the library tells them, and own no runtime logic.

mod audit;
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::contract::Result;
use crate::store::Store;
use output::{BAD, Exit, diagnose};

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Context {
    /// Print one JSON object per line
    #[arg(long, global = true)]
    json: bool,
}

impl Context {
    /// The configured store, which must already exist.
    fn existing_store(&self) -> Result<Store> {
        Store::open(".seamgate/store.db".as_ref())
    }
}

#[derive(Subcommand)]
enum Command {
    /// Export, verify and read the audit log
    #[command(subcommand)]
    Audit(audit::Command),
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let Cli { context, command: Command::Audit(command) } = Cli::parse();
    let exit = audit::run(&context, command).unwrap_or_else(|error| {
        diagnose(BAD, "error", &error);
        Exit::from(&error)
    });
    ExitCode::from(exit as u8)
}
