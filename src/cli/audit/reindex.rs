//! `seamgate audit reindex`.

use serde_json::json;

use super::progress::with_bar;
use crate::auditor;
use crate::cli::Context;
use crate::cli::output::{Exit, GOOD, paint, say, say_json};
use crate::contract::Result;
use crate::contract::text::counted;

pub(super) fn run(context: &Context) -> Result<Exit> {
    let store = context.existing_store()?;
    let records = with_bar("Indexing", |progress| auditor::reindex(&store, progress))?;
    if context.json {
        say_json(&json!({"records": records}));
    } else {
        say(format!("{} {}", paint(GOOD, "Indexed"), counted(records, "record")));
    }
    Ok(Exit::Success)
}
