//! `seamgate audit verify`.

use super::source::LogArgs;
use crate::audit::{Verification, from_hex};
use crate::auditor::{Reader, Source, VerifyOptions};
use crate::cli::Context;
use crate::cli::output::{BAD, DIM, Exit, GOOD, PLAIN, paint, say, say_json};
use crate::contract::Result;
use crate::replay::{ReplayOptions, replay_log};

#[derive(clap::Args)]
#[group(id = "verification")]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    pub(super) log: LogArgs,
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

impl Args {
    pub(super) fn verify(&self, source: Source<'_>, options: &VerifyOptions<'_>) -> Result<Verification> {
        let trust = options.trust.clone();
        let progress = options.progress;
        let verify = |reader: Reader<'_>| source.verify(&VerifyOptions { trust, progress, reader });
        let replay = ReplayOptions {
            bundles: self.bundle.iter().cloned().collect(),
            waive_erased: self.waive.contains(&Waiver::Erased),
            waive_not_replayable: self.waive.contains(&Waiver::NotReplayable),
            native: &[],
        };
        if self.replay { replay_log(&replay, verify) } else { verify(Reader::default()) }
    }
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let report = args.log.open(context, Some("Verifying"), |source, options| args.verify(source, options))?;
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
