//! Moving a SQLite store to PostgreSQL, row for row.

use rusqlite::types::Value;

use super::{Bind, Store, Tx, params};
use crate::contract::{Error, Result};

const ROWS_PER_INSERT: usize = 200;
/// A trigger that makes the old store refuse new records, even from running processes. Two live stores with
/// one history could each pay the same invoice.
const SEAL: &str = "CREATE TRIGGER IF NOT EXISTS moved BEFORE INSERT ON records
                    BEGIN SELECT RAISE(ABORT, 'it has moved to PostgreSQL; point `store.url` there'); END";

impl Store {
    /// Copies this store into `target`, which must be unused, and seals this store against new records.
    /// Returns the number of records. If it fails part of the way through, it can be run again.
    pub(crate) fn move_to(&self, target: &Self) -> Result<u64> {
        let require_unused = |tx: &Tx<'_>| match tx.head()?.tree.size() {
            0 => Ok(()),
            _ => Err(Error::failed("the new store already has a log; choose an unused database or schema")),
        };
        target.read(require_unused)?;
        self.write(|tx| {
            if let Some(id) = tx.running_among(&tx.unsettled_calls()?)?.first() {
                return Err(Error::failed(format!("{id} is still running; stop the agents first")));
            }
            tx.define(SEAL)
        })?;
        self.read(|from| {
            target.write(|to| {
                require_unused(to)?;
                from.tables()?.iter().try_for_each(|table| copy(table, from, to))?;
                Ok(to.head()?.tree.size())
            })
        })
    }
}

fn copy(table: &str, from: &Tx<'_>, to: &Tx<'_>) -> Result<()> {
    let columns: Vec<String> =
        from.all("SELECT name FROM pragma_table_info(?1)", params![table], |row| row.get(0))?;
    let width = columns.len();
    let columns = columns.join(", ");
    let insert = |cells: &mut Vec<Value>| {
        let places: Vec<_> = (1..=cells.len()).map(|place| format!("?{place}")).collect();
        let rows: Vec<_> = places.chunks(width).map(|row| format!("({})", row.join(", "))).collect();
        if !rows.is_empty() {
            let values: Vec<_> = cells.iter().map(|cell| cell as &dyn Bind).collect();
            to.execute(&format!("INSERT INTO {table} ({columns}) VALUES {}", rows.join(", ")), &values)?;
        }
        cells.clear();
        Ok::<_, Error>(())
    };
    to.execute(&format!("DELETE FROM {table}"), &[])?;
    let mut cells = Vec::new();
    from.scan(&format!("SELECT {columns} FROM {table}"), &[], |row| {
        for column in 0..width {
            cells.push(row.get(column)?);
        }
        if cells.len() >= width * ROWS_PER_INSERT {
            insert(&mut cells)?;
        }
        Ok(true)
    })?;
    insert(&mut cells)
}
