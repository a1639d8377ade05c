//! `seamgate audit status`.

use crate::auditor::{self, Status};
use crate::cli::Context;
use crate::cli::output::{Exit, field, moment, say_json};
use crate::contract::Result;
use crate::contract::text::counted;

pub(super) fn run(context: &Context) -> Result<Exit> {
    let status = auditor::status(&context.existing_store()?, context.project()?.publishes())?;
    if context.json {
        say_json(&status);
    } else {
        tell(&status);
    }
    Ok(if status.is_failing() { Exit::Failed } else { Exit::Success })
}

fn tell(status: &Status) {
    field("records", status.records);
    field("signed", status.signed);
    field("key", status.key.as_deref().unwrap_or("none yet"));
    if !status.publishing {
        return field("published", "nowhere; set `publish` in `[audit]`");
    }
    let publication = &status.publication;
    match publication.published.zip(publication.published_at) {
        Some((size, time)) => field("published", format!("{size}, at {}", moment(time))),
        None => field("published", "nothing yet"),
    }
    field("waiting", counted(status.unpublished(), "record"));
    if let Some((error, time)) = publication.error.as_ref().zip(publication.attempted_at) {
        field("failed", format!("{}, last at {}", counted(publication.failures, "attempt"), moment(time)));
        field("error", error);
    }
}
