//! `find` and `grep`, and what they pass on to other programs.

use super::options::{Arguments, means};
use super::walk::{Stream, Walk};
use super::word::{Certainty, Word};
use super::wrappers::filled;
use super::{Access, is_listed};
use crate::facts::glob;

pub(super) const FILTERS: &str = "--include --glob --iglob -g";
const FILES: &str = "-f --file --exclude-from --ignore-file";
pub(super) const RECURSIVE: &str = "-r -R -d --recursive --dereference-recursive --directories";
const GREP_VALUED: &str = "-e --regexp -A -B -C -m -d -D --max-count --context --after-context --before-context \
    --directories --exclude --exclude-dir --include -f --file --exclude-from";
const RG_VALUED: &str = "-e --regexp -A -B -C -m -M -j -t -T -r -E -d --type --type-not --replace --max-count \
    --max-depth --context --after-context --before-context --color --sort --glob --iglob -g -f --file --ignore-file";

/// A word that stands for any of the files below `folder`.
pub(super) fn anything_in(folder: &Word) -> Word {
    let mut word = folder.with(format!("{}/*", folder.text));
    word.certainty = word.certainty.max(Certainty::Vague);
    word
}

impl Walk<'_> {
    pub(super) fn find(&mut self, words: &[Word]) {
        self.facts.known &= words.iter().all(Word::is_certain);
        let is = |word: &Word, list| is_listed(&word.text, list);
        let follows = words.iter().any(|word| is(word, "-L -follow"));
        let words: Vec<_> = words.iter().skip_while(|word| is(word, "-H -L -P -E --")).cloned().collect();
        let count = words.iter().take_while(|word| !word.text.starts_with(['-', '(', '!'])).count();
        let (starts, tests) = words.split_at(count);
        let starts = if starts.is_empty() { vec![Word::plain(".")] } else { starts.to_vec() };
        starts.iter().for_each(|start| self.touch(start, Access::List));

        let mut found = Vec::new();
        let mut narrowed = !follows;
        let mut names_only = true;
        let mut rest = tests.iter();
        let mut negated = false;
        let results = |found: &[Word], narrowed: bool| {
            let everything = starts.iter().map(anything_in).filter(|_| found.is_empty() || !narrowed);
            let unknown = follows.then(|| Word::unknown("{}"));
            found.iter().cloned().chain(everything).chain(unknown).collect::<Vec<_>>()
        };
        while let Some(test) = rest.next() {
            match test.text.as_str() {
                "-name" | "-iname" | "-path" | "-ipath" | "-wholename" => {
                    if let Some(filter) = rest.next().filter(|_| !negated) {
                        found.extend(starts.iter().flat_map(|start| self.filtered(start, &filter.text)));
                    }
                }
                // After an "or", the search may match any file, unless both sides test the name.
                "-o" | "-or" | "," => {
                    let before = tests.get((tests.len() - rest.len()).wrapping_sub(3));
                    let names = |word: Option<&Word>| word.is_some_and(|word| is(word, "-name -iname"));
                    narrowed &= names(before) && names(rest.clone().next());
                    narrowed &= !tests.iter().any(|word| is(word, "! -not"));
                }
                "(" => narrowed &= !negated,
                "-delete" => {
                    results(&found, narrowed).iter().for_each(|file| self.touch(file, Access::Delete))
                }
                "-fprint" | "-fprint0" | "-fprintf" | "-fls" => {
                    rest.next().into_iter().for_each(|file| self.touch(file, Access::Write));
                }
                "-files0-from" => self.mark_unknown(),
                "-printf" | "-ls" => names_only = false,
                "-exec" | "-execdir" | "-ok" | "-okdir" => {
                    let command: Vec<_> =
                        rest.by_ref().take_while(|word| !is(word, "; +")).cloned().collect();
                    let command = filled(&command, "{}", &results(&found, narrowed));
                    self.facts.known &= !test.text.ends_with("dir");
                    self.in_subshell(|walk| walk.nested(|walk| walk.run(&command, &[])));
                    names_only = false;
                }
                _ => {}
            }
            negated = is(test, "! -not");
        }
        narrowed &= !tests.iter().rev().skip(1).any(|word| is(word, "-print -print0"));
        self.stream = if names_only { Stream::Names(results(&found, narrowed)) } else { Stream::Unknown };
    }

    /// Words that stand for the files below `start` that match `filter`.
    fn filtered(&mut self, start: &Word, filter: &str) -> Vec<Word> {
        let ending = filter.rsplit(['*', '?', ']']).next().unwrap_or_default();
        let exact = ending == filter || ending.len() > 1 && ending.contains('.');
        let certainty = start.certainty.max(if exact { Certainty::Found } else { Certainty::Vague });
        let search = |folder: &std::path::PathBuf| glob::filtered(&folder.join(&start.text), filter);
        let names = self.state.folders.iter().map(search).collect::<Option<Vec<_>>>();
        self.facts.known &= names.is_some();
        let word = |name: String| {
            let mut word = Word::plain(format!("{}/{name}", start.text));
            word.certainty = certainty;
            word
        };
        names.unwrap_or_default().concat().into_iter().map(word).collect()
    }

    pub(super) fn grep(&mut self, program: &str, words: &[Word], input: Stream) {
        let arguments = Arguments::of(words, if program == "rg" { RG_VALUED } else { GREP_VALUED });
        // These options run a program, or follow links that could lead anywhere.
        let follows = if program == "rg" { "-L --follow" } else { "--dereference-recursive" };
        let runs =
            |(name, _): &(String, _)| is_listed(name, "--pre --hostname-bin -O") || name.starts_with("--op");
        self.facts.known &= !arguments.options.iter().any(runs) && !arguments.has(follows);
        // An unknown pattern could be an option.
        self.facts.known &= words.iter().all(|word| word.certainty < Certainty::Unknown);
        let lists = arguments.options.iter().any(|(name, _)| name == "--files");
        let has_pattern = lists || arguments.has("-e --regexp -f --file");
        let mut files: Vec<_> = arguments.operands.iter().skip(usize::from(!has_pattern)).cloned().collect();
        let filters_input = files.is_empty() && program != "rg" && !arguments.has(RECURSIVE);
        if files.is_empty() {
            files.push(Word::plain("."));
        }
        let access = if lists { Access::List } else { Access::Read };
        for file in &files {
            // Searching the results of another search shows no more than searching their folder would.
            self.touch(file, if file.certainty == Certainty::Vague { Access::List } else { access });
            if file.certainty == Certainty::Vague {
                self.touch(&Word::plain(&file.text), access);
            }
        }
        for (name, value) in &arguments.options {
            match value {
                Some(filter) if means(name, FILTERS) => {
                    let folders = files.iter().filter(|file| file.is_certain());
                    let found: Vec<_> =
                        folders.flat_map(|folder| self.filtered(folder, &filter.text)).collect();
                    found.iter().for_each(|file| self.touch(&Word::plain(&file.text), access));
                }
                // `--exclude` is an option of its own, and not short for `--exclude-from`.
                Some(file) if means(name, FILES) && name != "--exclude" => self.touch(file, Access::Read),
                _ => {}
            }
        }
        if !lists {
            self.hidden_files(program, &arguments, &files);
        }
        let whole_lines = arguments.options.iter().all(|(name, _)| is_listed(name, "-v -E -F -i -e -w"));
        self.stream = match input {
            Stream::Names(_) if filters_input && whole_lines => input,
            _ if !filters_input && (lists || arguments.has("-l --files-with-matches")) => {
                Stream::Names(files.iter().map(anything_in).collect())
            }
            _ => Stream::Unknown,
        };
    }
}
