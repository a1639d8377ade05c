//! Prepares a program's whole input before the program starts.
//!
//! If the input were written while the program ran, and this process died, the program would read
//! the part that was written as if it were all, and might act on it.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;

/// Returns a descriptor that already holds all of `input`, so it can be read even if this process dies.
pub(super) fn prefilled(input: &str) -> io::Result<OwnedFd> {
    // A pipe is preferred, since some runtimes, such as Python's asyncio, cannot poll a file.
    let (reader, mut writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&writer, true)?;
    match writer.write_all(input.as_bytes()) {
        Ok(()) => Ok(reader.into()),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => unnamed_file(input).map(Into::into),
        Err(error) => Err(error),
    }
}

/// Writes `input` to a memfd, so that arguments never reach a disk. It is sealed, so that a sandboxed program
/// cannot grow it.
#[cfg(target_os = "linux")]
fn unnamed_file(input: &str) -> io::Result<File> {
    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

    let Ok(memory) = memfd_create("seamgate-input", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING) else {
        return fill(tempfile::tempfile()?, input);
    };
    let file = fill(memory.into(), input)?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}

#[cfg(not(target_os = "linux"))]
fn unnamed_file(input: &str) -> io::Result<File> {
    fill(tempfile::tempfile()?, input)
}

fn fill(mut file: File, input: &str) -> io::Result<File> {
    file.write_all(input.as_bytes())?;
    file.rewind()?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileTypeExt;

    use super::*;

    #[test]
    fn all_of_the_input_is_there_with_nobody_left_to_write_it() {
        for (bytes, is_pipe) in [(0, true), (4000, true), (4 << 20, false)] {
            let input = "x".repeat(bytes);
            let mut file = File::from(prefilled(&input).unwrap());
            assert_eq!(file.metadata().unwrap().file_type().is_fifo(), is_pipe);
            assert!(io::read_to_string(&file).unwrap() == input);
            assert!(file.write_all(b"more").is_err() || cfg!(not(target_os = "linux")));
        }
    }
}
