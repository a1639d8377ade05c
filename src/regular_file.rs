//! Loading and saving whole files. Only regular files are loaded, because a FIFO would block until someone
//! wrote to it, and a device may never end.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// These name a stream that the user has handed to this process, as `<(command)` does, or an empty one.
const STREAMS: [&str; 4] = ["/dev/fd", "/proc/self/fd", "/dev/stdin", "/dev/null"];

/// Opens `path` for reading, unless it is a FIFO, a socket or a device.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    if STREAMS.iter().any(|stream| path.starts_with(stream)) {
        return File::open(path);
    }
    // Merely opening a device can have effects, so it is looked at first.
    check(path)?;
    // If it has been replaced by a FIFO since, this does not wait for a writer.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    refuse_special(&file.metadata()?).map(|()| file)
}

/// Refuses a FIFO, a socket or a device, for a path that a library will open. Other errors are left for the
/// library to report.
pub(crate) fn check(path: &Path) -> io::Result<()> {
    path.metadata().map_or(Ok(()), |metadata| refuse_special(&metadata))
}

fn refuse_special(metadata: &Metadata) -> io::Result<()> {
    let what = match metadata.file_type() {
        kind if kind.is_fifo() => "a FIFO (named pipe)",
        kind if kind.is_socket() => "a socket",
        kind if kind.is_char_device() || kind.is_block_device() => "a device",
        _ => return Ok(()),
    };
    Err(io::Error::other(format!("it is {what}; put a regular file in its place")))
}

/// Replaces a file atomically, following any symbolic link. A new file is accessible only to its owner, and
/// an existing file keeps its permissions.
pub(crate) fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    if let Ok(old) = path.metadata() {
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(&path).map(drop).map_err(io::Error::from)
}
