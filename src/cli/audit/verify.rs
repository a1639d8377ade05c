//! `seamgate audit verify`.

use std::path::PathBuf;

use super::progress::with_bar;
use crate::audit::{Trust, VerifierKey};
use crate::auditor::{self, VerifyOptions};
use crate::cli::Context;
use crate::cli::output::{BAD, DIM, Exit, GOOD, PLAIN, paint, say, say_json};
use crate::contract::{Error, Result};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// An export; without it, the configured store
    dir: Option<PathBuf>,
    /// The verifier key that you trust, as `audit key` printed it
    #[arg(long, value_name = "VKEY")]
    key: Option<String>,
    /// An earlier checkpoint, kept elsewhere, that the log must continue
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let trust = Trust {
        key: args.key.as_deref().map(parse_key).transpose()?,
        checkpoint: args.checkpoint.as_deref().map(auditor::read_checkpoint).transpose()?,
    };
    let report = with_bar("Verifying", |progress| {
        let options = VerifyOptions { trust, progress };
        match &args.dir {
            Some(folder) => auditor::verify_export(folder, &options),
            None => context.existing_store().and_then(|store| auditor::verify_store(&store, &options)),
        }
    })?;
    if context.json {
        say_json(&report);
    } else {
        say(paint(if report.ok { GOOD } else { BAD }, report.summary()));
        for (label, line) in report.details() {
            say(format!("  {} {}", paint(DIM, format!("{label}:")), paint(PLAIN, line)));
        }
    }
    Ok(if report.ok { Exit::Success } else { Exit::Failed })
}

/// Not left to clap, which would repeat a private key that was given by mistake.
fn parse_key(text: &str) -> Result<VerifierKey> {
    text.trim().parse().map_err(|cause| {
        Error::usage(format!(
            "--key is not a verifier key: {cause}; give the line that `seamgate audit key` prints"
        ))
    })
}
