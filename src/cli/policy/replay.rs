//! `seamgate policy replay`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::chain::{Claim, Decision, Finding};
use crate::cli::Context;
use crate::cli::context::open_input;
use crate::cli::output::{
    BAD, BOLD, DIM, Exit, MARGIN, NAME, PLAIN, WAIT, diagnose, field, one_line, paint, say, say_json,
    verdict_style,
};
use crate::contract::text::counted;
use crate::contract::{Error, Result, Seam, Verdict, json};
use crate::gate::Gate;
use crate::harness::{HarnessBuilder, files};
use crate::replay::transcript::{self, JudgedCall, Judgement, Transcript};
use crate::store::{Store, system_time};
use crate::tool::Tool;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Lines of {"id", "messages"}, one JSON document, or a coding agent's session; `-` is stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The tool definitions that the model was given, in either provider's format
    #[arg(long, value_name = "FILE")]
    tools: Option<PathBuf>,
    /// The time of every decision, like 2024-05-15T15:00:00Z [default: the present]
    #[arg(long, value_name = "TIME", value_parser = time)]
    now: Option<DateTime<Utc>>,
}

fn time(text: &str) -> Result<DateTime<Utc>, &'static str> {
    text.parse().map_err(|_| "give a date, a time and a zone, like 2024-05-15T15:00:00Z")
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let project = context.project()?;
    let principal = context.principal(&project)?;
    let mut builder = project.builder()?;
    if let Some(file) = &args.tools {
        add_tools(&mut builder, file)?;
    }
    let rules = Arc::new(builder.rules(builder.catalog()?.open_if_empty())?);
    let now = args.now.unwrap_or_else(system_time);

    let mut summary = Summary::default();
    let mut replay = |transcript: Transcript| {
        // Each transcript gets its own store, so that none sees another's state, budgets or business keys.
        let store = Arc::new(Store::in_memory()?.with_clock(move || now));
        let gate = Gate::new(store, Arc::clone(&rules), builder.settings.clone());
        let id = transcript.id.clone();
        let judgement = transcript.judge(&gate, principal.clone())?;
        report(context, &id, &judgement);
        summary.add(&judgement);
        Ok(())
    };
    let mut exit = Exit::Success;
    let mut complain = |outcome: Result<()>| {
        if let Err(error) = outcome {
            diagnose(BAD, "error", &error);
            exit = Exit::from(&error);
        }
    };
    for file in &args.files {
        let name = file.display().to_string();
        let read = open_input(file)
            .and_then(|input| transcript::read(&name, input, |found| complain(found.and_then(&mut replay))));
        complain(read);
    }
    if !context.json && summary.transcripts > 0 {
        summary.show();
    }
    if summary.transcripts > 0
        && summary.allowed + summary.paused + summary.denied + summary.hosted_calls == 0
    {
        diagnose(
            WAIT,
            "warning",
            "no tool call was found; only a transcript's `messages` are read, and its other keys are not",
        );
    }
    if summary.hosted_calls > 0 {
        let calls = counted(summary.hosted_calls, "hosted call");
        diagnose(
            WAIT,
            "note",
            format!("{calls} left out: the provider runs those itself, so no gate sees them"),
        );
    }
    if exit != Exit::Success && summary.transcripts > 0 {
        diagnose(WAIT, "note", "some of the input was not replayed; see the errors above");
    }
    Ok(exit)
}

/// Adds the file's tools to the project's. A tool that the project already declares takes only its schema
/// from the file.
fn add_tools(builder: &mut HarnessBuilder, file: &Path) -> Result<()> {
    let specs = transcript::definitions(&files::read_json(file)?)
        .map_err(|problem| Error::usage(format!("{}: {problem}", file.display())))?;
    for spec in specs {
        let tool = match builder.tools.iter().position(|tool| tool.spec().name == spec.name) {
            Some(declared) => builder.tools.remove(declared),
            None => Tool::declared(spec.name, spec.description),
        };
        builder.tools.push(spec.parameters.into_iter().fold(tool, Tool::parameters));
    }
    Ok(())
}

fn report(context: &Context, id: &str, judgement: &Judgement) {
    for index in &judgement.orphan_results {
        let id = one_line(id, 200);
        diagnose(
            WAIT,
            "warning",
            format!("{id}: message {index} has a result that answers no call, and is left out"),
        );
    }
    if context.json {
        return judgement.calls.iter().for_each(|call| say_json(&line(id, call)));
    }
    let mut title = Some(id);
    for judged @ JudgedCall { message_index, call, .. } in &judgement.calls {
        for decision in decisions(judged) {
            let shown = match (decision.verdict, decision.shadow) {
                (Verdict::Allow, None) => continue,
                (Verdict::Allow, Some(_)) => paint(DIM, format!("{:>MARGIN$}", "shadow")),
                (verdict, _) => paint(verdict_style(verdict), format!("{:>MARGIN$}", json::word(&verdict))),
            };
            title.take().into_iter().for_each(|id| say(paint(BOLD, one_line(id, 200))));
            let whose = if decision.seam == Seam::AfterTool { "the result of " } else { "" };
            let (tool, arguments) = (one_line(&call.name, 80), one_line(&call.arguments, 60));
            say(format!(
                "{shown}  message {message_index}: {whose}{} {}",
                paint(NAME, tool),
                paint(DIM, arguments)
            ));
            objections(decision).iter().for_each(|(cause, reason)| {
                field("", one_line(format!("{}{reason}", cause.prefix()), 400));
            });
        }
    }
}

fn line(id: &str, JudgedCall { message_index, call, before, after, .. }: &JudgedCall) -> Value {
    let describe = |Decision { verdict, shadow, reasons, rules, findings, .. }: &Decision| {
        // Leave out `remember` findings, which can repeat whole results.
        let findings: Vec<_> =
            findings.iter().filter(|found| !matches!(found.claim, Claim::Remember { .. })).collect();
        json!({"verdict": verdict, "shadow": shadow, "reasons": reasons, "rules": rules, "findings": findings})
    };
    let mut line = json!({
        "id": id, "message_index": message_index, "call_id": call.id, "tool": call.name,
        "after_tool": after.as_ref().map(describe),
    });
    if let (Value::Object(line), Value::Object(decided)) = (&mut line, describe(before)) {
        line.extend(decided);
    }
    line
}

fn decisions(call: &JudgedCall) -> impl Iterator<Item = &Decision> {
    [&call.before].into_iter().chain(&call.after)
}

/// A rule, and what it does to a call.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cause {
    shadow: bool,
    verdict: &'static str,
    rule: String,
}

impl Cause {
    fn prefix(&self) -> &'static str {
        if self.shadow { "(shadow) " } else { "" }
    }
}

/// Every rule that denies, pauses or faults on a call or its result, with its reason.
fn objections(decision: &Decision) -> BTreeSet<(Cause, String)> {
    let objection = |finding @ Finding { claim, shadow, .. }: &Finding| {
        let (verdict, reason) = match claim {
            Claim::Deny { reason } => ("deny", reason.clone()),
            Claim::Fault { detail, .. } => ("fault", detail.clone()),
            Claim::Pause(pause) if *shadow || decision.verdict == Verdict::Pause => {
                ("pause", pause.reason.clone())
            }
            _ => return None,
        };
        Some((Cause { shadow: *shadow, verdict, rule: finding.label() }, reason))
    };
    let mut found: BTreeSet<_> = decision.findings.iter().filter_map(objection).collect();
    if decision.verdict == Verdict::Deny && decision.rules.is_empty() {
        found.insert((
            Cause { shadow: false, verdict: "deny", rule: "(no grant)".into() },
            decision.reasons.join("; "),
        ));
    }
    found
}

#[derive(Default)]
struct Summary {
    transcripts: usize,
    allowed: usize,
    paused: usize,
    denied: usize,
    withheld: usize,
    hosted_calls: usize,
    /// For each rule, how many calls it objected to, and the first reason that it gave.
    rules: BTreeMap<Cause, (usize, String)>,
}

impl Summary {
    fn add(&mut self, judgement: &Judgement) {
        self.transcripts += 1;
        self.hosted_calls += judgement.hosted_calls;
        for call in &judgement.calls {
            match call.before.verdict {
                Verdict::Allow => self.allowed += 1,
                Verdict::Pause => self.paused += 1,
                Verdict::Deny => self.denied += 1,
            }
            self.withheld += call.after.iter().filter(|after| after.verdict != Verdict::Allow).count();
            for (cause, reason) in decisions(call).flat_map(objections).collect::<BTreeMap<_, _>>() {
                self.rules.entry(cause).or_insert((0, reason)).0 += 1;
            }
        }
    }

    fn show(&self) {
        let mut rules: Vec<_> = self.rules.iter().collect();
        rules.sort_by_key(|(cause, (count, _))| (cause.shadow, std::cmp::Reverse(*count)));
        let width = rules.iter().map(|(cause, _)| cause.rule.chars().count()).max().unwrap_or(0);
        if !rules.is_empty() {
            say(format!("\n{}", paint(BOLD, "By rule")));
        }
        for (cause @ Cause { verdict, rule, .. }, (count, reason)) in rules {
            let reason = paint(DIM, one_line(format!("{}{reason}", cause.prefix()), 100));
            say(format!(
                "{count:>MARGIN$}  {verdict:5}  {}  {reason}",
                paint(PLAIN, format!("{rule:width$}"))
            ));
        }
        let Self { transcripts, allowed, paused, denied, withheld, .. } = *self;
        let gap = if self.rules.is_empty() { "" } else { "\n" };
        let results =
            if withheld == 0 { String::new() } else { format!("; {} withheld", counted(withheld, "result")) };
        say(format!(
            "{gap}{} in {}: {allowed} allowed, {paused} paused, {denied} denied{results}",
            counted(allowed + paused + denied, "call"),
            counted(transcripts, "transcript"),
        ));
    }
}
