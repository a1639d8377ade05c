//! `doctor`'s check of the hooks that are installed: each is run as its host would run it.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::event::{Kind, SELF_TEST, events};
use super::install::OR_BLOCK;
use super::judge::SELF_TEST_PASSED;
use super::setup::{Setup, quoted_path};
use crate::contract::text::clipped;
use crate::contract::{json, pattern};
use crate::harness::config::{Host, Project};
use crate::harness::doctor::{Check, Finding, Status};

const TIME_LIMIT: Duration = Duration::from_secs(30);

pub(crate) async fn examine(project: &Project) -> Vec<Finding> {
    let mut findings = Vec::new();
    for setup in Host::ALL.into_iter().filter_map(|host| Setup::new(project, host).ok()) {
        let title = setup.host.title();
        let reinstall = format!("run `seamgate hook install {}`", json::word(&setup.host));
        let mut note =
            |status, message, remedy| findings.push(Finding { check: Check::Hooks, status, message, remedy });
        let files = setup.project_files().into_iter().chain(setup.user_file());
        let installed: Vec<_> = files.flat_map(|file| setup.commands_in(&file)).collect();
        if installed.is_empty() {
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
    // `hooks.hosts` also selects the hosts whose tools the policies know, so not every listed host needs a
    // hook.
    if let Some(host) = project.hooks().hosts.first().filter(|_| findings.is_empty()) {
        findings.push(Finding {
            check: Check::Hooks,
            status: Status::Warning,
            message: format!("the hook is not installed for {}", host.title()),
            remedy: Some(format!("run `seamgate hook install {}`", json::word(host))),
        });
    }
    findings
}

/// An error is a phrase that completes the sentence "the hook …".
async fn check(setup: &Setup, installed: &[(&str, String)]) -> Result<(), String> {
    let events = events(setup.host);
    if let Some((missing, _)) =
        events.iter().find(|(name, _)| !installed.iter().any(|(event, _)| event == name))
    {
        return Err(format!("is missing for the event {missing}, or has a matcher there"));
    }
    let commands: BTreeSet<_> = installed.iter().map(|(_, command)| command).collect();
    let Some(command) = commands.first().filter(|_| commands.len() == 1) else {
        return Err("is installed with different commands, so each call would be judged twice".into());
    };
    check_form(setup, command)?;
    let name = events.iter().find(|(_, kind)| *kind == Kind::BeforeTool).map(|(name, _)| name);
    let tool = if setup.host == Host::Gemini { "run_shell_command" } else { "Bash" };
    let event = json!({"hook_event_name": name, SELF_TEST: true, "cwd": setup.root, "tool_name": tool, "tool_input": {"command": "true"}});

    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", command]).current_dir(&setup.root).env("CLAUDE_PROJECT_DIR", &setup.root);
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let run = async {
        let mut child = shell.spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // A write error is ignored: the command has already failed, and its own message is more useful.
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

/// A settings file may have come with somebody's repository, so only a command that `hook install` would
/// write, for this program and this configuration, is ever run.
fn check_form(setup: &Setup, command: &str) -> Result<(), String> {
    if command == format!("seamgate hook {}", json::word(&setup.host)) {
        return Ok(());
    }
    let guard = setup.guard().map_err(|error| error.to_string())?;
    let Some((program, options)) =
        command.strip_prefix(&guard).unwrap_or(command).split_once(setup.config_option.trim_end())
    else {
        return Err("names another configuration, or the place that this one had before it was moved".into());
    };
    let own = std::env::current_exe().ok().and_then(|own| quoted_path(&own).ok());
    if own.is_none_or(|own| own != program) {
        return Err(format!("runs {}, which is not this program and may be gone", clipped(program, 200)));
    }
    let usual = pattern::compile(r"^( --as=([\w./-]+|'[^']*'(\\''[^']*')*))?( --deadline \d+ms)?$")?;
    let is_usual = options.strip_suffix(OR_BLOCK).is_some_and(|options| usual.is_match(options));
    is_usual.then_some(()).ok_or_else(|| "has been edited by hand, so it was not run".into())
}
