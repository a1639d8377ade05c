//! `list` and `search`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use globset::GlobBuilder;
use ignore::WalkBuilder;
use regex::RegexBuilder;
use schemars::JsonSchema;
use serde::Deserialize;

use super::ConfinedDir;
use crate::contract::limits::{FOUND_LINES, SHOWN_BYTES};
use crate::contract::text::{counted, without_bom};

/// The search enforces its own limit, below the tool's timeout, because that timeout cannot stop a thread.
const SEARCH_TIME: Duration = Duration::from_secs(30);
const EXCERPT_BYTES: usize = 300;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct List {
    /// A folder. Leave it out for the workspace's root.
    path: Option<String>,
    /// How many levels to show. The default is 2.
    depth: Option<NonZeroUsize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Search {
    /// A regular expression. Start it with `(?i)` to ignore case.
    #[schemars(length(min = 1, max = 4096))]
    pattern: String,
    /// A file or folder. Leave it out for the whole workspace.
    path: Option<String>,
    /// Only files like this, such as `*.rs` or `tests/**/*.py`.
    #[schemars(length(max = 1024))]
    glob: Option<String>,
}

/// Yields each entry at or below `start` that git does not ignore, as a path relative to the root and a type.
/// Symbolic links are not followed.
pub(super) fn walk(
    jail: &ConfinedDir,
    start: &Path,
    depth: Option<usize>,
) -> impl Iterator<Item = (PathBuf, std::fs::FileType)> + use<> {
    let root = jail.root.clone();
    let in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let walk = WalkBuilder::new(root.join(start))
        .hidden(false)
        .git_global(false)
        .require_git(in_repository)
        .parents(in_repository || start != Path::new(""))
        .max_depth(depth)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(|entry| entry.file_name() != ".git")
        .build();
    walk.flatten()
        .filter_map(move |entry| Some((entry.path().strip_prefix(&root).ok()?.into(), entry.file_type()?)))
}

pub(super) fn list(jail: &ConfinedDir, List { path, depth }: List) -> Result<String, String> {
    let path = path.as_deref().unwrap_or(".");
    let start = jail.readable(path)?;
    jail.open_folder(&start, false).map_err(|error| format!("cannot list {path}: {error}"))?;
    let mut found = Found::default();
    for (entry, kind) in walk(jail, &start, Some(depth.map_or(2, usize::from))) {
        // The walk uses paths, so check again: a folder may have been replaced by a link since it was seen.
        let shown = |folder| !jail.hides(folder) && jail.open_folder(folder, false).is_ok();
        let mark = if kind.is_dir() {
            "/"
        } else if kind.is_symlink() {
            "@"
        } else {
            ""
        };
        if entry != start
            && entry.parent().is_some_and(shown)
            && !found.add(format!("{}{mark}", entry.display()))
        {
            return Ok(found.cut("entries", "List a folder further down, or give a lower `depth`"));
        }
    }
    Ok(found.or("[The folder is empty, or git ignores all of it.]"))
}

pub(super) fn search(jail: &ConfinedDir, Search { pattern, path, glob }: Search) -> Result<String, String> {
    let path = path.as_deref().unwrap_or(".");
    let start = jail.readable(path)?;
    jail.root.join(&start).metadata().map_err(|error| format!("cannot search {path}: {error}"))?;
    let pattern = RegexBuilder::new(&pattern).size_limit(1 << 20).build();
    let pattern = pattern.map_err(|error| format!("`pattern` is not usable: {error}"))?;
    let glob = glob.map(|glob| {
        GlobBuilder::new(&format!("**/{}", glob.trim_start_matches("./"))).literal_separator(true).build()
    });
    let glob = glob.transpose().map_err(|error| format!("`glob` is not usable: {error}"))?;
    let glob = glob.map(|glob| glob.compile_matcher());

    const NARROW: &str = "Narrow the `pattern`, `path` or `glob`";
    let mut found = Found::default();
    let mut skipped = 0;
    let began = Instant::now();
    for (file, kind) in walk(jail, &start, None) {
        if began.elapsed() > SEARCH_TIME {
            return Ok(found.cut("matches, for want of time", NARROW));
        }
        if !kind.is_file() || glob.as_ref().is_some_and(|glob| !glob.is_match(&file)) {
            continue;
        }
        let Some(text) = (!jail.hides(&file)).then(|| jail.text(&file).ok()).flatten() else {
            skipped += 1;
            continue;
        };
        for (number, line) in (1..).zip(without_bom(&text).lines()) {
            if let Some(at) = pattern.find(line)
                && !found.add(format!("{}:{number}:{}", file.display(), excerpt(line, at.start())))
            {
                return Ok(found.cut("matches", NARROW));
            }
        }
    }
    let note = format!("\n[Not searched: {} (secret, not text, or too large).]", counted(skipped, "file"));
    Ok(found.or("[No matches.]") + if skipped > 0 { &note } else { "" })
}

/// The part of a long line that is around the match.
fn excerpt(line: &str, at: usize) -> String {
    let start = if line.len() > EXCERPT_BYTES { at.saturating_sub(EXCERPT_BYTES / 3) } else { 0 };
    let (start, end) = (line.floor_char_boundary(start), line.floor_char_boundary(start + EXCERPT_BYTES));
    let mark = |cut| if cut { "…" } else { "" };
    [mark(start > 0), line.get(start..end).unwrap_or_default(), mark(end < line.len())].concat()
}

#[derive(Default)]
struct Found {
    lines: Vec<String>,
    bytes: usize,
}

impl Found {
    /// Adds a line. Returns false if there is no room for it.
    fn add(&mut self, line: String) -> bool {
        self.bytes += line.len() + 1;
        let fits = self.lines.len() < FOUND_LINES && self.bytes <= SHOWN_BYTES;
        self.lines.extend(fits.then_some(line));
        fits
    }

    fn cut(self, what: &str, remedy: &str) -> String {
        format!("{}\n[Stopped after {} {what}. {remedy}.]", self.lines.join("\n"), self.lines.len())
    }

    fn or(self, nothing: &str) -> String {
        if self.lines.is_empty() { nothing.into() } else { self.lines.join("\n") }
    }
}
