//! Making git work in the sandbox, where the user's settings and the secret files are hidden.
//!
//! A hidden file that git tracks is replaced by its version in the index, which git could show anyway. Later
//! changes to it, such as a token added to `.npmrc`, stay hidden. Git is told to ignore other hidden files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;

use crate::contract::ToolError;
use crate::gate::ProtectedPaths;
use crate::tool::{CommandTool, Sandbox};

const TIME_LIMIT: Duration = Duration::from_secs(20);
const IDENTITY_VARIABLES: [&str; 4] =
    ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
/// A script that checks out the tracked files among its arguments from the index into the folder `$0`.
const CHECK_OUT: &str =
    r#"git --literal-pathspecs ls-files -z -- "$@" | git checkout-index -z --stdin --prefix="$0/""#;

/// The files that git is given for one command. They are removed when this is dropped.
pub(super) struct GitFiles(TempDir);

impl GitFiles {
    pub(super) fn new() -> Result<Self, ToolError> {
        let mode = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("seamgate-git-").permissions(mode).tempdir();
        folder.map(Self).map_err(ToolError::never_sent)
    }

    /// Puts `command` in `sandbox`, with a git configuration and substitutes for the `hidden` paths below
    /// `root`.
    pub(super) async fn prepare(
        &self,
        command: CommandTool,
        mut sandbox: Sandbox,
        (root, hidden): (&Path, &[PathBuf]),
        guarded: &Arc<ProtectedPaths>,
    ) -> std::io::Result<CommandTool> {
        let own = self.0.path().canonicalize()?;
        let copies = own.join("tracked");
        let settings = own.join("settings");
        fs::create_dir(&copies)?;
        fs::create_dir(&settings)?;
        let names: Vec<_> = hidden.iter().filter_map(|path| path.strip_prefix(root).ok()?.to_str()).collect();
        if !names.is_empty() && root.join(".git").exists() {
            // The agent can edit the repository to change what git does, so this command is sandboxed too.
            let words = ["/bin/sh", "-c", CHECK_OUT, copies.to_str().unwrap_or_default()]
                .into_iter()
                .chain(names.iter().copied());
            let check_out = CommandTool::new(words).folder(root).sandbox(sandbox.clone().write(&copies));
            // If it fails, the files simply stay hidden.
            let _ = tokio::time::timeout(TIME_LIMIT, check_out.guarding(guarded).run("", None)).await;
        }
        for name in &names {
            let path = root.join(name);
            let copy = copies.join(name);
            // Reject a copy that is a symbolic link, which could expose any file on the host.
            if copy.canonicalize().is_ok_and(|real| real == copy) && copy.is_dir() == path.is_dir() {
                sandbox = sandbox.stand_in(path, copy);
            }
        }

        let ignored = names
            .iter()
            .filter(|name| !name.contains('\n'))
            .map(|name| format!("/{}\n", escaped(name, r"\*?[ ")));
        fs::write(settings.join("ignore"), ignored.collect::<String>())?;
        let mut config = String::from("[include]\npath = ~/.gitconfig\n[user]\n");
        for key in ["name", "email"] {
            let value = user_setting(key, root, guarded).await;
            config.extend(value.map(|value| format!("{key} = \"{}\"\n", escaped(&value, "\\\""))));
        }
        config += &format!(
            "[core]\nexcludesFile = \"{}\"\n",
            escaped(&settings.join("ignore").to_string_lossy(), "\\\"")
        );
        fs::write(settings.join("config"), config)?;

        let inherited =
            IDENTITY_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
        let command = inherited.fold(command, |command, (name, value)| command.env(name, value));
        Ok(command
            .env("GIT_CONFIG_GLOBAL", settings.join("config").to_string_lossy())
            .sandbox(sandbox.read(settings)))
    }
}

fn escaped(text: &str, special: &str) -> String {
    text.chars()
        .flat_map(|letter| special.contains(letter).then_some('\\').into_iter().chain([letter]))
        .collect()
}

/// Reads `user.KEY` from the user's global git configuration. It skips any `git` on `PATH` that a sandboxed
/// tool could have written.
async fn user_setting(key: &str, root: &Path, guarded: &ProtectedPaths) -> Option<String> {
    let writable: Vec<_> = guarded.writable.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
    let trusted = |path: PathBuf| {
        path.canonicalize().ok().filter(|real| !writable.iter().any(|folder| real.starts_with(folder)))
    };
    let folders = std::env::var_os("PATH")?;
    let git = std::env::split_paths(&folders)
        .filter(|folder| folder.is_absolute())
        .find_map(|folder| trusted(trusted(folder)?.join("git")))?;
    let mut command = tokio::process::Command::new(git);
    command.args(["config", "--global", "--includes", "--get", &format!("user.{key}")]).current_dir(root);
    let output = tokio::time::timeout(TIME_LIMIT, command.stdin(Stdio::null()).kill_on_drop(true).output())
        .await
        .ok()?
        .ok()?;
    String::from_utf8(output.stdout).ok()?.lines().next().map(String::from)
}
