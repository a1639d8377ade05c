//! Base64 in a result. Text is decoded, so that it is judged as text; the rest is set aside.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use serde_json::{Map, Value, json};

/// Visits each field that the protocol fills with base64.
fn each_encoded(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_encoded(item, visit)),
        Value::Object(fields) => {
            let encoded = encoded_field(fields);
            for (name, field) in fields {
                if Some(name.as_str()) == encoded { visit(field) } else { each_encoded(field, visit) }
            }
        }
        _ => {}
    }
}

fn encoded_field(fields: &Map<String, Value>) -> Option<&'static str> {
    match fields.get("type").and_then(Value::as_str) {
        Some("image" | "audio" | "blob") => Some("data"),
        _ => fields.contains_key("uri").then_some("blob"),
    }
}

/// Leaves `{"decoded"}` or `{"part", "bytes"}` in each place, and returns the parts.
pub(super) fn set_aside(document: &mut Value) -> Vec<Value> {
    let mut parts = Vec::new();
    each_encoded(document, &mut |field| {
        // Line breaks are usual in base64, and must not keep it from being read.
        let packed = field.as_str().map(|text| text.split_ascii_whitespace().collect::<String>());
        let Some(Ok(bytes)) = packed.map(|text| STANDARD_PAD_INDIFFERENT.decode(text)) else { return };
        let size = bytes.len();
        match String::from_utf8(bytes) {
            Ok(text) => *field = json!({"decoded": text}),
            Err(_) => parts.push(std::mem::replace(field, json!({"part": parts.len(), "bytes": size}))),
        }
    });
    parts
}

/// Undoes [`set_aside`]. False if a part is no longer to be had, in which case it is left empty.
pub(super) fn put_back(document: &mut Value, parts: &[Value]) -> bool {
    let mut whole = true;
    each_encoded(document, &mut |field| {
        if let Some(text) = field.get("decoded").and_then(Value::as_str) {
            *field = STANDARD.encode(text).into();
        } else if let Some(place) = field.get("part") {
            let part = place.as_u64().and_then(|place| parts.get(usize::try_from(place).ok()?));
            whole &= part.is_some();
            *field = part.cloned().unwrap_or_else(|| "".into());
        }
    });
    whole
}
