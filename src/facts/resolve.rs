//! Resolves the links and the `..` components in a path.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

const MAX_LINKS: usize = 40;

/// Resolves the symbolic links in `absolute`, whether or not the file exists yet. The flag is false if the
/// result is uncertain, as when the links form a loop.
pub(super) fn resolve(absolute: &Path, follow_last: bool) -> (PathBuf, bool) {
    let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let mut left = parts(absolute);
    let mut path = PathBuf::new();
    let mut links = 0;
    while let Some(part) = left.pop() {
        if part == ".." {
            path.pop();
        } else if part != "." {
            path.push(part);
            // Links under `/proc` and `/dev/fd` differ by process, so they would lead elsewhere for the tool.
            let private = path.starts_with("/proc") || path.starts_with("/dev/fd");
            if !private
                && (follow_last || !left.is_empty())
                && let Ok(target) = path.read_link()
            {
                links += 1;
                if links > MAX_LINKS {
                    return (path, false);
                }
                path.pop();
                left.extend(parts(&target));
            }
            if private && left.iter().any(|part| part == "..") {
                return (path, false);
            }
        }
    }
    (path, true)
}

/// Removes `.` and `..` components without looking at the disk.
pub(super) fn normalise_lexically(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::ParentDir => drop(tidy.pop()),
            Component::CurDir => {}
            other => tidy.push(other),
        }
        tidy
    })
}
