//! Which files a pattern names.

use std::path::Path;

use globset::GlobBuilder;
use schemars::JsonSchema;
use serde::Serialize;

use super::path::{MAX_BYTES, PathFacts};
use super::workspace::Site;

/// How many directory entries one call may look at.
pub(super) const MAX_ENTRIES: usize = 50_000;
const MAX_ALTERNATIVES: usize = 64;
/// How many of a filter's matches are listed. They only supplement the names that the filter's own text
/// shows.
const MAX_FILTER_MATCHES: usize = 64;

#[derive(Debug, Default, Serialize, JsonSchema)]
pub(super) struct GlobFacts {
    known: bool,
    /// The names that it asks for, and its matches in the working folder.
    paths: Vec<PathFacts>,
}

pub(super) fn facts(site: &Site, argument: Option<&serde_json::Value>) -> GlobFacts {
    let Some(argument) = argument.filter(|value| !value.is_null()) else {
        return GlobFacts { known: true, paths: Vec::new() };
    };
    let describe = |name: &String| Some(site.describe(&site.locate(name)?, true));
    let names = argument.as_str().and_then(|filter| filtered(&site.folder, filter));
    let paths = names.and_then(|names| names.iter().map(describe).collect::<Option<Vec<_>>>());
    GlobFacts { known: paths.is_some(), paths: paths.unwrap_or_default() }
}

/// The names that a search in `folder` with a filter such as `**/*.{pem,key}` looks for. The filter applies
/// at any depth, which is too many files to list, so only its stems and its matches in `folder` are returned.
pub(super) fn filtered(folder: &Path, filter: &str) -> Option<Vec<String>> {
    let mut names = Vec::new();
    let mut budget = MAX_ENTRIES;
    let mut left = vec![Some(filter).filter(|filter| filter.len() <= MAX_BYTES)?.to_owned()];
    for _ in 0..MAX_ALTERNATIVES {
        let Some(pattern) = left.pop() else { return Some(names) };
        let braces = pattern.split_once('}').and_then(|(head, tail)| Some((head.rsplit_once('{')?, tail)));
        if let Some(((head, choices), tail)) = braces {
            left.extend(choices.split(',').map(|choice| format!("{head}{choice}{tail}")));
            continue;
        }
        for pattern in pattern.split([' ', ',']).filter(|one| !one.is_empty() && !one.starts_with('!')) {
            let pattern = pattern.replace("**/", "");
            names.push(stem(&pattern));
            let mut found = matches(folder, &pattern, &mut budget)?;
            // A search does not follow the links that it comes across.
            found.retain(|name| !folder.join(name).is_symlink());
            names.extend(found.into_iter().take(MAX_FILTER_MATCHES));
        }
        if names.len() > MAX_ALTERNATIVES * 4 {
            return None;
        }
    }
    None
}

/// The shortest name that `pattern` asks for: `.env` for `.env*`.
pub(super) fn stem(pattern: &str) -> String {
    let part = |part: &str| match part.replace(['*', '\\'], "") {
        bare if part.contains('*') && bare.chars().all(|letter| letter == '.') => part.to_owned(),
        bare => bare,
    };
    pattern.split('/').map(part).collect::<Vec<_>>().join("/")
}

/// The paths that a shell would expand `pattern` to, with `**` going to any depth. `None` if they cannot be
/// determined.
pub(super) fn matches(folder: &Path, pattern: &str, budget: &mut usize) -> Option<Vec<String>> {
    if pattern.contains("[:") || pattern.contains("[=") || pattern.contains("[.") && pattern.contains(".]]") {
        return None;
    }
    let mut entries = |prefix: &str| {
        let listed = folder.join(prefix).read_dir().into_iter().flatten().flatten();
        let name = |entry: std::fs::DirEntry| {
            *budget = budget.checked_sub(1)?;
            entry.file_name().into_string().ok()
        };
        listed.map(name).collect::<Option<Vec<_>>>()
    };
    let mut found = vec![String::new()];
    let mut parts = pattern.split('/').peekable();
    while let Some(part) = parts.next() {
        let end = if parts.peek().is_some() { "/" } else { "" };
        if part == "**" && !end.is_empty() {
            let mut done = 0;
            while let Some(prefix) = found.get(done).cloned() {
                let below = entries(&prefix)?.into_iter().filter(|name| !name.starts_with('.'));
                let is_folder = |name: &String| folder.join(name).is_dir();
                let (links, folders): (Vec<_>, Vec<_>) = (below.map(|name| format!("{prefix}{name}")))
                    .filter(is_folder)
                    .partition(|name| folder.join(name).is_symlink());
                // Shells differ on whether `**` enters a link.
                if !links.is_empty() {
                    return None;
                }
                found.extend(folders.into_iter().map(|name| name + "/"));
                done += 1;
            }
            continue;
        }
        let glob = part.contains(['*', '?', '[']).then(|| GlobBuilder::new(part).build().ok()).flatten();
        let Some(matcher) = glob.map(|glob| glob.compile_matcher()) else {
            found.iter_mut().for_each(|prefix| *prefix += &format!("{}{end}", unescaped(part)));
            continue;
        };
        let dotted = unescaped(part).starts_with('.');
        let mut next = Vec::new();
        for prefix in &found {
            // Older shells let `.*` match the parent.
            let names = entries(prefix)?.into_iter().chain((!end.is_empty()).then(|| "..".into()));
            let chosen = names.filter(|name| (dotted || !name.starts_with('.')) && matcher.is_match(name));
            next.extend(chosen.map(|name| format!("{prefix}{name}{end}")));
        }
        found = next;
    }
    found.retain(|name| folder.join(name).symlink_metadata().is_ok());
    found.sort();
    Some(found)
}

fn unescaped(part: &str) -> String {
    let mut letters = part.chars();
    std::iter::from_fn(|| letters.next().and_then(|one| if one == '\\' { letters.next() } else { Some(one) }))
        .collect()
}
