//! Building up a policy's input.

use serde_json::{Value, json};

/// Sets a value inside nested objects, making those that are missing.
pub(super) fn put(target: &mut Value, path: &[&str], value: Value) {
    match (path, target) {
        ([], target) => *target = value,
        ([name, rest @ ..], Value::Object(fields)) => {
            put(fields.entry(*name).or_insert_with(|| json!({})), rest, value)
        }
        _ => {}
    }
}
