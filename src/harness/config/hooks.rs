//! `[hooks]`, and the tools that each coding agent is known to have.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Project;
use super::tools::ToolSection;
use crate::contract::{Error, Result, json};
use crate::harness::HarnessBuilder;

/// A coding agent that runs hooks. Where two have a tool of one name, the earlier one's is used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Host {
    ClaudeCode,
    Codex,
    Gemini,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HookSettings {
    pub hosts: BTreeSet<Host>,
    pub ask: bool,
    pub auto_approve: bool,
}

impl Default for HookSettings {
    fn default() -> Self {
        Self { hosts: BTreeSet::new(), ask: true, auto_approve: false }
    }
}

/// Where the configuration's text has `[hooks]` and its list of hosts.
#[derive(Deserialize)]
struct Places {
    hooks: Option<toml::Spanned<HookPlaces>>,
}

#[derive(Deserialize)]
struct HookPlaces {
    hosts: Option<toml::Spanned<Vec<String>>>,
}

/// The configuration `text` with `name` added to `hooks.hosts`. `None` if the edited text would not parse
/// with that host in the list.
fn with_host(text: &str, name: &str) -> Option<String> {
    let read = |text: &str| toml::from_str::<Places>(text).ok();
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let (place, addition) = match read(text)?.hooks {
        None => (text.len(), format!("{line_end}[hooks]{line_end}hosts = [\"{name}\"]{line_end}")),
        Some(hooks) => match &hooks.get_ref().hosts {
            Some(hosts) if hosts.get_ref().is_empty() => (hosts.span().start + 1, format!("\"{name}\"")),
            Some(hosts) => (hosts.span().start + 1, format!("\"{name}\", ")),
            None => {
                let header = hooks.span().start;
                (header + text.get(header..)?.find(line_end)?, format!("{line_end}hosts = [\"{name}\"]"))
            }
        },
    };
    let (before, after) = text.split_at_checked(place)?;
    let edited = format!("{before}{addition}{after}");
    read(&edited)?.hooks?.into_inner().hosts?.get_ref().contains(&name.into()).then_some(edited)
}

impl Host {
    pub(crate) const ALL: [Self; 3] = [Self::ClaudeCode, Self::Codex, Self::Gemini];

    /// The host's product name.
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
        }
    }

    fn tools(self) -> Result<BTreeMap<String, ToolSection>> {
        let declarations = match self {
            Self::ClaudeCode => include_str!("hosts/claude-code.toml"),
            Self::Codex => include_str!("hosts/codex.toml"),
            Self::Gemini => include_str!("hosts/gemini.toml"),
        };
        toml::from_str(declarations).map_err(Error::failed)
    }
}

impl Project {
    pub(crate) fn hooks(&self) -> &HookSettings {
        &self.config.hooks
    }

    pub(crate) fn absolute_file(&self) -> PathBuf {
        self.folder.join(self.file.file_name().unwrap_or_default())
    }

    /// A builder that knows `host`'s tools, whether or not `hooks.hosts` lists it.
    pub(crate) fn builder_for(&self, host: Host) -> Result<HarnessBuilder> {
        self.add_host_tools(self.builder()?, Some(&host).filter(|host| !self.hooks().hosts.contains(host)))
    }

    /// A builder that knows the tools of all hosts, for sessions that any of them may have recorded.
    pub(crate) fn builder_for_all_hosts(&self) -> Result<HarnessBuilder> {
        self.add_host_tools(self.builder()?, &Host::ALL)
    }

    /// Adds `host` to `hooks.hosts`, and leaves the rest of the file unchanged. Returns false if it was
    /// already listed.
    pub(crate) fn list_host(&self, host: Host) -> Result<bool> {
        if self.hooks().hosts.contains(&host) {
            return Ok(false);
        }
        let name = json::word(&host);
        let file = self.file.display();
        let refusal = |cause: &dyn std::fmt::Display| {
            Error::failed(format!("cannot change {file} ({cause}); add \"{name}\" to `hooks.hosts` yourself"))
        };
        let text = std::fs::read_to_string(&self.file).map_err(|error| refusal(&error))?;
        let edited =
            with_host(&text, &name).ok_or_else(|| refusal(&"`hooks` is written in an unusual way"))?;
        crate::regular_file::replace(&self.file, &edited).map_err(|error| refusal(&error))?;
        Ok(true)
    }

    /// Adds the hosts' built-in tools, except those that are already declared.
    pub(super) fn add_host_tools<'a>(
        &self,
        mut builder: HarnessBuilder,
        hosts: impl IntoIterator<Item = &'a Host>,
    ) -> Result<HarnessBuilder> {
        for host in hosts {
            for (name, section) in host.tools()? {
                // The host's tool replaces a pinned MCP tool of the same name. Otherwise the host's tool
                // would lose its facts.
                if !self.config.tools.contains_key(&name) {
                    builder.tools.retain(|tool| tool.spec().name != name || !tool.spec().is_pinned());
                }
                if !builder.tools.iter().any(|tool| tool.spec().name == name) {
                    builder = builder.tool(self.tool(&name, &section)?);
                }
            }
        }
        Ok(builder)
    }
}
