//! Resolves paths as Gemini CLI does. It resolves them after its hook has answered, so the hook sees them
//! unresolved.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::glob::MAX_ENTRIES;
use super::path::{self, MAX_BYTES, PathFacts};
use super::resolve::normalise_lexically;
use super::workspace::Site;

/// Gemini's own search gives up after 50 folders. It visits them in another order, so this search looks at
/// more.
const FOLDERS_SEARCHED: usize = 1000;

/// Gemini drops a leading `@` from a path, and decodes `%XX` escapes.
pub(super) fn path(site: &Site, argument: Option<&Value>) -> PathFacts {
    let Some(text) = argument.and_then(Value::as_str).filter(|text| text.len() <= MAX_BYTES) else {
        return path::facts(site, argument);
    };
    let text = text.replace('\0', "");
    let mut facts = describe(site, &site.folder.join(without_at_sign(site, &text)));
    // Gemini's tools differ on whether they drop the `@`. With `..` in the path, they would reach different
    // folders.
    facts.known &= !(text.starts_with('@') && text.contains(".."));
    facts
}

/// If there is no such file, `replace` also searches the workspace for a path that ends like this one.
pub(super) fn edited_path(site: &Site, argument: Option<&Value>) -> PathFacts {
    let written = path(site, argument);
    let ending = argument.and_then(Value::as_str).map(|text| text.replace('\0', ""));
    let Some(ending) = ending.filter(|text| !written.exists && !text.starts_with('/')) else {
        return written;
    };
    let found = search(&site.root, without_at_sign(site, &ending));
    let mut found: Vec<_> = found.iter().map(|file| describe(site, file)).collect();
    // Which file Gemini picks depends on how far its search gets, so the facts of all the candidates are
    // merged.
    let only = found.first().filter(|_| found.len() == 1).cloned();
    found.push(written.clone());
    found.into_iter().fold(only.unwrap_or(written), |mut facts, other| {
        facts.known &= other.known && other.inside == facts.inside;
        facts.own |= other.own;
        facts.store |= other.store;
        let new: Vec<_> = other.names.into_iter().filter(|name| !facts.names.contains(name)).collect();
        facts.names.extend(new);
        facts
    })
}

fn without_at_sign<'a>(site: &Site, text: &'a str) -> &'a str {
    let Some(rest) = text.strip_prefix('@').filter(|_| !site.folder.join(text).exists()) else { return text };
    match rest.split(['/', '\\']).next() {
        Some("") => rest.trim_start_matches(['/', '\\']),
        Some(first) if site.folder.join(format!("@{first}")).exists() => text,
        _ => rest,
    }
}

fn describe(site: &Site, absolute: &Path) -> PathFacts {
    let text = normalise_lexically(absolute).to_string_lossy().into_owned();
    // JavaScript's decoder fails on one malformed escape, and the path then stays as it is.
    let is_escape = |rest: &str| {
        rest.get(..2).is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    let is_well_formed = text.split('%').skip(1).all(is_escape);
    let decoded = percent_decode_str(&text).decode_utf8().ok().filter(|_| is_well_formed);
    let mut facts = site.describe(&normalise_lexically(Path::new(decoded.as_deref().unwrap_or(&text))), true);
    facts.known &= !facts.path.contains('\0');
    facts
}

/// The files below `root` with the same name as `ending`, and a path that ends in it.
fn search(root: &Path, ending: &str) -> Vec<PathBuf> {
    let ending = ending.replace('\\', "/");
    let mut found = Vec::new();
    let mut left = VecDeque::from([root.to_owned()]);
    let mut entries_left = MAX_ENTRIES;
    for _ in 0..FOLDERS_SEARCHED {
        let Some(folder) = left.pop_front() else { break };
        for entry in folder.read_dir().into_iter().flatten().flatten().take(entries_left) {
            entries_left -= 1;
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                left.push_back(path);
            } else if path.file_name() == Path::new(&ending).file_name()
                && path.to_string_lossy().ends_with(&ending)
            {
                found.push(path);
            }
        }
    }
    found.sort();
    found
}
