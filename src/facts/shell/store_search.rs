//! Whether a search of whole folders could show anything of Seamgate's store.
//!
//! The database is binary, so `grep` only says whether it matches. The signing key is one line of text,
//! which is shown only if the pattern matches it. The key's secret part is never compared with a
//! pattern, since the verdict would then tell something about it.

use std::io::Read;
use std::path::Path;

use super::is_listed;
use super::options::Arguments;
use super::word::Word;
use crate::contract::pattern;

/// A given run of this many characters occurs in about one key in 25,000, even if case is ignored.
const UNLIKELY_RUN: usize = 4;
const MAX_ALTERNATIVES: usize = 24;
const KEY_FILE_BYTES: u64 = 4096;
/// The suffixes that follow the store's name in the names of its binary files, its leases and its key.
const ENDINGS: [&str; 6] = ["", "-wal", "-shm", "-journal", "-leases", "-key"];
/// The options that leave no doubt which word is the pattern, and show only text lines that match it.
const PLAIN_OPTIONS: &str = "-r -R -n -i -l -L -c -o -q -s -w -x -h -H -I -E -F -G -P -S -N -u -. -e -A -B -C -m -g -t -T \
    -0 -1 -2 -3 -4 -5 -6 -7 -8 -9 --recursive --line-number --ignore-case --files-with-matches --count --word-regexp \
    --regexp --extended-regexp --fixed-strings --include --exclude --exclude-dir --color --context --max-count \
    --hidden --no-ignore --glob --type";

/// The names of the files beside `database` that this search cannot show.
pub(super) fn unseen_names(database: &Path, arguments: &Arguments) -> Vec<String> {
    let name = database.file_name().unwrap_or_default().to_string_lossy();
    let mut patterns = arguments.values("-e --regexp");
    if patterns.is_empty() {
        patterns.extend(arguments.operands.first().cloned());
    }
    let public = public_part_of_key(&database.with_file_name(format!("{name}-key")));
    let is_specific = arguments.options.iter().all(|(name, _)| is_listed(name, PLAIN_OPTIONS))
        // A third `-u` has `rg` search binary files.
        && arguments.count("-u") < 3
        && patterns.iter().all(Word::is_certain)
        && cannot_match_a_key(
            &patterns.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join("\n"),
            &public,
        );
    ENDINGS.iter().filter(|_| is_specific).map(|ending| format!("{name}{ending}")).collect()
}

/// The signing key's public prefix, `PRIVATE+KEY+name+hash+`, in lower case.
fn public_part_of_key(file: &Path) -> String {
    let mut text = String::new();
    let _ =
        crate::regular_file::open(file).and_then(|file| file.take(KEY_FILE_BYTES).read_to_string(&mut text));
    text.split_inclusive('+').take(4).collect::<String>().to_lowercase()
}

/// Whether every match must contain some literal text that a key is very unlikely to have. The pattern is
/// read in the most permissive way that any of `grep`'s syntaxes allows.
fn cannot_match_a_key(written: &str, public: &str) -> bool {
    let matches =
        |regex: &str, text: &str| pattern::compile(regex).map_or(true, |regex| regex.is_match(text));
    let blank = |regex: &str, text: &str| {
        pattern::compile(regex).map(|regex| regex.replace_all(text, ".").into_owned()).unwrap_or_default()
    };
    let text = blank(r"\\[bBwWsSdD<>`']|\[[^\]\[\\|]+\]", written);
    // Give up on an optional group, a flag, an escape that stands for a character, or a class that was not
    // understood.
    if matches(r"\)\\?[?*{+]|\(\?|\\[[:alnum:]]|(^|[^\\])\[|\\\\|[*+?}]\\?[*?{]", &text) {
        return false;
    }
    // A character that is optional does not count as literal text.
    let text = blank(r"[^|\n]\\?([?*]|\{[0-9,]*\\?\})", &text);
    let is_unlikely = |run: &str| {
        let has_foreign_character = run
            .contains(|letter: char| letter.is_ascii() && !letter.is_ascii_alphanumeric() && letter != '/');
        (run.len() >= UNLIKELY_RUN || has_foreign_character) && !public.contains(&run.to_lowercase())
    };
    let alternatives: Vec<_> = text.split(['|', '\n']).collect();
    alternatives.len() <= MAX_ALTERNATIVES
        && alternatives
            .iter()
            .all(|one| one.split(|letter| r".^$()+*?\[]{}".contains(letter)).any(is_unlikely))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pattern_with_unlikely_text_in_every_match_is_specific() {
        let is_specific = |pattern| cannot_match_a_key(pattern, "private+key+seamgate/9c17+0a1b2c3d+");
        for pattern in [
            "TODO",
            "a_b",
            r"def \w+\(",
            r"\bload\b",
            "(alpha|gamma)",
            r"alpha\|gamma",
            "^func.*New",
            "[A-Z]name",
        ] {
            assert!(is_specific(pattern), "{pattern}");
        }
        let loose = [
            "",
            ".",
            "abc",
            "TODO|",
            "TODO\n.",
            "(TODO)?",
            r"\(TODO\)*",
            "TODO*",
            "_?",
            r"_\{0\}",
            "[_A]",
            "[]_A]",
        ];
        for pattern in loose
            .into_iter()
            .chain(["PRIVATE", "seamgate", r"\x41bcd", "(?x) A", "_+?", "[^_]", r"\'", r"\`", "_{0}"])
        {
            assert!(!is_specific(pattern), "{pattern}");
        }
    }
}
