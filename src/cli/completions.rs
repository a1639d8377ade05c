//! `seamgate completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use super::output::{Exit, write_exactly};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The shell
    shell: Shell,
}

pub(super) fn run(args: &Args) -> Exit {
    // The generator panics if a write fails, so it writes to a buffer and not to stdout.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "seamgate", &mut script);
    write_exactly(script);
    Exit::Success
}
