//! What common programs do with the files that they are given.

use std::path::Path;

use super::options::{Arguments, means};
use super::walk::{Stream, Walk};
use super::word::{Certainty, Word};
use super::{Access, is_listed, scripts};

/// The programs whose arguments are never files.
const TEXT_ONLY: &str = "echo true false : sleep seq expr basename dirname tr which type command whoami uname exit \
    return id nproc";
/// Each entry has some programs, what they do to their operands, and their options whose value is not a file.
const PLAIN: &[(&str, Access, &str)] = &[
    ("ls stat du df realpath readlink", Access::List, "--format --ignore --exclude"),
    ("tree", Access::List, "-L -I -P"),
    ("head tail", Access::Read, "-n -c --lines --bytes"),
    ("cut paste", Access::Read, "-d -f -c -b --delimiter"),
    ("sort", Access::Read, "-k -t -S"),
    ("diff", Access::Read, "-x -I -U --exclude"),
    ("column", Access::Read, "-s -c"),
    (
        "cat tac nl wc cmp comm od hexdump strings file less more rev fold base64 md5sum sha1sum sha256sum \
         sha512sum shasum cksum md5",
        Access::Read,
        "",
    ),
    ("mkdir", Access::Write, "-m --mode"),
    ("touch truncate", Access::Write, "-d -t -s --date --size"),
    ("tee mkfifo", Access::Write, ""),
    ("rm rmdir unlink shred", Access::Delete, ""),
];
/// The options that, by convention, name where a program writes.
const OUTPUTS: &str = "-o -O --output --out --outfile --out-file --outFile --output-file --outdir --outDir --out-dir \
    --output-dir --output-document --target-dir --build-dir --junitxml --junit-xml --basetemp -coverprofile";
/// The options that make a formatter rewrite its operands.
const REWRITES: &str = "--write --fix --in-place --inplace";

impl Walk<'_> {
    pub(super) fn operands(&mut self, program: &str, words: &[Word], input: Stream) {
        match program {
            "echo" if words.iter().all(|word| word.is_certain() && !word.text.contains('\\')) => {
                let texts: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
                if texts.first().is_none_or(|first| !first.starts_with('-')) {
                    self.stream = Stream::Text(texts.join(" ") + "\n");
                }
            }
            _ if is_listed(program, TEXT_ONLY) => {}
            "grep" | "egrep" | "fgrep" | "rg" => self.grep(program, words, input),
            "gh" | "glab" => self.forge_client(program, words),
            "cp" | "mv" | "ln" | "install" | "rsync" => self.copy(program, words),
            "sed" | "awk" | "gawk" | "mawk" | "jq" => self.scripted(program, words),
            "chmod" | "chown" | "chgrp" | "chattr" => {
                let arguments = self.arguments(words, "", Access::Read);
                // The mode is an operand, unless it looks like an option: `-x`.
                let skipped =
                    usize::from(arguments.operands.len() > 1 && !arguments.has("-x -w -r --reference"));
                self.touch_all(arguments.operands.get(skipped..).unwrap_or_default(), Access::Write);
            }
            "uniq" | "xxd" => {
                let valued = if program == "uniq" { "-f -s -w" } else { "-l -s -c -g" };
                let files = self.arguments(words, valued, Access::Read).operands;
                // If the operands come from a search, it is not known which one is second, and so is written.
                self.facts.known &= files.iter().all(Word::is_certain);
                for (place, file) in files.iter().enumerate() {
                    self.touch(file, if place == 0 { Access::Read } else { Access::Write });
                }
            }
            _ => match PLAIN.iter().find(|(programs, ..)| is_listed(program, programs)) {
                Some((_, access, valued)) => self.plain(program, words, *access, valued, input),
                None => self.unknown_program(program, words),
            },
        }
    }

    /// Parses `words`, and records the value of each option that is not in `texts`, since it may be a file.
    pub(super) fn arguments(&mut self, words: &[Word], texts: &str, access: Access) -> Arguments {
        let arguments = Arguments::of(words, texts);
        self.facts.known &= words.iter().all(|word| word.certainty != Certainty::Unbounded);
        for (name, value) in &arguments.options {
            self.facts.known &= !name.contains(['$', '`']);
            // These options name a program to run, or a file that lists more files.
            self.facts.known &=
                !(name.len() > 5 && means(name, "--compress-program --files0-from --files-from"));
            if let Some(value) = value.as_ref().filter(|_| !is_listed(name, texts)) {
                self.touch(value, if means(name, "--output") { Access::Write } else { access });
            }
        }
        arguments
    }

    fn plain(&mut self, program: &str, words: &[Word], access: Access, texts: &str, input: Stream) {
        let writes = is_listed(program, "sort tree base64");
        let texts = if writes { format!("{texts} -o --output") } else { texts.into() };
        let arguments = self.arguments(words, &texts, Access::Read);
        if writes {
            self.touch_all(&arguments.values("-o --output"), Access::Write);
        }
        for file in &arguments.operands {
            let counts = program == "wc" && file.certainty == Certainty::Vague;
            self.touch_all(std::slice::from_ref(file), if counts { Access::List } else { access });
        }
        // Comparing folders prints files that no word names.
        self.facts.known &= program != "diff" || !arguments.has("-N --new-file --unidirectional-new-file");
        let unchanged = arguments.operands.is_empty() && !arguments.has("-c --bytes");
        match input {
            Stream::Text(_) if program == "cat" && words.is_empty() => self.stream = input,
            Stream::Names(_) if unchanged && is_listed(program, "head tail sort") => self.stream = input,
            _ => {}
        }
    }

    pub(super) fn copy(&mut self, program: &str, words: &[Word]) {
        let arguments = self.arguments(words, "-t --target-directory -S --suffix -m", Access::Read);
        let mut sources = arguments.operands.clone();
        let named = if program == "rsync" { None } else { arguments.values("-t --target-directory").pop() };
        let into = named.is_some();
        let linked_here = (program == "ln" && sources.len() == 1).then(|| Word::plain("."));
        let Some(target) = named.or(linked_here).or_else(|| sources.pop()) else { return };
        // A link allows a write later, and the other options put files at paths that no word names.
        self.facts.known &= !arguments
            .has("-s -l -b --symbolic-link --link --parents --backup --target-directory")
            || into && arguments.options.len() == 1;
        let is_folder = into || self.state.folders.iter().any(|folder| folder.join(&target.text).is_dir());
        for source in &sources {
            self.touch(source, Access::Read);
            if program == "mv" {
                self.touch(source, Access::Delete);
            }
            let name = Path::new(&source.text).file_name().and_then(|name| name.to_str());
            let whole = !source.text.ends_with("/.") && !arguments.has("-T --no-target-directory");
            let mut copy = match name.filter(|_| is_folder && whole) {
                Some(name) => target.with(format!("{}/{name}", target.text)),
                None => target.clone(),
            };
            copy.certainty = copy.certainty.max(source.certainty.min(Certainty::Vague));
            self.touch(&copy, Access::Write);
        }
    }

    fn scripted(&mut self, program: &str, words: &[Word]) {
        let (valued, is_harmless): (_, fn(&str) -> bool) = match program {
            "sed" => ("-e --expression -f --file -l", scripts::sed_only_edits),
            "jq" => ("-f --from-file --indent", scripts::jq_only_filters),
            _ => ("-F -v -e --source -f --file", scripts::awk_only_prints),
        };
        // In sed's `-i.bak` the rest of the word is a backup suffix, and BSD's `-i ''` gives an empty suffix.
        let mut plain = Vec::new();
        let mut rest = words.iter().peekable();
        while let Some(word) = rest.next() {
            match word.text.as_str() {
                "--arg" | "--argjson" if program == "jq" => drop(rest.nth(1)),
                text if program == "sed" && text.starts_with("-i") => {
                    self.facts.known &= text == "-i" || text.starts_with("-i.") && !text.contains(['/', '*']);
                    rest.next_if(|suffix| suffix.text.is_empty());
                    plain.push(Word::plain("-i"));
                }
                _ => plain.push(word.clone()),
            }
        }
        let arguments = self.arguments(&plain, valued, Access::Read);
        let from_files = arguments.values("-f --file --from-file");
        self.touch_all(&from_files, Access::Read);
        let mut scripts = arguments.values("-e --expression --source");
        let mut files = arguments.operands.clone();
        if scripts.is_empty() && from_files.is_empty() && !files.is_empty() {
            scripts.push(files.remove(0));
        }
        let loads =
            program.ends_with("awk") && arguments.options.iter().any(|(name, _)| !is_listed(name, valued));
        let harmless = scripts.iter().all(|script| script.is_certain() && is_harmless(&script.text));
        self.facts.known &= harmless && from_files.is_empty() && !loads;
        let in_place = program != "jq" && arguments.has("-i --in-place");
        self.touch_all(&files, if in_place { Access::Write } else { Access::Read });
    }

    /// Handles `gh` and `glab`. Their API paths and filters are text, though they may look like files.
    fn forge_client(&mut self, program: &str, words: &[Word]) {
        self.facts.known &= words.iter().all(Word::is_certain);
        let is_api = words.first().is_some_and(|word| word.text == "api");
        let mut rest = Vec::new();
        let mut previous = "";
        for word in words {
            let is_endpoint = is_api && word.text.starts_with('/') && previous != "--input";
            if !is_endpoint && !is_listed(previous, "--jq -q --json --search --title") {
                rest.push(word.clone());
            }
            previous = &word.text;
        }
        self.unknown_program(program, &rest);
    }

    /// Handles a program that is not known. Any word may be a path, and so may the part of a word after `=`,
    /// `@`, `:` or a short option.
    pub(super) fn unknown_program(&mut self, program: &str, words: &[Word]) {
        let has = |options: &str| words.iter().any(|word| is_listed(&word.text, options));
        let rewrites = has(REWRITES)
            || is_listed(program, "gofmt goimports shfmt prettier") && has("-w")
            || is_listed(program, "perl ruby clang-format yq") && has("-i -pi -i.bak -pi.bak")
            || is_listed(program, "rustfmt black isort") && !has("--check --diff --check-only");
        let extracts = |option: &str| {
            program == "unzip" && option == "-d"
                || program == "tar"
                    && option == "-C"
                    && words.first().is_some_and(|first| first.text.contains('x'))
        };
        let mut previous = "";
        for word in words {
            let text = word.text.as_str();
            let (name, value) = text.split_once('=').unwrap_or((text, ""));
            let attached = text.get(2..).filter(|_| text.starts_with('-') && !text.starts_with("--"));
            if is_listed(previous, OUTPUTS) && !text.starts_with('-') || extracts(previous) {
                self.touch(word, Access::Write);
            } else if !value.is_empty() && (is_listed(name, OUTPUTS) || program == "dd" && name == "of") {
                self.touch(&self.expand_tilde(word, value), Access::Write);
            } else if let Some(file) = attached.filter(|rest| text.starts_with("-o") && rest.contains('/')) {
                self.touch(&word.with(file), Access::Write);
            } else if rewrites
                && !text.starts_with('-')
                && !previous.starts_with("--config")
                && self.is_file(text)
            {
                self.touch(word, Access::Write);
            } else if !is_listed(previous, "--exclude --ignore --ignore-pattern -k --grep -run")
                || !word.is_certain()
            {
                let after =
                    |mark| text.rsplit_once(mark).map(|(_, rest)| rest).filter(|_| !text.contains("://"));
                let whole = Some(text).filter(|text| !text.starts_with('-'));
                let file = text.strip_prefix("file://");
                let parts = [whole, Some(value), after('@'), after(':'), attached, file];
                parts.into_iter().flatten().for_each(|part| self.mention(&self.expand_tilde(word, part)));
            }
            previous = text;
        }
    }

    fn is_file(&self, name: &str) -> bool {
        self.state.folders.iter().any(|folder| !folder.join(name).is_dir() && name.contains(['.', '/']))
    }

    /// Shells and programs expand `~` in more places than the start of a word.
    fn expand_tilde(&self, word: &Word, part: &str) -> Word {
        let below = part.strip_prefix("~/").zip(self.site.home.as_ref());
        word.with(below.map_or_else(|| part.into(), |(rest, home)| home.join(rest).display().to_string()))
    }
}
