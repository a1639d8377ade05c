//! Stopping Claude Code before its model reads an output that cannot be replaced.
//!
//! It ignores a stop in the event for a failed tool, and obeys one at the end of that batch of calls.
//! An empty file carries the word from one process to the next. It is not in the store, since the
//! trouble may be that the store cannot be opened.

use std::fs;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::event::Event;

#[derive(Deserialize)]
struct Call {
    tool_use_id: String,
}

/// Stops the turn now if the host will, and otherwise at the end of the batch.
pub(super) fn pull(event: &Event) -> Value {
    // If not even this can be written, all that is left is to tell the user.
    let _ = fs::File::create_new(flag(event, &event.text("tool_use_id").unwrap_or_default()));
    stop()
}

/// The answer at the end of a batch.
pub(super) fn check(event: &Event) -> Option<Value> {
    let calls: Vec<Call> = serde_json::from_str(event.raw("tool_calls")).unwrap_or_default();
    // A damaged event may have had no id.
    let ids = calls.iter().map(|call| call.tool_use_id.as_str()).chain([""]);
    (ids.filter(|id| fs::remove_file(flag(event, id)).is_ok()).count() > 0).then(stop)
}

fn flag(event: &Event, call: &str) -> PathBuf {
    let name = blake3::hash(json!([event.session(), call]).to_string().as_bytes());
    std::env::temp_dir().join(format!("seamgate-stop-{name}"))
}

fn stop() -> Value {
    let reason = "Seamgate stopped the turn: a tool's output should be masked or withheld, and Claude Code \
        cannot replace it. It stays in this conversation, so /clear before you go on.";
    json!({"continue": false, "stopReason": reason})
}
