//! `seamgate audit`.

mod checkpoint;
mod erase;
mod export;
mod key;
mod progress;
mod prove;
mod show;
mod status;
mod verify;

use super::Context;
use super::output::Exit;
use crate::contract::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Write the log and a signed checkpoint to a new folder
    Export(export::Args),
    /// Check the store, or an export, and say what that proves
    Verify(verify::Args),
    /// Read the log: who asked, what was proposed, which rule decided, and what happened
    Show(show::Args),
    /// Print a proof that one record is in the log, or that the log continues a checkpoint
    Prove(prove::Args),
    /// Check a proof, with nothing but the verifier key
    VerifyProof(prove::VerifyArgs),
    /// Remove what a run or a person wrote and saw. The chain still verifies
    Erase(erase::Args),
    /// Print the verifier key, for `audit verify --key`, or rotate it
    Key(key::Args),
    /// Print a signed checkpoint, to keep where the agent cannot write
    Checkpoint(checkpoint::Args),
    /// Show how much of the log is signed and published, and the last failure
    Status,
}

pub(super) fn run(context: &Context, command: Command) -> Result<Exit> {
    match command {
        Command::Export(args) => export::run(context, &args),
        Command::Verify(args) => verify::run(context, &args),
        Command::Show(args) => show::run(context, &args),
        Command::Prove(args) => prove::run(context, &args),
        Command::VerifyProof(args) => prove::verify(context, &args),
        Command::Erase(args) => erase::run(context, &args),
        Command::Key(args) => key::run(context, &args),
        Command::Checkpoint(args) => checkpoint::run(context, &args),
        Command::Status => status::run(context),
    }
}
