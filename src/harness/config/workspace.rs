//! `[workspace]`, and which of the project's files count as Seamgate's own.

use std::path::PathBuf;

use super::Project;
use super::privileges::SandboxSection;
use crate::contract::Result;
use crate::facts::Workspace;
use crate::harness::HarnessBuilder;
use crate::harness::files::files_under;
use crate::harness::guidance::Place;
use crate::tool::WorkspaceTools;

impl Project {
    /// The folder of prompt templates. The default folder is optional, but a configured one must exist.
    pub(in crate::harness) fn prompts_folder(&self) -> Option<PathBuf> {
        let named = self.config.workspace.prompts.as_ref().map(|folder| self.folder.join(folder));
        named.or_else(|| Some(self.folder.join("prompts")).filter(|folder| folder.is_dir()))
    }

    pub(super) fn add_workspace(&self, mut builder: HarnessBuilder) -> Result<HarnessBuilder> {
        let section = &self.config.workspace;
        let places = |named: &Option<Vec<PathBuf>>, usual: &[Place]| match named {
            Some(paths) => paths.iter().map(|path| Place::Named(self.folder.join(path))).collect(),
            None => usual.to_vec(),
        };
        // If the project has no agent of ours, any skills here belong to another agent, and must not add the
        // `read_skill` tool.
        let has_agent = self.config.model.is_some() || section.tools;
        builder.guidance.rules = places(
            &section.rules,
            &[
                Place::Default("AGENTS.md"),
                Place::Fallback("CLAUDE.md"),
                Place::Fallback(".claude/CLAUDE.md"),
            ],
        );
        let skills =
            [Place::Default("skills"), Place::Default(".agents/skills"), Place::Fallback(".claude/skills")];
        builder.guidance.skills = places(&section.skills, if has_agent { &skills } else { &[] });

        if section.unsandboxed_shell && section.sandbox.is_some() {
            return Err(self.error_at("workspace", "give either `sandbox` or `unsandboxed_shell`"));
        }
        let tools = WorkspaceTools::new().unsandboxed_shell(section.unsandboxed_shell);
        let tools = section.sandbox.iter().map(SandboxSection::sandbox).fold(tools, WorkspaceTools::sandbox);
        let tools =
            section.shell_timeout.into_iter().map(Into::into).fold(tools, WorkspaceTools::shell_timeout);
        builder.workspace_tools = section.tools.then_some(tools);
        Ok(builder)
    }

    pub(crate) fn workspace_root(&self) -> std::path::PathBuf {
        self.folder.join(&self.config.workspace.root)
    }

    /// The files of the `seamgate` command that are in the workspace, where a wheel or an npm package may have
    /// put them. An agent that replaced one would have its own code run outside the sandbox.
    pub(super) fn own_program(&self) -> Vec<PathBuf> {
        let Ok(binary) = std::env::current_exe() else { return Vec::new() };
        let is_inside = self.workspace_root().canonicalize().is_ok_and(|root| binary.starts_with(root));
        if !(is_inside && binary.ends_with("seamgate")) {
            return Vec::new();
        }
        let packages = binary.ancestors().nth(2).filter(|folder| folder.ends_with("node_modules"));
        let npm_launcher = packages.map(|folder| folder.join("seamgate")).filter(|folder| folder.exists());
        npm_launcher.into_iter().chain([binary]).collect()
    }

    pub(super) fn workspace(&self) -> Result<Workspace> {
        let config = &self.config;
        let root = self.workspace_root();
        if !root.is_dir() {
            return Err(self.error_at("workspace.root", format!("{} is not a folder", root.display())));
        }
        // The default folder is included even if it does not exist, because policies created there would be
        // loaded.
        let policies = config.policy.paths.clone().unwrap_or_else(|| vec!["policies".into()]);
        let controls = config.controls.values().filter_map(|control| control.from.clone());
        let schemas = config
            .tools
            .values()
            .flat_map(|tool| [&tool.parameters, &tool.returns])
            .filter_map(|schema| Some(schema.as_ref()?.as_str()?.into()));
        let checkpoints = config.audit.publish.as_ref().and_then(|publish| publish.folder.clone());

        let mut own: Vec<_> =
            policies.into_iter().chain(controls).map(|path| self.folder.join(path)).collect();
        // A policy may be a link to a file that is kept elsewhere.
        let files = own.iter().flat_map(|path| files_under(path, 0).unwrap_or_default());
        let is_linked = |file: &PathBuf| {
            file.ancestors().take_while(|above| *above != self.folder).any(std::path::Path::is_symlink)
        };
        own.extend(files.filter(is_linked).collect::<Vec<_>>());
        let named = schemas.chain(self.file.file_name().map(Into::into)).chain(checkpoints);
        own.extend(named.map(|path| self.folder.join(path)));
        own.extend(self.own_program());
        Ok(Workspace {
            root,
            own,
            store: self.store_location()?.local_file().map(Into::into),
            keys: Vec::new(),
        })
    }
}
