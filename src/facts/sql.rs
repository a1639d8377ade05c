//! What a piece of SQL would do.

use std::ops::ControlFlow;

use schemars::JsonSchema;
use serde::Serialize;
use sqlparser::ast::{Query, Select, Statement, Visit, Visitor};
use sqlparser::dialect::{MsSqlDialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::Parser;

use crate::contract::stack::on_deep_stack;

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
    read_only: bool,
    statements: Vec<StatementFacts>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct StatementFacts {
    /// The first keyword, in lower case.
    kind: String,
    read_only: bool,
}

pub(super) fn facts(dialect: Dialect, sql: Option<&str>) -> SqlFacts {
    let Some(sql) = sql.filter(|sql| sql.len() <= MAX_BYTES) else {
        return SqlFacts::default();
    };
    // A chain like `1+1+…` nests once per operator, and the parser's tree is dropped recursively.
    on_deep_stack(|| parse(dialect, sql)).flatten().unwrap_or_default()
}

fn parse(dialect: Dialect, sql: &str) -> Option<SqlFacts> {
    let statements = match dialect {
        Dialect::Postgres => Parser::parse_sql(&PostgreSqlDialect {}, sql),
        Dialect::MySql => Parser::parse_sql(&MySqlDialect {}, sql),
        Dialect::Sqlite => Parser::parse_sql(&SQLiteDialect {}, sql),
        Dialect::TSql => Parser::parse_sql(&MsSqlDialect {}, sql),
    };
    let describe = |statement: &Statement| StatementFacts {
        kind: statement
            .to_string()
            .chars()
            .skip_while(|c| *c == '(')
            .take_while(char::is_ascii_alphabetic)
            .collect::<String>()
            .to_lowercase(),
        read_only: statement.visit(&mut FindWrite).is_continue(),
    };
    let statements: Vec<_> = statements.ok()?.iter().map(describe).collect();
    let read_only = !statements.is_empty() && statements.iter().all(|statement| statement.read_only);
    Some(SqlFacts { parsed: true, read_only, statements })
}

/// Stops at anything but a plain query, however deeply it is nested.
struct FindWrite;

fn stop_if(writes: bool) -> ControlFlow<()> {
    if writes { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

impl Visitor for FindWrite {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<()> {
        stop_if(!matches!(statement, Statement::Query(_) | Statement::Explain { .. }))
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        stop_if(!query.locks.is_empty())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        stop_if(select.into.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_are_found_wherever_they_hide() {
        for (sql, read_only) in [
            ("SELECT id FROM t WHERE tags = 'x;y';", true),
            ("SELECT 'DELETE FROM t' -- DROP", true),
            ("/* tidy */ DELETE FROM t", false),
            ("WITH d AS (DELETE FROM t RETURNING id) SELECT * FROM d", false),
            ("SELECT 1; DROP TABLE t", false),
            ("SELECT * INTO t2 FROM t", false),
            ("EXPLAIN ANALYZE DELETE FROM t", false),
            ("SELEKT", false),
            ("", false),
        ] {
            assert_eq!(facts(Dialect::Postgres, Some(sql)).read_only, read_only, "{sql}");
        }
    }

    #[test]
    fn a_long_chain_of_operators_does_not_overflow_the_stack() {
        assert!(facts(Dialect::Sqlite, Some(&format!("SELECT 1{}", "+1".repeat(50_000)))).parsed);
    }
}
