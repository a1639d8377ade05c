//! Checking the credentials, and gathering the files that sandboxes must keep programs from.

use std::path::{Path, PathBuf};

use super::HarnessBuilder;
use crate::contract::text::did_you_mean;
use crate::contract::{Error, Result};
use crate::gate::ProtectedPaths;
use crate::outbox::Destination;
use crate::tool::{Credential, TakesCredential, Tool};

impl HarnessBuilder {
    /// Adds a credential. The log knows it by `name`.
    pub fn credential(mut self, name: impl Into<String>, credential: Credential) -> Self {
        let (name, Credential { entitlement, file, command }) = (name.into(), credential);
        let program = command.and_then(|command| command.program_file());
        self.settings.workspace.keys.extend(file.clone());
        self.settings.workspace.own.extend(program.clone());
        self.guarded.hidden.extend(file);
        self.guarded.read_only.extend(program);
        if self.settings.privileges.credentials.insert(name.clone(), entitlement).is_some() {
            self.deferred_error =
                Some(Error::config(format!("two credentials are called `{name}`; rename one")));
        }
        self
    }

    pub(super) fn check_credentials(&self) -> Result<()> {
        let credentials = &self.settings.privileges.credentials;
        for (name, credential) in credentials {
            let problem = |problem: &str| Err(Error::config(format!("the credential `{name}` {problem}")));
            let allowed = |character: char| character.is_ascii_alphanumeric() || "_-.".contains(character);
            if !(1..=128).contains(&name.len()) || !name.chars().all(allowed) {
                return problem("needs a name of up to 128 letters, digits, `_`, `-` and `.`");
            }
            if credential.tools.is_empty() {
                return problem("needs the `tools` that it is for");
            }
            if [&credential.roles, &credential.tenants].into_iter().flatten().any(|list| list.is_empty()) {
                return problem("is for nobody; leave `roles` or `tenants` out to mean anyone");
            }
            for wanted in &credential.tools {
                match self.tools.iter().find(|tool| tool.spec().name == *wanted) {
                    None => {
                        let hint = did_you_mean(wanted, self.tools.iter().map(|tool| &*tool.spec().name));
                        return problem(&format!("is for `{wanted}`, which is not a tool{hint}"));
                    }
                    Some(tool) if tool.takes_credential() == TakesCredential::No => {
                        return problem(&format!(
                            "is for `{wanted}`, which cannot use it; that takes a command, a Rust \
                             or MCP tool, or ${{SEAMGATE_CREDENTIAL}} in an HTTP header or a PostgreSQL URL"
                        ));
                    }
                    Some(_) => {}
                }
            }
        }
        let has_none =
            |tool: &&Tool| !credentials.values().any(|known| known.tools.contains(&tool.spec().name));
        match self
            .tools
            .iter()
            .filter(has_none)
            .find(|tool| tool.takes_credential() == TakesCredential::Always)
        {
            Some(tool) => Err(Error::config(format!(
                "the tool `{}` uses ${{SEAMGATE_CREDENTIAL}}, but no credential names it in `tools`",
                tool.spec().name
            ))),
            None => self.settings.privileges.check_unambiguous(),
        }
    }

    /// All the paths that sandboxes must protect. Call it after the store is opened, because the store's path
    /// may be a symbolic link that must be resolved.
    pub(super) fn all_guarded(&self) -> Result<ProtectedPaths> {
        let mut guarded = self.guarded.clone();
        // Hide the store's whole folder, because keys, leases and SQLite's own files are created beside the
        // store.
        for store in self.store.local_file().into_iter().flat_map(|store| {
            [std::path::absolute(store), store.canonicalize().or_else(|_| std::path::absolute(store))]
        }) {
            guarded.hidden.extend(store.map_err(Error::config)?.parent().map(Path::to_owned));
        }
        guarded.read_only.extend(self.policies.paths.iter().map(|(_, path)| path.clone()));
        guarded.read_only.extend(self.policies.controls.iter().filter_map(|control| control.from.clone()));
        if let Some(Destination::Folder(folder)) = &self.outbox.checkpoints.destination {
            guarded.folders.push(folder.clone());
        }
        for command in self.tools.iter().flat_map(Tool::commands) {
            guarded.read_only.extend(command.program_file());
            guarded.writable.extend(command.writable());
        }
        let shell = self.workspace_tools.iter().filter(|tools| tools.is_sandboxed());
        guarded.writable.extend(shell.flat_map(|tools| tools.writable(&self.settings.workspace.root)));
        let ProtectedPaths { hidden, read_only, folders, writable } = &mut guarded;
        for path in [hidden, read_only, folders, writable].into_iter().flatten() {
            *path = std::path::absolute(PathBuf::from(".").join(&*path)).map_err(Error::config)?;
        }
        Ok(guarded)
    }
}
