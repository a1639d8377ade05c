//! The hook as a whole process, on an empty store and on a large one, beside `opa eval`.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::calls::{Caller, verified_records};
use crate::engines::Opa;
use crate::load::{Load, MANY};
use crate::report::Target::AtMost;
use crate::report::{heading, median, targets, times};
use crate::workload::{self, ALLOWED, DENIED, ENGINEER, Project, RULES};
use crate::{Scale, process};

/// A project whose store has at least `records`, and how many it has. It is kept, since it takes
/// minutes to fill, and a change of schema starts another.
fn filled(records: u64) -> Result<(Project, u64)> {
    let schema = blake3::hash(include_bytes!("../../src/store/schema/1.sql"));
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("hook-{records}-{:.8}", schema.to_hex()));
    let project = Project::write(&folder, RULES, &[ENGINEER])?;
    let caller = Caller::new(project.builder()?.build()?)?;
    if caller.records < records {
        eprintln!("Filling {}", folder.display());
        caller.at_once(MANY, (records - caller.records).div_ceil(caller.records_per_call))?;
    }
    Ok((project, caller.finish()?))
}

/// The seconds that the hook takes over an event, and what it printed.
fn hook(project: &Project, event: &Value) -> Result<(f64, String)> {
    let file = project.config.with_file_name("event.json");
    fs::write(&file, event.to_string())?;
    let mut command = project.command(&["hook", "claude-code", "--as", ENGINEER]);
    let (cost, stdout) = process::measure(command.stdin(File::open(file)?))?;
    Ok((cost.wall.as_secs_f64(), stdout))
}

/// The seconds before an allowed call, before a denied one, and after the allowed one.
fn round(project: &Project, session: &str, number: u64) -> Result<[f64; 3]> {
    let event = |tool: &Value, arguments: &Value| {
        json!({
            "hook_event_name": "PreToolUse", "session_id": session, "permission_mode": "default",
            "tool_use_id": format!("toolu_{number}"), "tool_name": tool, "tool_input": arguments,
        })
    };
    let mut read = event(&"read_file".into(), &workload::fresh_arguments(number));
    let (allowed, said) = hook(project, &read)?;
    ensure!(said.is_empty(), "the allowed call got {said}");

    read["hook_event_name"] = "PostToolUse".into();
    read["tool_response"] = workload::result().into();
    let (settled, said) = hook(project, &read)?;
    ensure!(said.is_empty(), "the result got {said}");

    let shell = workload::input(DENIED)?;
    let (denied, said) = hook(project, &event(&shell["tool"], &shell["args"]))?;
    ensure!(said.contains("DENIED by policy: destructive command"), "the denied call got {said}");
    Ok([allowed, denied, settled])
}

fn eval(opa: &Opa, input: &str, verdict: &str) -> Result<f64> {
    let (cost, stdout) = process::measure(&mut opa.command(&["eval"], &workload::input(input)?)?)?;
    ensure!(Opa::answer(&serde_json::from_str(&stdout)?)?.verdict == verdict, "OPA said {stdout}");
    Ok(cost.wall.as_secs_f64())
}

pub(crate) fn run(scale: Scale) -> Result<()> {
    let scratch = process::scratch()?;
    let opa = Opa::new(scratch.path(), RULES)?;
    eval(&opa, ALLOWED, "allow")?;
    let empty = Project::write(scratch.path(), RULES, &[ENGINEER])?;
    let (large, records) = filled(scale.pick(1_000_000, 1000))?;

    // No other process has either store open, as when a coding agent runs the hook.
    let (rounds, session) = (scale.pick(51, 5), format!("hook-{records}"));
    let (mut on_empty, mut on_large, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
    for number in 0..=rounds {
        on_empty.push(round(&empty, &session, number)?);
        on_large.push(round(&large, &session, number)?);
        theirs.push([eval(&opa, ALLOWED, "allow")?, eval(&opa, DENIED, "deny")?]);
    }
    // Silence is also what a hook that did nothing would answer.
    for (project, before) in [(&empty, 0), (&large, records)] {
        let added = verified_records(&project.builder()?.build()?)? - before;
        ensure!(added >= 3 * (rounds + 1), "the hook wrote only {added} records");
    }

    let (empty, large, opa) = (medians(&on_empty), medians(&on_large), medians(&theirs));
    heading("Process | Allowed call | Denied call | Result");
    times("Hook, empty store", empty);
    times(format!("Hook, {records} records"), large);
    times("`opa eval`", opa);
    targets(&[
        ("Large store against OPA, allowed", large[0] / opa[0], AtMost(1.0)),
        ("Large store against OPA, denied", large[1] / opa[1], AtMost(1.0)),
        ("Large store against empty, allowed", large[0] / empty[0], AtMost(1.2)),
        ("Large store against empty, denied", large[1] / empty[1], AtMost(1.2)),
    ]);
    Ok(())
}

/// Of each column, without the first round, which creates the empty store.
fn medians<const N: usize>(rounds: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|column| {
        median(&rounds.iter().skip(1).map(|round| round[column]).collect::<Vec<_>>())
    })
}
