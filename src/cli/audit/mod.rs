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
use super::help::examples;
use super::output::Exit;
use crate::contract::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Read the log: who asked, what was proposed, which rule decided, and what happened
    #[command(after_help = examples!("audit show --verdict deny --since 7d", "audit show --run run_d260e6c3f9345e58"))]
    Show(show::Args),
    /// Check the store, or an export, and say what that proves
    #[command(after_help = examples!("audit verify --replay", r#"audit verify january --key "$VKEY" --checkpoint held.checkpoint"#))]
    Verify(verify::Args),
    /// Write the log and a signed checkpoint to a new folder
    #[command(after_help = examples!("audit export january --payloads", "audit export february --from january/checkpoint"))]
    Export(export::Args),
    /// Print a proof that one record is in the log, or that the log continues a checkpoint
    #[command(after_help = examples!("audit prove --record 12 > proof.json", "audit prove --from january/checkpoint"))]
    Prove(prove::Args),
    /// Check a proof, with nothing but the verifier key
    #[command(after_help = examples!(r#"audit verify-proof proof.json --key "$VKEY""#))]
    VerifyProof(prove::VerifyArgs),
    /// Remove what a run or a person wrote and saw. The chain still verifies
    #[command(after_help = examples!("audit erase --principal alice --reason 'request 17'"))]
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
