//! `seamgate audit reconcile`.

use std::path::PathBuf;

use rust_decimal::Decimal;

use super::source::{LogArgs, PeriodArgs};
use crate::auditor::reconcile::{Item, Match, Pair, ReconcileOptions, Reconciliation, reconcile};
use crate::auditor::{Condition, FieldPath, Filter};
use crate::cli::Context;
use crate::cli::output::{BAD, BOLD, DIM, Exit, GOOD, PLAIN, moment, one_line, paint, say, say_json};
use crate::contract::text::counted;
use crate::contract::{Error, Result};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The other system's own records, as CSV with a header
    #[arg(value_name = "STATEMENT.csv")]
    statement: PathBuf,
    #[command(flatten)]
    log: LogArgs,
    /// The tool whose calls the statement should have
    #[arg(long, value_name = "NAME")]
    tool: String,
    /// An argument, or a path like result.id, and the column that has it. The first identifies an effect
    #[arg(long = "match", value_name = "ARGUMENT=COLUMN", required = true, value_parser = parse_pair)]
    matches: Vec<(String, String)>,
    /// Only the statement's rows that have this value, like Type=refund. Repeat it for more
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = parse_pair)]
    only: Vec<(String, String)>,
    /// Only the calls that meet this condition, like 'args.currency=EUR'. Repeat it for more
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<Condition>,
    /// Only the calls of this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    #[command(flatten)]
    period: PeriodArgs,
    /// The statement's decimal mark, if its numbers do not show it
    #[arg(long, value_name = "MARK", value_parser = [".", ","])]
    decimal: Option<String>,
    /// Take -420 for 420, as when a bank shows outgoing money as negative
    #[arg(long)]
    ignore_sign: bool,
    /// Multiply a logged number before it is compared, like amount=0.01 for cents
    #[arg(long, value_name = "ARGUMENT=FACTOR", value_parser = parse_pair)]
    scale: Vec<(String, String)>,
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').map(|(left, right)| (left.trim().to_owned(), right.trim().to_owned()));
    parts
        .filter(|(left, right)| !left.is_empty() && !right.is_empty())
        .ok_or("write two names with = between")
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let as_match = |(path, column): &(String, String)| Match {
        path: FieldPath::or_argument(path),
        column: column.clone(),
        scale: None,
    };
    let mut matches: Vec<_> = args.matches.iter().map(as_match).collect();
    for (path, factor) in &args.scale {
        let scaled = matches
            .iter_mut()
            .find(|it| it.path == FieldPath::or_argument(path))
            .zip(factor.parse::<Decimal>().ok());
        let (scaled, factor) = scaled
            .ok_or_else(|| Error::usage("--scale takes an argument that --match names, and a number"))?;
        scaled.scale = Some(factor);
    }
    let PeriodArgs { since, until } = &args.period;
    let conditions = args.conditions.clone();
    let tool = Some(args.tool.clone());
    let tenant = args.tenant.clone();
    let options = ReconcileOptions {
        filter: Filter { since: *since, until: *until, tool, tenant, conditions, ..Filter::default() },
        matches,
        only: args.only.clone(),
        decimal_mark: args.decimal.as_ref().and_then(|mark| mark.chars().next()),
        ignores_sign: args.ignore_sign,
    };
    let result = args.log.open(context, Some("Reading"), |source, verify| {
        reconcile(&args.statement, source, verify, &options)
    })?;
    if context.json {
        say_json(&result)
    } else {
        print_result(&result)
    }
    Ok(if result.ok { Exit::Success } else { Exit::Failed })
}

fn print_result(result: &Reconciliation) {
    let tally = format!("{} of the statement's {} matched", result.matched, counted(result.rows, "row"));
    say(if result.ok {
        paint(GOOD, format!("OK: {tally}"))
    } else {
        paint(BAD, format!("DIFFERENT: {tally}"))
    });
    for (heading, pairs) in [
        ("In the statement, and missing from the log", &result.not_in_log),
        ("In the log, and missing from the statement", &result.not_in_statement),
        ("Duplicates, which the other side has fewer times", &result.duplicates),
        ("Values that differ", &result.differing),
        ("Sent, but with values that are erased or missing", &result.not_comparable),
        ("Calls whose outcome the log is not sure of", &result.uncertain),
    ] {
        if !pairs.is_empty() {
            say(format!("\n{} ({})", paint(BOLD, heading), pairs.len()));
        }
        for Pair { statement, log } in pairs {
            let sides = [statement, log].into_iter().flatten().map(|item| describe(item, &result.columns));
            say(format!("  {}", paint(PLAIN, sides.collect::<Vec<_>>().join("\n    the log has "))));
        }
    }
    result.notes.iter().for_each(|note| say(format!("{} {}", paint(DIM, "note:"), paint(PLAIN, note))));
}

fn describe(item: &Item, columns: &[String]) -> String {
    let values = columns.iter().zip(&item.values).map(|(column, value)| {
        format!("{column} {}", one_line(if value.is_empty() { "(none)" } else { value }, 80))
    });
    let values = values.collect::<Vec<_>>().join(", ");
    match (item.line, item.seq) {
        (Some(line), _) => format!("line {line}: {values}"),
        (_, seq) => {
            let time = item.time.map(moment).unwrap_or_default();
            let outcome = item.outcome.unwrap_or_default();
            format!("record {}: {values} ({outcome}, {time})", seq.unwrap_or_default())
        }
    }
}
