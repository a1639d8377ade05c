//! What the commands that read a log share: where it is, and what the reader trusts.

use std::path::PathBuf;

use chrono::{DateTime, Utc};

use super::progress::with_bar;
use crate::audit::{Trust, VerifierKey, Witnesses};
use crate::auditor::{self, Source, VerifyOptions};
use crate::cli::{Context, when};
use crate::contract::{Error, Result};

#[derive(clap::Args)]
pub(super) struct LogArgs {
    /// An export [default: the configured store]
    pub dir: Option<PathBuf>,
    /// The verifier key that you trust, as `audit key` printed it, or a file that has it
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
    /// An earlier checkpoint, kept elsewhere, that the log must continue, or a folder of them. Repeat it for more
    #[arg(long, value_name = "PATH")]
    checkpoint: Vec<PathBuf>,
    /// The key of a witness that must have cosigned the log, or a file that has it. Repeat it for more
    #[arg(long, value_name = "VKEY")]
    witness: Vec<String>,
    /// How many of those witnesses are enough [default: all]
    #[arg(long, value_name = "N", requires = "witness")]
    witness_quorum: Option<usize>,
}

#[derive(clap::Args)]
pub(super) struct PeriodArgs {
    /// From this time on: 2026-03-01T09:30:00Z, 2026-03-01, or how long ago, like 7d
    #[arg(long, value_name = "TIME", value_parser = when::parse)]
    pub since: Option<DateTime<Utc>>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = when::parse)]
    pub until: Option<DateTime<Utc>>,
}

impl LogArgs {
    pub(super) fn trusts_anything(&self) -> bool {
        self.key.is_some() || !self.checkpoint.is_empty() || !self.witness.is_empty()
    }

    /// Does `work` on the log, under a progress bar that says `verb` if there is one.
    pub(super) fn open<T>(
        &self,
        context: &Context,
        verb: Option<&'static str>,
        work: impl FnOnce(Source<'_>, &VerifyOptions<'_>) -> Result<T>,
    ) -> Result<T> {
        let remedy = "give the key that the witness publishes";
        let witnesses = self.witness.iter().map(|key| auditor::read_key(key, "--witness", remedy));
        let trust = Trust {
            key: self.key.as_deref().map(parse_key).transpose()?,
            checkpoints: auditor::read_checkpoints(&self.checkpoint)?,
            witnesses: Witnesses::new(witnesses.collect::<Result<_>>()?, self.witness_quorum)
                .map_err(Error::usage)?,
        };
        let store;
        let source = match &self.dir {
            Some(folder) => Source::Export(folder),
            None => {
                store = context.existing_store()?;
                Source::Store(&store)
            }
        };
        let options = VerifyOptions { trust, ..VerifyOptions::default() };
        match verb {
            Some(verb) => with_bar(verb, |progress| work(source, &VerifyOptions { progress, ..options })),
            None => work(source, &options),
        }
    }
}

/// The key is parsed here and not by clap, whose error would print a private key that was given by mistake.
pub(super) fn parse_key(given: &str) -> Result<VerifierKey> {
    auditor::read_key(given, "--key", "give the line that `seamgate audit key` prints")
}
