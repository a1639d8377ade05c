//! `seamgate policy eval`.

use std::io::{BufRead, Read};
use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::eval_line::{self, Line};
use super::explain::Explained;
use crate::chain::{Claim, Decision};
use crate::cli::Context;
use crate::cli::context::open_input;
use crate::cli::narrate::Narrator;
use crate::cli::output::{
    BAD, Exit, NAME, PLAIN, diagnose, field, one_line, paint, say, say_json, stdout_error,
};
use crate::contract::limits::ARGUMENT_BYTES;
use crate::contract::text::without_bom;
use crate::contract::{Error, Result, Seam, Verdict};
use crate::gate::{Gate, TrialResult};
use crate::machine::judged_field;
use crate::policy::{Diagnostic, Explainer};
use crate::store::Store;

/// Room for the largest arguments, and the rest of the line.
const LINE_BYTES: u64 = 2 * ARGUMENT_BYTES as u64;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Lines like {"tool": "refund", "args": {"amount": 420}, "principal": "alice"} [default: stdin]
    file: Option<PathBuf>,
    /// Show the rules that decided with their values, why no `allow` held, and what rules printed
    #[arg(long)]
    explain: bool,
    /// The time of each decision whose line has no `now`, like 2026-03-01T09:30:00Z [default: the present]
    #[arg(long, value_name = "TIME", value_parser = eval_line::time)]
    now: Option<DateTime<Utc>>,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let project = context.project()?;
    let builder = project.builder()?;
    let catalog = builder.catalog()?.open_if_empty();
    let rules = Arc::new(builder.rules(catalog.clone())?);
    let empty_gate = |now: Option<DateTime<Utc>>| -> Result<Gate> {
        let store = now.into_iter().fold(Store::in_memory()?, |store, now| store.with_clock(move || now));
        Ok(Gate::new(Arc::new(store), Arc::clone(&rules), builder.settings.clone()))
    };
    let shared_gate = empty_gate(args.now)?;
    let explainer = || {
        Explainer::new(&builder.bundle(&catalog)?, builder.settings.time_limit).map_err(Diagnostic::refusal)
    };
    let explainer = args.explain.then(explainer).transpose()?;
    let model = project.model_name_for_tests(&builder);

    let mut input = open_input(args.file.as_deref().unwrap_or("-".as_ref()))?;
    let mut exit = Exit::Success;
    // The input may be endless, so stop once stdout is closed.
    for number in (1_u64..).take_while(|_| stdout_error().is_none()) {
        let Some(text) = read_line(&mut input, number)? else { break };
        let text = without_bom(&text).trim();
        if text.is_empty() {
            continue;
        }
        let parsed = serde_json::from_str::<Line>(text).map_err(|error| error.to_string());
        let (trial, now, line) = match parsed.and_then(|line| Ok((line.trial(&model)?, line.now()?, line))) {
            Ok(parsed) => parsed,
            Err(problem) => {
                report_bad_line(context, number, &problem);
                exit = Exit::Usage;
                continue;
            }
        };
        let principal = line.principal.clone().or_else(|| context.principal.clone());
        let request = line.request(Context { principal, ..context.clone() }.principal(&project)?);
        // The user's messages are written to the store, so such a line gets its own store, where they cannot
        // affect other lines.
        let said = line.session.as_ref().map_or(&[][..], |session| &session.user_messages);
        let gate = match now.is_some() || !said.is_empty() {
            true => empty_gate(now.or(args.now))?,
            false => shared_gate.clone(),
        };
        said.iter().try_for_each(|text| gate.observe_user(&request.scope, text))?;
        let tried = gate.try_out(&request, trial, Some(&line.past()))?;
        let explained = explainer.as_ref().map(|explainer| Explained::gather(explainer, &tried));
        report(context, &line, &tried, explained.as_ref());
    }
    Ok(exit)
}

fn read_line(input: &mut impl BufRead, number: u64) -> Result<Option<String>> {
    let mut text = String::new();
    let read = input.take(LINE_BYTES).read_line(&mut text);
    match read.map_err(|error| Error::usage(format!("line {number} cannot be read: {error}")))? as u64 {
        0 => Ok(None),
        LINE_BYTES => Err(Error::usage(format!("line {number} is longer than {LINE_BYTES} bytes"))),
        _ => Ok(Some(text)),
    }
}

fn report_bad_line(context: &Context, number: u64, problem: &str) {
    let message = format!(
        r#"line {number} is not like {{"tool": "refund", "args": {{}}, "principal": "alice"}}: {problem}"#
    );
    if context.json {
        say_json(&json!({"verdict": Verdict::Deny, "message": message, "findings": []}));
    }
    diagnose(BAD, "error", message);
}

fn report(context: &Context, line: &Line, tried: &TrialResult, explained: Option<&Explained>) {
    let decision @ Decision { seam, shadow, reasons, rules, findings, .. } = &tried.decision;
    let verdict = (*seam != Seam::OnEvent).then_some(decision.verdict);
    let message = match verdict {
        None | Some(Verdict::Allow) => String::new(),
        Some(Verdict::Pause) => format!("PAUSED for approval: {}", reasons.join("; ")),
        Some(Verdict::Deny) => decision.denial(),
    };
    let judged = tried.input.as_ref().and_then(|input| input.json().get(judged_field(*seam)));
    let edited = judged.filter(|_| !tried.edits.is_empty());
    if context.json {
        return say_json(&json!({
            "seam": seam, "tool": line.tool, "verdict": verdict, "message": message, "reasons": reasons,
            "rules": rules, "shadow": shadow, "findings": findings, "edits": tried.edits, "edited": edited,
            "explain": explained.map(|explained| &explained.rules),
            "unmet": explained.map(|explained| &explained.unmet),
            "prints": explained.map(|explained| &explained.prints),
        }));
    }
    let (name, subject) = match &line.tool {
        Some(tool) => (tool.as_str(), line.arguments().to_owned()),
        None => (seam.name(), judged.map(Value::to_string).unwrap_or_default()),
    };
    say(format!("{} {}", paint(NAME, one_line(name, 80)), paint(PLAIN, one_line(subject, 200))));
    show_verdict(decision);
    if !message.is_empty() {
        field("", message);
    }
    if let Some(edited) = edited {
        field("edited", one_line(edited, 1000));
    }
    explained.into_iter().for_each(|explained| explained.show(decision));
}

fn show_verdict(decision: &Decision) {
    if decision.seam != Seam::OnEvent {
        // The narrator prints nothing for a plain allow, but here the verdict must always be shown.
        if decision.verdict == Verdict::Allow && decision.rules.is_empty() {
            field("allow", format!("at {}, no rule objects", decision.seam));
        }
        return Narrator::new(false, false).decision(decision);
    }
    if decision.findings.is_empty() {
        field("", "no alert");
    }
    for finding in &decision.findings {
        let label = match finding.claim {
            _ if finding.shadow => "shadow",
            Claim::Alert { .. } => "alert",
            _ => "fault",
        };
        field(label, format!("{} ({})", one_line(finding.claim.text(), 1000), finding.label()));
    }
}
