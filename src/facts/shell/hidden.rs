//! The hidden files that a search of whole folders would read. Most secrets are in those.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobSet};

use super::options::Arguments;
use super::search::{FILTERS, RECURSIVE};
use super::walk::Walk;
use super::words::Word;
use super::{Access, among, store_search};
use crate::facts::path::resolve;
use crate::facts::workspace::Site;

/// Which names a search takes.
struct Sieve {
    /// `None` for any.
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
        let sieve = Sieve { store, ..Sieve::of(program, arguments) };
        for folder in folders.iter().filter(|folder| folder.is_certain()) {
            for start in self.state.folders.clone() {
                let (names, all) = sieve.below(
                    self.site,
                    &resolve(&start.join(&folder.text), true).0,
                    &mut self.entries_left,
                );
                // What a filter asks for is noted by its wording too.
                self.facts.known &= all || sieve.wanted.is_some();
                for name in names {
                    self.touch(&Word::plain(format!("{}/{name}", folder.text)), Access::Read);
                }
            }
        }
    }
}

impl Sieve {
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
        let first = arguments
            .options
            .iter()
            .find(|(name, _)| name != "--exclude-dir" && name.starts_with("--exc") || among(name, FILTERS));
        let narrows = first.is_some_and(|(name, _)| among(name, FILTERS))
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

    /// The hidden files and folders, the followed links and the store's files, and whether `budget` was enough to find all.
    fn below(&self, site: &Site, folder: &Path, budget: &mut usize) -> (Vec<String>, bool) {
        let (mut found, mut left) = (Vec::new(), VecDeque::from([String::new()]));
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
                // The store's folder is judged by what is in it.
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

/// Those with braces are left out, since grep takes them for plain text.
fn any_of<'a>(globs: impl Iterator<Item = &'a str>) -> GlobSet {
    let globs = globs.filter(|glob| !glob.contains('{')).filter_map(|glob| Glob::new(glob).ok());
    GlobSet::new(globs).unwrap_or_default()
}
