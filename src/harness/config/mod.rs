//! `seamgate.toml`: finding it, reading it, and turning it into a builder.

mod agents;
mod approvals;
mod audit;
mod budgets;
mod explain;
mod hooks;
mod identity;
pub(super) mod mcp;
mod model;
mod privileges;
mod requirements;
mod schema;
mod server;
mod sink;
mod sql;
mod store;
mod time;
mod tools;
mod workspace;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use explain::explain;
pub(crate) use hooks::{HookSettings, Host};
#[cfg(feature = "server")]
pub(crate) use identity::{ClaimNames, JwtSettings, OidcSettings};
pub(super) use requirements::Requirement;
use schema::{Config, PolicySource};
#[cfg(feature = "server")]
pub(crate) use server::ServerSettings;

use super::controls::Control;
use super::{HarnessBuilder, files};
use crate::contract::{Error, Principal, Result};

pub(crate) const FILE_NAME: &str = "seamgate.toml";

/// A configuration file, and the folder that its paths start from.
#[derive(Clone)]
pub(crate) struct Project {
    pub folder: PathBuf,
    pub(super) file: PathBuf,
    config: Arc<Config>,
}

impl HarnessBuilder {
    /// A builder with all that a `seamgate.toml` says, to which more can be added. It starts no
    /// MCP server: `from_config_with_mcp` does.
    pub fn from_config(path: impl AsRef<Path>) -> Result<Self> {
        Project::load(path.as_ref())?.builder()
    }
}

impl Project {
    /// The nearest configuration at or above the working folder.
    pub(crate) fn find() -> Result<Self> {
        let here = std::env::current_dir()
            .map_err(|error| Error::config(format!("cannot tell the working folder: {error}")))?;
        let found = here.ancestors().map(|folder| folder.join(FILE_NAME)).find_map(|file| {
            Some(([file.metadata().ok()?.uid(), file.symlink_metadata().ok()?.uid()], file))
        });
        let (owners, file) = found.ok_or_else(|| {
            Error::config(format!("there is no {FILE_NAME} here or in a parent folder; run `seamgate init`, or name one with --config"))
        })?;
        // If the file is a symbolic link, policies and programs are found beside the link, so the link's
        // owner is checked too.
        if owners.iter().any(|owner| ![0, rustix::process::geteuid().as_raw()].contains(owner)) {
            return Err(Error::config(format!(
                "{} belongs to another user; if you trust it, name it with --config",
                file.display()
            )));
        }
        Self::load(&file)
    }

    pub(crate) fn load(file: &Path) -> Result<Self> {
        let text = files::read_text(file)?;
        let config = toml::from_str(&text).map_err(|error| explain(file, &text, &error))?;
        let absolute = std::path::absolute(file).map_err(Error::config)?;
        Ok(Self {
            folder: absolute.parent().unwrap_or(&absolute).into(),
            file: file.into(),
            config: Arc::new(config),
        })
    }

    /// The principal called `name`. One that is not declared has no roles.
    pub(crate) fn principal(&self, name: &str) -> Principal {
        let mut principal = Principal::new(name);
        if let Some(declared) = self.config.principals.get(name) {
            principal.roles.clone_from(&declared.roles);
            principal.attrs.clone_from(&declared.attrs);
            principal.tenant = declared.tenant.clone().unwrap_or(principal.tenant);
        }
        principal
    }

    pub(crate) fn principal_names(&self) -> impl Iterator<Item = &str> {
        self.config.principals.keys().map(String::as_str)
    }

    pub(crate) fn principals(&self) -> Vec<Principal> {
        self.principal_names().map(|name| self.principal(name)).collect()
    }

    pub(crate) fn builder(&self) -> Result<HarnessBuilder> {
        let policy = &self.config.policy;
        let mut builder = HarnessBuilder::default().store_at(self.store_location()?);

        let settings = &mut builder.settings;
        settings.time_limit = policy.time_limit.map_or(settings.time_limit, Into::into);
        settings.undeclared_tools = policy.undeclared_tools;
        settings.workspace = self.workspace()?;
        builder = self.add_approvals(builder)?;
        if let Some(sink) = &self.config.alerts.notify {
            if sink.events.is_some() {
                return Err(self.error_at("alerts.notify", "`events` belongs in `approvals.notify`"));
            }
            builder = builder.announce_alerts(self.sink("alerts.notify", sink)?);
        }
        builder.outbox.console = Arc::new(self.public_url()?.map(Into::into).unwrap_or_default());
        builder = self.add_audit(builder)?;

        builder.policies.are_published = policy.source == PolicySource::Store;
        #[cfg(feature = "mcp")]
        if !self.config.mcp.is_empty() {
            builder.find_on_servers = Some(self.find_on_servers());
        }

        // A project with no policies is valid, and can call nothing.
        let default = self.folder.join("policies").exists().then(|| "policies".into());
        let paths = policy.paths.clone().unwrap_or_else(|| default.into_iter().collect());
        let given = &mut builder.policies.given;
        let principals = self.config.principals.values();
        given.shadow.clone_from(&policy.shadow);
        given.redact.clone_from(&self.config.redact);
        given.roles = principals.clone().flat_map(|principal| principal.roles.clone()).collect();
        given.attrs = principals.flat_map(|principal| principal.attrs.keys().cloned()).collect();
        given.attrs.extend(self.config.server.claimed_attrs());
        builder.policies.paths =
            paths.iter().map(|path| (self.folder.clone(), self.folder.join(path))).collect();

        for (name, section) in &self.config.controls {
            let settings = section.settings.clone().into();
            let from = section.from.as_ref().map(|from| self.folder.join(from));
            builder.policies.controls.push(Control { name: name.clone(), settings, from });
        }

        for (name, tool) in &self.config.tools {
            builder = builder
                .tool(self.tool(name, tool).map_err(|error| self.error_at(&format!("tools.{name}"), error))?);
        }
        builder = self.add_host_tools(self.add_pinned(builder)?, &self.config.hooks.hosts)?;
        builder = self.add_workspace(builder)?;
        self.add_agents(self.add_model(self.add_budgets(self.add_privileges(builder)?)?))
    }

    fn error_at(&self, key: &str, problem: impl std::fmt::Display) -> Error {
        Error::config(format!("{}: `{key}`: {problem}", self.file.display()))
    }
}
