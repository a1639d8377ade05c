//! Which paths a sandboxed program may read and write, whichever backend enforces that.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Sandbox, sockets};
use crate::gate::Guarded;

const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /nix/store /sys/devices/system/cpu";
/// A variable that moves a toolchain, its usual place in the home folder, and the parts to show.
/// Not the whole of `.cargo`, which holds the tokens of registries.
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

/// Real paths, parents first. Each holds for all below it, down to the next.
#[derive(Default)]
pub(super) struct Layout {
    pub paths: BTreeMap<PathBuf, Access>,
    /// The symbolic links on the way to those, with what each says.
    pub links: Links,
    /// What this or any other sandboxed tool may write, and so what cannot be trusted.
    pub untrusted: Vec<PathBuf>,
    /// The real home folder, if an empty one that can be written takes its place.
    pub home: Option<PathBuf>,
    /// The binary that starts the program, if that is how the machine's sockets are kept from it.
    pub launcher: Option<PathBuf>,
}

type Links = BTreeMap<PathBuf, PathBuf>;

impl Layout {
    pub(super) fn new(
        sandbox: &Sandbox,
        folder: &Path,
        guarded: &Guarded,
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
            // If it were left missing, the program could make it and fill it.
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
        layout.pin_parents();
        Ok(layout)
    }

    /// `None` for what is outside the sandbox altogether.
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

    /// Makes `path` read-only, and whatever the links below it lead to.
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

    /// A folder that is a mount point cannot be renamed, and another put in its place.
    fn pin_parents(&mut self) {
        let parents = self.paths.iter().filter(|(_, access)| **access != Access::Write);
        let parents = parents.flat_map(|(path, _)| path.ancestors().skip(1));
        let pins: Vec<_> = parents
            .filter(|parent| self.access(parent) == Some(Access::Write))
            .map(|parent| (parent.to_owned(), Access::Write))
            .collect();
        self.paths.extend(pins);
    }

    /// The real path, unless a sandboxed program could choose where it leads.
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

/// `path` as a sandbox's settings mean it.
pub(super) fn locate(folder: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}

/// What is readable without being named, where it exists.
fn usual(sandbox: &Sandbox) -> Vec<PathBuf> {
    let mut paths: Vec<_> = SYSTEM.split(' ').map(PathBuf::from).collect();
    // It is often a link into `/run`.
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
    // Without a final `/` or `/.`, which would have a link followed rather than read.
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
