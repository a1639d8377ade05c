//! Checks on a statement's tokens, for what the parser's tree does not show.

use sqlparser::tokenizer::Token;

use super::{Dialect, Effect, StatementFacts, functions, listed};

/// Each of these keywords starts a statement in T-SQL, even where the parser would take it for an alias.
const TSQL_COMMANDS: &str = "alter backup begin break bulk checkpoint close commit continue create dbcc \
    deallocate deny drop dump exec execute go goto grant kill load open print raiserror readtext \
    reconfigure restore return revert revoke rollback save setuser shutdown updatetext use waitfor while writetext";
const TSQL_WRITES: &str = "delete insert truncate update";
const TSQL_LOCKS: &str = "holdlock repeatableread serializable tablock tablockx updlock xlock";

/// Whether `token` is one of `words`, with no quotes.
pub(super) fn is(token: &Token, words: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && listed(words, &word.value))
}

/// Whether it is T-SQL's `DECLARE @x`, `SET @x` or `SET NOCOUNT`, which touch no data.
pub(super) fn sets_a_local(dialect: Dialect, tokens: &[Token]) -> bool {
    let (Dialect::TSql, [first, second, ..]) = (dialect, tokens) else { return false };
    is(first, "declare set") && (second.to_string().starts_with('@') || is(second, "nocount"))
}

/// Rewrites syntax that the parser does not support into supported syntax with the same effects.
pub(super) fn rewrite_unsupported(dialect: Dialect, tokens: Vec<Token>) -> Vec<Token> {
    let words = |text: &'static str| text.split(' ').map(Token::make_keyword);
    let mut out = Vec::new();
    let mut rest = tokens.as_slice();
    loop {
        let starts_query = out.last().is_none_or(|last| *last == Token::LParen);
        rest = match (dialect, rest) {
            (_, []) => return out,
            (Dialect::Postgres | Dialect::MySql, [table, after @ ..])
                if starts_query && is(table, "table") =>
            {
                out.extend(words("SELECT").chain([Token::Mul]).chain(words("FROM")));
                after
            }
            (Dialect::MySql, [lock, within, share, mode, after @ ..])
                if is(lock, "lock") && is(within, "in") && is(share, "share") && is(mode, "mode") =>
            {
                out.extend(words("FOR SHARE"));
                after
            }
            (Dialect::Postgres, [first, no, key, update, after @ ..])
                if is(first, "for") && is(no, "no") && is(key, "key") && is(update, "update") =>
            {
                out.extend(words("FOR UPDATE"));
                after
            }
            (Dialect::Postgres, [first, key, share, after @ ..])
                if is(first, "for") && is(key, "key") && is(share, "share") =>
            {
                out.extend(words("FOR SHARE"));
                after
            }
            (Dialect::Postgres, [between, symmetric, after @ ..])
                if is(between, "between") && is(symmetric, "symmetric") =>
            {
                out.push(between.clone());
                after
            }
            (Dialect::Postgres, [rows, from, after @ ..])
                if is(rows, "rows")
                    && is(from, "from")
                    && out.last().is_some_and(|last| is(last, "from join lateral")) =>
            {
                out.extend(words("UNNEST"));
                after
            }
            (Dialect::Postgres | Dialect::Sqlite, [exclude, _, _, after @ ..] | [exclude, _, after @ ..])
                if is(exclude, "exclude")
                    && after.first() == Some(&Token::RParen)
                    && rest
                        .iter()
                        .take(rest.len() - after.len())
                        .all(|word| is(word, "exclude current row group ties no others")) =>
            {
                after
            }
            (Dialect::Sqlite, [materialized, after @ ..])
                if is(materialized, "materialized")
                    && after.first() == Some(&Token::LParen)
                    && out.last().is_some_and(|last| is(last, "as not")) =>
            {
                out.pop_if(|last| is(last, "not"));
                after
            }
            (Dialect::Sqlite, [not, operator, after @ ..])
                if is(not, "not") && is(operator, "glob match") && after.first() != Some(&Token::LParen) =>
            {
                out.extend(words("NOT LIKE"));
                after
            }
            (Dialect::Postgres | Dialect::Sqlite, [isnull, after @ ..])
                if is(isnull, "isnull") && after.first() != Some(&Token::LParen) =>
            {
                out.extend(words("IS NULL"));
                after
            }
            (Dialect::Postgres, [Token::RParen, Token::Period, Token::Mul, after @ ..]) => {
                out.push(Token::RParen);
                after
            }
            (Dialect::Postgres, [variadic, after @ ..])
                if is(variadic, "variadic") && matches!(out.last(), Some(Token::Comma | Token::LParen)) =>
            {
                after
            }
            (Dialect::MySql, [modulo, after @ ..])
                if is(modulo, "mod")
                    && after.first() != Some(&Token::LParen)
                    && out.last() != Some(&Token::Period) =>
            {
                out.push(Token::Mod);
                after
            }
            (Dialect::TSql, [option, Token::LParen, hints @ .., Token::RParen])
                if is(option, "option") && hints.iter().all(is_query_hint) =>
            {
                &[]
            }
            (Dialect::TSql, [Token::LParen, hint, Token::RParen, after @ ..]) if is(hint, "nolock") => {
                out.pop_if(|last| is(last, "with"));
                after
            }
            (_, [first, after @ ..]) => {
                out.push(first.clone());
                after
            }
        };
    }
}

fn is_query_hint(token: &Token) -> bool {
    matches!(token, Token::Number(..) | Token::Comma)
        || is(
            token,
            "maxdop maxrecursion recompile fast force order optimize for unknown hash loop merge join group",
        )
}

pub(super) fn inspect(dialect: Dialect, tokens: &[Token], only_plans: bool, facts: &mut StatementFacts) {
    let writes = facts.effects.contains(&Effect::Write);
    let mut rest = tokens;
    while let [first, after @ ..] = rest {
        match (dialect, rest) {
            (Dialect::TSql, _) if is(first, TSQL_COMMANDS) || is(first, TSQL_WRITES) && !writes => {
                facts.effects.insert(Effect::Other);
                facts.reach.tables_known = false;
            }
            (Dialect::TSql, _) if is(first, TSQL_LOCKS) => facts.effects.extend([Effect::Lock]),
            (Dialect::TSql | Dialect::MySql, [_, value, last, ..])
                if is(first, "next") && is(value, "value") && is(last, "for") =>
            {
                facts.effects.insert(Effect::Other);
            }
            (Dialect::MySql, [Token::Assignment, ..]) => facts.effects.extend([Effect::Other]),
            (Dialect::MySql, [_, target, ..])
                if is(first, "into")
                    && (is(target, "outfile dumpfile") || target.to_string().starts_with('@')) =>
            {
                facts.effects.insert(Effect::Other);
            }
            (Dialect::Postgres, [Token::Period, Token::Word(word), next @ ..])
                if next.first() != Some(&Token::LParen) =>
            {
                let name = dialect.fold(&word.value, word.quote_style.is_some());
                facts.reach.functions.extend(functions::is_called_as_attribute(&name).then_some(name));
            }
            (Dialect::Sqlite, _) if is(first, "in") => in_table(after, facts),
            _ if is(first, "into") && !writes && !only_plans => facts.effects.extend([Effect::Other]),
            _ => {}
        }
        rest = after;
    }
}

/// SQLite's `x IN table`.
fn in_table(tokens: &[Token], facts: &mut StatementFacts) {
    let part = |token: &Token| match token {
        Token::Word(word) => Some(Dialect::Sqlite.fold(&word.value, true)),
        Token::SingleQuotedString(text) => Some(Dialect::Sqlite.fold(text, true)),
        _ => None,
    };
    let (name, after) = match tokens {
        [schema, Token::Period, table, after @ ..] => {
            (part(schema).zip(part(table)).map(|(schema, table)| format!("{schema}.{table}")), after)
        }
        [table, after @ ..] => (part(table), after),
        [] => return,
    };
    match after.first() {
        Some(Token::LParen) => facts.reach.functions.extend(name),
        _ if name.as_ref().is_some_and(|name| name.contains("pragma_")) => facts.reach.functions.extend(name),
        _ => facts.reach.tables_read.extend(name),
    }
}
