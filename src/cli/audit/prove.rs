//! `seamgate audit prove` and `seamgate audit verify-proof`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::progress::with_bar;
use super::source::parse_key;
use crate::audit::{Damage, Proved};
use crate::auditor::{self, ProofRequest, Source};
use crate::cli::Context;
use crate::cli::output::{BAD, Exit, GOOD, field, paint, say, say_json, write_exactly};
use crate::contract::text::counted;
use crate::contract::{Error, Result, json};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub(in crate::cli) struct Args {
    /// An export [default: the configured store]
    dir: Option<PathBuf>,
    /// Prove that this record is in the log. `audit show` gives the numbers
    #[arg(long, value_name = "SEQ", group = "what")]
    record: Option<u64>,
    /// Include the record's payload: names, arguments, results and reasons
    #[arg(long, conflicts_with = "from")]
    payload: bool,
    /// Prove that the log continues this earlier checkpoint
    #[arg(long, value_name = "CHECKPOINT", group = "what")]
    from: Option<PathBuf>,
    /// The checkpoint that the proof leads to [default: a new one, or the export's]
    #[arg(long, value_name = "CHECKPOINT")]
    to: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(in crate::cli) struct VerifyArgs {
    /// A proof, as `audit prove` printed it
    file: PathBuf,
    /// The verifier key that you trust, or a file that has it. Repeat it if the two checkpoints have different keys
    #[arg(long, value_name = "VKEY", required = true)]
    key: Vec<String>,
    /// A checkpoint, kept elsewhere, that must be one of those in the proof
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let question = match &args.from {
        Some(path) => ProofRequest::Consistency { from: auditor::read_checkpoint(path)? },
        None => ProofRequest::Inclusion { seq: args.record.unwrap_or_default(), with_payload: args.payload },
    };
    let to = args.to.as_deref().map(auditor::read_checkpoint).transpose()?;
    let proof = with_bar("Proving", |progress| match &args.dir {
        Some(folder) => auditor::prove(Source::Export(folder), &question, to, progress),
        None => auditor::prove(Source::Store(&context.existing_store()?), &question, to, progress),
    })?;
    let text =
        if context.json { serde_json::to_string(&proof) } else { serde_json::to_string_pretty(&proof) };
    write_exactly(text.map_err(Error::failed)? + "\n");
    Ok(Exit::Success)
}

pub(super) fn verify(context: &Context, args: &VerifyArgs) -> Result<Exit> {
    let keys = args.key.iter().map(|key| parse_key(key)).collect::<Result<Vec<_>>>()?;
    let held = args.checkpoint.as_deref().map(auditor::read_checkpoint).transpose()?.map(|held| held.body);
    let proof = auditor::read_proof(&args.file)?;
    let checked = proof.as_ref().map_err(Damage::clone).and_then(|proof| proof.check(&keys, held.as_ref()));
    match &checked {
        Ok(proved) if context.json => say_json(&as_json(proved)),
        Ok(proved) => print_result(proved, held.is_some()),
        Err(Damage { kind, seq, message }) if context.json => {
            say_json(&json!({"ok": false, "damage": kind, "seq": seq, "message": message}));
        }
        Err(damage) => say(paint(BAD, format!("Not proved: {damage}"))),
    }
    Ok(if checked.is_ok() { Exit::Success } else { Exit::Failed })
}

fn as_json(proved: &Proved<'_>) -> Value {
    match proved {
        Proved::Inclusion { log, seq, record, body } => {
            let parsed = |text: &str| json::parse_rounding(text).ok();
            json!({
                "ok": true, "kind": "inclusion", "origin": log.origin, "size": log.size,
                "seq": seq, "record": parsed(record), "body": body.and_then(parsed),
            })
        }
        Proved::Consistency { log, from } => json!({
            "ok": true, "kind": "consistency", "origin": log.origin, "size": log.size, "from": from.size,
        }),
    }
}

fn print_result(proved: &Proved<'_>, against_held: bool) {
    match proved {
        Proved::Inclusion { log, seq, record, body } => {
            let size = counted(log.size, "record");
            say(paint(GOOD, format!("Proved: record {seq} is in a signed log of {size}")));
            field("log", &log.origin);
            field("record", record);
            field("payload", body.unwrap_or("not in this proof"));
        }
        Proved::Consistency { log, from } => {
            let size = counted(log.size, "record");
            let earlier = from.size;
            say(paint(GOOD, format!("Proved: a signed log of {size} continues the checkpoint of {earlier}")));
            field("log", &log.origin);
        }
    }
    if !against_held {
        field("not proved", "that this is the log that you saw before (--checkpoint)");
    }
}
