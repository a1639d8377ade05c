//! `seamgate audit`.

use super::Context;
use super::output::Exit;
use crate::contract::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {}

pub(super) fn run(_context: &Context, command: Command) -> Result<Exit> {
    match command {}
}
