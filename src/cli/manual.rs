//! `seamgate manual`, which generates the man pages and `docs/commands.md` from the commands' own help.

use std::path::PathBuf;

use clap::{Arg, CommandFactory};

use super::Cli;
use super::output::{Exit, write_exactly};
use crate::contract::{Error, Result};

const INTRODUCTION: &str = "# Commands

This page is generated from the help of each command, by `seamgate manual markdown`.
`seamgate help COMMAND` prints the same text. The options of `seamgate` itself can be given to any command.
";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Write a man page for each command
    Man {
        /// An existing folder to write them to
        folder: PathBuf,
    },
    /// Print the command reference
    Markdown,
}

pub(super) fn run(command: Command) -> Result<Exit> {
    match command {
        Command::Man { folder } => clap_mangen::generate_to(Cli::command(), &folder)
            .map_err(|error| Error::failed(format!("cannot write to {}: {error}", folder.display())))?,
        Command::Markdown => write_exactly(markdown().into_bytes()),
    }
    Ok(Exit::Success)
}

fn markdown() -> String {
    let mut root = Cli::command().disable_help_subcommand(true).term_width(110);
    root.build();
    let mut page = String::from(INTRODUCTION);
    describe(root, 0, &mut page);
    page
}

fn describe(command: clap::Command, depth: usize, page: &mut String) {
    let name = command.get_bin_name().unwrap_or(command.get_name());
    let is_common = |argument: &Arg| depth > 0 && (argument.is_global_set() || argument.get_id() == "help");
    let mut shown = command
        .clone()
        .mut_args(|argument| if is_common(&argument) { argument.hide(true) } else { argument });
    let help = shown.render_help().to_string();
    let lines: Vec<_> = help.trim_end().lines().map(str::trim_end).collect();
    *page += &format!("\n{} {name}\n\n```text\n{}\n```\n", "#".repeat(depth.max(1) + 1), lines.join("\n"));
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        describe(subcommand.clone(), depth + 1, page);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    #[cfg(all(feature = "mcp", feature = "postgres", feature = "tui"))]
    fn the_command_reference_is_up_to_date() {
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md")).unwrap();
        assert!(page == super::markdown(), "run `cargo run -- manual markdown > docs/commands.md`");
    }
}
