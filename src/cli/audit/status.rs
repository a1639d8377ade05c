//! `seamgate audit status`.

use crate::auditor::{self, Status};
use crate::cli::Context;
use crate::cli::output::{Exit, field, moment, say_json};
use crate::contract::Result;
use crate::contract::text::counted;

pub(super) fn run(context: &Context) -> Result<Exit> {
    let status = auditor::status(&context.existing_store()?, &context.project()?.destinations()?)?;
    if context.json {
        say_json(&status);
    } else {
        print_result(&status);
    }
    Ok(if status.is_failing() || status.lacks_witnesses() || status.contradiction.is_some() {
        Exit::Failed
    } else {
        Exit::Success
    })
}

fn print_result(status: &Status) {
    field("records", status.records);
    field("signed", status.signed);
    field("key", status.key.as_deref().unwrap_or("none yet"));
    status.contradiction.iter().for_each(|problem| field("problem", problem));
    if !status.witnesses.is_empty() {
        let cosigned = status.witnessed.unwrap_or(0);
        let all = status.witnesses.len();
        field("cosigned", format!("{cosigned}, by at least {} of {all}", status.witness_quorum));
    }
    for witness in &status.witnesses {
        let time = witness.cosigned_at.map(|time| format!(", at {}", moment(time))).unwrap_or_default();
        let failure = witness
            .error
            .iter()
            .map(|error| format!("; {} failed: {error}", counted(witness.failures, "attempt")));
        field(
            "witness",
            format!("{}: {}{time}{}", witness.name, witness.cosigned, failure.collect::<String>()),
        );
    }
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
