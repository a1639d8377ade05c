//! `seamgate policy test`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::failure::{VALUE_CHARS, describe};
use super::{junit, watch};
use crate::cli::Context;
use crate::cli::output::{BAD, BOLD, DIM, Exit, GOOD, PLAIN, WAIT, diagnose, one_line, paint, say, say_json};
use crate::contract::text::counted;
use crate::contract::{Error, Result};
use crate::harness::testing::{Test, TestReport};
use crate::policy::RuleInfo;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Run only the tests whose name or file contains this
    filter: Option<String>,
    /// Fail unless this share of the rules fired
    #[arg(long, value_name = "PERCENT", value_parser = percent, conflicts_with = "filter")]
    coverage: Option<f64>,
    /// Start no more scenarios once a test has failed
    #[arg(long)]
    fail_fast: bool,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Run the tests again whenever the policies, the tests or the configuration change
    #[arg(long)]
    watch: bool,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("give a number from 0 to 100")
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    if !args.watch {
        return run_once(context, args);
    }
    // With no project there is nothing to watch.
    context.project()?;
    Ok(watch::run(context, || run_once(context, args)))
}

fn run_once(context: &Context, args: &Args) -> Result<Exit> {
    let write_junit = |tests: &[Test], problem: Option<String>| {
        let Some(file) = &args.junit else { return Ok(()) };
        let folder = file.parent().unwrap_or(file);
        std::fs::create_dir_all(folder)
            .and_then(|()| std::fs::write(file, junit::document(tests, problem)))
            .map_err(|error| Error::usage(format!("cannot write {}: {error}", file.display())))
    };
    let tested = context
        .project()
        .and_then(|project| project.test(args.filter.as_deref().unwrap_or_default(), args.fail_fast));
    // Write the report even when the tests cannot run. Otherwise CI would show the report of an earlier,
    // passing run.
    let report = tested.inspect_err(|error| {
        if let Err(unwritten) = write_junit(&[], Some(error.to_string())) {
            diagnose(BAD, "error", unwritten);
        }
    })?;

    let TestReport { tests, complete, rules, never_fired } = &report;
    let failed = tests.iter().filter(|test| test.failure.is_some()).count();
    let fired = rules - never_fired.len();
    // Rounded down, so that 100 means every rule.
    let coverage = (fired * 1000).checked_div(*rules).unwrap_or(1000) as f64 / 10.0;
    let problem = match (&args.filter, args.coverage) {
        (Some(filter), _) if tests.is_empty() => Some(format!("no test's name or file contains `{filter}`")),
        _ if tests.is_empty() => {
            Some("there are no tests; add a `*_test.yaml` or `*_test.rego` file beside the policies".into())
        }
        (_, Some(least)) if *complete && (fired as f64) * 100.0 < least * (*rules as f64) => {
            Some(format!("{coverage}% of the rules fired, and --coverage asks for {least}%"))
        }
        _ => None,
    };
    let ok = failed == 0 && problem.is_none();

    if context.json {
        for Test { file, line, name, failure, .. } in tests {
            say_json(&json!({
                "type": "test", "file": file, "line": line, "name": name, "ok": failure.is_none(), "failure": failure,
            }));
        }
        let rule = |rule: &RuleInfo| json!({"rule": rule.id, "policy": rule.policy});
        say_json(&json!({
            "type": "summary", "ok": ok, "passed": tests.len() - failed, "failed": failed, "problem": problem,
            "rules": rules, "coverage": coverage, "never_fired": never_fired.iter().map(rule).collect::<Value>(),
        }));
    } else if !tests.is_empty() {
        show_tests(tests);
        let mut tally = format!("{} passed", counted(tests.len() - failed, "test"));
        if failed > 0 {
            tally += &format!(" and {failed} failed");
        }
        if *complete {
            show_never_fired(&report);
            tally += &format!("; {fired} of {} fired ({coverage}%)", counted(*rules, "rule"));
        }
        say(format!("\n{} {tally}", if ok { paint(GOOD, "OK:") } else { paint(BAD, "FAILED:") }));
    }
    problem.iter().for_each(|problem| diagnose(BAD, "error", problem));
    write_junit(tests, problem)?;
    Ok(if ok { Exit::Success } else { Exit::Failed })
}

fn show_tests(tests: &[Test]) {
    for group in tests.chunk_by(|a, b| a.file == b.file) {
        group.first().into_iter().for_each(|test| say(paint(BOLD, &test.file)));
        for test in group {
            let mark = if test.failure.is_some() { paint(BAD, "FAIL") } else { paint(GOOD, "ok  ") };
            say(format!("  {mark}  {}", paint(PLAIN, one_line(&test.name, VALUE_CHARS))));
            let description =
                test.failure.as_ref().map(|failure| describe(test, failure)).unwrap_or_default();
            description.lines().for_each(|line| say(format!("        {}", paint(PLAIN, line))));
        }
    }
}

fn show_never_fired(report: &TestReport) {
    if !report.never_fired.is_empty() {
        say(format!("\n{}", paint(WAIT, "Never fired:")));
    }
    for rule in &report.never_fired {
        say(format!("  {}  {}", paint(PLAIN, &rule.id), paint(DIM, one_line(&rule.head, 80))));
    }
}
