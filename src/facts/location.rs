//! Naming a path from a well-known folder, so that a policy need not know where those are on a machine.

use std::path::{Path, PathBuf};

use super::resolve::resolve;

const TEMPORARY: &str = "$TMPDIR";
const WORKTREES: usize = 256;
/// A `gitdir` file holds one path.
const GITDIR_BYTES: u64 = 8192;
/// Each coding agent's own folder, and the variable that moves it.
const HOST_FOLDERS: [(&str, Option<&str>); 3] =
    [("~/.claude", Some("CLAUDE_CONFIG_DIR")), ("~/.codex", Some("CODEX_HOME")), ("~/.gemini", None)];

/// The well-known folders, resolved, in the order in which they are tried.
#[derive(Clone)]
pub(super) struct KnownFolders(Vec<(&'static str, PathBuf)>);

impl KnownFolders {
    pub(super) fn new(root: &Path, home: Option<&Path>) -> Self {
        let mut folders = vec![(".", root.to_owned())];
        folders.extend(worktrees(root).map(|folder| ("$WORKTREE", folder)));
        for (name, variable) in HOST_FOLDERS {
            let moved = variable.and_then(std::env::var_os).map(PathBuf::from);
            let usual = home.map(|home| home.join(name.trim_start_matches("~/")));
            folders.extend(moved.into_iter().chain(usual).map(|folder| (name, folder)));
        }
        let usual = ["/tmp", "/var/tmp", "/private/tmp"].map(PathBuf::from);
        folders.extend([std::env::temp_dir()].into_iter().chain(usual).map(|folder| (TEMPORARY, folder)));
        folders.extend(home.map(|home| ("~", home.to_owned())));
        folders.retain(|(_, folder)| folder.is_absolute());
        Self(folders.into_iter().map(|(name, folder)| (name, resolve(&folder, true).0)).collect())
    }

    /// Names `path`, which must already be resolved, relative to the first well-known folder that contains
    /// it.
    pub(super) fn locate(&self, path: &Path) -> String {
        let from = |(name, folder): &(&str, PathBuf)| {
            let below = path.strip_prefix(folder).ok()?;
            // A temporary folder that holds the workspace or the home folder is no scratch space.
            let top = folder.join(below.iter().next().unwrap_or_default());
            let is_lived_in =
                |(name, other): &(&str, PathBuf)| [".", "~"].contains(name) && other.starts_with(&top);
            if *name == TEMPORARY && top != *folder && self.0.iter().any(is_lived_in) {
                return None;
            }
            Some(format!("{name}/{}", below.display()).trim_end_matches('/').to_owned())
        };
        self.0.iter().find_map(from).unwrap_or_else(|| path.to_string_lossy().into_owned())
    }
}

/// The other working trees that git has on record for the repository at `root`.
fn worktrees(root: &Path) -> impl Iterator<Item = PathBuf> {
    let records = root.join(".git/worktrees").read_dir().into_iter().flatten().flatten().take(WORKTREES);
    records.filter_map(|record| {
        let file = record.path().join("gitdir");
        let text = file
            .metadata()
            .is_ok_and(|about| about.is_file() && about.len() <= GITDIR_BYTES)
            .then(|| std::fs::read_to_string(&file).ok())??;
        // `gitdir` names the `.git` file in the working tree. That file is gone if the working tree was
        // deleted.
        let link = record.path().join(text.trim_end());
        link.parent().filter(|_| link.is_file() && link.ends_with(".git")).map(Path::to_owned)
    })
}
