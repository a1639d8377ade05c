//! What a piece of SQL would do.

mod functions;
mod pragma;
mod scan;
mod statement;
mod walk;
mod words;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use crate::contract::stack::on_stack_for;

/// Longer SQL is not parsed, and so is not read-only.
const MAX_BYTES: usize = 256 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Postgres,
    MySql,
    Sqlite,
    TSql,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub(super) struct SqlFacts {
    parsed: bool,
    /// Why it is not parsed, or empty.
    error: String,
    read_only: bool,
    #[serde(flatten)]
    reach: Reach,
    statements: Vec<StatementFacts>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
struct StatementFacts {
    /// What it is, in lower case, such as `select` or `drop`.
    kind: String,
    /// How it starts.
    text: String,
    read_only: bool,
    /// What it does besides reading and calling functions.
    effects: BTreeSet<Effect>,
    #[serde(flatten)]
    reach: Reach,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Effect {
    Write,
    Lock,
    Other,
}

/// What one statement touches, or all of them.
#[derive(Debug, Default, Serialize, JsonSchema)]
struct Reach {
    tables_read: BTreeSet<String>,
    tables_written: BTreeSet<String>,
    /// Whether those are all the tables that it names.
    tables_known: bool,
    functions: BTreeSet<String>,
    /// The functions that are not built-ins known to change nothing.
    unknown_functions: BTreeSet<String>,
    write_without_where: bool,
}

pub(super) fn facts(dialect: Dialect, sql: Option<&str>) -> SqlFacts {
    let statements = match sql {
        None => Err("it is missing, or is not text".into()),
        Some(sql) if sql.len() > MAX_BYTES => Err(format!("it is longer than {MAX_BYTES} bytes")),
        // A chain like `1+1+…` nests once per operator, and the parser's tree is dropped recursively, so the
        // stack must be large enough.
        Some(sql) => {
            on_stack_for(sql.len(), || parse(dialect, sql)).unwrap_or_else(|| Err("the parser failed".into()))
        }
    };
    statements.map_or_else(|error| SqlFacts { error, ..SqlFacts::default() }, sum)
}

fn parse(dialect: Dialect, sql: &str) -> Result<Vec<StatementFacts>, String> {
    let mut statements = Vec::new();
    for piece in scan::pieces(dialect, sql)? {
        let found = statement::describe(dialect, &piece).map_err(|problem| {
            format!("statement {} ({}): {problem}", statements.len() + 1, statement::excerpt(piece.written))
        })?;
        statements.extend(found);
    }
    if statements.is_empty() { Err("it has no statement".into()) } else { Ok(statements) }
}

fn sum(statements: Vec<StatementFacts>) -> SqlFacts {
    let each = || statements.iter().map(|statement| &statement.reach);
    let all = |names: fn(&Reach) -> &BTreeSet<String>| each().flat_map(names).cloned().collect();
    let reach = Reach {
        tables_read: all(|reach| &reach.tables_read),
        tables_written: all(|reach| &reach.tables_written),
        tables_known: each().all(|reach| reach.tables_known),
        functions: all(|reach| &reach.functions),
        unknown_functions: all(|reach| &reach.unknown_functions),
        write_without_where: each().any(|reach| reach.write_without_where),
    };
    let read_only = statements.iter().all(|statement| statement.read_only);
    SqlFacts { parsed: true, error: String::new(), read_only, reach, statements }
}

/// Whether `word`, in any case, is one of the words of `list`.
fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

impl Dialect {
    /// Folds the case of one part of a name as the server would. MySQL's names keep their case, since two
    /// tables may differ only in that.
    fn fold(self, part: &str, quoted: bool) -> String {
        let keeps_case = self == Self::MySql || self == Self::Postgres && quoted;
        let part = if keeps_case { part.into() } else { part.to_ascii_lowercase() };
        if part.contains(['.', '"']) { format!("\"{}\"", part.replace('"', "\"\"")) } else { part }
    }
}
