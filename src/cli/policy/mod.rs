//! `seamgate policy`.

mod eval;

use super::Context;
use super::output::Exit;
use crate::contract::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Decide lines of {"tool", "args", "principal"}, and change nothing
    Eval(eval::Args),
}

pub(super) fn run(context: &Context, command: Command) -> Result<Exit> {
    match command {
        Command::Eval(args) => eval::run(context, &args),
    }
}
