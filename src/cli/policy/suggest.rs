//! `seamgate policy suggest`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::cli::context::open_input;
use crate::cli::output::{BAD, DIM, Exit, PLAIN, diagnose, paint, say, say_json};
use crate::cli::{Context, when};
use crate::contract::text::counted;
use crate::contract::{Error, Principal, Result, Verdict};
use crate::gate::Gate;
use crate::harness::HarnessBuilder;
use crate::harness::files::files_under;
use crate::policy::Bundle;
use crate::replay::suggest::{self, PastCall, Suggestion, Suggestions};
use crate::replay::transcript::{self, Transcript};
use crate::store::Store;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// A coding agent's session files, or folders of them, to read in place of the log
    #[arg(value_name = "SESSION")]
    sessions: Vec<PathBuf>,
    /// Count only the log's prompts from this time on, such as 2026-03-01 or 7d [default: all]
    #[arg(long, value_name = "TIME", value_parser = when::parse, conflicts_with = "sessions")]
    since: Option<DateTime<Utc>>,
    /// Propose only what would have spared at least this many prompts
    #[arg(long, value_name = "COUNT", default_value_t = 2)]
    at_least: usize,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let project = context.project()?;
    let builder = project.builder_for_all_hosts()?;
    let bundle = builder.bundle(&builder.catalog()?)?;
    if bundle.data.pointer("/controls/coding").is_none() {
        return Err(Error::usage(
            "`policy suggest` proposes settings for `[controls.coding]`, which this project lacks; add that control",
        ));
    }
    let mut calls = Vec::new();
    let mut exit = Exit::Success;
    // Read the log even when session files are given, so that nothing which it shows as refused is suggested.
    match context.existing_store() {
        Ok(store) => calls = suggest::from_log(&store, args.since)?,
        Err(error) if args.sessions.is_empty() => return Err(error),
        Err(_) => {}
    }
    if !args.sessions.is_empty() {
        calls.retain(|call| call.was_refused);
        for error in read_sessions(&builder, &context.principal(&project)?, &args.sessions, &mut calls)? {
            diagnose(BAD, "error", &error);
            exit = Exit::from(&error);
        }
    }
    let suggestions = suggest::suggest(&bundle, &calls, args.at_least)?;
    if context.json {
        suggestions.entries.iter().for_each(say_json);
        say_json(&json!({"type": "summary", "prompts": suggestions.prompts, "spared": suggestions.spared}));
    } else {
        show(&bundle, &suggestions, args.at_least);
    }
    Ok(exit)
}

/// Adds to `calls` those that the current policies would not allow. Returns the errors for input that could
/// not be read.
fn read_sessions(
    builder: &HarnessBuilder,
    principal: &Principal,
    paths: &[PathBuf],
    calls: &mut Vec<PastCall>,
) -> Result<Vec<Error>> {
    let rules = Arc::new(builder.rules(builder.catalog()?)?);
    let mut add = |transcript: Transcript| {
        let gate = Gate::new(Arc::new(Store::in_memory()?), Arc::clone(&rules), builder.settings.clone());
        let judged = transcript.judge(&gate, principal.clone())?.calls.into_iter();
        let held = judged.filter(|call| call.before.verdict != Verdict::Allow);
        calls.extend(held.map(|call| PastCall { input: call.input.json().clone(), was_refused: !call.ran }));
        Ok(())
    };
    let mut errors = Vec::new();
    for file in paths.iter().map(|path| session_files(path)).collect::<Result<Vec<_>>>()?.concat() {
        let name = file.display().to_string();
        let read = open_input(&file).and_then(|input| {
            transcript::read(&name, input, |found| errors.extend(found.and_then(&mut add).err()))
        });
        errors.extend(read.err());
    }
    Ok(errors)
}

fn session_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = files_under(path, 0)?;
    files.retain(|file| file.extension().is_some_and(|ending| ending == "jsonl"));
    if files.is_empty() {
        return Err(Error::usage(format!(
            "{} holds no .jsonl file; name a folder of sessions",
            path.display()
        )));
    }
    Ok(files)
}

/// Prints TOML. Each setting includes its current entries, so that it can be pasted over the current line.
fn show(bundle: &Bundle, Suggestions { entries, prompts, spared }: &Suggestions, at_least: usize) {
    let comment = |text: String| paint(DIM, format!("# {text}"));
    if entries.is_empty() {
        let prompts = counted(*prompts, "prompt");
        let at_least = at_least.max(1);
        return say(comment(format!(
            "Nothing to suggest: of {prompts}, no narrow setting would have spared {at_least} or more."
        )));
    }
    say(comment(format!(
        "These would have spared {spared} of {}. Review each before you use it:",
        counted(*prompts, "prompt")
    )));
    say(comment("a command is allowed with any further arguments, and a tool with any arguments.".into()));
    say(comment("Put each in place of its line under the heading that seamgate.toml already has.".into()));
    say("[controls.coding]");
    let note = |setting: &str, value: &str| {
        let found = entries.iter().find(|found| found.entry.setting == setting && found.entry.value == value);
        found
            .map(|Suggestion { prompts, .. }| format!("  {}", comment(counted(*prompts, "prompt"))))
            .unwrap_or_default()
    };
    for setting in entries.iter().map(|found| found.entry.setting.as_str()).collect::<BTreeSet<_>>() {
        match suggest::setting_with(bundle, setting, entries) {
            Value::Object(tools) => {
                for (tool, kind) in tools {
                    say(format!(
                        "{}{}",
                        paint(PLAIN, format!("{setting}.{} = {kind}", json!(tool))),
                        note(setting, &tool)
                    ));
                }
            }
            list => {
                say(format!("{setting} = ["));
                for item in list.as_array().into_iter().flatten() {
                    say(format!(
                        "    {},{}",
                        paint(PLAIN, item),
                        note(setting, item.as_str().unwrap_or_default())
                    ));
                }
                say("]");
            }
        }
    }
}
