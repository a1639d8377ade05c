//! The business key of a call, as both the gate and a replay of its log work it out.

use std::collections::BTreeMap;

use serde_json::Value;

use super::json;

/// The values of the arguments called `names`, as one text, with `7` and `"7"` taken as the same.
/// A tool with no such names has no key.
pub(crate) fn business_key(names: &[String], args: &Value) -> Option<String> {
    let text = |name| match args.get(name) {
        Some(Value::String(text)) => text.clone(),
        other => json::canonical(other.unwrap_or(&Value::Null)),
    };
    let values: BTreeMap<_, _> = names.iter().map(|name| (name, text(name))).collect();
    (!values.is_empty()).then(|| json::canonical(&json::of(&values)))
}
