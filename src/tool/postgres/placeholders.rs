//! Rewrites named placeholders as the numbered ones that PostgreSQL uses.

use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use tokio_postgres::types::Type;

use crate::contract::ToolError;
use crate::contract::limits::{POSTGRES_PLACEHOLDERS, POSTGRES_SQL_BYTES};
use crate::tool::sql::{Placeholder, unbound};

/// A statement with numbered placeholders. Each use of a name gets its own number, so that the server infers
/// each type separately.
pub(super) struct Numbered {
    pub sql: String,
    pub placeholders: Vec<Placeholder>,
    /// The placeholders' types. `UNKNOWN` lets the server infer one.
    pub types: Vec<Type>,
}

impl Numbered {
    pub(super) fn new(sql: &str) -> Result<Self, ToolError> {
        let tokens = tokenize(sql)?;
        let mut numbered = Self { sql: String::new(), placeholders: Vec::new(), types: Vec::new() };
        let mut brackets = 0_usize;
        for (index, (token, text)) in tokens.iter().enumerate() {
            let sign = match token {
                Token::Word(word) if word.quote_style.is_none() => sign(&numbered.sql, brackets > 0),
                Token::Placeholder(_) => return Err(unbound(text)),
                Token::LBracket => {
                    brackets += 1;
                    None
                }
                Token::RBracket => {
                    brackets = brackets.saturating_sub(1);
                    None
                }
                _ => None,
            };
            let Some(sign) = sign else {
                numbered.sql += text;
                continue;
            };
            numbered.placeholders.push(Placeholder::parse(&format!("{sign}{text}"))?);
            // The server cannot infer a type from `:name IS NULL`.
            let is_tested = tests_for_null(tokens.iter().skip(index + 1).map(|(token, _)| token));
            numbered.types.push(if is_tested { Type::TEXT } else { Type::UNKNOWN });
            numbered.sql.pop();
            numbered.sql += &format!(" ${}", numbered.placeholders.len());
        }
        if numbered.placeholders.len() > POSTGRES_PLACEHOLDERS {
            return Err(ToolError::did_not_happen(format!(
                "the statement has more than {POSTGRES_PLACEHOLDERS} placeholders; pass an array instead"
            )));
        }
        Ok(numbered)
    }
}

/// Returns the `:` or `@` at the end of `before`, if it makes the next word a placeholder. This looks at the
/// text and not the tokens, since the tokenizer joins the `@` of `<>@tenant` to the operator.
fn sign(before: &str, in_brackets: bool) -> Option<char> {
    let mut backwards = before.chars().rev();
    match (backwards.next()?, backwards.next().unwrap_or(' ')) {
        // A cast, and the operators `<@`, `@@` and `^@`.
        (':', ':') | ('@', '<' | '@' | '^') => None,
        // A slice, as in `items[1:n]`.
        (':', bound) if in_brackets && (bound.is_alphanumeric() || "_)]\"".contains(bound)) => None,
        (sign @ (':' | '@'), _) => Some(sign),
        _ => None,
    }
}

/// Whether `after` starts with `IS NULL` or `IS NOT NULL`.
fn tests_for_null<'a>(after: impl Iterator<Item = &'a Token>) -> bool {
    let words: Vec<_> = after.filter_map(keyword).take(3).collect();
    matches!(words[..], [Keyword::IS, Keyword::NULL, ..] | [Keyword::IS, Keyword::NOT, Keyword::NULL])
}

/// Returns `None` for whitespace and comments.
fn keyword(token: &Token) -> Option<Keyword> {
    match token {
        Token::Whitespace(_) => None,
        Token::Word(word) => Some(word.keyword),
        _ => Some(Keyword::NoKeyword),
    }
}

/// Each token, with its text exactly as it was written.
fn tokenize(sql: &str) -> Result<Vec<(Token, String)>, ToolError> {
    if sql.len() > POSTGRES_SQL_BYTES {
        return Err(ToolError::did_not_happen(format!(
            "the statement is longer than {POSTGRES_SQL_BYTES} bytes; shorten it"
        )));
    }
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, sql)
        .with_unescape(false)
        .tokenize_with_location()
        .map_err(|error| ToolError::did_not_happen(format!("the statement is not valid SQL: {error}")))?;
    if tokens.iter().all(|token| matches!(token.token, Token::Whitespace(_) | Token::SemiColon)) {
        return Err(ToolError::did_not_happen("the statement is empty"));
    }
    let mut characters = sql.chars();
    let mut at = Location::new(1, 1);
    let with_text = |TokenWithSpan { token, span }| {
        let mut text = String::new();
        while at < span.end
            && let Some(character) = characters.next()
        {
            text.push(character);
            at = match character {
                '\n' => Location::new(at.line + 1, 1),
                _ => Location::new(at.line, at.column + 1),
            };
        }
        (token, text)
    };
    Ok(tokens.into_iter().map(with_text).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_numbered_where_they_stand() {
        for (sql, numbered) in [
            ("SELECT 'é',\r\n:order::int, :order", "SELECT 'é',\r\n $1::int,  $2"),
            ("a=@principal AND b<>@tenant||@idempotency_key", "a= $1 AND b<> $2|| $3"),
            ("ARRAY[:a,:b], c[:from:n] LIMIT:n", "ARRAY[ $1, $2], c[ $3:n] LIMIT $4"),
        ] {
            assert_eq!(Numbered::new(sql).unwrap().sql, numbered);
        }
    }

    #[test]
    fn what_only_looks_like_a_placeholder_is_left_alone() {
        for sql in [
            r#"SELECT a::text, ':a', 'it''s :a', E'\':a\x41', U&':a', ":a", $$ :a $$, $q$ $$ @tenant $q$"#,
            "SELECT 1 -- :a @\nb /* :a /* @tenant */ :a */",
            "SELECT a @> b, a <@b, a @@b, @ a, a ? 'b', a[1:n], f(a := b)",
        ] {
            let numbered = Numbered::new(sql).unwrap();
            assert_eq!((numbered.sql.as_str(), numbered.placeholders.len()), (sql, 0));
        }
    }

    #[test]
    fn a_statement_that_cannot_be_bound_is_refused() {
        for (sql, words) in [
            ("SELECT 1 WHERE id = @id", "nothing is bound to `@id`"),
            ("SELECT $1", "nothing is bound to `$1`"),
            ("SELECT 'open", "not valid SQL"),
            (" -- nothing\n;", "is empty"),
            (&":a,".repeat(POSTGRES_PLACEHOLDERS + 1), "placeholders"),
            (&" ".repeat(POSTGRES_SQL_BYTES + 1), "longer than"),
        ] {
            let message = Numbered::new(sql).err().unwrap().message;
            assert!(message.contains(words), "{message}");
        }
    }
}
