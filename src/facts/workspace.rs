//! The folders and files that the facts about a path are relative to.

use std::path::{Path, PathBuf};

use super::location::KnownFolders;
use super::resolve::resolve;

/// The project's folder, and the files that govern it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Workspace {
    /// Empty for the process's current folder.
    pub root: PathBuf,
    /// The configuration and the policies: files, or folders of them.
    pub own: Vec<PathBuf>,
    /// The store's file. The names of its journal, leases and key are this name followed by `-` and a suffix.
    pub store: Option<PathBuf>,
    /// The files that credentials are read from, which count as part of the store.
    pub keys: Vec<PathBuf>,
}

/// A workspace as it is on disk at the time of one call.
#[derive(Clone)]
pub(crate) struct Site {
    pub root: PathBuf,
    pub own: Vec<PathBuf>,
    pub store: Vec<PathBuf>,
    /// The store's own file, as resolved.
    pub(super) database: Option<PathBuf>,
    pub home: Option<PathBuf>,
    pub(super) known_folders: KnownFolders,
    /// The working folder, with its links left in, as a shell keeps it.
    pub folder: PathBuf,
}

impl Workspace {
    /// `folder` is the call's working folder, relative to the root.
    pub(crate) fn site(&self, folder: Option<&Path>) -> Site {
        let absolute = |path: &Path| {
            std::path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| Path::new("/").join(path))
        };
        // Replacing a link changes the file just as writing through the link does, so both paths are
        // protected.
        let both = |path: &PathBuf| [false, true].map(|follow| resolve(&absolute(path), follow).0);
        let root = resolve(&absolute(&self.root), true).0;
        let home = std::env::home_dir().filter(|home| home.is_absolute());
        Site {
            own: self.own.iter().flat_map(both).collect(),
            store: self.store.iter().chain(&self.keys).flat_map(both).collect(),
            database: self.store.as_ref().map(|store| resolve(&absolute(store), true).0),
            known_folders: KnownFolders::new(&root, home.as_deref()),
            home,
            folder: folder.map_or_else(|| root.clone(), |folder| root.join(folder)),
            root,
        }
    }
}
