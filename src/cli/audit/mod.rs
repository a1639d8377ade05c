//! `seamgate audit`.

mod checkpoint;
mod erase;
mod export;
mod follow;
mod hold;
mod key;
mod progress;
mod prove;
mod reconcile;
mod reindex;
mod report;
mod show;
mod source;
mod status;
mod target;
mod verify;
mod views;

use super::Context;
use super::help::examples;
use super::output::Exit;
use crate::contract::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Read the store or an export: who asked, what was proposed, which rule decided, and what happened
    #[command(after_help = examples!("audit show --verdict deny --since 7d", "audit show --run run_d260e6c3f9345e58", "audit show q1 --calls --tool refund --where 'args.amount>500'"))]
    Show(Box<show::Args>),
    /// Write a report for someone who does not program, as one web page
    #[command(after_help = examples!("audit report q1 --key log.vkey --large 500 --out q1.html"))]
    Report(Box<report::Args>),
    /// Compare the log with a bank's or a database's own CSV
    #[command(after_help = examples!("audit reconcile bank.csv q1 --tool refund --match charge_id=Reference --match amount=Amount"))]
    Reconcile(Box<reconcile::Args>),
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
    /// Remove what the log has of a person, a customer, a session, a run or the past. The chain still verifies
    #[command(after_help = examples!("audit erase --principal alice --reason 'request 17'", "audit erase --subject customer=C1", "audit erase --older-than 90d --dry-run"))]
    Erase(erase::Args),
    /// Place, list or release a legal hold, which keeps records from being erased
    #[command(after_help = examples!("audit hold --subject customer=C1 --reason 'case 4'", "audit hold --list"))]
    Hold(hold::Args),
    /// Print the log as OCSF events for a SIEM, and go on as it grows
    #[command(after_help = examples!("audit follow --cursor siem.cursor"))]
    Follow(follow::Args),
    /// Build the search index again
    Reindex,
    /// Print the verifier key, for `audit verify --key`, or rotate it
    Key(key::Args),
    /// Print a signed checkpoint, to keep where the agent cannot write
    Checkpoint(checkpoint::Args),
    /// Show how much of the log is signed, published and cosigned, and the last failure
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
        Command::Report(args) => report::run(context, &args),
        Command::Reconcile(args) => reconcile::run(context, &args),
        Command::Hold(args) => hold::run(context, &args),
        Command::Follow(args) => follow::run(context, &args),
        Command::Reindex => reindex::run(context),
        Command::Status => status::run(context),
    }
}
