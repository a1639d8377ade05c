//! `[mcp.*]`, and the tools that servers have been seen to offer.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::Project;
use super::time::DurationValue;
use crate::contract::{Effect, Result};
use crate::harness::HarnessBuilder;
use crate::store::{Location, Store};
use crate::tool::Tool;
#[cfg(feature = "mcp")]
use crate::tool::mcp::{Address, OAuth, OAuthSettings, Server};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct McpSection {
    pub command: Option<Vec<String>>,
    pub env: BTreeMap<String, String>,
    pub secrets: Vec<String>,
    url: Option<String>,
    pub headers: BTreeMap<String, String>,
    prefix: Option<String>,
    timeout: Option<DurationValue>,
    wait: Option<DurationValue>,
    pub sandbox: Option<super::privileges::SandboxSection>,
    credential_as: Option<String>,
    #[cfg(feature = "mcp")]
    pub oauth: Option<OAuthSettings>,
    #[cfg(not(feature = "mcp"))]
    pub oauth: Option<serde::de::IgnoredAny>,
}

impl McpSection {
    fn problem(&self, name: &str) -> Option<&'static str> {
        let is_a_word = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        let is_web =
            |url: &String| url::Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
        let problems = [
            (self.command.is_some() == self.url.is_some(), "give either `command` or `url`"),
            (
                self.command.as_ref().is_some_and(Vec::is_empty),
                r#"a command needs a program, like ["./server"]"#,
            ),
            (!self.url.iter().all(is_web), "`url` must start with http:// or https://"),
            (self.url.is_none() && !self.headers.is_empty(), "`headers` needs a `url`"),
            (self.url.is_none() && self.oauth.is_some(), "`oauth` needs a `url`"),
            (self.url.is_some() && self.sandbox.is_some(), "`sandbox` needs a `command`"),
            (
                self.oauth.is_some()
                    && self.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization")),
                "give `oauth` or an `Authorization` header, and not both",
            ),
            (
                self.credential_as.as_ref().is_some_and(|name| name.is_empty() || !is_a_word(name)),
                "`credential_as` must be the name of a header or of a variable",
            ),
            (
                self.url.is_some() && !(self.env.is_empty() && self.secrets.is_empty()),
                "`env` and `secrets` need a `command`; a `url` takes ${NAME} in its `headers`",
            ),
            (
                !is_a_word(name) || !self.prefix.as_deref().is_none_or(is_a_word),
                "a name or a prefix may have only letters, digits, `_` and `-`",
            ),
        ];
        let problem = problems.into_iter().find_map(|(found, problem)| found.then_some(problem));
        #[cfg(feature = "mcp")]
        let problem = problem.or_else(|| self.oauth.as_ref()?.problem(self.url.as_ref()?));
        problem
    }
}

impl Project {
    fn check_server(&self, name: &str, section: &McpSection) -> Result<()> {
        section.problem(name).map_or(Ok(()), |problem| Err(self.error_at(&format!("mcp.{name}"), problem)))
    }

    /// `error`, with the likely remedy if it is about a tool that no server has yet been seen to offer.
    #[cfg(feature = "server")]
    pub(crate) fn with_pins_remark(&self, error: crate::contract::Error) -> crate::contract::Error {
        let text = error.to_string();
        match !self.config.mcp.is_empty()
            && ["there is no tool", "which is not a tool"].iter().any(|words| text.contains(words))
        {
            true => crate::contract::Error::config(format!(
                "{text}\nAn MCP server's tools are known only once `seamgate mcp pins fetch` has reached it"
            )),
            false => error,
        }
    }

    /// Where the logins to servers are kept.
    pub(super) fn logins_folder(&self) -> std::path::PathBuf {
        self.folder.join(".seamgate/logins")
    }

    /// Declares the pinned tools, so that policies can be checked without connecting to a server.
    pub(super) fn add_pinned(&self, builder: HarnessBuilder) -> Result<HarnessBuilder> {
        for (name, section) in &self.config.mcp {
            self.check_server(name, section)?;
        }
        // Connect to PostgreSQL for pins only if MCP servers are configured.
        let may_have_pins = match &builder.store {
            Location::File(path) => path.exists(),
            _ => !self.config.mcp.is_empty(),
        };
        if may_have_pins { self.read_pins(builder) } else { Ok(builder) }
    }

    pub(crate) fn read_pins(&self, mut builder: HarnessBuilder) -> Result<HarnessBuilder> {
        // Errors are ignored here, because whatever needs the store will report them. Until then, the pinned
        // tools are unknown.
        let store = Store::inspect(&builder.store).ok().flatten();
        let pins = store.and_then(|store| store.read(|tx| tx.pins()).ok());
        for pin in pins.into_iter().flatten() {
            let is_a_tool =
                pin.accepted.iter().chain(&pin.held).any(|listed| listed.get("inputSchema").is_some());
            let is_declared = self.config.tools.contains_key(&pin.tool);
            let is_another = builder.tools.iter().any(|tool| {
                tool.spec().name == pin.tool && (tool.runs() || !(is_declared || tool.spec().is_pinned()))
            });
            if is_a_tool && !is_another {
                builder.tools.retain(|tool| tool.spec().name != pin.tool);
                builder
                    .tools
                    .push(self.pinned_tool(&pin.tool, pin.accepted.as_ref().unwrap_or(&Value::Null))?);
            }
        }
        Ok(builder)
    }

    /// Builds a tool from the server's schema and from whatever the project declares for it. The server's
    /// description is used unless the project gives one. The server's annotations are ignored.
    fn pinned_tool(&self, name: &str, listed: &Value) -> Result<Tool> {
        let text = |field| listed.get(field).and_then(Value::as_str).unwrap_or_default();
        let reads =
            ["mcp_read_resource", "mcp_get_prompt", "mcp_complete", "mcp_list"].contains(&text("name"));
        let mut tool = match self.config.tools.get(name) {
            Some(section) => self.tool(name, section)?,
            None => Tool::declared(name, ""),
        };
        if reads {
            tool = tool.effect(Effect::Read);
        }
        Ok(input_schema(listed).into_iter().fold(tool.pinned(text("description")), Tool::parameters))
    }
}

/// The schema of a listed tool's arguments, converted to standard JSON Schema.
pub(in crate::harness) fn input_schema(listed: &Value) -> Option<Value> {
    let mut schema = listed.get("inputSchema")?.clone();
    convert_nullable(&mut schema);
    Some(schema)
}

/// Servers that are generated from OpenAPI 3.0 write `nullable`, which JSON Schema ignores.
fn convert_nullable(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(convert_nullable),
        Value::Object(fields) => {
            fields.values_mut().for_each(convert_nullable);
            if fields.get("nullable") != Some(&true.into()) {
                return;
            }
            if let Some(kind @ Value::String(_)) = fields.get_mut("type").filter(|kind| *kind != "null") {
                *kind = Value::from(vec![kind.take(), "null".into()]);
            }
            if let Some(Value::Array(choices)) = fields.get_mut("enum") {
                choices.extend((!choices.contains(&Value::Null)).then_some(Value::Null));
            }
        }
        _ => {}
    }
}

#[cfg(feature = "mcp")]
impl Project {
    /// The servers in `[mcp.*]`.
    pub(crate) fn mcp_servers(&self) -> Result<Vec<Server>> {
        let several = self.config.mcp.len() > 1;
        let server = |(name, section): (&String, &McpSection)| {
            self.check_server(name, section)?;
            let address = match section.command.clone() {
                Some(argv) => Address::Command {
                    argv,
                    folder: self.folder.clone(),
                    env: section.env.clone(),
                    secrets: section.secrets.clone(),
                },
                None => Address::Url {
                    url: section.url.clone().unwrap_or_default(),
                    headers: section.headers.clone(),
                },
            };
            let mut server = Server::new(name, address);
            server.prefix =
                section.prefix.clone().or_else(|| several.then(|| format!("{name}__"))).unwrap_or_default();
            server.timeout = section.timeout.map_or(server.timeout, Into::into);
            server.wait = section.wait.map_or(server.wait, Into::into);
            server.credential_as = section.credential_as.clone();
            server.sandbox = section.sandbox.as_ref().map(|sandbox| (sandbox.sandbox(), Default::default()));
            let oauth = section.oauth.clone().zip(section.url.as_ref());
            let file = self.logins_folder().join(format!("{name}.json"));
            server.oauth = oauth.map(|(settings, url)| OAuth::new(name, url, settings, file).into());
            Ok(server)
        };
        self.config.mcp.iter().map(server).collect()
    }

    pub(crate) fn tool_timeout(&self, name: &str) -> Option<std::time::Duration> {
        self.config.tools.get(name)?.timeout.map(Into::into)
    }
}
