//! Creating the files of a new project, without overwriting any.

use std::fs;
use std::path::{Path, PathBuf};

use crate::contract::{Error, Result};

pub(super) fn refuse_taken(paths: &[PathBuf]) -> Result<()> {
    let Some(taken) = paths.iter().find(|path| path.symlink_metadata().is_ok()) else { return Ok(()) };
    Err(Error::usage(format!(
        "{} exists, and `init` overwrites nothing; choose another folder",
        taken.display()
    )))
}

pub(super) fn make_parent(path: &Path) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
