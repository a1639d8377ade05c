//! What `--help` says below the flags.

pub(super) const FIRST_STEPS: &str = "\
First steps:
  seamgate demo
  seamgate init my-agent
  seamgate help run

Exit codes:
  0 success    1 a check or run failed    2 usage, configuration or policy error
  3 denied     4 paused                   5 outcome unknown";

/// Builds the examples section of a command's help. Each line is what follows `seamgate` in a shell.
macro_rules! examples {
    ($($line:literal),+) => {
        concat!("Examples:", $("\n  seamgate ", $line),+)
    };
}
pub(super) use examples;

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;
    use clap::{Command, CommandFactory};

    use crate::cli::Cli;

    fn with_descendants(command: &Command) -> Vec<Command> {
        command.get_subcommands().flat_map(with_descendants).chain([command.clone()]).collect()
    }

    #[test]
    fn every_command_and_argument_has_help() {
        Cli::command().debug_assert();
        let mut bare = Vec::new();
        for command in with_descendants(&Cli::command()) {
            let name = command.get_name();
            bare.extend(command.get_about().is_none().then(|| name.to_owned()));
            let unexplained = command.get_arguments().filter(|argument| argument.get_help().is_none());
            bare.extend(unexplained.map(|argument| format!("{name} {}", argument.get_id())));
        }
        assert!(bare.is_empty(), "these have no help: {bare:?}");
    }

    #[test]
    fn every_example_is_a_valid_command() {
        let word = regex::Regex::new(r"'[^']*'|\S+").unwrap();
        let commands = with_descendants(&Cli::command());
        let texts: Vec<_> =
            commands.iter().filter_map(Command::get_after_help).map(ToString::to_string).collect();
        let examples: Vec<_> = texts
            .iter()
            .flat_map(|text| text.lines())
            .filter(|line| line.starts_with("  seamgate "))
            .collect();
        assert!(examples.len() > 30);
        for example in examples {
            let words = word.find_iter(example).map(|found| found.as_str().trim_matches('\''));
            if let Err(error) = Cli::command().try_get_matches_from(words.take_while(|word| *word != ">")) {
                assert_eq!(error.kind(), ErrorKind::DisplayHelp, "{example}: {error}");
            }
        }
    }
}
