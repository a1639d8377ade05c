//! Moving a log to another store, with its signing key.

use std::io::ErrorKind;
use std::path::Path;

use super::files::{cannot, private_folder};
use super::{VerifyOptions, verify_store};
use crate::contract::{Error, Result};
use crate::regular_file;
use crate::store::{Location, Store};

/// Moves the store, verifying the log before and after. Returns the number of records.
pub(crate) fn move_store(from: &Store, to: &Location) -> Result<u64> {
    require_verified(from, "the old store")?;
    let target = Store::at(to)?;
    if let Some((old, new)) = from.key_path().filter(|key| key.exists()).zip(target.key_path()) {
        copy_key(&old, &new)?;
    }
    from.move_to(&target)?;
    require_verified(&Store::at(to)?, "the new store")
}

fn require_verified(store: &Store, name: &str) -> Result<u64> {
    let report = verify_store(store, &VerifyOptions::default())?;
    report
        .damage
        .map_or(Ok(report.records), |damage| Err(Error::failed(format!("{name} does not verify: {damage}"))))
}

fn copy_key(old: &Path, new: &Path) -> Result<()> {
    let read = |path| regular_file::check(path).and_then(|()| std::fs::read(path));
    let key = read(old).map_err(cannot("read", old))?;
    match read(new) {
        Ok(there) if there == key => Ok(()),
        Ok(_) => Err(Error::failed(format!(
            "{} holds another key; move it away, or set `store.key_file`",
            new.display()
        ))),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let folder = new.parent().map_or(Ok(()), private_folder);
            // A copy keeps the file's mode, which is for its owner alone.
            folder.and_then(|()| std::fs::copy(old, new)).map(drop).map_err(cannot("write", new))
        }
        Err(error) => Err(cannot("read", new)(error)),
    }
}
