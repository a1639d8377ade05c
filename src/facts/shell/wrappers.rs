//! Programs that run other programs.

use super::options::Arguments;
use super::walk::{Stream, Walk};
use super::word::{Certainty, Word};
use super::{Access, is_listed};

/// Each entry has some programs, their options that take a value, their options that take none, and how many
/// operands come before the command. Any other option might hide where the command starts.
const WRAPPERS: &[(&str, &str, &str, usize)] = &[
    ("env", "-u --unset -C --chdir -S --split-string", "-i --ignore-environment", 0),
    ("sudo doas", "-u --user -g --group -D --chdir -p -h -C -R -T -U", "-n -E -H -S -k -b -i -s", 0),
    ("timeout gtimeout", "-s --signal -k --kill-after", "-v --foreground --preserve-status", 1),
    ("nice", "-n --adjustment", "-0 -1 -2 -3 -4 -5 -6 -7 -8 -9", 0),
    ("ionice", "-c -n", "-t", 0),
    ("stdbuf", "-i -o -e", "", 0),
    ("time", "-f --format", "-p -v -l", 0),
    ("command builtin nohup setsid busybox unbuffer caffeinate noglob", "", "-p", 0),
    ("exec", "-a", "-c -l", 0),
    ("taskset chrt flock chroot", "-w", "-c -n -x -s -o", 1),
    ("strace ltrace", "-e -o -p -s", "-f -c", 0),
    ("watch", "-n --interval", "-d -t -x", 0),
    ("npx bunx uvx", "", "-y --yes --no-install --no", 0),
    (
        "xargs",
        "-I -n -P -L -d -s -E -a --max-args --max-procs --delimiter --arg-file",
        "-0 -r -t --null --no-run-if-empty",
        0,
    ),
];
/// The programs that run another program only after a subcommand, each with that subcommand.
const RUNNERS: &[(&str, &str)] =
    &[("uv poetry pipenv pdm hatch rye", "run"), ("bundle pnpm npm yarn", "exec")];
const RUNNER_FLAGS: &str = "-q --quiet --frozen --locked --no-sync --offline --all-extras --dev";
const SHELLS: &str = "sh bash zsh dash ksh ash";

impl Walk<'_> {
    /// Follows the command that `program` runs, and says whether there is one.
    pub(super) fn follow_wrapper(&mut self, program: &str, words: &[Word], input: &Stream) -> bool {
        if is_listed(program, SHELLS) || program == "su" {
            self.facts.known &= program != "su";
            return self.shell(program, words, input);
        }
        let runs = |(programs, verb): &(&str, &str)| {
            is_listed(program, programs) && words.first().is_some_and(|word| word.text == *verb)
        };
        let (words, valued, flags, skipped) =
            match WRAPPERS.iter().find(|(names, ..)| is_listed(program, names)) {
                Some((_, valued, flags, skipped)) => (words, *valued, *flags, *skipped),
                None if RUNNERS.iter().any(runs) => {
                    (words.get(1..).unwrap_or_default(), "--extra --group", RUNNER_FLAGS, 0)
                }
                None => return false,
            };
        let arguments = Arguments::leading(words, valued);
        if program == "command" && arguments.has("-v -V") {
            return false;
        }
        let mut command = arguments.operands.get(skipped..).unwrap_or_default().to_vec();
        let own = words.get(..words.len() - command.len()).unwrap_or_default();
        let familiar =
            arguments.options.iter().all(|(name, _)| is_listed(name, valued) || is_listed(name, flags));
        self.facts.known &= familiar && own.iter().all(Word::is_certain);

        let mut assignments = Vec::new();
        while let Some(word) = command.first().cloned()
            && let Some((name, value)) = word.text.split_once('=')
        {
            self.facts.known &= word.certainty != Certainty::Unbounded;
            assignments.push((name.to_owned(), word.with(value)));
            command.remove(0);
        }
        let split = if program == "env" { arguments.values("-S --split-string") } else { Vec::new() };
        if !split.is_empty() || program == "watch" {
            self.mark_unknown();
            self.in_subshell(|walk| walk.evaluate(&[split, command].concat()));
            return true;
        }
        if program == "xargs" {
            command = self.with_input(command, &arguments, input);
        }
        if command.is_empty() {
            return false;
        }
        let follow = |walk: &mut Self| {
            let folders =
                if is_listed(program, "env sudo") { arguments.values("-C -D --chdir") } else { Vec::new() };
            folders.iter().for_each(|folder| walk.enter(folder));
            walk.stream = if program == "xargs" { Stream::Unknown } else { input.clone() };
            walk.nested(|walk| walk.run(&command, &assignments));
        };
        if is_listed(program, "command builtin time") {
            // Whether these wrappers run the command in this shell depends on how they were written, so it
            // must not change the state.
            let before = self.state.clone();
            follow(self);
            self.facts.known &= self.state == before;
        } else {
            self.in_subshell(follow);
        }
        if program == "xargs" {
            self.stream = Stream::Unknown;
        }
        true
    }

    pub(super) fn evaluate(&mut self, words: &[Word]) {
        self.facts.known &= words.iter().all(Word::is_certain);
        let script = words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ");
        self.inner_script(&script);
    }

    fn shell(&mut self, program: &str, words: &[Word], input: &Stream) -> bool {
        let arguments = Arguments::leading(words, "-o -O --rcfile --init-file");
        let script = match (arguments.operands.first(), input) {
            (Some(script), _) if arguments.has("-c") => script.clone(),
            (Some(file), _) => {
                let is_file = !["-", "+", "/dev/", "/proc/"].iter().any(|start| file.text.starts_with(start));
                self.facts.known &= is_file && !arguments.has("-s");
                return false;
            }
            (None, Stream::Text(text)) => {
                // The script's commands share the shell's input, and may consume part of a later line.
                self.facts.known &= !text.trim_end().contains('\n');
                Word::plain(text)
            }
            (None, _) => {
                self.facts.known &= arguments.has("--version");
                return false;
            }
        };
        let familiar = |(name, value): &(String, Option<Word>)| {
            is_listed(name, "-c -l -e -u -x -s --login --norc --noprofile")
                || name == "-o" && value.as_ref().is_some_and(|value| value.text == "pipefail")
        };
        self.facts.known &= arguments.options.iter().all(familiar);
        self.in_subshell(|walk| {
            // The walk does not track which variables were exported.
            walk.state.variables.values_mut().for_each(|value| *value = None);
            walk.state.foreign = program != "bash";
            walk.evaluate(&[script]);
        });
        true
    }

    /// The command that `xargs` makes of its input.
    fn with_input(&mut self, mut command: Vec<Word>, arguments: &Arguments, input: &Stream) -> Vec<Word> {
        arguments.values("-a --arg-file").iter().for_each(|file| self.touch(file, Access::Read));
        let items = match input {
            _ if arguments.has("-a --arg-file -d --delimiter -E") => vec![Word::unknown("{}")],
            Stream::Names(names) => names.clone(),
            Stream::Text(text) => {
                // How `xargs` splits text depends on quotes and options, so these are only the likely words.
                self.mark_unknown();
                text.split_whitespace().map(Word::plain).collect()
            }
            Stream::Unknown => vec![Word::unknown("{}")],
        };
        if command.is_empty() {
            command.push(Word::plain("echo"));
        }
        match arguments.values("-I").first() {
            Some(mark) => filled(&command, &mark.text, &items),
            None => [command, items].concat(),
        }
    }
}

/// `command` with `items` in place of `mark`.
pub(super) fn filled(command: &[Word], mark: &str, items: &[Word]) -> Vec<Word> {
    let fill = |word: &Word| match &word.text {
        text if text == mark => items.to_vec(),
        text if text.contains(mark) => vec![Word::unknown(text)],
        _ => vec![word.clone()],
    };
    command.iter().flat_map(fill).collect()
}
