//! What a `git` command does, once its global options are skipped.

use super::command::joined;
use super::options::{Arguments, means};
use super::search::anything_in;
use super::walk::{Stream, Walk};
use super::word::Word;
use super::{Access, CommandFacts, is_listed};
use crate::facts::resolve::resolve;

const GLOBAL_VALUED: &str = "-C -c --git-dir --work-tree --namespace --config-env --attr-source";
const GLOBAL_HARMLESS: &str =
    "-C -c -P -v -h --no-pager --no-optional-locks --literal-pathspecs --version --help";
/// The settings that are safe to give with `-c`. Many others name a program to run.
const HARMLESS_SETTINGS: &str =
    "user.name user.email color.ui color.diff color.status core.quotepath commit.gpgsign";
/// The options of read-only subcommands whose value is text and not a file.
const TEXTS: &str = "--author --grep --format --pretty --since --until --date --exclude -S -G -n";
const READING: &str =
    "log show diff blame annotate cat-file shortlog whatchanged diff-tree diff-index diff-files";
const LISTING: &str = "status ls-files ls-tree check-ignore check-attr rev-parse rev-list describe branch tag \
    remote reflog show-ref merge-base for-each-ref name-rev count-objects version help";

impl Walk<'_> {
    pub(super) fn git(&mut self, words: &[Word], facts: &mut CommandFacts) {
        let global = Arguments::leading(words, GLOBAL_VALUED);
        let own = words.get(..(words.len() + 1 - global.operands.len()).min(words.len())).unwrap_or_default();
        let familiar = global.options.iter().all(|(name, _)| is_listed(name, GLOBAL_HARMLESS));
        self.facts.known &= familiar && own.iter().all(Word::is_certain);
        let mut command = global.operands.clone();
        let mut forced = false;
        for setting in global.values("-c") {
            let (key, value) = setting.text.split_once('=').unwrap_or((&setting.text, "true"));
            let key = key.to_lowercase();
            self.facts.known &= is_listed(&key, HARMLESS_SETTINGS) || key == "core.pager" && value == "cat";
            forced |= key.ends_with(".push") && value.starts_with('+')
                || key.ends_with(".mirror") && value != "false";
            if command.first().is_some_and(|name| key == format!("alias.{}", name.text.to_lowercase())) {
                match value.strip_prefix('!') {
                    Some(script) => {
                        let script = format!("{script} {}", joined(command.get(1..).unwrap_or_default()));
                        self.in_subshell(|walk| walk.inner_script(&script));
                    }
                    None => drop(command.splice(..1, value.split_whitespace().map(Word::plain))),
                }
            }
        }
        let Some((name, words)) = command.split_first() else { return };
        (facts.subcommand, facts.arguments) = (name.text.clone(), joined(&command));
        if is_listed(&name.text, "push send-pack") || name.text == "subtree" {
            let push = Arguments::of(words, "-o --push-option --repo --receive-pack --exec");
            facts.force_push = forced
                || push.has("-f --force --force-with-lease --mirror")
                || push.operands.iter().any(|refspec| refspec.text.starts_with('+'));
        }
        self.in_subshell(|walk| {
            global.values("-C").iter().for_each(|folder| walk.enter(folder));
            walk.git_files(&name.text, words);
        });
    }

    fn git_files(&mut self, subcommand: &str, words: &[Word]) {
        match subcommand {
            "grep" => return self.grep("git", words, Stream::Unknown),
            _ if is_listed(subcommand, READING) => {
                let arguments = self.arguments(words, &format!("{TEXTS} --output"), Access::Read);
                self.touch_all(&arguments.values("--output"), Access::Write);
                for word in &arguments.operands {
                    // `HEAD:.env` reads an earlier version of `.env`.
                    self.touch(
                        &word.with(word.text.rsplit([':', ')']).next().unwrap_or_default()),
                        Access::Read,
                    );
                    self.touch(word, Access::Read);
                }
                if subcommand == "diff" && arguments.has("--name-only") {
                    self.stream = Stream::Names(vec![anything_in(&Word::plain("."))]);
                }
                return;
            }
            _ if is_listed(subcommand, LISTING) => {
                let arguments = self.arguments(words, &format!("{TEXTS} --output"), Access::Read);
                self.touch_all(&arguments.values("--output"), Access::Write);
                self.touch_all(&arguments.operands, Access::List);
                if subcommand == "ls-files" && arguments.options.iter().all(|(name, _)| name == "-z") {
                    let named = arguments.operands.iter().map(anything_in);
                    self.stream = Stream::Names(named.chain([anything_in(&Word::plain("."))]).collect());
                }
                return;
            }
            "config" => return self.git_config(words),
            "commit" => {
                let texts = "-m --message --author --date --trailer -c -C --fixup --squash";
                let arguments =
                    self.arguments(words, &format!("{texts} -F --file -t --template"), Access::Read);
                self.touch_all(&arguments.values("-F --file -t --template"), Access::Read);
                self.touch_all(&arguments.operands, Access::Read);
            }
            "mv" => self.copy("mv", words),
            "add" | "rm" | "checkout" | "restore" => {
                let arguments = self.arguments(words, "-b -B -s --source", Access::Read);
                let index_only = arguments.has("--cached --staged") && !arguments.has("-W --worktree");
                let access = match subcommand {
                    "add" => Access::Read,
                    _ if index_only => Access::List,
                    "rm" => Access::Delete,
                    _ => Access::Write,
                };
                self.touch_all(&arguments.operands, access);
            }
            "clone" | "init" => {
                let operands = self.arguments(words, "-b --branch --depth -o", Access::Read).operands;
                self.touch_all(
                    operands.get(usize::from(subcommand == "clone")..).unwrap_or_default(),
                    Access::Write,
                );
            }
            "push" | "fetch" => return self.facts.known &= words.iter().all(Word::is_certain),
            _ => self.unknown_program("git", words),
        }
        // The remaining subcommands change the repository that they are run in.
        let reads = words.first().is_some_and(|word| is_listed(&word.text, "list show"));
        let outside = |folder: &std::path::PathBuf| !resolve(folder, true).0.starts_with(&self.site.root);
        if !reads && self.state.folders.iter().any(outside) {
            self.touch(&Word::plain("."), Access::Write);
        }
    }

    fn git_config(&mut self, words: &[Word]) {
        let arguments = self.arguments(words, "-f --file --type --default", Access::Read);
        self.facts.known &= words.iter().all(Word::is_certain);
        let first = arguments.operands.first().map_or("", |word| word.text.as_str());
        let changes = "-e --edit --unset --unset-all --add --replace-all --remove-section --rename-section";
        let asks = first == "get" || arguments.options.iter().any(|(name, _)| name.starts_with("--get"));
        let writes = arguments.options.iter().any(|(name, _)| means(name, changes))
            || first == "edit"
            || arguments.operands.len() > 1 && !asks;
        let mut files = arguments.values("-f --file");
        if writes && files.is_empty() {
            let home = self.site.home.clone().unwrap_or_else(|| "/".into());
            files.push(Word::plain(match () {
                () if arguments.has("--global") => home.join(".gitconfig").display().to_string(),
                () if arguments.has("--system") => "/etc/gitconfig".into(),
                () => ".git/config".into(),
            }));
        }
        self.touch_all(&files, if writes { Access::Write } else { Access::Read });
    }
}
