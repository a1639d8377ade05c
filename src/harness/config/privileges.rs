//! `[credentials.*]` and `[tools.*.sandbox]`.

use std::num::NonZeroU64;
use std::path::PathBuf;

use serde::Deserialize;

use super::Project;
use super::time::DurationValue;
use crate::contract::{Error, Result};
use crate::harness::HarnessBuilder;
use crate::tool::{Credential, Sandbox, SandboxBackend};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CredentialSection {
    tools: Vec<String>,
    roles: Option<Vec<String>>,
    tenants: Option<Vec<String>>,
    level: u32,
    pub env: Option<String>,
    pub file: Option<PathBuf>,
    pub command: Option<Vec<String>>,
    pub secrets: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SandboxSection {
    pub backend: Option<SandboxBackend>,
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    hide: Vec<PathBuf>,
    toolchains: bool,
    network: bool,
    unix_sockets: bool,
    max_memory_bytes: Option<NonZeroU64>,
    max_cpu_time: Option<DurationValue>,
    max_file_bytes: Option<NonZeroU64>,
    max_processes: Option<NonZeroU64>,
    max_open_files: Option<NonZeroU64>,
}

impl SandboxSection {
    pub(super) fn sandbox(&self) -> Sandbox {
        let number = |limit: Option<NonZeroU64>| limit.into_iter().map(NonZeroU64::get);
        let mut sandbox =
            Sandbox::new().toolchains(self.toolchains).network(self.network).unix_sockets(self.unix_sockets);
        sandbox = self.backend.into_iter().fold(sandbox, Sandbox::backend);
        sandbox = self.read.iter().fold(sandbox, Sandbox::read);
        sandbox = self.write.iter().fold(sandbox, Sandbox::write);
        sandbox = self.hide.iter().fold(sandbox, Sandbox::hide);
        sandbox = self.max_cpu_time.into_iter().map(Into::into).fold(sandbox, Sandbox::max_cpu_time);
        sandbox = number(self.max_memory_bytes).fold(sandbox, Sandbox::max_memory_bytes);
        sandbox = number(self.max_file_bytes).fold(sandbox, Sandbox::max_file_bytes);
        sandbox = number(self.max_processes).fold(sandbox, Sandbox::max_processes);
        number(self.max_open_files).fold(sandbox, Sandbox::max_open_files)
    }
}

impl Project {
    /// Adds the credentials, and has sandboxes guard the files that only the configuration knows of.
    pub(super) fn add_privileges(&self, mut builder: HarnessBuilder) -> Result<HarnessBuilder> {
        let config = &self.config;
        for (name, section) in &config.credentials {
            let credential = self.credential(section);
            let credential =
                credential.map_err(|error| self.error_at(&format!("credentials.{name}"), error))?;
            builder = builder.credential(name, credential);
        }
        let guarded = &mut builder.guarded;
        guarded.read_only.push(self.file.clone());
        guarded.read_only.extend(self.own_program());
        guarded
            .hidden
            .extend(config.mcp.values().any(|server| server.oauth.is_some()).then(|| self.logins_folder()));
        guarded.folders.extend(config.policy.paths.is_none().then(|| self.folder.join("policies")));
        let schemas = config
            .tools
            .values()
            .flat_map(|tool| [&tool.parameters, &tool.returns])
            .filter_map(|schema| schema.as_ref()?.as_str());
        guarded.read_only.extend(schemas.map(|file| self.folder.join(file)));
        let notify = config
            .approvals
            .notify
            .iter()
            .chain(&config.alerts.notify)
            .filter_map(|sink| sink.command.as_ref());
        let publish = config.audit.publish.iter().filter_map(|sink| sink.command.as_ref());
        let servers = config.mcp.values().filter_map(|server| server.command.as_ref());
        for argv in notify.chain(publish).chain(servers) {
            guarded.read_only.extend(self.command(argv, &[])?.program_file());
        }
        Ok(builder)
    }

    fn credential(&self, section: &CredentialSection) -> Result<Credential> {
        let mut credential = match (&section.env, &section.file, &section.command) {
            (_, _, None) if !section.secrets.is_empty() => {
                return Err(Error::config("`secrets` needs a `command`"));
            }
            (Some(variable), None, None) => Credential::env(variable),
            (None, Some(file), None) => Credential::file(self.folder.join(file)),
            (None, None, Some(argv)) => Credential::command(self.command(argv, &section.secrets)?),
            _ => return Err(Error::config("give one of `env`, `file` and `command`")),
        };
        credential = section.roles.iter().fold(credential, Credential::roles);
        credential = section.tenants.iter().fold(credential, Credential::tenants);
        Ok(credential.tools(&section.tools).level(section.level))
    }
}
