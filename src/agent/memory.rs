//! The memory tools. Notes belong to the call's principal, and remember what their writer had read.

use std::sync::Weak;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Runtime;
use crate::contract::limits::{NOTE_CHARS, NOTES, NOTES_READ};
use crate::contract::{Effect, Error, Result, ToolError};
use crate::gate::{Dispatch, Work};
use crate::store::{Note, Origin};
use crate::tool::Tool;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Write {
    /// A short name. A note of the same name is replaced.
    #[schemars(length(min = 1, max = 200))]
    name: String,
    #[schemars(length(max = NOTE_CHARS))]
    text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Read {
    /// Words that a note's name or text must all contain. Leave it out for the latest notes.
    #[serde(default)]
    query: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Delete {
    name: String,
}

pub(crate) fn memory_tools(runtime: &Weak<Runtime>) -> [Tool; 3] {
    [
        tool(runtime, "memory_write", "Keep a note for later conversations with this person", write),
        tool(runtime, "memory_read", "Find notes from earlier conversations with this person", read)
            .effect(Effect::Read),
        tool(runtime, "memory_delete", "Forget a note", delete),
    ]
}

/// A tool whose whole effect is one transaction, so that a failure has none.
fn tool<Args: DeserializeOwned + JsonSchema + Send + 'static>(
    runtime: &Weak<Runtime>,
    name: &str,
    description: &str,
    act: fn(&Work<'_>, &str, Args, &Origin) -> Result<Value>,
) -> Tool {
    let runtime = runtime.clone();
    let run = move |args, Dispatch { id, tool, scope, .. }| {
        let runtime =
            runtime.upgrade().ok_or_else(|| ToolError::did_not_happen("the harness has been dropped"));
        async move {
            let acted = runtime?
                .toolbox
                .gate
                .blocking(move |gate| {
                    let (owner, origin) =
                        (gate.store().pseudonym(&scope.principal), Origin { tool, call: id });
                    gate.transact(&scope, |work| act(work, &owner, args, &origin))
                })
                .await?;
            acted.map(|(value, _)| value).map_err(ToolError::never_sent)
        }
    };
    // Each note says for itself whether it is untrusted, so the tool as a whole does not.
    Tool::new(name, description, run).effect(Effect::Idempotent).outside_content(false)
}

fn write(work: &Work<'_>, owner: &str, Write { name, text }: Write, _: &Origin) -> Result<Value> {
    let read = work.exposure()?;
    let note = Note { name, text, untrusted: read.untrusted, private: read.private };
    work.tx.save_note(owner, work.scope.run.as_deref(), &note)?;
    if work.tx.count_notes(owner)? > NOTES {
        return Err(Error::usage(format!("there are {NOTES} notes already; delete or replace one")));
    }
    Ok("Noted.".into())
}

fn read(work: &Work<'_>, owner: &str, Read { query }: Read, origin: &Origin) -> Result<Value> {
    let (query, mut notes) = (query.to_lowercase(), Vec::new());
    work.tx.notes(owner, |note| {
        let text = format!("{} {}", note.name, note.text).to_lowercase();
        notes.extend(query.split_whitespace().all(|word| text.contains(word)).then_some(note));
        notes.len() <= NOTES_READ
    })?;
    let more = notes.len() > NOTES_READ;
    notes.truncate(NOTES_READ);
    for note in &notes {
        if note.untrusted {
            work.note_untrusted(&format!("{}\n{}", note.name, note.text), origin)?;
        }
        if note.private {
            work.note_private(origin)?;
        }
    }
    Ok(json!({"notes": notes, "more": more}))
}

fn delete(work: &Work<'_>, owner: &str, Delete { name }: Delete, _: &Origin) -> Result<Value> {
    Ok(if work.tx.delete_note(owner, &name)? { "Forgotten." } else { "There is no such note." }.into())
}
