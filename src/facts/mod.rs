//! Parses arguments into facts, so that policies need not match on raw text.

mod gemini;
mod glob;
mod location;
mod patch;
mod path;
mod resolve;
mod shell;
mod sql;
pub(crate) mod url;
mod workspace;

use std::path::Path;
use std::str::FromStr;

pub(crate) use path::PathFacts;
use serde_json::Value;
pub(crate) use workspace::{Site, Workspace};

use crate::contract::json;
use crate::contract::text::did_you_mean;

/// What an argument is parsed as.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Parser {
    Shell,
    Path,
    GeminiPath,
    GeminiEditedPath,
    Glob,
    Patch,
    Sql(sql::Dialect),
    Url,
}

const PARSERS: [(&str, Parser); 11] = [
    ("shell", Parser::Shell),
    ("path", Parser::Path),
    ("path:gemini", Parser::GeminiPath),
    ("path:gemini-replace", Parser::GeminiEditedPath),
    ("glob", Parser::Glob),
    ("patch", Parser::Patch),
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
            Self::Shell => json::schema_of::<shell::ShellFacts>(),
            Self::Path | Self::GeminiPath | Self::GeminiEditedPath => json::schema_of::<path::PathFacts>(),
            Self::Glob => json::schema_of::<glob::GlobFacts>(),
            Self::Patch => json::schema_of::<patch::PatchFacts>(),
            Self::Sql(_) => json::schema_of::<sql::SqlFacts>(),
            Self::Url => json::schema_of::<url::UrlFacts>(),
        }
    }

    /// The facts about an argument. An argument that is missing or is not text is treated like one that does
    /// not parse. `folder` is the call's working folder, if that is not the workspace's root.
    pub(crate) fn facts(
        self,
        argument: Option<&Value>,
        workspace: &Workspace,
        folder: Option<&Path>,
    ) -> Value {
        match self {
            Self::Shell => json::of(&shell::facts(workspace.site(folder), argument.and_then(Value::as_str))),
            Self::Path => json::of(&path::facts(&workspace.site(folder), argument)),
            Self::GeminiPath => json::of(&gemini::path(&workspace.site(folder), argument)),
            Self::GeminiEditedPath => json::of(&gemini::edited_path(&workspace.site(folder), argument)),
            Self::Glob => json::of(&glob::facts(&workspace.site(folder), argument)),
            Self::Patch => json::of(&patch::facts(&workspace.site(folder), argument.and_then(Value::as_str))),
            Self::Sql(dialect) => json::of(&sql::facts(dialect, argument.and_then(Value::as_str))),
            Self::Url => json::of(&url::facts(argument.and_then(Value::as_str))),
        }
    }
}
