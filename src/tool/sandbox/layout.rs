//! Which paths a sandboxed program may read and write, whichever backend enforces that.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Sandbox, sockets};
use crate::gate::ProtectedPaths;

const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /nix/store /sys/devices/system/cpu";
/// For each toolchain: the variable that relocates it, its default place in the home folder, and the parts to
/// make readable. Only parts of `.cargo` are listed, since it also holds registry tokens.
pub(super) const TOOLCHAINS: [(Option<&str>, &str, &[&str]); 7] = [
    (Some("CARGO_HOME"), ".cargo", &["bin", "registry", "git", "config.toml"]),
    (Some("RUSTUP_HOME"), ".rustup", &["."]),
    (Some("PYENV_ROOT"), ".pyenv", &["."]),
    (Some("NVM_DIR"), ".nvm", &["."]),
    (Some("GOPATH"), "go", &["bin", "pkg"]),
    (None, ".local", &["bin", "lib"]),
    (None, ".local/share", &["uv/python", "uv/tools", "pipx"]),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Access {
    Hidden,
    Read,
    Write,
}

/// Access rights by canonical path, parents first. A path's right covers everything below it, unless a deeper
/// path overrides it.
#[derive(Default)]
pub(super) struct Layout {
    pub paths: BTreeMap<PathBuf, Access>,
    /// The symbolic links that lead to those paths, with their targets.
    pub links: Links,
    /// What this or any other sandboxed tool may write, and so what cannot be trusted.
    pub untrusted: Vec<PathBuf>,
    /// The real home folder, if the sandbox replaces it with an empty writable one.
    pub home: Option<PathBuf>,
    /// The launcher binary, if that is what blocks access to the host's sockets.
    pub launcher: Option<PathBuf>,
}

type Links = BTreeMap<PathBuf, PathBuf>;

impl Layout {
    pub(super) fn new(
        sandbox: &Sandbox,
        folder: &Path,
        guarded: &ProtectedPaths,
        launcher: Option<PathBuf>,
    ) -> Result<Self, String> {
        let writable = sandbox.writable(folder);
        let untrusted = writable.iter().chain(&guarded.writable).filter_map(|path| path.canonicalize().ok());
        let mut layout = Self { untrusted: untrusted.collect(), ..Self::default() };
        for path in sandbox.read.iter().map(|path| locate(folder, path)) {
            layout.grant(&path, Access::Read)?;
        }
        for path in &writable {
            layout.grant(path, Access::Write)?;
        }
        let granted: Vec<_> = layout.paths.keys().cloned().collect();
        for path in usual(sandbox).iter().map(PathBuf::as_path).chain([folder]) {
            match path.canonicalize().map(|real| layout.access(&real)) {
                Ok(None) => layout.grant(path, Access::Read)?,
                _ => find_links(path, &mut layout.links),
            }
        }
        let hidden = sandbox.hide.iter().map(|path| locate(folder, path));
        for path in hidden.chain(guarded.hidden.iter().cloned()).filter(|path| path.exists()) {
            layout.hide(&path)?;
        }
        for path in &guarded.folders {
            // Create a missing protected folder, since otherwise the program could create it and fill it.
            let nearest = path.ancestors().find_map(|above| above.canonicalize().ok());
            if nearest.is_some_and(|real| layout.access(&real) == Some(Access::Write)) {
                fs::create_dir_all(path).map_err(|error| unusable(path, &error))?;
            }
        }
        let mut seen = Vec::new();
        for path in guarded.read_only.iter().chain(guarded.folders.iter().filter(|path| path.exists())) {
            layout.protect(path, &mut seen)?;
        }
        if sandbox.own_sockets && !sandbox.unix_sockets {
            layout.launcher = launcher;
            for socket in layout.launcher.is_none().then(|| sockets::find(granted)).into_iter().flatten() {
                if matches!(layout.access(&socket), Some(Access::Read | Access::Write)) {
                    layout.paths.insert(socket, Access::Hidden);
                }
            }
        }
        if let Some(home) = std::env::home_dir().filter(|_| sandbox.toolchains) {
            find_links(&home, &mut layout.links);
            layout.home = home
                .canonicalize()
                .ok()
                .filter(|real| real.parent().is_some() && layout.access(real).is_none());
        }
        layout.mount_parents();
        Ok(layout)
    }

    /// The access to a canonical path. `None` if the path is not in the sandbox at all.
    pub(super) fn access(&self, real: &Path) -> Option<Access> {
        real.ancestors().find_map(|above| self.paths.get(above)).copied()
    }

    /// The first path at or below `real` whose access is `wanted`.
    pub(super) fn within(&self, real: &Path, wanted: impl Fn(Access) -> bool) -> Option<&Path> {
        let found = self.paths.iter().find(|(path, access)| path.starts_with(real) && wanted(**access));
        found.map(|(path, _)| path.as_path())
    }

    pub(super) fn trusts(&self, real: &Path) -> bool {
        !self.untrusted.iter().any(|folder| real.starts_with(folder))
    }

    fn grant(&mut self, path: &Path, access: Access) -> Result<(), String> {
        self.paths.insert(self.resolve(path)?, access);
        find_links(path, &mut self.links);
        Ok(())
    }

    fn hide(&mut self, path: &Path) -> Result<(), String> {
        let real = self.resolve(path)?;
        if let Some(granted) = self.within(&real, |access| access != Access::Hidden) {
            return Err(format!(
                "it needs {}, but {} must be out of its reach; keep the store, and whatever else is \
                 hidden, in a folder of its own",
                granted.display(),
                real.display()
            ));
        }
        if matches!(self.access(&real), Some(Access::Read | Access::Write)) {
            self.paths.retain(|below, _| !below.starts_with(&real));
            self.paths.insert(real, Access::Hidden);
        }
        Ok(())
    }

    /// Makes `path` read-only, along with the targets of any links below it.
    fn protect(&mut self, path: &Path, seen: &mut Vec<PathBuf>) -> Result<(), String> {
        let real = self.resolve(path)?;
        if self.paths.get(&real) == Some(&Access::Write) {
            return Err(format!(
                "it may write {}, which holds policies, configuration or checkpoints; keep those in \
                 a folder of their own",
                real.display()
            ));
        }
        if self.access(&real) == Some(Access::Write) {
            self.paths.insert(real.clone(), Access::Read);
        }
        if seen.contains(&real) {
            return Ok(());
        }
        seen.push(real.clone());
        for entry in fs::read_dir(&real).into_iter().flatten().flatten() {
            // Hidden files are not loaded as policies.
            let is_loaded = !entry.file_name().as_encoded_bytes().starts_with(b".");
            let path = entry.path();
            match fs::read_link(&path) {
                Ok(target) if is_loaded => self.protect(&real.join(target), seen)?,
                _ if is_loaded && (path.is_dir() || self.paths.contains_key(&path)) => {
                    self.protect(&path, seen)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Makes the writable parents of protected paths mount points. A program cannot rename a mount point, so
    /// it cannot swap such a folder for another.
    fn mount_parents(&mut self) {
        let parents = self.paths.iter().filter(|(_, access)| **access != Access::Write);
        let parents = parents.flat_map(|(path, _)| path.ancestors().skip(1));
        let mounts: Vec<_> = parents
            .filter(|parent| self.access(parent) == Some(Access::Write))
            .map(|parent| (parent.to_owned(), Access::Write))
            .collect();
        self.paths.extend(mounts);
    }

    /// Canonicalises `path`. Fails if it goes through a link that a sandboxed program could replace.
    fn resolve(&self, path: &Path) -> Result<PathBuf, String> {
        let mut links = Links::new();
        find_links(path, &mut links);
        match links.keys().find(|link| !self.trusts(link)) {
            Some(link) => Err(format!(
                "{} is a link that a sandboxed tool could replace; name the real path instead",
                link.display()
            )),
            None => path.canonicalize().map_err(|error| unusable(path, &error)),
        }
    }
}

fn unusable(path: &Path, error: &std::io::Error) -> String {
    format!("{} cannot be used ({error}); create it, or correct its name", path.display())
}

/// Resolves a path from a sandbox's settings: `~` is the home folder, and a relative path starts at `folder`.
pub(super) fn locate(folder: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}

/// The paths that are readable by default, where they exist.
fn usual(sandbox: &Sandbox) -> Vec<PathBuf> {
    let mut paths: Vec<_> = SYSTEM.split(' ').map(PathBuf::from).collect();
    // `/etc/resolv.conf` is often a link into `/run`, which is not otherwise readable.
    paths.extend(sandbox.network.then(|| "/etc/resolv.conf".into()));
    for (variable, usual, parts) in TOOLCHAINS.iter().filter(|_| sandbox.toolchains) {
        let moved = variable.and_then(std::env::var_os).map(PathBuf::from).filter(|root| root.is_absolute());
        let root = moved.or_else(|| Some(std::env::home_dir()?.join(usual)));
        paths.extend(root.iter().flat_map(|root| parts.iter().map(|part| root.join(part))));
    }
    paths
}

/// Adds every symbolic link that opening `path` would follow.
fn find_links(path: &Path, links: &mut Links) {
    // Drop a trailing `/` or `/.`, which would make `read_link` follow the link instead of reading it.
    let path: PathBuf = path.components().collect();
    for step in path.ancestors() {
        if let (Ok(target), Some(Ok(parent)), Some(name)) =
            (fs::read_link(step), step.parent().map(Path::canonicalize), step.file_name())
            && links.insert(parent.join(name), target.clone()).is_none()
        {
            find_links(&parent.join(target), links);
        }
    }
}
