//! `seamgate policy eval`.

use std::io::{BufRead, Read};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::explain;
use crate::chain::Decision;
use crate::cli::Context;
use crate::cli::context::open_input;
use crate::cli::narrate::Narrator;
use crate::cli::output::{
    BAD, Exit, NAME, PLAIN, diagnose, field, one_line, paint, say, say_json, stdout_error,
};
use crate::contract::limits::ARGUMENT_BYTES;
use crate::contract::text::without_bom;
use crate::contract::{Error, Result, Verdict};
use crate::gate::{CallRequest, Gate};
use crate::policy::{Diagnostic, Explainer, Explanation};
use crate::store::Store;

/// Room for the largest arguments, and the rest of the line.
const LINE_BYTES: u64 = 2 * ARGUMENT_BYTES as u64;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Lines like {"tool": "refund", "args": {"amount": 420}, "principal": "alice"} [default: stdin]
    file: Option<PathBuf>,
    /// Show each rule that decided, with its source and the values that it saw
    #[arg(long)]
    explain: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    tool: String,
    /// Kept as text, so that the gate sees what a model would have sent.
    args: Option<Box<RawValue>>,
    principal: Option<String>,
    cwd: Option<PathBuf>,
    agent: Option<String>,
    /// The result of each of the tool's look-ups, since no tool runs here.
    #[serde(default)]
    lookups: Map<String, Value>,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let project = context.project()?;
    let builder = project.builder()?;
    let catalog = builder.catalog()?.open_if_empty();
    let rules = Arc::new(builder.rules(catalog.clone())?);
    let gate = Gate::new(Arc::new(Store::in_memory()?), rules, builder.settings.clone());
    let explainer = || {
        Explainer::new(&builder.bundle(&catalog)?, builder.settings.time_limit).map_err(Diagnostic::refusal)
    };
    let explainer = args.explain.then(explainer).transpose()?;
    let mut input = open_input(args.file.as_deref().unwrap_or("-".as_ref()))?;
    let mut exit = Exit::Success;
    // The input may be endless, so this stops when nobody reads the answers.
    for number in (1_u64..).take_while(|_| stdout_error().is_none()) {
        let mut text = String::new();
        let read = input
            .by_ref()
            .take(LINE_BYTES)
            .read_line(&mut text)
            .map_err(|error| Error::usage(format!("line {number} cannot be read: {error}")))?;
        match without_bom(&text).trim() {
            _ if read == 0 => break,
            _ if read as u64 == LINE_BYTES => {
                return Err(Error::usage(format!("line {number} is longer than {LINE_BYTES} bytes")));
            }
            "" => {}
            text => match serde_json::from_str::<Line>(text) {
                Ok(line) => {
                    let principal = Context {
                        principal: line.principal.or_else(|| context.principal.clone()),
                        ..context.clone()
                    }
                    .principal(&project)?;
                    let arguments = line.args.as_ref().map_or("{}", |args| args.get());
                    let request = CallRequest::new(principal, &line.tool, arguments)
                        .in_folder(line.cwd)
                        .with_lookups(line.lookups)
                        .by_agent(line.agent);
                    let (decision, input) = gate.preview_with_input(&request)?;
                    let explained = explainer
                        .as_ref()
                        .map(|explainer| explain::gather(explainer, input.as_deref(), &decision));
                    report(context, &line.tool, arguments, &decision, explained.as_deref());
                }
                Err(error) => {
                    let message = format!(
                        r#"line {number} is not like {{"tool": "refund", "args": {{}}, "principal": "alice"}}: {error}"#
                    );
                    if context.json {
                        say_json(&json!({"verdict": Verdict::Deny, "message": message, "findings": []}));
                    }
                    diagnose(BAD, "error", message);
                    exit = Exit::Usage;
                }
            },
        }
    }
    Ok(exit)
}

fn report(
    context: &Context,
    tool: &str,
    arguments: &str,
    decision: &Decision,
    explained: Option<&[Explanation]>,
) {
    let message = match decision.verdict {
        Verdict::Allow => String::new(),
        Verdict::Pause => format!("PAUSED for approval: {}", decision.reasons.join("; ")),
        Verdict::Deny => decision.denial(),
    };
    if context.json {
        let Decision { verdict, shadow, reasons, rules, findings, .. } = decision;
        return say_json(&json!({
            "tool": tool, "verdict": verdict, "message": message, "reasons": reasons, "rules": rules,
            "shadow": shadow, "findings": findings, "explain": explained,
        }));
    }
    say(format!("{} {}", paint(NAME, one_line(tool, 80)), paint(PLAIN, one_line(arguments, 200))));
    Narrator::new(false, false).decision(decision);
    if !message.is_empty() {
        field("", message);
    }
    explain::show(decision, explained.unwrap_or_default());
}
