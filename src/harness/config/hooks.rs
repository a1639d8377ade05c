//! `[hooks]`, and the tools that each coding agent is known to have.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Project;
use super::schema::ToolSection;
use crate::contract::{Error, Result};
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

impl Host {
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

    /// Leaves out those that are declared already.
    pub(super) fn add_host_tools<'a>(
        &self,
        mut builder: HarnessBuilder,
        hosts: impl IntoIterator<Item = &'a Host>,
    ) -> Result<HarnessBuilder> {
        for host in hosts {
            for (name, section) in host.tools()? {
                // A server's tool of the same name must not cost the host's its facts.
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
