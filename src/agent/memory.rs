//! The memory tools. A note belongs to the call's principal, and records whether the session that wrote it
//! had read untrusted or private content.

use std::sync::Weak;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Runtime;
use crate::contract::limits::{NOTE_CHARS, NOTES, NOTES_READ};
use crate::contract::{Effect, Error, Result, ToolError};
use crate::gate::{Dispatch, Gate, Scope};
use crate::ledger::Origin;
use crate::machine::{Learned, Log};
use crate::store::Note;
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

/// Builds a tool whose whole effect is one transaction, so a failed call has no effect.
fn tool<Args: DeserializeOwned + JsonSchema + Send + 'static>(
    runtime: &Weak<Runtime>,
    name: &str,
    description: &str,
    act: fn(&Gate, &Scope, Args, &Origin) -> Result<Value>,
) -> Tool {
    let runtime = runtime.clone();
    let run = move |args, Dispatch { id, tool, scope, .. }| {
        let runtime =
            runtime.upgrade().ok_or_else(|| ToolError::did_not_happen("the harness has been dropped"));
        async move {
            let acted = runtime?
                .toolbox
                .gate
                .blocking(move |gate| act(gate, &scope, args, &Origin::new(tool, id)))
                .await?;
            acted.map_err(ToolError::never_sent)
        }
    };
    // Each note has its own untrusted flag, so the tool's results are not marked untrusted as a whole.
    Tool::new(name, description, run).effect(Effect::Idempotent).outside_content(false)
}

fn write(gate: &Gate, scope: &Scope, Write { name, text }: Write, _: &Origin) -> Result<Value> {
    let owner = gate.store().pseudonym(&scope.principal);
    let read = gate.exposure(scope)?;
    let note = Note { name, text, untrusted: read.untrusted, private: read.private };
    gate.store().write(|tx| {
        tx.save_note(&owner, scope.run.as_deref(), &note)?;
        if tx.count_notes(&owner)? > NOTES {
            return Err(Error::usage(format!("there are {NOTES} notes already; delete or replace one")));
        }
        Ok("Noted.".into())
    })
}

fn read(gate: &Gate, scope: &Scope, Read { query }: Read, origin: &Origin) -> Result<Value> {
    let owner = gate.store().pseudonym(&scope.principal);
    let query = query.to_lowercase();
    let mut notes = Vec::new();
    gate.store().read(|tx| {
        tx.notes(&owner, |note| {
            let text = format!("{} {}", note.name, note.text).to_lowercase();
            notes.extend(query.split_whitespace().all(|word| text.contains(word)).then_some(note));
            notes.len() <= NOTES_READ
        })
    })?;
    let more = notes.len() > NOTES_READ;
    notes.truncate(NOTES_READ);
    let marker = gate.marker(scope);
    let untrusted = notes.iter().filter(|note| note.untrusted);
    let untrusted =
        untrusted.filter_map(|note| marker.untrusted(&format!("{}\n{}", note.name, note.text), origin));
    let private = marker.private(origin).filter(|_| notes.iter().any(|note| note.private));
    gate.submit(&gate.actor(scope), Log { learned: Learned::marks(untrusted.chain(private)), record: None })?;
    Ok(json!({"notes": notes, "more": more}))
}

fn delete(gate: &Gate, scope: &Scope, Delete { name }: Delete, _: &Origin) -> Result<Value> {
    let owner = gate.store().pseudonym(&scope.principal);
    let was_there = gate.store().write(|tx| tx.delete_note(&owner, &name))?;
    Ok(if was_there { "Forgotten." } else { "There is no such note." }.into())
}
