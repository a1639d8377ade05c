//! `seamgate init --from-mcp`.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::new_files::{make_parent, refuse_taken};
use super::output::{BOLD, Exit, PLAIN, WAIT, diagnose, paint, say, say_json};
use super::{Context, block_on};
use crate::contract::text::{clipped, counted, shell_word};
use crate::contract::{Error, Result};
use crate::harness::config::{FILE_NAME, Project};
use crate::harness::starter::Starter;

pub(super) fn run(context: &Context, folder: &Path, command: &[String]) -> Result<Exit> {
    let config = std::path::absolute(folder.join(FILE_NAME)).map_err(Error::usage)?;
    refuse_taken(std::slice::from_ref(&config))?;
    let command = with_absolute_program(command)?;
    let starter = block_on(Starter::from_server(&command))?;
    for problem in &starter.left_out {
        diagnose(WAIT, "warning", format!("left out: {}", clipped(&problem.to_string(), 400)));
    }

    let paths: Vec<_> = starter.files.iter().map(|(name, _)| folder.join(name)).collect();
    refuse_taken(&paths)?;
    for (path, (_, text)) in paths.iter().zip(&starter.files) {
        make_parent(path)
            .and_then(|()| fs::write(path, text))
            .map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))?;
    }
    let project = Project::load(&config)?;
    starter.pin(&project, &context.principal(&project)?)?;

    // Give the absolute path, because a client started from a desktop seldom has the shell's PATH.
    let own = std::env::current_exe().map_or_else(|_| "seamgate".into(), |path| path.display().to_string());
    let ours = ["mcp".into(), "--config".into(), config.display().to_string(), "--".into()];
    let args = [&ours, command.as_slice()].concat();
    if context.json {
        let files: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        say_json(&json!({"files": files, "tools": starter.tools, "client": {"command": own, "args": args}}));
        return Ok(Exit::Success);
    }
    say(format!(
        "Declared and pinned {}. Each call will wait for your confirmation.",
        counted(starter.tools.len(), "tool")
    ));
    for name in [FILE_NAME, "schemas/", "policies/tools.rego", "policies/tools_test.yaml"] {
        say(paint(PLAIN, format!("  {}", folder.join(name).display())));
    }
    say("\nIn your client's configuration, give the server this command:");
    say(paint(BOLD, format!(r#"  "command": {}, "args": {}"#, json!(own), json!(args))));
    say("\nThen:");
    if folder != Path::new(".") {
        say(paint(BOLD, format!("  cd {}", shell_word(&folder.display().to_string()))));
    }
    say(paint(BOLD, "  seamgate approvals list"));
    say(paint(BOLD, "  seamgate policy test"));
    Ok(Exit::Success)
}

/// `command` with its program's path made absolute, as it will be run from other folders.
fn with_absolute_program(command: &[String]) -> Result<Vec<String>> {
    let mut command = command.to_vec();
    if let Some(program) = command.first_mut().filter(|program| program.contains('/')) {
        *program = std::path::absolute(&program).map_err(Error::usage)?.display().to_string();
    }
    // Warn and do not rewrite, because only the server knows which of its arguments are paths.
    for word in
        command.iter().skip(1).filter(|word| Path::new(word).is_relative() && Path::new(word).exists())
    {
        diagnose(
            WAIT,
            "warning",
            format!("if `{word}` is a path, make it absolute: the server may be started in another folder"),
        );
    }
    Ok(command)
}
