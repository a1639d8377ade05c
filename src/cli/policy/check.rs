//! `seamgate policy check`.

use serde_json::json;

use crate::cli::Context;
use crate::cli::output::{BAD, Exit, GOOD, PLAIN, WAIT, diagnose, paint, say, say_json, write_stderr};
use crate::contract::Result;
use crate::contract::text::counted;
use crate::policy::{self, Diagnostic};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let builder = context.project()?.builder()?;
    let catalog = builder.catalog()?;
    let bundle = builder.bundle(&catalog)?;
    let (mut problems, policies, rules) = match policy::compile(&bundle, builder.settings.time_limit) {
        Ok(compiled) => (compiled.warnings, compiled.policies.len(), compiled.rules.len()),
        Err(problems) => (problems, 0, 0),
    };
    problems.extend(builder.policies.unloaded_files()?);
    for problem in &problems {
        report(context, problem);
    }
    let warnings = problems.iter().filter(|problem| problem.is_warning()).count();
    let errors = problems.len() - warnings;
    let digest =
        (errors == 0).then(|| builder.rules(catalog)).transpose()?.map(|rules| rules.bundle.digest.clone());
    let exit = match (errors, warnings) {
        (1.., _) => Exit::Usage,
        (_, 1..) if args.strict => Exit::Failed,
        _ => Exit::Success,
    };

    if errors == 0 && policies == 0 {
        diagnose(WAIT, "note", "there are no policies, so no tool can be called");
    } else if errors == 0 && bundle.tools.is_empty() {
        diagnose(WAIT, "note", "no tools are declared, so their names and arguments were not checked");
    }
    let tally = format!("{} and {}", counted(errors, "error"), counted(warnings, "warning"));
    match digest {
        _ if context.json => say_json(&json!({
            "type": "summary", "ok": exit == Exit::Success, "errors": errors, "warnings": warnings,
            "policies": policies, "rules": rules, "shadow": bundle.shadow, "bundle": digest,
        })),
        Some(digest) if exit == Exit::Success => {
            let checked = format!(
                "{} in {}, against {}",
                counted(rules, "rule"),
                counted(policies, "package"),
                counted(bundle.tools.len(), "tool")
            );
            let warned = if warnings == 0 {
                String::new()
            } else {
                format!(", with {}", counted(warnings, "warning"))
            };
            say(format!("{} {checked}{warned}\n  bundle {digest}", paint(GOOD, "OK:")));
            bundle.shadow.iter().for_each(|name| {
                say(format!(
                    "  {} {}",
                    paint(WAIT, "shadow"),
                    paint(PLAIN, format!("{name} is recorded, but not enforced"))
                ))
            });
        }
        _ => say(format!("{} {tally}", paint(BAD, "FAILED:"))),
    }
    Ok(exit)
}

/// Prints the problem on stderr even with `--json`, so that a CI log shows it.
fn report(context: &Context, problem: &Diagnostic) {
    if problem.is_warning() {
        diagnose(WAIT, "warning", problem)
    } else {
        diagnose(BAD, "error", problem)
    }
    write_stderr("\n");
    if context.json {
        let Diagnostic { file, line, column, message, severity, .. } = problem;
        say_json(
            &json!({"type": severity, "file": file, "line": line, "column": column, "message": message}),
        );
    }
}
