//! Tells the model what the sandbox allows, and when the sandbox may have caused a failure. Otherwise the
//! model mistakes such a failure for a bug in the project, and tries to fix that.

use std::path::PathBuf;

use chrono::{DateTime, Utc};

use super::{Bounds, WorkspaceTools};
use crate::tool::Sandbox;

const NO_NETWORK: [&str; 9] = [
    "network is unreachable",
    "could not resolve",
    "couldn't resolve",
    "name resolution",
    "name or service not known",
    "getaddrinfo",
    "enetunreach",
    "dial tcp",
    "connection refused",
];

impl WorkspaceTools {
    /// A section of the system prompt. It has the date and not the time, so that it can be cached.
    pub(crate) fn environment(&self, bounds: &Bounds, now: DateTime<Utc>) -> String {
        let root = bounds.workspace.site(None).root;
        let today = now.date_naive();
        let system = std::env::consts::OS;
        let processor = std::env::consts::ARCH;
        let limit = humantime::format_duration(self.shell_timeout);
        let mut text = format!(
            "# Environment\n\n- Working folder: {}\n- Date: {today} (UTC)\n- System: {system} on {processor}\n\
             - `shell` runs bash with no input. Each command starts afresh in the working folder, and may take {limit}.",
            root.display()
        );
        if self.is_sandboxed() {
            let network = if self.sandbox.has_network() {
                "has the network"
            } else {
                "has no network, so nothing can be downloaded or pushed"
            };
            text += &format!(
                "\n- It runs in a sandbox that {network}. Only changes in the working folder last: /tmp and the home folder \
                 are empty again for each command. Secret files are hidden, and the files that govern you are read-only."
            );
        }
        text
    }
}

/// How the sandbox could have caused the failure that `output` reports.
pub(super) fn for_output(output: &str, sandbox: &Sandbox, hidden: &[PathBuf]) -> Option<String> {
    let output = output.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| output.contains(phrase));
    let names = || hidden.iter().filter_map(|path| path.file_name()?.to_str());
    let home = std::env::home_dir().map(|home| format!("{}/.", home.display()).to_lowercase());
    Some(match () {
        () if !sandbox.has_network() && says(&NO_NETWORK) => {
            "it has no network, and reaches no server outside it. The user can set `network = true` in `[workspace.sandbox]`".into()
        }
        () if says(&["permission denied", "eacces"]) && let Some(name) = names().find(|name| says(&[&name.to_lowercase()])) => {
            format!("it hides {name}, which may hold secrets")
        }
        () if says(&["read-only file system", "erofs", "device or resource busy"]) => {
            "only the working folder, /tmp and the home folder can be written, and not the files there that govern this agent or hold \
             secrets, which no setting changes. For another folder, the user can add to `write` in `[workspace.sandbox]`".into()
        }
        () if says(&["operation not permitted", "eperm"]) => "it refuses privileged system calls, and some kinds of socket".into(),
        () if says(&["command not found"]) || says(&["no such file"]) && home.is_some_and(|home| output.contains(&home)) => {
            "it shows only the system's folders and common toolchains. The user can add to `read` in `[workspace.sandbox]`".into()
        }
        () => return None,
    })
}
