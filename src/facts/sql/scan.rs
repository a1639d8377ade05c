//! Finds comments, quotes and the ends of statements by each server's own rules.
//!
//! The parser's tokenizer differs from the servers in just these places, and text that one takes for
//! a string and the other for code would go unjudged. So the parser is given no comment, and only
//! quotes that can be read in one way.

use std::sync::LazyLock;

use regex::Regex;

use super::Dialect::{self, MySql, Postgres, Sqlite, TSql};

pub(super) const MAX_STATEMENTS: usize = 1000;
pub(super) const MAX_DEPTH: usize = 32;

/// The text between two semicolons.
#[derive(PartialEq)]
pub(super) struct Piece<'a> {
    pub written: &'a str,
    /// The text that the parser is given, with comments removed and quotes normalised.
    pub plain: String,
}

/// The pieces of `sql`, or why it cannot be read with certainty.
pub(super) fn pieces(dialect: Dialect, sql: &str) -> Result<Vec<Piece<'_>>, String> {
    if sql.contains('\0') {
        return Err("it has a NUL character".into());
    }
    // The kinds of quote in which a backslash is an escape: by default, and under the server's other
    // settings.
    let (usual, others): (&str, &[&str]) = match dialect {
        Postgres => ("", &["'"]),
        MySql => ("'\"", &["'", ""]),
        Sqlite | TSql => ("", &[]),
    };
    let mut scan = Scan::new(dialect, usual, sql);
    scan.run()?;
    for escaping in others.iter().filter(|_| sql.contains('\\')) {
        let mut other = Scan::new(dialect, escaping, sql);
        let ended = other.run();
        // A statement that the server itself would reject does not run, and nor do those after it.
        let rejected = ended.is_err_and(|problem| [UNCLOSED, STRAY_BACKSLASH].contains(&problem.as_str()));
        if !(other.pieces == scan.pieces || rejected && scan.pieces.starts_with(&other.pieces)) {
            return Err(
                "where a string ends depends on how the server treats a backslash; write a quote as ''"
                    .into(),
            );
        }
    }
    Ok(scan.pieces)
}

const UNCLOSED: &str = "a quote or a comment is not closed";
const STRAY_BACKSLASH: &str = "it has a backslash outside quotes";

struct Scan<'a> {
    dialect: Dialect,
    escaping: &'a str,
    /// The text from the start of this piece.
    start: &'a str,
    rest: &'a str,
    plain: String,
    depth: usize,
    pieces: Vec<Piece<'a>>,
}

impl<'a> Scan<'a> {
    fn new(dialect: Dialect, escaping: &'a str, sql: &'a str) -> Self {
        Self { dialect, escaping, start: sql, rest: sql, plain: String::new(), depth: 0, pieces: Vec::new() }
    }

    fn run(&mut self) -> Result<(), String> {
        while let Some(next) = self.rest.chars().next() {
            match (next, self.dialect) {
                (';', _) => self.end_piece()?,
                ('-', _) if self.at_line_comment() => self.line_comment()?,
                ('#', MySql) => self.line_comment()?,
                ('/', _) if self.rest.starts_with("/*") => self.block_comment()?,
                ('\'', _) | ('"', MySql) => self.string(next, self.escaping.contains(next))?,
                ('"', _) | ('`', MySql | Sqlite) => self.name(next)?,
                ('[', Sqlite | TSql) => self.name(']')?,
                ('$', Postgres) => self.dollar()?,
                ('\\', MySql) if self.rest.starts_with("\\N") => return Err("write \\N as NULL".into()),
                ('\\', _) => return Err(STRAY_BACKSLASH.into()),
                ('0'..='9', _) => self.number()?,
                (':' | '@' | '#' | '$', Sqlite) => self.parameter()?,
                _ if self.in_word(next) => self.word()?,
                _ => self.symbol(next)?,
            }
        }
        self.end_piece()
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at_checked(bytes).unwrap_or((self.rest, ""));
        self.rest = rest;
        taken
    }

    fn end_piece(&mut self) -> Result<(), String> {
        let written = self.start.strip_suffix(self.rest).unwrap_or(self.start).trim();
        let plain = std::mem::take(&mut self.plain);
        if !plain.trim().is_empty() {
            self.pieces.push(Piece { written, plain });
        }
        self.take(1);
        (self.start, self.depth) = (self.rest, 0);
        refuse_if(
            self.pieces.len() > MAX_STATEMENTS,
            format_args!("it has more than {MAX_STATEMENTS} statements"),
        )
    }

    fn symbol(&mut self, symbol: char) -> Result<(), String> {
        match symbol {
            '(' | '[' => self.depth += 1,
            ')' | ']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.take(symbol.len_utf8());
        self.plain.push(symbol);
        if symbol == '-' && self.rest.starts_with('-') {
            self.plain.push(' ');
        }
        refuse_if(self.depth > MAX_DEPTH, format_args!("its brackets are more than {MAX_DEPTH} deep"))
    }

    fn at_line_comment(&self) -> bool {
        self.rest.strip_prefix("--").is_some_and(|after| {
            self.dialect != MySql
                || after.chars().next().is_none_or(|next| next == ' ' || next.is_ascii_control())
        })
    }

    fn line_comment(&mut self) -> Result<(), String> {
        let end = self.rest.find(|next| next == '\n' || next == '\r' && self.dialect == Postgres);
        let comment = self.take(end.unwrap_or(usize::MAX));
        self.plain.push(' ');
        let unsure = self.dialect == TSql && comment.trim_end().contains('\r');
        refuse_if(unsure, "a comment has a carriage return inside it")
    }

    fn block_comment(&mut self) -> Result<(), String> {
        self.take(2);
        let executable = self.rest.starts_with('!') || self.rest.starts_with("M!");
        refuse_if(self.dialect == MySql && executable, "MySQL runs what is in a /*! comment; write it out")?;
        let mut depth = 1;
        while depth > 0 {
            let bytes = match self.rest.as_bytes() {
                [] if self.dialect == Sqlite => break,
                [] => return Err(UNCLOSED.into()),
                [b'*', b'/', ..] => {
                    depth -= 1;
                    2
                }
                [b'/', b'*', ..] if matches!(self.dialect, Postgres | TSql) => {
                    depth += 1;
                    2
                }
                _ => self.rest.ceil_char_boundary(1),
            };
            self.take(bytes);
        }
        self.plain.push(' ');
        Ok(())
    }

    /// The text inside the quotes that start here.
    fn quoted(&mut self, close: char, backslashes: bool) -> Result<String, String> {
        let doubles = close != ']' || self.dialect == TSql;
        let mut text = String::new();
        let mut chars = self.rest.chars();
        chars.next();
        loop {
            match chars.next().ok_or(UNCLOSED)? {
                '\\' if backslashes => text.extend(['\\', chars.next().ok_or(UNCLOSED)?]),
                next if next != close => text.push(next),
                _ if doubles && chars.as_str().starts_with(close) => text.extend(chars.next()),
                _ => break,
            }
        }
        self.rest = chars.as_str();
        Ok(text)
    }

    fn string(&mut self, quote: char, backslashes: bool) -> Result<(), String> {
        // PostgreSQL joins a string to the one before it, and reads it by the first string's escaping rules.
        let continues = self.dialect == Postgres && self.plain.trim_end().ends_with('\'');
        refuse_if(continues, "one string follows another; join them with ||")?;
        let text = self.quoted(quote, backslashes)?;
        // Only SQLite lets a string name a table. In other dialects a string's content does not matter.
        let kept = if self.dialect == Sqlite {
            text.replace('\'', "''").replace('\\', "\u{fffd}")
        } else {
            "0".into()
        };
        self.plain += &format!("'{kept}' ");
        Ok(())
    }

    fn name(&mut self, close: char) -> Result<(), String> {
        let quote = if self.dialect == MySql { "`" } else { "\"" };
        let name = self.quoted(close, false)?.replace(quote, &quote.repeat(2));
        self.plain += &format!("{quote}{name}{quote} ");
        Ok(())
    }

    fn dollar(&mut self) -> Result<(), String> {
        static TAG: Pattern =
            LazyLock::new(|| Regex::new(r"^\$([A-Za-z_[^\x00-\x7f]][0-9A-Za-z_[^\x00-\x7f]]*)?\$").ok());
        let Some(tag) = TAG.as_ref().and_then(|tag| tag.find(self.rest)) else {
            let numbered = self.rest.as_bytes().get(1).is_some_and(u8::is_ascii_digit);
            refuse_if(!numbered, "it has a stray $")?;
            return self.symbol('$');
        };
        let tag = self.take(tag.len());
        (_, self.rest) = self.rest.split_once(tag).ok_or(UNCLOSED)?;
        self.plain += " '0' ";
        Ok(())
    }

    fn in_word(&self, next: char) -> bool {
        let special = match self.dialect {
            TSql => "_$@#",
            MySql => "_$@",
            Postgres | Sqlite => "_$",
        };
        next.is_ascii_alphanumeric() || special.contains(next) || !next.is_ascii()
    }

    fn copy_word(&mut self) -> &'a str {
        let word = self.take(self.rest.find(|next| !self.in_word(next)).unwrap_or(usize::MAX));
        self.plain += word;
        word
    }

    fn word(&mut self) -> Result<(), String> {
        let word = self.copy_word();
        let unsure = match self.dialect {
            Postgres if word.eq_ignore_ascii_case("e") && self.rest.starts_with('\'') => {
                return self.string('\'', true);
            }
            Postgres | Sqlite => false,
            // After a lone `@` or `$`, the parser takes whatever follows for part of the name, even a quote.
            MySql => {
                word.starts_with('$')
                    || word.trim_matches('@').is_empty()
                    || word.trim_start_matches('@').contains('@')
            }
            TSql => {
                let money = word
                    .strip_prefix('$')
                    .is_some_and(|after| !after.bytes().all(|byte| byte.is_ascii_digit()));
                let odd = word.chars().any(|next| !next.is_ascii() && !next.is_alphabetic());
                odd || word.trim_matches(['@', '#']).is_empty()
                    || money && !word.eq_ignore_ascii_case("$action")
            }
        };
        refuse_if(unsure, "a name has a character that could be read in two ways; quote it")
    }

    /// Servers differ on where a number ends when a word is joined to it, as in `1eDELETE`.
    fn number(&mut self) -> Result<(), String> {
        static NUMBER: Pattern =
            LazyLock::new(|| Regex::new(r"^(?i-u)(0x[0-9a-f]+|0b[01]+|\d[\d_]*(\.\d*)?(e[+-]?\d+)?)").ok());
        let digits = NUMBER.as_ref().and_then(|number| number.find(self.rest)).map_or(1, |found| found.len());
        let after_point = self.plain.ends_with('.');
        let number = self.take(digits);
        self.plain += number;
        let joined = !self.copy_word().is_empty();
        let is_name = self.dialect == MySql && !after_point && !number.contains(['.', 'e', 'E']);
        refuse_if(joined && !is_name, "a word is joined to a number; put a space between them")
    }

    /// SQLite takes all of `$name(…)` for one parameter, whatever quotes are inside.
    fn parameter(&mut self) -> Result<(), String> {
        let sign = self.take(1);
        self.plain += sign;
        self.copy_word();
        refuse_if(self.rest.starts_with(['(', ':']), "a parameter's name is followed by ( or :")
    }
}

type Pattern = LazyLock<Option<Regex>>;

fn refuse_if(refused: bool, problem: impl ToString) -> Result<(), String> {
    if refused { Err(problem.to_string()) } else { Ok(()) }
}
