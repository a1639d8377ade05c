//! `seamgate store`.

use std::path::PathBuf;

use serde_json::json;

use super::Context;
use super::output::{Exit, GOOD, paint, say, say_json};
use crate::auditor;
use crate::contract::text::counted;
use crate::contract::{Error, Result};
use crate::harness::DEFAULT_STORE;
use crate::store::{Location, Store};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Move a SQLite store into the PostgreSQL one that `store.url` now names, with its chain intact
    Migrate {
        /// The SQLite file [default: .seamgate/store.db]
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
    },
}

pub(super) fn run(context: &Context, Command::Migrate { from }: Command) -> Result<Exit> {
    let project = context.project()?;
    let target @ Location::Postgres(_) = project.store_location()? else {
        return Err(Error::usage(
            "set `store.url` to the PostgreSQL database first; this command then fills it",
        ));
    };
    let from = from.unwrap_or_else(|| project.folder.join(DEFAULT_STORE));
    if !from.exists() {
        return Err(Error::usage(format!("there is no store at {}; name it with --from", from.display())));
    }
    let records = auditor::move_store(&Store::open(&from)?, &target)?;
    if context.json {
        say_json(&json!({"records": records}));
    } else {
        say(format!(
            "{} {}, and the chain verifies. The old store takes no more.",
            paint(GOOD, "Moved"),
            counted(records, "record")
        ));
    }
    Ok(Exit::Success)
}
