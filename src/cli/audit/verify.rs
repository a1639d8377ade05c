//! `seamgate audit verify`.

use std::path::PathBuf;

use super::progress::with_bar;
use crate::audit::{Trust, VerifierKey, from_hex};
use crate::auditor::{self, Reader, VerifyOptions};
use crate::cli::Context;
use crate::cli::output::{BAD, DIM, Exit, GOOD, PLAIN, paint, say, say_json};
use crate::contract::{Error, Result};
use crate::replay::{ReplayOptions, replay_log};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// An export [default: the configured store]
    dir: Option<PathBuf>,
    /// The verifier key that you trust, as `audit key` printed it
    #[arg(long, value_name = "VKEY")]
    key: Option<String>,
    /// An earlier checkpoint, kept elsewhere, that the log must continue, or a folder of them. Repeat it for more
    #[arg(long, value_name = "PATH")]
    checkpoint: Vec<PathBuf>,
    /// Make each decision again, and check that each execution was allowed and approved
    #[arg(long)]
    replay: bool,
    /// A policy bundle that you trust, as `policy check` printed it. Repeat it for more
    #[arg(long, value_name = "DIGEST", requires = "replay", value_delimiter = ',', value_parser = parse_digest)]
    bundle: Vec<String>,
    /// Accept allows that cannot be replayed for this reason
    #[arg(long, value_name = "REASON", requires = "replay", value_delimiter = ',')]
    waive: Vec<Waiver>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Waiver {
    /// Its input or approval was erased
    Erased,
    /// A Rust policy had a say, or its approval is from before an incremental export
    NotReplayable,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let trust = Trust {
        key: args.key.as_deref().map(parse_key).transpose()?,
        checkpoints: auditor::read_checkpoints(&args.checkpoint)?,
    };
    let report = with_bar("Verifying", |progress| {
        let verify = |reader: Reader<'_>| {
            let options = VerifyOptions { trust, progress, reader };
            match &args.dir {
                Some(folder) => auditor::verify_export(folder, &options),
                None => context.existing_store().and_then(|store| auditor::verify_store(&store, &options)),
            }
        };
        let replay = ReplayOptions {
            bundles: args.bundle.iter().cloned().collect(),
            waive_erased: args.waive.contains(&Waiver::Erased),
            waive_not_replayable: args.waive.contains(&Waiver::NotReplayable),
            native: &[],
        };
        if args.replay { replay_log(&replay, verify) } else { verify(Reader::default()) }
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

fn parse_digest(text: &str) -> Result<String, &'static str> {
    let digest = text.trim().to_lowercase();
    from_hex(digest.as_bytes()).map(|_| digest).ok_or("a digest is 64 hex digits")
}

/// Not left to clap, which would repeat a private key that was given by mistake.
pub(super) fn parse_key(text: &str) -> Result<VerifierKey> {
    text.trim().parse().map_err(|cause| {
        Error::usage(format!(
            "--key is not a verifier key: {cause}; give the line that `seamgate audit key` prints"
        ))
    })
}
