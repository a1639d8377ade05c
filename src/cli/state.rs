//! `seamgate state`.

use serde_json::json;

use super::Context;
use super::context::flush;
use super::output::{DIM, Exit, GOOD, NAME, PLAIN, WAIT, diagnose, one_line, paint, say, say_json};
use crate::contract::Result;
use crate::gate::{ClearState, Entries};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
    /// Whose state [default: the tenant of the principal]
    #[arg(long, global = true, value_name = "NAME")]
    tenant: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the entries that have not expired
    Show {
        /// Only this collection
        collection: Option<String>,
        /// Only this key
        key: Option<String>,
    },
    /// Remove entries, so that rules find them absent
    #[command(group = clap::ArgGroup::new("entries").required(true))]
    Clear {
        /// The collection that holds them
        collection: String,
        /// The one entry to remove
        #[arg(group = "entries")]
        key: Option<String>,
        /// Remove the entries of the collection that were erased
        #[arg(long, group = "entries")]
        erased: bool,
        /// Remove every entry of the collection
        #[arg(long, group = "entries")]
        all: bool,
        /// Why, for the log
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        reason: String,
    },
}

pub(super) fn run(context: &Context, Args { command, tenant }: Args) -> Result<Exit> {
    let (project, harness) = context.operate()?;
    let operator = context.principal(&project)?;
    let tenant = tenant.unwrap_or_else(|| operator.tenant.clone());
    match command {
        Command::Show { collection, key } => {
            let path = collection.iter().chain(&key).map(String::as_str).collect();
            let part = harness.gate().tenant_state(&tenant, path)?;
            if part.entries.is_empty() && !context.json {
                say("Nothing is remembered there.");
            }
            for entry in part.entries {
                match (entry, context.json) {
                    (Some((collection, key, value)), true) => say_json(
                        &json!({"collection": collection, "key": key, "value": value, "erased": false}),
                    ),
                    (None, true) => say_json(
                        &json!({"collection": collection, "key": key, "value": null, "erased": true}),
                    ),
                    (Some((collection, key, value)), false) => {
                        let name = paint(NAME, one_line(format!("{collection}[{key}]"), 120));
                        say(format!("{name}  {}", paint(PLAIN, one_line(value.to_string(), 200))));
                    }
                    (None, false) => say(paint(DIM, "(erased)")),
                }
            }
            if part.is_too_large {
                diagnose(WAIT, "note", "there are more entries than these; name a collection and a key");
            }
        }
        Command::Clear { collection, key, erased, reason, .. } => {
            let entries = key.map_or(if erased { Entries::Erased } else { Entries::All }, Entries::Key);
            let count = harness.gate().clear_state(
                &ClearState { tenant, collection, entries },
                &operator,
                &reason,
            )?;
            match context.json {
                true => say_json(&json!({"cleared": count})),
                false => say(format!(
                    "{} {count} {}",
                    paint(GOOD, "Cleared"),
                    if count == 1 { "entry" } else { "entries" }
                )),
            }
            flush(&harness)?;
        }
    }
    Ok(Exit::Success)
}
