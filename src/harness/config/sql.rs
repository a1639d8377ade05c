//! A tool's `postgres`, and the keys that it shares with `sqlite`.

use serde::Deserialize;

use crate::contract::limits::{MOST_SQL_ROWS, SQL_ROWS};
use crate::contract::{Effect, Error, Result};
use crate::tool::Tool;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PostgresSection {
    pub url: Option<String>,
    pub url_env: Option<String>,
    statement: Option<String>,
    pub argument: Option<String>,
    max_rows: Option<usize>,
    one_row: bool,
}

impl PostgresSection {
    #[cfg(feature = "postgres")]
    pub(super) fn tool(&self, name: &str, description: &str, effect: Effect) -> Result<Tool> {
        use crate::tool::PostgresTool;

        let url = match (&self.url, &self.url_env) {
            (Some(url), None) => url.clone(),
            (None, Some(variable)) => format!("${{{variable}}}"),
            _ => return Err(Error::config("`postgres` needs either `url` or `url_env`")),
        };
        let tool = match (&self.statement, &self.argument) {
            (Some(sql), None) => PostgresTool::statement(url, sql)?,
            (None, Some(argument)) if effect == Effect::Read => PostgresTool::any_query(url, argument)?,
            (None, Some(_)) => {
                return Err(Error::config(
                    r#"`postgres.argument` needs effect = "read"; to write, give a fixed `statement`"#,
                ));
            }
            _ => {
                return Err(Error::config(
                    "`postgres` needs either a fixed `statement`, or the `argument` that holds a query",
                ));
            }
        };
        let tool = tool.max_rows(max_rows(self.max_rows, self.one_row)?).one_row(self.one_row);
        Ok(Tool::postgres(name, description, tool))
    }

    #[cfg(not(feature = "postgres"))]
    pub(super) fn tool(&self, _name: &str, _description: &str, _effect: Effect) -> Result<Tool> {
        Err(Error::config("this build cannot run a `postgres` tool; build it with the `postgres` feature"))
    }
}

pub(super) fn max_rows(given: Option<usize>, one_row: bool) -> Result<usize> {
    match given {
        None => Ok(SQL_ROWS),
        Some(_) if one_row => Err(Error::config("give either `max_rows` or `one_row`")),
        Some(rows @ 1..=MOST_SQL_ROWS) => Ok(rows),
        Some(_) => Err(Error::config(format!("`max_rows` must be from 1 to {MOST_SQL_ROWS}"))),
    }
}
