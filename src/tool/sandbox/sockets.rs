//! Finding the host's Unix sockets, so that a sandbox can hide them. A read-only mount does not stop a
//! program from connecting to one.

use std::collections::{BTreeSet, VecDeque};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

/// The most directory entries that the breadth-first search examines.
const ENTRIES_SEARCHED: usize = 200_000;

/// Finds the sockets that the kernel lists, and those below `folders`. The search is needed because the
/// kernel's list omits other network namespaces, such as a container's, and gives some paths as relative.
pub(super) fn find(folders: impl IntoIterator<Item = PathBuf>) -> BTreeSet<PathBuf> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let listed =
        table.lines().filter_map(|line| PathBuf::from(line.get(line.find(" /")? + 1..)?).canonicalize().ok());
    let mut found: BTreeSet<_> =
        listed.filter(|path| path.metadata().is_ok_and(|about| about.file_type().is_socket())).collect();

    let mut left = VecDeque::from_iter(folders);
    let mut entries_left = ENTRIES_SEARCHED;
    while let Some(folder) = left.pop_front().filter(|_| entries_left > 0) {
        for entry in folder.read_dir().into_iter().flatten().flatten().take(entries_left) {
            entries_left -= 1;
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => left.push_back(entry.path()),
                Ok(kind) if kind.is_socket() => drop(found.insert(entry.path())),
                _ => {}
            }
        }
    }
    found
}
