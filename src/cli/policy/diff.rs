//! `seamgate policy diff`.

use std::path::PathBuf;

use chrono::{DateTime, Utc};

use crate::cli::Context;
use crate::cli::output::{
    BAD, BOLD, DIM, Exit, GOOD, NAME, PLAIN, WAIT, diagnose, one_line, paint, say, say_json, verdict_style,
};
use crate::cli::when;
use crate::contract::text::counted;
use crate::contract::{Error, Result, Verdict};
use crate::replay::{self, Change, Diff};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The new policies, which stand in for all of `policy.paths`
    #[arg(value_name = "NEW_POLICY_DIR", required = true)]
    folders: Vec<PathBuf>,
    /// Report only decisions from this time on, such as 2026-03-01 or 7d [default: all]
    #[arg(long, value_name = "TIME", value_parser = when::parse)]
    since: Option<DateTime<Utc>>,
    /// Which changes make the exit code 1
    #[arg(long, value_name = "WHICH", default_value = "any")]
    fail_on: FailOn,
    /// Instead of reading the log, prove that no call at all is judged more loosely. Needs z3
    #[arg(long, conflicts_with_all = ["since", "fail_on"])]
    prove: bool,
    #[command(flatten)]
    proof: super::prove::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FailOn {
    /// Any change of verdict
    Any,
    /// A verdict that becomes less strict
    Loosened,
    /// None: only report them
    Never,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    if let Some(missing) = args.folders.iter().find(|folder| !folder.exists()) {
        return Err(Error::usage(format!(
            "there is no {}; name the folder that holds the new policies",
            missing.display()
        )));
    }
    let mut builder = context.project()?.builder()?;
    builder.policies.paths.clear();
    let builder = args.folders.iter().fold(builder, |builder, folder| builder.policies(folder));
    if args.prove {
        return super::prove::compare(context, &builder, &args.proof);
    }
    let rules = builder.rules(builder.catalog()?.open_if_empty())?;
    let diff = replay::diff(&context.existing_store()?, rules, builder.settings, args.since)?;

    let loosened = diff.changes.iter().filter(|change| change.loosened).count();
    if context.json {
        diff.changes.iter().for_each(say_json);
    } else {
        let (looser, stricter) = diff.changes.split_at(loosened);
        show("Loosened", looser);
        show("Tightened", stricter);
    }
    summarise(context, &diff, loosened);
    let failing = match args.fail_on {
        // A decision that could not be replayed might have changed, so it counts as a failure.
        FailOn::Any => diff.changes.len() + diff.without_lookups as usize,
        FailOn::Loosened => loosened + diff.without_lookups as usize,
        FailOn::Never => 0,
    };
    Ok(if failing == 0 { Exit::Success } else { Exit::Failed })
}

fn show(heading: &str, changes: &[Change]) {
    if changes.is_empty() {
        return;
    }
    say(paint(BOLD, heading));
    for change in changes {
        let subject = match &change.tool {
            Some(tool) => {
                format!("{} {}", paint(NAME, one_line(tool, 80)), paint(PLAIN, one_line(&change.args, 100)))
            }
            None => String::new(),
        };
        let place = format!("{} for {}, record {}", change.seam, one_line(&change.principal, 60), change.seq);
        let [before, after] =
            [change.before, change.after].map(|verdict| paint(verdict_style(verdict), verdict));
        say(format!("  {before} → {after}  {subject}  {}", paint(DIM, place)));
        grounds("was", change.before, &change.before_reasons, &change.before_rules);
        grounds("now", change.after, &change.after_reasons, &change.after_rules);
    }
    say("");
}

fn grounds(label: &str, verdict: Verdict, reasons: &[String], rules: &[String]) {
    if verdict != Verdict::Allow {
        let (reasons, rules) = (one_line(reasons.join("; "), 200), rules.join(", "));
        say(format!("      {} {}  {}", paint(DIM, label), paint(PLAIN, reasons), paint(DIM, rules)));
    }
}

fn summarise(context: &Context, diff: &Diff, loosened: usize) {
    let decided = counted(diff.decided, "decision");
    let (style, label, message) = match diff.changes.len() {
        0 if diff.without_lookups > 0 => {
            (WAIT, "incomplete", format!("{decided} would come out the same, and others were left out"))
        }
        0 => (GOOD, "unchanged", format!("all of {decided} would come out the same")),
        changed => (
            if loosened > 0 { BAD } else { WAIT },
            "changed",
            format!("{changed} of {decided}: {loosened} loosened, {} tightened", changed - loosened),
        ),
    };
    // With --json, stdout holds the changes alone.
    if context.json {
        diagnose(style, label, message);
    } else {
        say(format!("{} {message}", paint(style, format!("{}:", label.to_uppercase()))));
    }
    if diff.erased > 0 {
        let erased = counted(diff.erased, "erased decision");
        diagnose(
            WAIT,
            "note",
            format!("{erased} could not be made again, nor count towards state and budgets"),
        );
    }
    if diff.without_lookups > 0 {
        let lacking = counted(diff.without_lookups, "decision");
        let note = "could not be made again, because the log has no result that fits a look-up of the tool";
        diagnose(WAIT, "note", format!("{lacking} {note}"));
    }
    if diff.edited > 0 {
        let edited = counted(diff.edited, "decision");
        let note = "on a value that was masked or edited first; a change to those edits does not show here";
        diagnose(WAIT, "note", format!("{edited} {note}"));
    }
}
