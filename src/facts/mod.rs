//! Parses arguments into facts, so that policies need not match on raw text.

mod sql;
pub(crate) mod url;

use std::str::FromStr;

use serde_json::Value;

use crate::contract::json;
use crate::contract::text::did_you_mean;

/// What an argument is parsed as.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Parser {
    Sql(sql::Dialect),
    Url,
}

const PARSERS: [(&str, Parser); 5] = [
    ("sql:postgres", Parser::Sql(sql::Dialect::Postgres)),
    ("sql:mysql", Parser::Sql(sql::Dialect::MySql)),
    ("sql:sqlite", Parser::Sql(sql::Dialect::Sqlite)),
    ("sql:tsql", Parser::Sql(sql::Dialect::TSql)),
    ("url", Parser::Url),
];

impl FromStr for Parser {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let names = PARSERS.map(|(name, _)| name);
        let found = PARSERS.iter().find(|(known, _)| *known == name).map(|(_, parser)| *parser);
        found.ok_or_else(|| {
            format!("`{name}` is not one of {}{}", names.join(", "), did_you_mean(name, names))
        })
    }
}

impl Parser {
    /// The JSON Schema of what [`Self::facts`] gives.
    pub(crate) fn schema(self) -> Value {
        match self {
            Self::Sql(_) => json::schema_of::<sql::SqlFacts>(),
            Self::Url => json::schema_of::<url::UrlFacts>(),
        }
    }

    /// The facts about an argument. One that is missing or not text is like one that does not parse.
    pub(crate) fn facts(self, argument: Option<&Value>) -> Value {
        match self {
            Self::Sql(dialect) => json::of(&sql::facts(dialect, argument.and_then(Value::as_str))),
            Self::Url => json::of(&url::facts(argument.and_then(Value::as_str))),
        }
    }
}
