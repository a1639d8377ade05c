//! Stopping Claude Code before its model reads an output that cannot be replaced.
//!
//! Claude Code ignores a stop in the event for a failed tool, but obeys one at the end of that batch of
//! calls. Each event has its own process, so an empty flag file carries the stop request from one to the
//! next. The flag is not in the store, because the failure may be that the store cannot be opened.

use std::fs;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::event::Event;

#[derive(Deserialize)]
struct Call {
    tool_use_id: String,
}

/// Asks the host to stop the turn now, and leaves a flag so that the end of the batch asks again.
pub(super) fn request(event: &Event) -> Value {
    // If the flag cannot be written, the stop message below still warns the user.
    let _ = fs::File::create_new(flag(event, &event.text("tool_use_id").unwrap_or_default()));
    stop_answer()
}

/// At the end of a batch, returns a stop if any of its calls left a flag, and removes the flags.
pub(super) fn at_batch_end(event: &Event) -> Option<Value> {
    let calls: Vec<Call> = serde_json::from_str(event.raw("tool_calls")).unwrap_or_default();
    // A malformed event may have had no call id, so the empty id is checked too.
    let ids = calls.iter().map(|call| call.tool_use_id.as_str()).chain([""]);
    (ids.filter(|id| fs::remove_file(flag(event, id)).is_ok()).count() > 0).then(stop_answer)
}

fn flag(event: &Event, call: &str) -> PathBuf {
    let name = blake3::hash(json!([event.session(), call]).to_string().as_bytes());
    std::env::temp_dir().join(format!("seamgate-stop-{name}"))
}

fn stop_answer() -> Value {
    let reason = "Seamgate stopped the turn: a tool's output should be masked or withheld, and Claude Code \
        cannot replace it. It stays in this conversation, so /clear before you go on.";
    json!({"continue": false, "stopReason": reason})
}
