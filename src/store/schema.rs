//! The tables, and the steps that bring an older store up to date.

use super::handle::{Access, damaged};
use super::{Store, Tx, params, random};
use crate::audit::Hash;
use crate::contract::{Error, Result};

/// Step `n` turns version `n` into `n + 1`. A released step is never edited.
const MIGRATIONS: &[&str] = &[include_str!("schema/1.sql")];

/// Brings the store up to date, and returns its secret.
pub(super) fn migrate(store: &Store) -> Result<[u8; 32]> {
    if store.read(version)? < MIGRATIONS.len() {
        store.transact(Access::Create, |tx| {
            // Read again: another process may have got here first.
            let from = version(tx)?;
            for step in MIGRATIONS.iter().skip(from) {
                tx.define(step)?;
            }
            if from == 0 {
                tx.set_meta("secret", &hex::encode(random::<32>()?))?;
                let empty = params![Hash::default(), Vec::<u8>::new()];
                tx.execute("INSERT INTO head (id, size, last, edge) VALUES (0, 0, ?1, ?2)", empty)?;
            }
            tx.set_meta("version", &MIGRATIONS.len().to_string())
        })?;
    }
    secret(store)
}

pub(super) fn secret(store: &Store) -> Result<[u8; 32]> {
    let mut secret = [0; 32];
    let stored = store.read(|tx| tx.meta("secret"))?.unwrap_or_default();
    hex::decode_to_slice(stored, &mut secret).map_err(damaged)?;
    Ok(secret)
}

pub(super) fn version(tx: &Tx<'_>) -> Result<usize> {
    let tables = tx.tables()?;
    if tables.is_empty() {
        return Ok(0);
    }
    if !tables.iter().any(|name| name == "seamgate_meta") {
        return Err(Error::failed("it is some other program's database; choose a new file or schema"));
    }
    let version: usize = tx.meta("version")?.unwrap_or_default().parse().map_err(damaged)?;
    if version > MIGRATIONS.len() {
        let known = MIGRATIONS.len();
        return Err(Error::failed(format!(
            "its format is version {version}, and this seamgate reads up to {known}; upgrade seamgate"
        )));
    }
    Ok(version)
}

impl Tx<'_> {
    /// The version of the store's tables, and the one that this build migrates them to.
    pub(crate) fn versions(&self) -> Result<(usize, usize)> {
        Ok((version(self)?, MIGRATIONS.len()))
    }

    pub(crate) fn meta(&self, name: &str) -> Result<Option<String>> {
        self.first("SELECT value FROM seamgate_meta WHERE name = ?1", params![name], |row| row.get(0))
    }

    pub(crate) fn set_meta(&self, name: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO seamgate_meta (name, value) VALUES (?1, ?2)
                   ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        self.execute(sql, params![name, value]).map(drop)
    }
}
