//! What is sent about an alert.

use serde_json::{Value, json};

use super::{Sink, signature, slack};
use crate::audit::Record;

pub(super) async fn send(sink: &Sink, record: &Record, payload: &Value) -> Result<(), String> {
    let Record { seq, time, entry, .. } = record;
    let message = payload.get("message");
    let body = match sink.is_for_slack() {
        true => slack::alert(entry, message.and_then(Value::as_str)),
        false => json!({
            "type": "alert", "seq": seq, "time": time, "status": entry.status, "rule": entry.rules.first(),
            "message": message, "id": entry.rule_ids.values().flatten().next(),
            "tool": entry.tool, "call": entry.call, "run": entry.run,
        }),
    };
    sink.send_json(&signature::id_of(record), &body).await
}
