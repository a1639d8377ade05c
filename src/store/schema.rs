//! The tables, and the steps that bring an older store up to date.

use super::handle::{Access, Database, damaged};
use super::{Store, Tx, files, params, random};
use crate::audit::Hash;
use crate::contract::{Error, Result};
use crate::ledger::Pseudonyms;

/// Step `n` turns version `n` into `n + 1`. A released step is never edited.
const MIGRATIONS: &[&str] = &[include_str!("schema/1.sql"), include_str!("schema/2.sql")];
/// The name under which a digest of the secret is kept. A secret with one bit wrong would otherwise
/// work, and find none of the business keys.
const STORE_ID: &str = "store_id";

/// Brings the store up to date, and returns its pseudonyms.
///
/// All the steps are one transaction under the lock. So a kill leaves the old version whole, and of
/// several nodes that start at once, one migrates while the others wait.
pub(super) fn migrate(store: &Store) -> Result<Pseudonyms> {
    let expected = expected_id(store)?;
    let found = store.read(version)?;
    if found == 0 && expected.is_some() {
        return Err(lost(store, "its tables are gone"));
    }
    if found < MIGRATIONS.len() {
        store.transact(Access::Create, |driver| {
            let tx = Tx::new(driver, store);
            // Read again: another process may have got here first.
            let from = version(&tx)?;
            for step in MIGRATIONS.iter().skip(from) {
                tx.define(step)?;
            }
            if from == 0 {
                tx.set_meta("secret", &hex::encode(random::<32>()?))?;
                let empty = params![Hash::default(), Vec::<u8>::new()];
                tx.execute("INSERT INTO head (id, size, last, edge) VALUES (0, 0, ?1, ?2)", empty)?;
            }
            if from < 2 {
                tx.set_meta(STORE_ID, &id_of(&pseudonyms_of(&tx.meta("secret")?.unwrap_or_default())?))?;
            }
            tx.set_meta("version", &MIGRATIONS.len().to_string())
        })?;
    }
    let pseudonyms = checked_pseudonyms(store, MIGRATIONS.len(), expected.as_deref())?;
    if let (None, Some(path)) = (expected, path_of(store)) {
        files::note_store_id(path, &id_of(&pseudonyms))?;
    }
    Ok(pseudonyms)
}

/// The pseudonyms of a store of any version that this build reads, or `None` if it has no tables yet.
pub(super) fn inspect(store: &Store) -> Result<Option<Pseudonyms>> {
    let expected = expected_id(store)?;
    match store.read(version)? {
        0 if expected.is_some() => Err(lost(store, "its tables are gone")),
        0 => Ok(None),
        version => checked_pseudonyms(store, version, expected.as_deref()).map(Some),
    }
}

fn checked_pseudonyms(store: &Store, version: usize, expected: Option<&str>) -> Result<Pseudonyms> {
    let (secret, stored_id) = store.read_once(|tx| Ok((tx.meta("secret")?, tx.meta(STORE_ID)?)))?;
    let pseudonyms = pseudonyms_of(&secret.unwrap_or_default())?;
    let id = id_of(&pseudonyms);
    if version >= 2 && stored_id.as_ref() != Some(&id) {
        return Err(damaged_secret());
    }
    match expected {
        Some(expected) if expected != id => Err(files::other_store(path_of(store).unwrap_or("".as_ref()))),
        _ => Ok(pseudonyms),
    }
}

pub(super) fn pseudonyms_of(secret: &str) -> Result<Pseudonyms> {
    let mut bytes = [0; 32];
    hex::decode_to_slice(secret, &mut bytes).map_err(|_| damaged_secret())?;
    Ok(Pseudonyms::new(bytes))
}

fn id_of(pseudonyms: &Pseudonyms) -> String {
    pseudonyms.keyed("store", &[])
}

fn path_of(store: &Store) -> Option<&std::path::Path> {
    match &store.database {
        Database::Sqlite(sqlite) => sqlite.path(),
        #[cfg(feature = "postgres")]
        Database::Postgres(_) => None,
    }
}

/// The id of the store that was last opened at this path.
fn expected_id(store: &Store) -> Result<Option<String>> {
    path_of(store).map_or(Ok(None), files::noted_store_id)
}

fn lost(store: &Store, problem: &str) -> Error {
    files::lost(path_of(store).unwrap_or("".as_ref()), problem)
}

fn damaged_secret() -> Error {
    Error::outage(
        "its secret is damaged, so business keys and budgets would be forgotten; restore it from a backup",
    )
}

fn version(tx: &Tx<'_>) -> Result<usize> {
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
        self.defer(sql, params![name, value])
    }
}
