//! Which file a path names.

use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;

use super::resolve::{normalise_lexically, resolve};
use super::workspace::Site;

/// The longest path that Linux accepts (`PATH_MAX`).
pub(super) const MAX_BYTES: usize = 4096;

#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
pub(crate) struct PathFacts {
    /// Whether it is certain which file this is.
    pub known: bool,
    /// Absolute, and through every link.
    pub path: String,
    /// From the workspace's root, or empty if it is outside.
    pub relative: String,
    /// From the first of these that holds it: `.` for the workspace, `$WORKTREE` for another working tree
    /// of its repository, a coding agent's folder such as `~/.claude`, `$TMPDIR` or `~`. Otherwise it is absolute.
    pub location: String,
    /// As resolved, and as written if a link makes that differ. Relative inside the workspace.
    pub names: Vec<String>,
    pub exists: bool,
    pub is_folder: bool,
    pub inside: bool,
    /// Whether it is part of Seamgate's configuration, policies or store.
    pub own: bool,
    /// Whether it is a folder above any of those.
    pub holds_own: bool,
    /// Whether it is the store, or its journal, leases or signing key, or a credential's file.
    pub store: bool,
}

/// An omitted argument stands for the working folder, as it does for a search tool.
pub(super) fn facts(site: &Site, argument: Option<&serde_json::Value>) -> PathFacts {
    let text = argument.filter(|value| !value.is_null()).map_or(Some("."), |value| value.as_str());
    let Some(written) = text else { return PathFacts::default() };
    // Some tools trim whitespace around a path, so the trimmed path is described. If a file has the untrimmed
    // name, it is not known which is meant.
    let trimmed = written.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
    let Some(path) = site.locate(trimmed) else { return PathFacts::default() };
    let mut facts = site.describe(&path, true);
    facts.known &= trimmed == written || site.folder.join(written).symlink_metadata().is_err();
    // Other tools take that whitespace, or a `~`, as a folder's name, and a later `..` then leads somewhere
    // else.
    let is_respelt = trimmed != written || trimmed.starts_with('~');
    facts.known &= !(is_respelt && Path::new(trimmed).components().any(|part| part == Component::ParentDir));
    // Some tools resolve `link/..` as the kernel does, and others remove both components before following any
    // link.
    facts.known &= resolve(&normalise_lexically(&path), true).0 == Path::new(&facts.path);
    facts
}

/// Paths are compared in lower case, because many file systems ignore case.
fn lower(path: &Path) -> PathBuf {
    path.to_string_lossy().to_lowercase().into()
}

impl Site {
    /// What a policy is told about the path `text`.
    pub(crate) fn examine(&self, text: &str) -> PathFacts {
        facts(self, Some(&text.into()))
    }

    pub(crate) fn is_store(&self, resolved: &Path) -> bool {
        let here = lower(resolved);
        let is_beside = |store: &Path| here.to_string_lossy().starts_with(&format!("{}-", store.display()));
        self.store.iter().map(|store| lower(store)).any(|store| here == store || is_beside(&store))
    }

    /// Makes `text` absolute, from the working folder, or from the home folder if it starts with `~`.
    pub(super) fn locate(&self, text: &str) -> Option<PathBuf> {
        if text.len() > MAX_BYTES || text.contains('\0') || text.starts_with("file:") {
            return None;
        }
        match text.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                Some(self.home.as_ref()?.join(rest.trim_start_matches('/')))
            }
            Some(rest) if rest.contains('/') => None,
            _ => Some(self.folder.join(text)),
        }
    }

    /// Without `follow`, a path that ends in a link means the link itself.
    pub(super) fn describe(&self, absolute: &Path, follow: bool) -> PathFacts {
        let (path, known) = resolve(absolute, follow);
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let relative = |path: &Path| {
            let below = text(path.strip_prefix(&self.root).ok()?);
            Some(if below.is_empty() { ".".into() } else { below })
        };
        let written = normalise_lexically(absolute);
        let mut names = vec![path.clone(), resolve(absolute, false).0];
        // Links on the way to the workspace's root say nothing about the file, so the written name is taken
        // from the root.
        let entry = written.ancestors().filter(|above| resolve(above, true).0 == self.root).last();
        let below = entry.and_then(|entry| written.strip_prefix(entry).ok());
        names.push(below.map_or_else(|| written.clone(), |below| self.root.join(below)));
        let mut names: Vec<_> =
            names.iter().map(|name| relative(name).unwrap_or_else(|| text(name))).collect();
        names.dedup();

        let here = lower(&path);
        let store = self.is_store(&path);
        PathFacts {
            known,
            relative: relative(&path).unwrap_or_default(),
            location: self.known_folders.locate(&path),
            names,
            exists: path.symlink_metadata().is_ok(),
            is_folder: path.is_dir(),
            inside: known && path.starts_with(&self.root),
            own: store || self.own.iter().any(|own| here.starts_with(lower(own))),
            holds_own: (self.own.iter().chain(&self.store).map(|own| lower(own)))
                .any(|own| own != here && own.starts_with(&here)),
            store,
            path: text(&path),
        }
    }
}
