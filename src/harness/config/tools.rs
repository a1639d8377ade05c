//! `[tools.*]`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use super::Project;
use super::privileges::SandboxSection;
use super::sql::{PostgresSection, max_rows};
use super::time::DurationValue;
use crate::contract::{Effect, Error, Lookup, Result, ResultFormat, Sensitivity};
use crate::harness::files;
use crate::tool::{CommandTool, FetchTool, HttpTool, SqliteTool, Tool};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ToolSection {
    pub description: String,
    pub parameters: Option<Value>,
    pub returns: Option<Value>,
    pub lookups: BTreeMap<String, Lookup>,
    pub effect: Effect,
    pub key: Vec<String>,
    pub subjects: BTreeMap<String, String>,
    pub evidence: Vec<String>,
    pub facts: BTreeMap<String, String>,
    pub timeout: Option<DurationValue>,
    pub command: Option<Vec<String>>,
    pub http: Option<HttpSection>,
    pub fetch: Option<FetchSection>,
    pub sqlite: Option<SqliteSection>,
    pub postgres: Option<PostgresSection>,
    pub env: BTreeMap<String, String>,
    pub secrets: Vec<String>,
    pub sandbox: Option<SandboxSection>,
    pub max_output_bytes: Option<usize>,
    /// Exit codes, or HTTP statuses.
    pub did_not_happen: Vec<u16>,
    pub reconcile: Option<Vec<String>>,
    pub reconcile_after: Option<DurationValue>,
    pub result_format: ResultFormat,
    pub trusted: Vec<String>,
    pub trusted_lists: Vec<String>,
    pub author: Option<String>,
    pub no_effect: Vec<String>,
    pub outside_content: Option<bool>,
    pub private: bool,
    pub sensitive: BTreeMap<String, Sensitivity>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HttpSection {
    pub method: Option<String>,
    pub url: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FetchSection {
    pub argument: String,
    #[serde(default)]
    pub private_hosts: Vec<String>,
    #[serde(default)]
    pub resolve: BTreeMap<String, std::net::IpAddr>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SqliteSection {
    pub path: PathBuf,
    pub statement: Option<String>,
    pub argument: Option<String>,
    pub max_rows: Option<usize>,
    #[serde(default)]
    pub one_row: bool,
}

impl Project {
    pub(super) fn tool(&self, name: &str, section: &ToolSection) -> Result<Tool> {
        check_keys_apply(section)?;
        self.check_lookups_are_fixed(section)?;
        let description = &section.description;
        let command = |argv| {
            let command =
                section.env.iter().fold(self.command(argv, &section.secrets)?, |command, (name, value)| {
                    command.env(name, value)
                });
            let command =
                section.sandbox.iter().map(SandboxSection::sandbox).fold(command, CommandTool::sandbox);
            Ok::<_, Error>(section.max_output_bytes.into_iter().fold(command, CommandTool::max_output_bytes))
        };
        let mut tool = match (&section.command, &section.http, &section.sqlite) {
            (None, None, None) => match (&section.fetch, &section.postgres) {
                (Some(fetch), _) => Tool::fetch(name, description, fetcher(fetch)?),
                (None, Some(postgres)) => postgres.tool(name, description, section.effect)?,
                (None, None) => Tool::declared(name, description),
            },
            (Some(argv), None, None) => {
                if section.did_not_happen.iter().any(|code| !(1..=125).contains(code)) {
                    return Err(Error::config(
                        "`did_not_happen` takes exit codes from 1 to 125; higher ones may stand for a signal",
                    ));
                }
                let codes = section.did_not_happen.iter().map(|code| i32::from(*code));
                Tool::command(name, description, codes.fold(command(argv)?, CommandTool::did_not_happen))
            }
            (None, Some(http), None) => Tool::http(name, description, endpoint(http, section)?),
            (None, None, Some(sqlite)) => {
                Tool::sqlite(name, description, self.database(sqlite, section.effect)?)
            }
            _ => return Err(Error::config("give only one of `command`, `http` and `sqlite`")),
        };
        tool = tool.effect(section.effect).key(&section.key).evidence(&section.evidence);
        tool = section.subjects.iter().fold(tool, |tool, (kind, path)| tool.subject(kind, path));
        tool = section.facts.iter().fold(tool, |tool, (argument, parser)| tool.fact(argument, parser));
        tool = tool.result_format(section.result_format).trusted(&section.trusted).private(section.private);
        tool = tool.trusted_lists(&section.trusted_lists).no_effect(&section.no_effect);
        tool = section.author.iter().fold(tool, Tool::author);
        tool = section.outside_content.into_iter().fold(tool, Tool::outside_content);
        tool = section.sensitive.iter().fold(tool, |tool, (argument, kind)| tool.sensitive(argument, *kind));
        tool = section.timeout.into_iter().map(Into::into).fold(tool, Tool::timeout);
        tool = section.reconcile_after.into_iter().map(Into::into).fold(tool, Tool::reconcile_after);
        if let Some(argv) = &section.reconcile {
            tool = tool.reconcile_command(command(argv)?);
        }
        tool = section.lookups.iter().fold(tool, |tool, (name, lookup)| tool.lookup(name, lookup.clone()));
        tool = self.schema("returns", section.returns.as_ref())?.into_iter().fold(tool, Tool::returns);
        Ok(self.schema("parameters", section.parameters.as_ref())?.into_iter().fold(tool, Tool::parameters))
    }

    /// The tools that look-ups use, and that nothing in the configuration can run.
    pub(in crate::harness) fn lookup_tools_without_handlers(&self) -> BTreeSet<&str> {
        let has_no_handler = |tool: &ToolSection| {
            matches!(
                (&tool.command, &tool.http, &tool.sqlite, &tool.fetch, &tool.postgres),
                (None, None, None, None, None)
            )
        };
        let tools = &self.config.tools;
        let used = tools.values().flat_map(|tool| tool.lookups.values()).map(|lookup| lookup.tool.as_str());
        // With MCP servers, such a section may describe one of their tools.
        used.filter(|name| self.config.mcp.is_empty() && tools.get(*name).is_some_and(has_no_handler))
            .collect()
    }

    /// A look-up runs before any rule has allowed the call, so the model must not write its statement or its URL.
    fn check_lookups_are_fixed(&self, section: &ToolSection) -> Result<()> {
        for (name, lookup) in &section.lookups {
            let Some(source) = self.config.tools.get(&lookup.tool) else { continue };
            let open_argument = (source.sqlite.as_ref().and_then(|sqlite| sqlite.argument.as_ref()))
                .or(source.postgres.as_ref().and_then(|postgres| postgres.argument.as_ref()))
                .or(source.fetch.as_ref().map(|fetch| &fetch.argument));
            if let Some(path) = open_argument.and_then(|argument| lookup.args.get(argument))
                && path.starts_with("args.")
            {
                return Err(Error::config(format!(
                    "the look-up `{name}` would run the model's own `{path}` before any rule has judged it; \
                     use a tool with a fixed statement or URL"
                )));
            }
        }
        Ok(())
    }

    fn schema(&self, key: &str, given: Option<&Value>) -> Result<Option<Value>> {
        match given {
            Some(Value::String(file)) => files::read_json(&self.folder.join(file)).map(Some),
            None | Some(Value::Object(_)) => Ok(given.cloned()),
            Some(_) => {
                Err(Error::config(format!("`{key}` must be a JSON Schema: the name of a file, or a table")))
            }
        }
    }

    pub(super) fn command(&self, argv: &[String], secrets: &[String]) -> Result<CommandTool> {
        if argv.is_empty() {
            return Err(Error::config(r#"a command needs a program, like ["./refund.sh"]"#));
        }
        Ok(secrets.iter().fold(CommandTool::new(argv).folder(&self.folder), CommandTool::secret))
    }

    fn database(&self, section: &SqliteSection, effect: Effect) -> Result<SqliteTool> {
        let path = self.folder.join(&section.path);
        let tool = match (&section.statement, &section.argument) {
            (Some(sql), None) => SqliteTool::statement(path, sql),
            (None, Some(argument)) => SqliteTool::any_statement(path, argument),
            _ => {
                return Err(Error::config(
                    "`sqlite` needs either a fixed `statement`, or the `argument` that holds one",
                ));
            }
        };
        let tool = tool.max_rows(max_rows(section.max_rows, section.one_row)?).one_row(section.one_row);
        Ok(tool.read_only(effect == Effect::Read))
    }
}

/// Refuses a key that has no effect for this kind of tool, because its author would believe that it does.
fn check_keys_apply(section: &ToolSection) -> Result<()> {
    let program = section.command.is_some() || section.reconcile.is_some();
    let has_codes = section.command.is_some() || section.http.is_some();
    let fetches = section.fetch.is_some();
    let idle = [
        (
            fetches && (has_codes || section.sqlite.is_some()),
            "`fetch` cannot go with `command`, `http` or `sqlite`",
        ),
        (
            section.postgres.is_some() && (fetches || has_codes || section.sqlite.is_some()),
            "`postgres` cannot go with `command`, `http`, `fetch` or `sqlite`",
        ),
        (fetches && section.effect != Effect::Read, r#"`fetch` needs effect = "read""#),
        (!program && !section.env.is_empty(), "`env` needs a `command`"),
        (
            !program && !section.secrets.is_empty(),
            "`secrets` needs a `command`; an `http` tool takes ${NAME} in its `headers`",
        ),
        (!program && section.max_output_bytes.is_some(), "`max_output_bytes` needs a `command`"),
        (section.command.is_none() && section.sandbox.is_some(), "`sandbox` needs a `command`"),
        (!has_codes && !section.did_not_happen.is_empty(), "`did_not_happen` needs a `command` or `http`"),
        (
            section.reconcile.is_none() && section.reconcile_after.is_some(),
            "`reconcile_after` needs a `reconcile` probe",
        ),
    ];
    idle.into_iter().find(|(idle, _)| *idle).map_or(Ok(()), |(_, problem)| Err(Error::config(problem)))
}

fn fetcher(section: &FetchSection) -> Result<FetchTool> {
    let tool = FetchTool::new(&section.argument);
    let tool = section.private_hosts.iter().try_fold(tool, |tool, host| tool.private_host(host))?;
    section.resolve.iter().try_fold(tool, |tool, (host, address)| tool.resolve(host, *address))
}

fn endpoint(http: &HttpSection, section: &ToolSection) -> Result<HttpTool> {
    if section.did_not_happen.iter().any(|status| !(300..600).contains(status) || [408, 504].contains(status))
    {
        return Err(Error::config(
            "`did_not_happen` takes HTTP error statuses, but not the timeouts 408 and 504",
        ));
    }
    let method =
        http.method.as_deref().unwrap_or(if section.effect == Effect::Read { "GET" } else { "POST" });
    let tool = http
        .headers
        .iter()
        .fold(HttpTool::new(method, &http.url)?, |tool, (name, value)| tool.header(name, value));
    Ok(section.did_not_happen.iter().copied().fold(tool, HttpTool::did_not_happen))
}
