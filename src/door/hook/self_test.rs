//! `doctor`'s check of the hooks that are installed: each is run as its host would run it.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::event::{Kind, SELF_TEST, events};
use super::judge::SELF_TEST_PASSED;
use super::setup::Setup;
use crate::contract::json;
use crate::contract::text::clipped;
use crate::harness::config::{Host, Project};
use crate::harness::doctor::{Check, Finding, Status};

const TIME_LIMIT: Duration = Duration::from_secs(30);

pub(crate) async fn examine(project: &Project) -> Vec<Finding> {
    let mut findings = Vec::new();
    for setup in Host::ALL.into_iter().filter_map(|host| Setup::new(project, host).ok()) {
        let (title, reinstall) =
            (setup.host.title(), format!("run `seamgate hook install {}`", json::word(&setup.host)));
        let mut note =
            |status, message, remedy| findings.push(Finding { check: Check::Hooks, status, message, remedy });
        let files = setup.project_files().into_iter().chain(setup.user_file());
        let installed: Vec<_> = files.flat_map(|file| setup.commands_in(&file)).collect();
        if installed.is_empty() {
            if project.hooks().hosts.contains(&setup.host) {
                note(Status::Warning, format!("the hook is not installed for {title}"), Some(reinstall));
            }
            continue;
        }
        let gaps = setup.gaps();
        match check(&setup, &installed).await {
            Err(problem) => note(Status::Failed, format!("{title}'s hook {problem}"), Some(reinstall)),
            Ok(()) if gaps.iter().any(|gap| gap.is_total) => {}
            Ok(()) => note(
                Status::Ok,
                format!("{title}'s hook runs, loads the policies and can block a call"),
                None,
            ),
        }
        for gap in gaps {
            note(if gap.is_total { Status::Failed } else { Status::Warning }, gap.problem, Some(gap.remedy));
        }
    }
    findings
}

/// The error completes "the hook …".
async fn check(setup: &Setup, installed: &[(&str, String)]) -> Result<(), String> {
    let events = events(setup.host);
    if let Some((missing, _)) =
        events.iter().find(|(name, _)| !installed.iter().any(|(event, _)| event == name))
    {
        return Err(format!("is missing for the event {missing}"));
    }
    let commands: BTreeSet<_> = installed.iter().map(|(_, command)| command).collect();
    let Some(command) = commands.first().filter(|_| commands.len() == 1) else {
        return Err("is installed with different commands, so each call would be judged twice".into());
    };
    // A command that came with somebody's repository is not run.
    if !command.contains(&setup.config_option) && !command.starts_with("seamgate hook ") {
        return Err("names another configuration, or the place that this one had before it was moved".into());
    }
    let name = events.iter().find(|(_, kind)| *kind == Kind::BeforeTool).map(|(name, _)| name);
    let tool = if setup.host == Host::Gemini { "run_shell_command" } else { "Bash" };
    let event = json!({"hook_event_name": name, SELF_TEST: true, "cwd": setup.root, "tool_name": tool, "tool_input": {"command": "true"}});

    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", command]).current_dir(&setup.root).env("CLAUDE_PROJECT_DIR", &setup.root);
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let run = async {
        let mut child = shell.spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // A command that has failed already has closed its input, and its own message says more.
            let _ = stdin.write_all(event.to_string().as_bytes()).await;
        }
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(TIME_LIMIT, run).await.map_err(|_| "gives no answer".to_owned())?;
    let output = output.map_err(|error| format!("cannot be started: {error}"))?;
    if output.status.success() && String::from_utf8_lossy(&output.stdout).contains(SELF_TEST_PASSED) {
        return Ok(());
    }
    match String::from_utf8_lossy(&output.stderr).lines().next() {
        Some(cause) => Err(format!("fails, and so blocks every call: {}", clipped(cause, 300))),
        None => Err("does not answer as this version of Seamgate does".into()),
    }
}
