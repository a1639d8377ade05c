//! `seamgate audit report`.

use std::io::Write;
use std::path::{Path, PathBuf};

use rust_decimal::Decimal;
use serde_json::json;

use super::source::PeriodArgs;
use super::verify;
use crate::auditor::report::{Report, ReportOptions};
use crate::auditor::{FieldPath, Filter};
use crate::cli::Context;
use crate::cli::output::{BAD, BOLD, Exit, GOOD, WAIT, diagnose, paint, say, say_json};
use crate::contract::{Error, Result};
use crate::store::system_time;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Where to write the page. Only you can read it, since it has names and values
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    period: PeriodArgs,
    /// Only the calls of this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only the calls of this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// List each call for this amount or more [default: each tool's ten largest]
    #[arg(long, value_name = "AMOUNT")]
    large: Option<Decimal>,
    /// Where a call's amount is
    #[arg(long, value_name = "PATH", default_value = "args.amount")]
    amount: String,
    #[command(flatten)]
    verify: verify::Args,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let PeriodArgs { since, until } = args.period;
    let options = ReportOptions {
        filter: Filter {
            since,
            until,
            tool: args.tool.clone(),
            tenant: args.tenant.clone(),
            ..Filter::default()
        },
        amount: FieldPath::or_argument(&args.amount),
        large: args.large,
        made_at: system_time(),
    };
    let report = args.verify.log.open(context, Some("Reading"), |source, verify| {
        Report::new(source, verify, args.verify.verify(source, verify)?, options)
    })?;
    write_privately(&args.out, &report.to_html())
        .map_err(|error| Error::failed(format!("cannot write {}: {error}", args.out.display())))?;
    report.cautions().iter().for_each(|caution| diagnose(WAIT, "warning", caution));
    let verification = report.verification();
    if context.json {
        say_json(&json!({"out": args.out, "verification": verification}));
    } else {
        say(paint(if verification.ok { GOOD } else { BAD }, verification.summary()));
        say(format!("Wrote {}", paint(BOLD, args.out.display())));
    }
    Ok(if verification.ok { Exit::Success } else { Exit::Failed })
}

fn write_privately(path: &Path, text: &str) -> std::io::Result<()> {
    use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
    let mut file =
        std::fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    // The mode above applies only to a new file. A device such as `/dev/stdout` keeps its own.
    if file.metadata()?.is_file() {
        file.set_permissions(PermissionsExt::from_mode(0o600))?;
    }
    file.write_all(text.as_bytes())
}
