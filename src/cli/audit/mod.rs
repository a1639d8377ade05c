//! `seamgate audit`.

mod erase;
mod export;
mod progress;
mod prove;
mod show;
mod verify;

use serde_json::json;

use super::Context;
use super::output::{Exit, PLAIN, paint, say, say_json, write};
use crate::auditor;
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
    /// Print the verifier key, for `audit verify --key`
    Key,
    /// Print a signed checkpoint, to keep where the agent cannot write
    Checkpoint,
}

pub(super) fn run(context: &Context, command: Command) -> Result<Exit> {
    match command {
        Command::Export(args) => export::run(context, &args),
        Command::Verify(args) => verify::run(context, &args),
        Command::Show(args) => show::run(context, &args),
        Command::Prove(args) => prove::run(context, &args),
        Command::VerifyProof(args) => prove::verify(context, &args),
        Command::Erase(args) => erase::run(context, &args),
        Command::Key => key(context),
        Command::Checkpoint => checkpoint(context),
    }
}

fn key(context: &Context) -> Result<Exit> {
    let store = context.existing_store()?;
    let key = auditor::verifier_key(&store)?;
    if context.json {
        say_json(&json!({"key": key.to_string(), "origin": key.name()}));
    } else {
        say(paint(PLAIN, key));
    }
    Ok(Exit::Success)
}

fn checkpoint(context: &Context) -> Result<Exit> {
    let store = context.existing_store()?;
    let signed = auditor::checkpoint(&store)?;
    if context.json {
        let (size, root) = (signed.tree.size(), hex::encode(signed.tree.root()));
        say_json(&json!({"checkpoint": signed.text, "size": size, "root": root}));
    } else {
        write(signed.text);
    }
    Ok(Exit::Success)
}
