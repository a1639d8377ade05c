//! Where a store is.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Clone)]
pub(crate) enum Location {
    Memory,
    File(PathBuf),
    Postgres(Box<PostgresStore>),
}

impl Location {
    /// The local file that agents must not reach. The files beside it are protected too.
    pub(crate) fn local_file(&self) -> Option<&Path> {
        match self {
            Self::Memory => None,
            Self::File(path) => Some(path),
            Self::Postgres(settings) => Some(&settings.key_file),
        }
    }
}

/// A store in PostgreSQL, which processes on many machines can share.
#[derive(Clone)]
#[must_use]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub struct PostgresStore {
    pub(crate) url: String,
    pub(crate) schema: String,
    pub(crate) key_file: PathBuf,
    pub(crate) connections: usize,
    pub(crate) lease: Duration,
    pub(crate) timeout: Duration,
}

impl PostgresStore {
    /// `url` is like `postgres://user:password@host/database`.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            schema: "seamgate".into(),
            key_file: ".seamgate/audit.key".into(),
            connections: 8,
            lease: Duration::from_secs(15),
            timeout: Duration::from_secs(30),
        }
    }

    /// Sets the schema, each of which is a store and a log of its own. The default is `seamgate`.
    pub fn schema(self, schema: impl Into<String>) -> Self {
        Self { schema: schema.into(), ..self }
    }

    /// Sets the file of the log's signing key. The default is `.seamgate/audit.key`.
    pub fn key_file(self, path: impl Into<PathBuf>) -> Self {
        Self { key_file: path.into(), ..self }
    }

    /// Sets how many connections may read at once. The default is 8. Half of them are kept for the short
    /// reads that calls need. Two more are for writing.
    pub fn connections(self, connections: usize) -> Self {
        Self { connections: connections.max(1), ..self }
    }

    /// Sets how long after its last sign of life a process is taken for dead. The default is 15 seconds.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Sets how long to wait for the database, or for the log's lock. The default is 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

// Neither shows the URL, which may hold a password.

impl fmt::Debug for PostgresStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("PostgresStore").field("schema", &self.schema).finish_non_exhaustive()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => formatter.write_str("in memory"),
            Self::File(path) => write!(formatter, "at {}", path.display()),
            Self::Postgres(settings) => write!(formatter, "in the PostgreSQL schema {}", settings.schema),
        }
    }
}

/// Adds a `.gitignore` to a `.seamgate` folder, so that `git add .` does not commit the log and its signing
/// key. Any other folder is left to the user.
pub(crate) fn keep_out_of_git(path: &Path) {
    let ignore = path.with_file_name(".gitignore");
    if path.parent().is_some_and(|folder| folder.ends_with(".seamgate")) && !ignore.exists() {
        let _ = std::fs::write(ignore, "*\n");
    }
}
