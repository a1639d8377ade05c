//! The hidden files that a recursive search would read. Most secrets are kept in such files.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobSet};

use super::options::Arguments;
use super::search::{FILTERS, RECURSIVE};
use super::walk::Walk;
use super::word::Word;
use super::{Access, is_listed, store_search};
use crate::facts::resolve::resolve;
use crate::facts::workspace::Site;

/// Which file names a search includes and excludes.
struct NameFilter {
    /// `None` if the search includes every name.
    wanted: Option<GlobSet>,
    skipped_files: GlobSet,
    skipped_folders: GlobSet,
    follows_links: bool,
    /// The store's folder, and the names in it that the search cannot show.
    store: Option<(PathBuf, Vec<String>)>,
}

impl Walk<'_> {
    pub(super) fn hidden_files(&mut self, program: &str, arguments: &Arguments, folders: &[Word]) {
        let reads_hidden = match program {
            "git" => arguments.has("--no-index --untracked"),
            "rg" => arguments.has("-. --hidden") || arguments.count("-u --unrestricted") > 1,
            _ => arguments.has(RECURSIVE),
        };
        if !reads_hidden {
            return;
        }
        let store = self.site.database.as_ref().and_then(|database| {
            Some((database.parent()?.to_owned(), store_search::unseen_names(database, arguments)))
        });
        let name_filter = NameFilter { store, ..NameFilter::of(program, arguments) };
        for folder in folders.iter().filter(|folder| folder.is_certain()) {
            for start in self.state.folders.clone() {
                let (names, all) = name_filter.below(
                    self.site,
                    &resolve(&start.join(&folder.text), true).0,
                    &mut self.entries_left,
                );
                // An incomplete listing is acceptable with a filter, because the names in the filter's own
                // text are recorded too.
                self.facts.known &= all || name_filter.wanted.is_some();
                for name in names {
                    self.touch(&Word::plain(format!("{}/{name}", folder.text)), Access::Read);
                }
            }
        }
    }
}

impl NameFilter {
    fn of(program: &str, arguments: &Arguments) -> Self {
        let texts = |options| arguments.values(options).into_iter().map(|word| word.text);
        let (negated, wanted): (Vec<_>, Vec<_>) =
            texts(FILTERS).partition(|filter| program == "rg" && filter.starts_with('!'));
        let skipped = |option: &str| {
            let given = arguments.options.iter().filter(|(name, _)| name == option);
            let globs = given.filter_map(|(_, value)| Some(value.as_ref()?.text.as_str()));
            let globs = globs.chain(negated.iter().filter_map(|filter| filter.strip_prefix('!')));
            // A filter that asks for a file may override one that leaves it out.
            any_of(globs.filter(|_| wanted.is_empty() || option == "--exclude-dir" && program != "rg"))
        };
        // If `--exclude` comes first, grep also reads what no filter names.
        let first = arguments.options.iter().find(|(name, _)| {
            name != "--exclude-dir" && name.starts_with("--exc") || is_listed(name, FILTERS)
        });
        let narrows = first.is_some_and(|(name, _)| is_listed(name, FILTERS))
            && !wanted.is_empty()
            && wanted.iter().all(|filter| filter.trim_end_matches('}').ends_with(char::is_alphanumeric));
        Self {
            wanted: narrows.then(|| any_of(wanted.iter().map(String::as_str))),
            skipped_files: skipped("--exclude"),
            skipped_folders: skipped("--exclude-dir"),
            follows_links: arguments.has("-R"),
            store: None,
        }
    }

    /// Lists the hidden files and folders, the followed links and the store's files below `folder`. The flag
    /// says whether `budget` was enough to find them all.
    fn below(&self, site: &Site, folder: &Path, budget: &mut usize) -> (Vec<String>, bool) {
        let mut found = Vec::new();
        let mut left = VecDeque::from([String::new()]);
        while let Some(prefix) = left.pop_front() {
            let here = folder.join(&prefix);
            let unseen = self.store.as_ref().filter(|(store, _)| *store == here).map(|(_, unseen)| unseen);
            for entry in here.read_dir().into_iter().flatten().flatten() {
                let (Some(rest), Ok(kind)) = (budget.checked_sub(1), entry.file_type()) else {
                    return (found, false);
                };
                *budget = rest;
                let name = entry.file_name().to_string_lossy().into_owned();
                let skipped = if kind.is_dir() { &self.skipped_folders } else { &self.skipped_files };
                if skipped.is_match(&name) || kind.is_symlink() && !self.follows_links {
                    continue;
                }
                if unseen.is_some_and(|unseen| unseen.contains(&name) || name == ".gitignore") {
                    continue;
                }
                // The store's folder is judged by the files in it, even though its own name is hidden.
                let holds_store =
                    kind.is_dir() && self.store.as_ref().is_some_and(|(store, _)| *store == entry.path());
                let is_of_store = unseen.is_some() && (is_hidden(&prefix) || site.is_store(&entry.path()));
                let noted = name.starts_with('.') && !holds_store || kind.is_symlink() || is_of_store;
                if noted && self.wanted.as_ref().is_none_or(|wanted| wanted.is_match(&name)) {
                    found.push(format!("{prefix}{name}"));
                } else if !noted && kind.is_dir() {
                    left.push_back(format!("{prefix}{name}/"));
                }
            }
        }
        found.sort();
        (found, true)
    }
}

fn is_hidden(path: &str) -> bool {
    path.split('/').any(|name| name.starts_with('.'))
}

/// Globs with braces are left out, since grep takes braces for plain text.
fn any_of<'a>(globs: impl Iterator<Item = &'a str>) -> GlobSet {
    let globs = globs.filter(|glob| !glob.contains('{')).filter_map(|glob| Glob::new(glob).ok());
    GlobSet::new(globs).unwrap_or_default()
}
