//! From the text between two semicolons to the facts of its statements.

use sqlparser::ast::{SetExpr, Statement};
use sqlparser::dialect::{MsSqlDialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::scan::{MAX_STATEMENTS, Piece};
use super::words::{self, is};
use super::{Dialect, Effect, StatementFacts, functions, pragma, walk};
use crate::contract::text::clipped;

const EXCERPT_CHARS: usize = 80;
/// The number of these operators is limited, because for each one the parser copies everything to its left.
const MAX_COPYING_OPERATORS: usize = 200;

pub(super) fn excerpt(sql: &str) -> String {
    clipped(&sql.split_whitespace().take(EXCERPT_CHARS).collect::<Vec<_>>().join(" "), EXCERPT_CHARS)
}

pub(super) fn describe(dialect: Dialect, piece: &Piece<'_>) -> Result<Vec<StatementFacts>, String> {
    let grammar: &dyn sqlparser::dialect::Dialect = match dialect {
        Dialect::Postgres => &PostgreSqlDialect {},
        Dialect::MySql => &MySqlDialect {},
        Dialect::Sqlite => &SQLiteDialect {},
        Dialect::TSql => &MsSqlDialect {},
    };
    let mut tokens = Tokenizer::new(grammar, &piece.plain).tokenize().map_err(|error| error.message)?;
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    if tokens.iter().filter(|token| is(token, "div glob match regexp")).count() > MAX_COPYING_OPERATORS {
        return Err(format!("it has more than {MAX_COPYING_OPERATORS} of DIV, GLOB, MATCH and REGEXP"));
    }
    if let (Dialect::Sqlite, [first, rest @ ..]) = (dialect, tokens.as_slice())
        && is(first, "pragma")
    {
        let mut facts = StatementFacts { kind: "pragma".into(), ..StatementFacts::default() };
        facts.read_only = pragma::only_reads(rest).ok_or("it is not a pragma with at most one value")?;
        facts.effects.extend((!facts.read_only).then_some(Effect::Other));
        (facts.text, facts.reach.tables_known) = (excerpt(piece.written), facts.read_only);
        return Ok(vec![facts]);
    }
    let tokens = words::rewrite_unsupported(dialect, tokens);
    let mut parser = Parser::new(grammar).with_recursion_limit(100).with_tokens(tokens.clone());
    let mut found = Vec::new();
    // Only in T-SQL may one statement follow another with no semicolon.
    while parser.index() < tokens.len()
        && (found.is_empty() || dialect == Dialect::TSql && found.len() < MAX_STATEMENTS)
    {
        let start = parser.index();
        let statement = parser.parse_statement().map_err(explain)?;
        let own = tokens.get(start..parser.index().min(tokens.len())).unwrap_or_default();
        let whole = own.len() == tokens.len();
        let text = if whole { excerpt(piece.written) } else { excerpt(&statement.to_string()) };
        found.push(StatementFacts { text, ..facts_of(dialect, &statement, own) });
    }
    match tokens.get(parser.index()) {
        Some(extra) => Err(format!("{} was not expected", excerpt(&extra.to_string()))),
        None => Ok(found),
    }
}

fn explain(error: ParserError) -> String {
    match error {
        ParserError::RecursionLimitExceeded => "it is nested too deeply".into(),
        ParserError::ParserError(problem) | ParserError::TokenizerError(problem) => clipped(&problem, 200),
    }
}

fn facts_of(dialect: Dialect, statement: &Statement, tokens: &[Token]) -> StatementFacts {
    let only_plans = only_plans(statement);
    let mut facts = walk::facts(dialect, statement, words::sets_a_local(dialect, tokens));
    facts.kind = kind(statement, tokens);
    if only_plans {
        let planned = std::mem::take(&mut facts.reach.tables_written);
        facts.reach.tables_read.extend(planned);
        facts.reach.write_without_where = false;
        facts.effects.retain(|effect| *effect == Effect::Other);
    }
    // The parser skips whatever follows a `SHOW` that it does not know, calls and subqueries included.
    if matches!(statement, Statement::ShowVariable { .. }) && tokens.contains(&Token::LParen) {
        facts.effects.insert(Effect::Other);
        facts.reach.tables_known = false;
    }
    words::inspect(dialect, tokens, only_plans, &mut facts);
    let unknown = facts.reach.functions.iter().filter(|name| !functions::is_harmless(dialect, name));
    facts.reach.unknown_functions = unknown.cloned().collect();
    facts.read_only = facts.effects.is_empty() && facts.reach.unknown_functions.is_empty();
    facts
}

/// Whether it is an `EXPLAIN` that does not run what it explains.
fn only_plans(statement: &Statement) -> bool {
    let Statement::Explain { analyze, options, .. } = statement else { return false };
    let runs = options.iter().flatten().any(|option| {
        let off = option.arg.as_ref().is_some_and(|value| super::listed("false off 0", &value.to_string()));
        !off && !super::listed(
            "verbose costs settings generic_plan buffers timing summary memory format",
            &option.name.value,
        )
    });
    !analyze && !runs
}

fn kind(statement: &Statement, tokens: &[Token]) -> String {
    if let Statement::Query(query) = statement {
        return match &*query.body {
            SetExpr::Insert(_) => "insert",
            SetExpr::Update(_) => "update",
            SetExpr::Delete(_) => "delete",
            SetExpr::Merge(_) => "merge",
            _ => "select",
        }
        .into();
    }
    tokens.first().map(|first| first.to_string().to_lowercase()).unwrap_or_default()
}
