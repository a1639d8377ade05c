//! Where each host looks for a project's hook, and therefore in which working folders the hook runs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::event::events;
use super::install::{Installation, is_ours};
use crate::contract::text::shell_word;
use crate::contract::{Error, Result, json};
use crate::harness::config::{Host, Project};
use crate::harness::files::{read_json, read_text};

/// One host's hook settings for one project.
pub(crate) struct Setup {
    pub(super) host: Host,
    pub(super) root: PathBuf,
    /// The part of the command that distinguishes this project's hook from another project's.
    pub(super) config_option: String,
}

/// What `hook install` was asked for.
pub(crate) struct Request {
    /// A settings file to use instead of the host's usual ones.
    pub file: Option<PathBuf>,
    /// Whether the user's own settings may be changed too.
    pub for_user: bool,
    /// Extra options for the command, each preceded by a space.
    pub options: String,
    pub deadline: Duration,
}

/// A way to start the host that leaves it ungoverned.
#[derive(serde::Serialize)]
pub(crate) struct Gap {
    pub problem: String,
    pub remedy: String,
    /// Whether the hook never runs, wherever the host is started.
    #[serde(skip)]
    pub is_total: bool,
}

pub(super) fn quoted_path(path: &Path) -> Result<String> {
    let not_text = || Error::usage(format!("{} is not UTF-8, so settings cannot name it", path.display()));
    path.to_str().map(shell_word).ok_or_else(not_text)
}

impl Setup {
    pub(crate) fn new(project: &Project, host: Host) -> Result<Self> {
        let root = project.workspace_root();
        let config_option =
            format!(" hook {} --config {} ", json::word(&host), quoted_path(&project.absolute_file())?);
        Ok(Self { host, root: root.canonicalize().unwrap_or(root), config_option })
    }

    /// Installs the hook, and returns each settings file with whether it changed.
    pub(crate) fn install(&self, request: Request) -> Result<Vec<(PathBuf, bool)>> {
        let program = quoted_path(&std::env::current_exe().map_err(Error::failed)?)?;
        let mut command = format!("{program}{}{}", self.config_option.trim_end(), request.options);
        // If the hook is already in the user's settings, update it there too. Two different commands would
        // both run.
        let user_file = self.user_file().filter(|file| {
            let is_wanted = request.for_user && !self.project_files_suffice();
            self.host != Host::Codex && (is_wanted || !self.commands_in(file).is_empty())
        });
        if user_file.is_some() {
            command.insert_str(0, &self.guard()?);
        }
        // An older copy with another command would run beside the new one.
        let has_copy = |file: &PathBuf| {
            self.commands_in(file).iter().any(|(_, command)| command.contains(&self.config_option))
        };
        let mut files = request.file.map_or_else(|| self.usual_project_files(), |file| vec![file]);
        let others =
            self.project_files().into_iter().filter(|file| !files.iter().any(|own| is_same_file(own, file)));
        files.extend(others.filter(has_copy).chain(user_file).collect::<Vec<_>>());

        let installation = Installation { host: self.host, command, deadline: request.deadline };
        let install = |file: PathBuf| {
            // A file outside the project may have other projects' hooks too.
            let is_in_project = file.canonicalize().is_ok_and(|real| real.starts_with(&self.root))
                && self.user_file().is_none_or(|user| !is_same_file(&user, &file));
            let changed = installation
                .merge_into(&file, &|command| is_in_project || command.contains(&self.config_option))?;
            Ok((file, changed))
        };
        files.into_iter().map(install).collect()
    }

    /// A shell prefix that makes the command exit successfully unless the host was started inside the
    /// project.
    pub(super) fn guard(&self) -> Result<String> {
        // Claude Code runs hooks in the agent's current folder, so its variable is needed to tell where it
        // was started.
        let start =
            if self.host == Host::ClaudeCode { "${CLAUDE_PROJECT_DIR:-$(pwd -P)}" } else { "$(pwd -P)" };
        Ok(format!("case \"{start}/\" in {}/*) ;; *) exit 0;; esac; ", quoted_path(&self.root)?))
    }

    /// Every file in the project that the host reads hooks from.
    pub(super) fn project_files(&self) -> Vec<PathBuf> {
        let names: &[_] = match self.host {
            Host::ClaudeCode => &[".claude/settings.json", ".claude/settings.local.json"],
            Host::Codex => &[".codex/hooks.json"],
            Host::Gemini => &[".gemini/settings.json"],
        };
        names.iter().map(|name| self.root.join(name)).collect()
    }

    /// Claude Code's local settings are worth writing only where it finds them from a subfolder.
    fn usual_project_files(&self) -> Vec<PathBuf> {
        self.project_files().into_iter().take(if self.project_files_suffice() { 2 } else { 1 }).collect()
    }

    /// Whether the host reads one of the project's files when it is started in a subfolder.
    fn project_files_suffice(&self) -> bool {
        let is_repository = |folder: &Path| folder.join(".git").exists();
        match self.host {
            Host::ClaudeCode => is_repository(&self.root),
            Host::Codex => self.root.ancestors().any(is_repository),
            Host::Gemini => false,
        }
    }

    pub(super) fn user_file(&self) -> Option<PathBuf> {
        let named =
            |variable| std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
        let home = std::env::home_dir();
        Some(match self.host {
            Host::ClaudeCode => {
                named("CLAUDE_CONFIG_DIR").or(home.map(|home| home.join(".claude")))?.join("settings.json")
            }
            Host::Codex => named("CODEX_HOME").or(home.map(|home| home.join(".codex")))?.join("hooks.json"),
            Host::Gemini => named("GEMINI_CLI_HOME").or(home)?.join(".gemini/settings.json"),
        })
    }

    /// Our commands in `file` that run for every tool, each with its event. Other projects' commands in the
    /// user's file are left out.
    pub(super) fn commands_in(&self, file: &Path) -> Vec<(&'static str, String)> {
        let settings = read_json(file).unwrap_or_default();
        let items = |value: Option<&Value>| value.and_then(Value::as_array).cloned().unwrap_or_default();
        let mut commands = Vec::new();
        for (event, _) in events(self.host) {
            let groups = items(settings.get("hooks").and_then(|hooks| hooks.get(event)));
            let matches_all = |group: &&Value| {
                group.get("matcher").is_none_or(|matcher| ["", "*", ".*"].iter().any(|all| matcher == all))
            };
            let handlers = groups.iter().filter(matches_all).flat_map(|group| items(group.get("hooks")));
            commands.extend(
                handlers.filter_map(|handler| Some((*event, handler.get("command")?.as_str()?.to_owned()))),
            );
        }
        let is_in_project = self.project_files().iter().any(|own| own == file);
        commands.retain(|(_, command)| {
            is_ours(self.host, command) && (is_in_project || command.contains(&self.config_option))
        });
        commands
    }

    /// The cases in which the host would run without the installed hook.
    pub(crate) fn gaps(&self) -> Vec<Gap> {
        let title = self.host.title();
        let name = json::word(&self.host);
        let has_hook = |file: &PathBuf| !self.commands_in(file).is_empty();
        let in_user_file = self.user_file().as_ref().is_some_and(has_hook);
        let in_last_project_file = self.project_files().last().is_some_and(has_hook);
        let mut gaps: Vec<_> = self.switched_off().into_iter().chain(self.distrusted()).collect();
        if !(in_user_file || self.project_files_suffice() && in_last_project_file) {
            let remedy = match self.host {
                Host::Codex => format!("run `git init` in {}, or always start it there", self.root.display()),
                _ if self.project_files_suffice() => format!("run `seamgate hook install {name}`"),
                _ => format!(
                    "run `seamgate hook install {name} --user`, which adds it to your own settings, for this project alone"
                ),
            };
            let also = if self.host == Host::Gemini { ", or with --skip-trust" } else { "" };
            let problem =
                format!("the hook is NOT in force if {title} is started in a subfolder of the project{also}");
            gaps.push(Gap { problem, remedy, is_total: false });
        }
        gaps
    }

    fn switched_off(&self) -> Option<Gap> {
        let (pointer, off) = match self.host {
            Host::ClaudeCode => ("/disableAllHooks", true),
            Host::Codex => ("/features/hooks", false),
            Host::Gemini => ("/hooksConfig/enabled", false),
        };
        self.project_files().into_iter().chain(self.user_file()).find_map(|file| {
            let (file, settings) = self.settings_beside(&file);
            let is_listed = settings.pointer("/hooksConfig/disabled").and_then(Value::as_array);
            let key = match is_listed.is_some_and(|names| names.contains(&"seamgate".into())) {
                true => "hooksConfig.disabled".into(),
                false if *settings.pointer(pointer)? == off => {
                    pointer.trim_start_matches('/').replace('/', ".")
                }
                false => return None,
            };
            let problem = format!("`{key}` in {} turns the hook off", file.display());
            Some(Gap { problem, remedy: "remove that setting".into(), is_total: true })
        })
    }

    /// The host's general settings, which Codex keeps apart from its hooks.
    fn settings_beside(&self, hooks_file: &Path) -> (PathBuf, Value) {
        if self.host != Host::Codex {
            return (hooks_file.into(), read_json(hooks_file).unwrap_or_default());
        }
        let file = hooks_file.with_file_name("config.toml");
        let settings = read_text(&file).ok().and_then(|text| toml::from_str(&text).ok());
        (file, settings.unwrap_or_default())
    }

    /// Codex and Gemini CLI skip a hook, and say nothing, until the user has trusted it.
    fn distrusted(&self) -> Option<Gap> {
        let user_file = self.user_file()?;
        let entries = |value: Option<&Value>| value.and_then(Value::as_object).cloned().unwrap_or_default();
        let (is_trusted, problem, remedy) = match self.host {
            Host::ClaudeCode => return None,
            Host::Codex => {
                let trusted = entries(self.settings_beside(&user_file).1.pointer("/hooks/state"));
                let file = self.project_files().pop()?;
                let is_trusted = trusted.iter().any(|(key, state)| {
                    key.starts_with(&format!("{}:pre_tool_use", file.display()))
                        && state.get("enabled").is_none_or(|on| on != false)
                });
                (
                    is_trusted,
                    "Codex skips the hook until you trust it",
                    "start Codex, trust this folder, and then trust the hook with /hooks",
                )
            }
            Host::Gemini => {
                let folders =
                    entries(read_json(&user_file.with_file_name("trustedFolders.json")).ok().as_ref());
                let covers = |(folder, trust): (&String, &Value)| match trust.as_str() {
                    Some("TRUST_FOLDER") => self.root.starts_with(folder),
                    Some("TRUST_PARENT") => {
                        Path::new(folder).parent().is_some_and(|parent| self.root.starts_with(parent))
                    }
                    _ => false,
                };
                (
                    folders.iter().any(covers),
                    "Gemini CLI runs no hook until you trust this folder",
                    "start it here, and trust the folder",
                )
            }
        };
        (!is_trusted).then(|| Gap { problem: problem.into(), remedy: remedy.into(), is_total: false })
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}
