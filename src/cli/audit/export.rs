//! `seamgate audit export`.

use std::path::PathBuf;

use super::progress::with_bar;
use crate::auditor::{self, ExportOptions};
use crate::cli::Context;
use crate::cli::output::{BOLD, DIM, Exit, GOOD, PLAIN, paint, say, say_json};
use crate::contract::Result;
use crate::contract::text::counted;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// A new or empty folder
    dir: PathBuf,
    /// Include names, arguments, results and reasons, and the policy bundles
    #[arg(long)]
    payloads: bool,
    /// Leave out the records that this earlier checkpoint covers
    #[arg(long, value_name = "CHECKPOINT")]
    from: Option<PathBuf>,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let since = args.from.as_deref().map(auditor::read_checkpoint).transpose()?.map(|signed| signed.body);
    let store = context.existing_store()?;
    let cosigned = super::checkpoint::cosigned(context)?;
    let exported = with_bar("Exporting", |progress| {
        auditor::export(
            &store,
            &args.dir,
            &ExportOptions { payloads: args.payloads, since, cosigned, progress },
        )
    })?;
    if context.json {
        say_json(&exported);
        return Ok(Exit::Success);
    }
    let mut what = counted(exported.records, "record");
    if args.payloads {
        let payloads = counted(exported.payloads, "payload");
        let bundles = counted(exported.bundles, "policy bundle");
        what = format!("{what}, {payloads} and {bundles}");
    }
    say(format!("{} {what} to {}", paint(GOOD, "Exported"), paint(BOLD, args.dir.display())));
    say(format!("  {} {}", paint(DIM, "verifier key:"), paint(PLAIN, exported.key)));
    Ok(Exit::Success)
}
