//! Opening files inside one folder, and nowhere else.
//!
//! A path is resolved and checked. The resolved path is then opened one component at a time without following
//! links, so a link that appears after the check causes an error rather than an escape.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, renameat, unlinkat};
use rustix::io::Errno;

use crate::contract::limits::FILE_BYTES;
use crate::facts::{PathFacts, Site, Workspace};
use crate::gate::ProtectedPaths;
use crate::store::new_id;

const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// A set of globs for files and folders. They match at any depth and ignore case, as in the coding control.
#[derive(Clone)]
pub(crate) struct Names {
    globs: GlobSet,
    exceptions: GlobSet,
    /// A regular expression for more exceptions.
    excepted: Option<Arc<regex::Regex>>,
}

impl Names {
    pub(crate) fn new(globs: &[&str], exceptions: &[&str]) -> Result<Self, String> {
        let compile = |globs: &[&str]| {
            let mut set = GlobSetBuilder::new();
            for glob in globs {
                let anywhere = format!("**/{}/**", glob.to_lowercase());
                set.add(GlobBuilder::new(&anywhere).literal_separator(true).build()?);
            }
            set.build()
        };
        let both = compile(globs)
            .and_then(|globs| Ok(Self { globs, exceptions: compile(exceptions)?, excepted: None }));
        both.map_err(|error| error.to_string())
    }

    pub(crate) fn except(self, expression: Option<&str>) -> Result<Self, String> {
        Ok(Self { excepted: expression.map(crate::contract::pattern::compile).transpose()?, ..self })
    }

    pub(super) fn cover(&self, path: impl AsRef<Path>) -> bool {
        let below = format!("{}/-", path.as_ref().display()).to_lowercase();
        let is_excepted =
            self.excepted.as_ref().is_some_and(|excepted| excepted.is_match(below.trim_end_matches("/-")));
        self.globs.is_match(&below) && !self.exceptions.is_match(&below) && !is_excepted
    }
}

/// What a [`ConfinedDir`] is made from. Nothing is read or compiled until a tool runs.
#[derive(Clone)]
pub(crate) struct Bounds {
    pub workspace: Workspace,
    /// Compiles two sets of names: the secret ones, and those that are protected from change.
    pub names: Arc<dyn Fn() -> Result<(Names, Names), String> + Send + Sync>,
}

impl Bounds {
    pub(crate) fn jail(&self) -> Result<ConfinedDir, String> {
        let (secret, protected) = (self.names)()?;
        let site = self.workspace.site(None);
        Ok(ConfinedDir {
            root: site.root.clone(),
            what: "the workspace",
            site,
            secret,
            protected,
            read_only: Vec::new(),
        })
    }
}

#[derive(Clone)]
pub(crate) struct ConfinedDir {
    /// The root folder's canonical path.
    pub root: PathBuf,
    what: &'static str,
    site: Site,
    pub(super) secret: Names,
    pub(super) protected: Names,
    read_only: Vec<PathBuf>,
}

impl ConfinedDir {
    pub(super) fn guarding(self, guarded: &ProtectedPaths) -> Self {
        let paths = guarded.read_only.iter().chain(&guarded.folders);
        Self { read_only: paths.filter_map(|path| path.canonicalize().ok()).collect(), ..self }
    }

    /// Applies the same rules to another folder. `root` must be canonical, and `what` names it in error
    /// messages.
    pub(crate) fn moved(&self, root: &Path, what: &'static str) -> Self {
        let mut jail = Self { root: root.into(), what, ..self.clone() };
        jail.site.folder = root.into();
        jail
    }

    fn examine(&self, path: &str) -> Result<(PathBuf, PathFacts), String> {
        let facts = self.site.examine(path);
        if !facts.known {
            return Err(format!("it is not clear which file {path} is; name it without `..` or links"));
        }
        let relative = Path::new(&facts.path).strip_prefix(&self.root).map(Path::to_owned);
        let relative = relative.map_err(|_| format!("{path} is outside {}", self.what))?;
        if facts.store || facts.names.iter().any(|name| self.secret.cover(name)) {
            return Err(format!("{path} may hold secrets; ask the user for what you need from it"));
        }
        Ok((relative, facts))
    }

    /// Resolves `path` relative to the root, and fails if it may not be read.
    pub(crate) fn readable(&self, path: &str) -> Result<PathBuf, String> {
        Ok(self.examine(path)?.0)
    }

    pub(super) fn writable(&self, path: &str) -> Result<PathBuf, String> {
        let (relative, facts) = self.examine(path)?;
        if facts.own
            || facts.names.iter().any(|name| self.protected.cover(name))
            || self.read_only.iter().any(|guarded| Path::new(&facts.path).starts_with(guarded))
        {
            return Err(format!("{path} governs this agent; ask the user to change it"));
        }
        Ok(relative)
    }

    /// Whether a path is secret or part of the store. It must be relative to the root, with no links in it.
    pub(super) fn hides(&self, relative: &Path) -> bool {
        self.secret.cover(relative) || self.site.is_store(&self.root.join(relative))
    }

    pub(super) fn open_folder(&self, relative: &Path, create: bool) -> io::Result<OwnedFd> {
        let flags = NO_LINK | OFlags::DIRECTORY;
        let mut folder = rustix::fs::open(&self.root, flags, Mode::empty())?;
        for part in relative {
            if create {
                // If the folder cannot be created, opening it reports the error.
                let _ = mkdirat(&folder, part, Mode::from_raw_mode(0o777));
            }
            folder = openat(&folder, part, flags, Mode::empty())?;
        }
        Ok(folder)
    }

    pub(super) fn text(&self, relative: &Path) -> io::Result<String> {
        let (folder, name) = split(relative)?;
        let file = open_file(&self.open_folder(folder, false)?, name, OFlags::RDONLY)?;
        let mut bytes = Vec::new();
        if file.metadata()?.len() > FILE_BYTES as u64
            || file.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes)? > FILE_BYTES
        {
            return Err(io::Error::other(format!("it is larger than {FILE_BYTES} bytes")));
        }
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        text.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text"))
    }

    /// Replaces a file atomically, and keeps its permissions.
    pub(super) fn replace(&self, relative: &Path, text: &str) -> io::Result<()> {
        let (folder, name) = split(relative)?;
        let folder = self.open_folder(folder, true)?;
        let permissions = match open_file(&folder, name, OFlags::WRONLY) {
            Ok(old) => Some(old.metadata()?.permissions()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let draft = format!(".{}.tmp", new_id("seamgate").map_err(io::Error::other)?);
        let flags = NO_LINK | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let mut file = File::from(openat(&folder, &draft, flags, Mode::from_raw_mode(0o666))?);
        let mut finish = || {
            permissions.clone().map_or(Ok(()), |permissions| file.set_permissions(permissions))?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            Ok(renameat(&folder, &draft, &folder, name)?)
        };
        finish().inspect_err(|_| {
            let _ = unlinkat(&folder, &draft, AtFlags::empty());
        })
    }
}

fn split(relative: &Path) -> io::Result<(&Path, &Path)> {
    relative.parent().zip(relative.file_name().map(Path::new)).ok_or_else(|| Errno::ISDIR.into())
}

/// Opens a regular file. `NONBLOCK` keeps this from hanging on a named pipe.
fn open_file(folder: &OwnedFd, name: &Path, access: OFlags) -> io::Result<File> {
    let file = File::from(openat(folder, name, NO_LINK | OFlags::NONBLOCK | access, Mode::empty())?);
    match file.metadata()? {
        metadata if metadata.is_file() => Ok(file),
        metadata if metadata.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_link_that_appears_after_the_check_is_not_followed() {
        let top = tempfile::tempdir().unwrap();
        let at = |name| top.path().join(name);
        for folder in ["work/src", "other"] {
            fs::create_dir_all(at(folder)).unwrap();
            fs::write(at(folder).join("a"), folder).unwrap();
        }
        let names = Arc::new(|| Ok((Names::new(&[], &[])?, Names::new(&[], &[])?)));
        let workspace = Workspace { root: at("work"), ..Workspace::default() };
        let jail = Bounds { workspace, names }.jail().unwrap();
        let checked = jail.writable("src/a").unwrap();
        assert_eq!(jail.text(&checked).unwrap(), "work/src");

        for (link, target) in [("work/src/a", "other/a"), ("work/src", "other")] {
            fs::rename(at(link), at(link).with_extension("old")).unwrap();
            std::os::unix::fs::symlink(at(target), at(link)).unwrap();
            assert!(jail.text(&checked).is_err() && jail.replace(&checked, "new").is_err());
        }
        assert_eq!(fs::read_to_string(at("other/a")).unwrap(), "other");
    }
}
