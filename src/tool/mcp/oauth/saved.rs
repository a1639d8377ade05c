//! The file that keeps a login. Only its owner can read it.

use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{AccessToken, Registration};
use crate::contract::json;
use crate::contract::limits::JWKS_BYTES;
use crate::regular_file;
use crate::tool::task;

pub(super) struct LoginFile(pub PathBuf);

#[derive(Serialize, Deserialize)]
pub(super) struct SavedLogin {
    /// The MCP server's URL. The tokens are never sent to any other server.
    pub resource: String,
    pub registration: Registration,
    pub access: AccessToken,
    pub refresh_token: Option<String>,
}

impl LoginFile {
    fn folder(&self) -> &Path {
        self.0.parent().unwrap_or(Path::new("."))
    }

    fn failure(&self, verb: &str, cause: impl std::fmt::Display) -> String {
        format!("cannot {verb} {}: {cause}", self.0.display())
    }

    pub(super) fn make_folder(&self) -> Result<(), String> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(self.folder());
        made.map_err(|error| self.failure("make the folder of", error))
    }

    /// Locks the login against other processes, until the returned file is dropped.
    pub(super) async fn lock(&self) -> Result<File, String> {
        self.make_folder()?;
        let path = self.0.with_extension("lock");
        let lock = move || File::create(path).and_then(|file| file.lock().map(|()| file));
        task::blocking(lock)
            .await
            .map_err(|error| error.message)?
            .map_err(|error| self.failure("lock", error))
    }

    pub(super) fn read(&self) -> Result<Option<SavedLogin>, String> {
        match regular_file::open(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.failure("read", error)),
            // The parser's message could quote a token.
            Ok(file) => serde_json::from_reader(io::BufReader::new(file.take(4 * JWKS_BYTES as u64)))
                .map_err(|_| self.failure("read", "it is damaged")),
        }
    }

    pub(super) fn write(&self, login: &SavedLogin) -> Result<(), String> {
        regular_file::replace(&self.0, &json::text(login)).map_err(|error| self.failure("write", error))
    }
}
