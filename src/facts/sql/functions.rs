//! The built-in functions that change nothing. Any other function could do anything.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::{Dialect, pragma};

type Names = LazyLock<HashSet<&'static str>>;

macro_rules! names {
    ($($file:literal),*) => {
        LazyLock::new(|| {
            let files = [$(include_str!(concat!("functions/", $file, ".txt"))),*];
            files.into_iter().flat_map(str::split_whitespace).collect()
        })
    };
}

static POSTGRES: Names = names!("common", "postgres");
static MYSQL: Names = names!("common", "mysql");
static SQLITE: Names = names!("common", "sqlite");
static TSQL: Names = names!("common", "tsql");
static ATTRIBUTES: Names = names!("postgres_attributes");

pub(super) fn is_harmless(dialect: Dialect, name: &str) -> bool {
    match dialect {
        Dialect::Postgres => POSTGRES.contains(name.strip_prefix("pg_catalog.").unwrap_or(name)),
        Dialect::MySql => MYSQL.contains(name),
        Dialect::Sqlite => {
            SQLITE.contains(name) || name.strip_prefix("pragma_").is_some_and(pragma::is_a_report)
        }
        Dialect::TSql => TSQL.contains(name),
    }
}

/// PostgreSQL takes `x.f` for `f(x)`, so these volatile functions of one argument are not columns.
pub(super) fn is_called_as_attribute(name: &str) -> bool {
    ATTRIBUTES.contains(name)
}
