//! The fuzz targets. They are compiled as part of the library, so that they reach its internals.

mod exports;
mod facts;
mod redaction;
mod schemas;
mod trace;
mod witnesses;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use regex::Regex;

pub(crate) struct Target {
    pub name: &'static str,
    /// Panics if an invariant is broken.
    pub check: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// The files whose string literals make the dictionary.
    pub sources: &'static [&'static str],
}

static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let all = [
        exports::TARGETS,
        facts::TARGETS,
        redaction::TARGETS,
        schemas::TARGETS,
        trace::TARGETS,
        witnesses::TARGETS,
        crate::auditor::reconcile::fuzzing::TARGETS,
        crate::door::hook::fuzzing::TARGETS,
        #[cfg(feature = "server")]
        crate::door::http::auth::fuzzing::TARGETS,
        crate::model::fuzzing::TARGETS,
        crate::outbox::slack::fuzzing::TARGETS,
        crate::policy::fuzzing::TARGETS,
        crate::policy::prove::fuzzing::TARGETS,
        crate::replay::transcript::fuzzing::TARGETS,
        #[cfg(feature = "postgres")]
        crate::tool::fuzzing::TARGETS,
    ];
    all.into_iter().flatten().find(|target| target.name == name).expect("FUZZ_TARGET names no target")
});

/// Writes the target's seeds to `corpus`, and its `dictionary`, in the working folder.
pub fn prepare() {
    fs::create_dir_all("corpus").unwrap();
    for (number, seed) in (CHOSEN.seeds)().into_iter().enumerate() {
        fs::write(format!("corpus/seed-{number}"), seed).unwrap();
    }
    let literals = CHOSEN.sources.iter().flat_map(|source| literals(source)).collect::<Vec<_>>();
    let words = literals.iter().flat_map(|literal| literal.split(u8::is_ascii_whitespace));
    let entry = |word: &[u8]| word.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
    let entries =
        words.filter(|word| (2..32).contains(&word.len())).map(|word| format!("\"{}\"\n", entry(word)));
    fs::write(
        "dictionary",
        entries.collect::<std::collections::BTreeSet<_>>().into_iter().collect::<String>(),
    )
    .unwrap();
}

/// Gives one input to the target.
pub fn run(input: &[u8]) {
    (CHOSEN.check)(input);
}

pub(crate) fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Roughly, the string literals of a Rust file, or of those in a folder.
pub(crate) fn literals(path: &str) -> Vec<Vec<u8>> {
    let literal = Regex::new(r##"(?s)'"'|r#"(.*?)"#|"((?:[^"\\]|\\.)*)""##).unwrap();
    let path = in_repository(path);
    let files = match path.read_dir() {
        Ok(entries) => entries.map(|entry| entry.unwrap().path()).filter(|file| file.is_file()).collect(),
        Err(_) => vec![path],
    };
    let text: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let read = |found: regex::Captures<'_>| {
        let escaped = || Some(found.get(2)?.as_str().replace("\\n", "\n").replace("\\\"", "\""));
        found.get(1).map(|raw| raw.as_str().to_owned()).or_else(escaped)
    };
    literal.captures_iter(&text).filter_map(read).map(String::into_bytes).collect()
}

/// A folder that lasts as long as the process. `fuzz/run` removes it.
pub(crate) fn scratch() -> PathBuf {
    tempfile::tempdir().unwrap().keep().canonicalize().unwrap()
}
